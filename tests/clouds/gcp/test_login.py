import json
import os
import socket
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from gpud.clouds.errors import Invalid, LoginFailed, Throttled
from gpud.clouds.gcp.cloud import GcpCloud
from tests.clouds.driving import launch_running
from tests.clouds.gcp.shortcuts import REGION, offer_of
from tests.clouds.specs import OWNER
from tests.emulators.azure.server import certify
from tests.emulators.gcp.emulator import GcpEmulator


def write_gcloud_settings(folder, text, name="default"):
    (folder / "configurations").mkdir(exist_ok=True)
    (folder / "configurations" / f"config_{name}").write_text(text)
    (folder / "active_config").write_text(f"{name}\n")


def test_no_login_fails_with_no_call_whatever_this_process_has(
    gcp, open_cloud, tmp_path, monkeypatch
):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(gcp.identity.file))
    with pytest.raises(LoginFailed, match="gcloud auth application-default login"):
        open_cloud({"CLOUDSDK_CONFIG": str(tmp_path)}).account()
    assert gcp.calls == []


def test_an_expired_login_names_the_command_and_recovers(gcp, cloud):
    cloud.account()
    gcp.identity.is_expired = True
    with pytest.raises(LoginFailed, match="gcloud auth application-default login") as failure:
        cloud.instances(REGION, OWNER)
    assert gcp.identity.refresh_token not in str(failure.value)
    gcp.identity.log_in()
    assert cloud.instances(REGION, OWNER) == []


def test_the_project_comes_from_gcloud_and_then_stays(gcp, open_cloud):
    folder = gcp.identity.file.parent
    cloud = open_cloud({"CLOUDSDK_CONFIG": str(folder)})
    with pytest.raises(LoginFailed, match="gcloud config set project"):
        cloud.account()
    write_gcloud_settings(folder, f"[core]\nproject = {gcp.account}\n", "work")
    assert cloud.account() == gcp.account
    write_gcloud_settings(folder, "[core]\nproject = another\n", "work")
    assert cloud.account() == gcp.account


@pytest.mark.parametrize("project", ["no-such-project", "My Project"])
def test_a_wrong_project_names_the_setting(open_cloud, project):
    with pytest.raises(LoginFailed, match=r"project under \[clouds.gcp\]"):
        open_cloud(project=project).account()


@pytest.mark.parametrize("text", ["", "[]", '{"type": "other"}', '{"type": "service_account"}'])
def test_a_file_that_is_no_login_is_named(gcp, cloud, text):
    gcp.identity.file.write_text(text)
    with pytest.raises(LoginFailed, match=gcp.identity.file.name):
        cloud.account()


def test_a_service_account_key_brings_its_project(gcp, open_cloud, tmp_path):
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    gcp.identity.service_account_keys.append(public)
    login = {
        "type": "service_account",
        "project_id": gcp.account,
        "client_email": "gpud@example-project.iam.gserviceaccount.com",
        "private_key": private.decode(),
        "token_uri": f"{gcp.url}/oauth2/token",
    }
    (tmp_path / "key.json").write_text(json.dumps(login), "utf-8-sig")
    variables = {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json")}
    assert open_cloud({**variables, "CLOUDSDK_CONFIG": str(tmp_path)}).account() == gcp.account


def test_gcloud_s_own_login_is_used_without_a_file(gcp, open_cloud, tmp_path, monkeypatch):
    write_gcloud_settings(tmp_path, f"[core]\naccount = ada\nproject = {gcp.account}\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    cloud = open_cloud({"CLOUDSDK_CONFIG": str(tmp_path)})
    gcloud = tmp_path / "gcloud"
    gcloud.write_text('#!/bin/sh\nread token <"$CLOUDSDK_CONFIG/token" && echo $token\n')
    gcloud.chmod(0o755)
    with pytest.raises(LoginFailed, match="gcloud auth login"):
        cloud.account()
    (tmp_path / "token").write_text(f"{gcp.identity.issue()['access_token']}\n")
    assert cloud.account() == gcp.account


def test_the_metadata_service_is_asked_only_when_told(gcp, open_cloud, tmp_path):
    variables = {"CLOUDSDK_CONFIG": str(tmp_path)}
    assert open_cloud(variables, login="instance").account() == gcp.account
    federated = {"type": "external_account", "credential_source": {"url": f"{gcp.url}/metadata/"}}
    gcp.identity.file.write_text(json.dumps(federated))
    with pytest.raises(LoginFailed, match='login = "instance"'):
        open_cloud().account()


def test_a_host_that_cannot_be_reached_got_no_request(open_cloud):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unanswered.getsockname()[1]}"
        for settings in ({"compute_url": f"http://{place}"}, {"proxy": f"http://a:secret@{place}"}):
            with pytest.raises(Throttled, match="cannot be reached") as failure:
                open_cloud(**settings).account()
            assert "secret" not in str(failure.value)


def test_scenario_27_the_login_and_the_sdk_go_through_the_proxy(gcp, open_cloud):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        place = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        endpoints = {name: url.replace(gcp.url, place) for name, url in gcp.endpoints.items()}
        cloud = open_cloud(**endpoints, proxy=gcp.url)
        assert cloud.host_keys(launch_running(cloud, offer_of(cloud, "e2-standard-2")))


def test_scenario_27_a_company_s_certificate_is_trusted_only_through_its_bundle(tmp_path):
    tls, bundle = certify(tmp_path)
    with GcpEmulator(tls) as gcp:
        for wrong in ("", str(tmp_path / "absent.pem")):
            with pytest.raises(Invalid, match="ca_bundle"):
                GcpCloud(gcp.settings(ca_bundle=wrong), tmp_path, gcp.login).account()
        cloud = GcpCloud(gcp.settings(ca_bundle=str(bundle)), tmp_path, gcp.login)
        assert cloud.host_keys(launch_running(cloud, offer_of(cloud, "e2-standard-2")))


def test_no_sdk_loads_before_the_first_call(gcp):
    script = f"""
import os, sys
from gpud.clouds.gcp.cloud import GcpCloud, GcpSettings
assert GcpCloud(GcpSettings(**{gcp.endpoints}), None, os.environ).pricing.prices_version()
assert not [name for name in sys.modules if name.startswith(("google.auth", "google.cloud."))]
"""
    subprocess.run([sys.executable, "-c", script], env={**os.environ, **gcp.login}, check=True)


def test_calls_count_against_the_project_and_not_the_one_that_the_login_kept(gcp, cloud):
    gcp.identity.log_in(quota_project_id="last-years")
    assert cloud.pricing.offers(REGION)


def test_the_login_s_quota_project_serves_where_the_project_may_not_be_used(gcp, open_cloud):
    gcp.identity.log_in(quota_project_id="billing-hub")
    gcp.conditions.denied.add("serviceusage.services.use")
    with pytest.raises(Invalid, match=r"serviceusage\.services\.use"):
        open_cloud().pricing.offers(REGION)
    gcp.conditions.quota_projects.add("billing-hub")
    assert open_cloud().pricing.offers(REGION)


def test_a_bare_token_names_a_quota_project_where_it_must(gcp, open_cloud):
    token = {"CLOUDSDK_AUTH_ACCESS_TOKEN": gcp.identity.issue()["access_token"]}
    assert None not in {
        each.limit for each in open_cloud(gcp.login | token).quotas.read_quotas(REGION)
    }
