from types import SimpleNamespace

from click.testing import CliRunner

from gpud.cli import quota
from gpud.clouds.interface import QuotaRequest
from gpud.offers.market import describe_shortage
from gpud.offers.rpc.quotas import _request_view, _view
from pricing.quotas import Need, Quota

CAP = Quota(cloud="gcp", region="", id="a", name="GPUs in all regions", unit="GPUs", limit=0)
T4 = Quota(cloud="gcp", region="us-east1", id="b", name="T4 spot", unit="GPUs", limit=0)


def shown(monkeypatch, *arguments, requests=()):
    found = {"quotas": [_view(CAP), _view(T4)], "requests": requests, "notes": []}
    monkeypatch.setattr(quota, "Client", lambda: SimpleNamespace(quotas=lambda filters: found))
    return CliRunner().invoke(quota.quota, arguments, catch_exceptions=False).output


def test_a_gpu_s_zeros_are_shown_with_the_command_for_that_gpu(monkeypatch):
    said = shown(monkeypatch, "--gpu", "T4", "--cloud", "gcp")
    assert "T4 spot" in said and "--all" not in said
    assert "To ask: gpud quota request --gpu T4 --cloud gcp\n" in said


def test_a_zero_that_spans_all_regions_is_never_hidden(monkeypatch):
    said = shown(monkeypatch)
    assert "GPUs in all regions" in said and "T4 spot" not in said
    assert "1 more is zero" in said


def test_nothing_is_said_twice(monkeypatch):
    asked = QuotaRequest(id="1", quota=CAP, new_limit=1, status="pending", detail="pending")
    said = shown(monkeypatch, requests=[_request_view(asked, 0)])
    assert 'Pending: "GPUs in all regions" in gcp, from 0 to 1 GPU.\n' in said
    short = describe_shortage([Need(CAP, 1)])
    assert short == "quota GPUs in all regions: limit 0, 0 used, 1 GPU short"
