import base64
import json
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from gpud.clouds.azure.cloud import AzureCloud
from gpud.clouds.errors import Invalid, LoginFailed, Throttled
from tests.clouds.azure.shortcuts import REGION, pick
from tests.clouds.driving import launch_running
from tests.emulators.azure.access import MFA_CLAIMS, Principal
from tests.emulators.azure.emulator import AzureEmulator


def test_with_no_login_it_fails_at_once_and_loads_no_sdk(tmp_path):
    script = """
import sys
from gpud.clouds.azure.cloud import AzureCloud, AzureSettings
try:
    AzureCloud(AzureSettings(), None, {"AZURE_CONFIG_DIR": sys.argv[1]}).account()
except Exception as error:
    print(repr(error), {"azure", "requests"} & sys.modules.keys())
"""
    said = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert said == "LoginFailed('No Azure login was found. Run `az login`.') set()\n"


def test_an_expired_login_names_the_fix_and_recovers(azure, cloud):
    cloud.account()
    azure.user.is_expired = True
    for _ in ("the token is refused", "so is the secret"):
        with pytest.raises(LoginFailed, match="az login") as refusal:
            cloud.regions()
        assert azure.access.secret not in str(refusal.value)
    azure.user.is_expired = False
    assert cloud.regions() == sorted(azure.catalog.regions)


def test_the_cli_s_login_follows_the_shell_and_not_the_daemon(
    azure, open_cloud, tmp_path, monkeypatch
):
    az = tmp_path / "az"
    az.write_text('#!/bin/sh\nexec /bin/cat "$AZURE_CONFIG_DIR/token"\n')
    az.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("AZURE_CONFIG_DIR", str(tmp_path / "the daemon's"))
    profile = {"subscriptions": [{"id": "other"}, {"id": azure.subscription, "isDefault": True}]}
    (tmp_path / "azureProfile.json").write_text(json.dumps(profile), encoding="utf-8-sig")
    cloud = open_cloud({"AZURE_CONFIG_DIR": str(tmp_path)})
    with pytest.raises(LoginFailed, match="Run `az login`"):
        cloud.account()
    token = {"accessToken": azure.access.issue(azure.user), "expires_on": 4e9}
    (tmp_path / "token").write_text(json.dumps(token))
    assert cloud.account() == azure.subscription


def test_a_federated_token_opens_the_only_subscription(azure, open_cloud, tmp_path):
    login = {**azure.login, "AZURE_FEDERATED_TOKEN_FILE": str(tmp_path / "token")}
    (tmp_path / "token").write_text(login.pop("AZURE_CLIENT_SECRET"))
    del login["AZURE_SUBSCRIPTION_ID"]
    assert open_cloud(login).account() == azure.subscription


def test_an_incomplete_login_or_a_wrong_subscription_is_named(azure, open_cloud, tmp_path):
    with pytest.raises(LoginFailed, match="lacks AZURE_TENANT_ID"):
        open_cloud({**azure.login, "AZURE_TENANT_ID": ""}).account()
    with pytest.raises(LoginFailed, match="Check subscription"):
        open_cloud(subscription="someone-else").account()
    with pytest.raises(Invalid, match="ca_bundle"):
        open_cloud(ca_bundle=str(tmp_path / "absent.pem")).account()


class _Tunnel(StreamRequestHandler):
    def handle(self):
        host, port = self.rfile.readline().split()[1].decode().split(":")
        while self.rfile.readline().strip():
            pass
        with socket.create_connection((host, int(port))) as far:
            self.server.ends.add(far.getsockname())
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=_relay, args=[self.connection, far], daemon=True).start()
            _relay(far, self.connection)


def _relay(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)


def test_scenario_27_all_goes_through_the_proxy_and_certificates_are_checked(tmp_path):
    with AzureEmulator(tls=True) as azure, ThreadingTCPServer(("127.0.0.1", 0), _Tunnel) as proxy:
        proxy.ends, proxy.daemon_threads = set(), True
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_address[1]}"
        try:
            cloud = AzureCloud(azure.settings(proxy=url), tmp_path, azure.login)
            assert cloud.host_keys(launch_running(cloud, pick(cloud)))
            assert azure.peers <= proxy.ends
            wary = AzureCloud(azure.settings(proxy=url, ca_bundle=""), tmp_path, azure.login)
            with pytest.raises(Throttled, match=r"CERTIFICATE_VERIFY_FAILED.*ca_bundle"):
                wary.pricing.offers(REGION)
        finally:
            proxy.shutdown()


@pytest.mark.parametrize("code", ["RequestDisallowedByAzure", "RequestDisallowedByPolicy"])
def test_a_login_without_mfa_reads_and_its_writes_name_the_command(
    azure, open_cloud, tmp_path, monkeypatch, code
):
    az = tmp_path / "az"
    az.write_text('#!/bin/sh\nexec /bin/cat "$AZURE_CONFIG_DIR/token"\n')
    az.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    chosen = {"id": azure.subscription, "tenantId": azure.access.tenant, "isDefault": True}
    (tmp_path / "azureProfile.json").write_text(json.dumps({"subscriptions": [chosen]}))

    def log_in(principal):
        token = {"accessToken": azure.access.issue(principal), "expires_on": 4e9}
        (tmp_path / "token").write_text(json.dumps(token))

    log_in(Principal(grants=azure.user.grants, mfa_refusal=code))
    cloud = open_cloud({"AZURE_CONFIG_DIR": str(tmp_path)})
    offer = pick(cloud)
    with pytest.raises(LoginFailed) as refusal:
        launch_running(cloud, offer)
    words = shlex.split(str(refusal.value).split("`")[1].partition("az login")[2])
    options = dict(zip(words[::2], words[1::2], strict=True))
    assert (options["--tenant"], options["--scope"]) == (
        chosen["tenantId"],
        f"{azure.url}//.default",
    )
    assert "acrs" in json.loads(base64.b64decode(options["--claims-challenge"]))["access_token"]
    assert (options["--claims-challenge"] == MFA_CLAIMS) == code.endswith("Azure")
    log_in(azure.user)
    assert launch_running(cloud, offer)


def test_a_region_that_azure_has_closed_is_no_login_problem(azure, cloud, offer):
    text = "The selected region is currently not accepting new customers."
    azure.fail("virtualNetworks/write", "RequestDisallowedByAzure", 403, text)
    with pytest.raises(Invalid, match="deny_regions"):
        launch_running(cloud, offer)
