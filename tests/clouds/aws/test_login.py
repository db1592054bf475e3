import hashlib
import ipaddress
import json
import socket
import ssl
import subprocess
import sys
import threading
import traceback
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from botocore.credentials import SSOProvider
from botocore.tokens import SSOTokenProvider
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gpud.clouds.aws import session
from gpud.clouds.errors import Invalid, LoginFailed
from tests.clouds.aws.shortcuts import REGION
from tests.clouds.specs import OWNER, new_spec
from tests.emulators.aws.identity import SSO_TOKEN, WEB_IDENTITY_TOKEN
from tests.support.waiting import eventually

OTHER_ACCOUNT = "210987654321"
ROLE = f"arn:aws:iam::{OTHER_ACCOUNT}:role/gpu"


@pytest.fixture
def from_files(aws, open_cloud, tmp_path):
    """Opens the adapter for a shell that has no keys in its variables."""

    def open_with(config="", credentials="", variables=None, **settings):
        (tmp_path / "config").write_text(config)
        (tmp_path / "credentials").write_text(credentials)
        return open_cloud({"AWS_ENDPOINT_URL": aws.url, **(variables or {})}, **settings)

    return open_with


@pytest.fixture
def metadata_service(aws):
    """A metadata service of the test's own, on loopback: its variables, and what it was asked."""
    asked = []
    role = {
        "AccessKeyId": aws.keys.id,
        "SecretAccessKey": aws.keys.secret,
        "Token": aws.keys.token,
        "Expiration": (datetime.now(UTC) + timedelta(hours=6)).isoformat(),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(role).encode() if self.path.endswith("role") else b"role")

        do_PUT = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_the_daemon_s_own_variables_play_no_part(aws, from_files, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(WEB_IDENTITY_TOKEN)
    own = {
        **aws.identity.issue(OTHER_ACCOUNT).variables,
        "AWS_PROFILE": "missing",
        "AWS_ENDPOINT_URL_STS": f"{aws.url}/wrong",
        "AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token"),
        "AWS_ROLE_ARN": ROLE,
    }
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    assert from_files(credentials=aws.keys.as_profile()).account() == aws.account


def test_the_account_is_asked_for_once(aws, cloud):
    assert {cloud.account() for _ in range(3)} == {aws.account}
    cloud.instances(REGION, OWNER)
    assert aws.operations().count("GetCallerIdentity") == 1


def test_keys_outrank_the_shell_s_profile_and_the_settings_outrank_both(aws, from_files):
    accounts = {name: str(number) * 12 for number, name in enumerate(["default", "shell", "set"])}
    files = "".join(aws.identity.issue(accounts[name]).as_profile(name) for name in accounts)
    shell = {"AWS_PROFILE": "shell"}
    assert from_files("", files, {"AWS_PROFILE": ""}).account() == accounts["default"]
    assert from_files("", files, shell).account() == accounts["shell"]
    assert from_files("", files, {**shell, **aws.login}).account() == aws.account
    assert from_files("", files, {**shell, **aws.login}, profile="set").account() == accounts["set"]


@pytest.mark.parametrize("place", ["settings", "service variable", "config file"])
def test_the_endpoint_can_be_set_in_each_usual_place(aws, from_files, place):
    wrong = f"{aws.url}/wrong"
    variables = {**aws.login, "AWS_ENDPOINT_URL": "" if place == "config file" else wrong}
    if place == "service variable":
        variables["AWS_ENDPOINT_URL_STS"] = aws.url
    config = f"[default]\nendpoint_url = {aws.url if place == 'config file' else wrong}\n"
    cloud = from_files(config, "", variables, endpoint_url=aws.url if place == "settings" else "")
    assert cloud.account() == aws.account


def test_the_shell_s_region_is_the_one_asked_about_the_account(aws, open_cloud):
    open_cloud({**aws.login, "AWS_REGION": "eu-west-2"}).regions()
    assert [call.region for call in aws.calls] == ["eu-west-2"]


def test_a_missing_login_names_the_command_and_works_once_it_is_run(aws, from_files, tmp_path):
    cloud = from_files()
    with pytest.raises(LoginFailed, match=r"^No AWS login was found. Run `aws configure`\.$"):
        cloud.account()
    (tmp_path / "credentials").write_text(aws.keys.as_profile())
    assert cloud.account() == aws.account


@pytest.mark.parametrize(
    ("config", "variables", "message"),
    [
        ("", {"AWS_PROFILE": "lba"}, r"\(lba\) could not be found.*`aws configure --profile lba`"),
        ("[default\n", {}, "Unable to parse config file"),
        ("", {"AWS_ACCESS_KEY_ID": "TEST"}, "missing: AWS_SECRET_ACCESS_KEY"),
        ("[default]\ncredential_process = /missing\n", {}, "No such file"),
        (f"[default]\nrole_arn = {ROLE}\nsource_profile = default\n", {}, "Infinite loop"),
    ],
)
def test_a_broken_login_is_explained(from_files, config, variables, message):
    cloud = from_files(config, "", variables)
    for call in (cloud.account, cloud.regions, lambda: cloud.instances(REGION, OWNER)):
        with pytest.raises(LoginFailed, match=message):
            call()


@pytest.mark.parametrize(
    ("variables", "message"),
    [({"AWS_ENDPOINT_URL": "no url"}, "Invalid endpoint"), ({"AWS_REGION": "mars"}, "no region")],
)
def test_a_bad_endpoint_or_region_is_invalid(aws, open_cloud, variables, message):
    with pytest.raises(Invalid, match=message):
        open_cloud({**aws.login, **variables}).account()


def test_expired_keys_in_the_shell_say_where_they_came_from(aws, cloud):
    cloud.account()
    aws.keys.is_expired = True
    for call in (lambda: cloud.instances(REGION, OWNER), lambda: cloud.pricing.offers(REGION)):
        with pytest.raises(LoginFailed, match="come from AWS_ACCESS_KEY_ID"):
            call()


def test_unknown_keys_are_a_failed_login_and_not_a_closed_region(aws, open_cloud):
    with pytest.raises(LoginFailed, match="AuthFailure"):
        open_cloud({**aws.login, "AWS_ACCESS_KEY_ID": "TESTUNKNOWN"}).instances(REGION, OWNER)


def test_a_rewritten_credentials_file_is_followed(aws, from_files, offer, tmp_path):
    cloud = from_files("", aws.keys.as_profile("lab"), {"AWS_PROFILE": "lab"})
    cloud.account()
    instance = cloud.launch(new_spec(offer))
    aws.keys.is_expired = True
    with pytest.raises(LoginFailed, match="`aws configure --profile lab`"):
        cloud.instances(REGION, OWNER)
    (tmp_path / "credentials").write_text(aws.identity.issue(aws.account).as_profile("lab"))
    assert [each.id for each in cloud.instances(REGION, OWNER)] == [instance.id]


@pytest.mark.parametrize("is_asked_first", [True, False])
def test_a_login_that_turns_to_another_account_says_so(aws, from_files, tmp_path, is_asked_first):
    cloud = from_files("", aws.keys.as_profile())
    cloud.account()
    (tmp_path / "credentials").write_text(aws.identity.issue(OTHER_ACCOUNT).as_profile() + "\n")
    if not is_asked_first:
        with pytest.raises(LoginFailed, match=f"now opens account {OTHER_ACCOUNT}"):
            cloud.instances(REGION, OWNER)
    assert cloud.account() == OTHER_ACCOUNT
    assert "DescribeInstances" not in aws.operations()


def test_a_role_is_assumed_through_the_login_s_endpoint(aws, from_files):
    config = f"[default]\nrole_arn = {ROLE}\nsource_profile = base\n"
    assert from_files(config, aws.keys.as_profile("base")).account() == OTHER_ACCOUNT
    aws.keys.is_expired = True
    with pytest.raises(LoginFailed, match="`aws configure --profile base`"):
        from_files(config, aws.keys.as_profile("base")).account()


def test_a_profile_that_needs_an_mfa_code_does_not_wait_for_one(aws, from_files):
    config = f"[default]\nrole_arn = {ROLE}\nsource_profile = base\nmfa_serial = 123456789\n"
    with pytest.raises(LoginFailed, match="aws configure export-credentials"):
        from_files(config, aws.keys.as_profile("base")).account()


def test_a_web_identity_in_the_shell_is_used(from_files, tmp_path):
    (tmp_path / "token").write_text(WEB_IDENTITY_TOKEN)
    variables = {"AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token"), "AWS_ROLE_ARN": ROLE}
    assert from_files("", "", variables).account() == OTHER_ACCOUNT


def test_a_credential_process_gets_the_shell_s_variables_and_a_deadline(
    aws, from_files, tmp_path, monkeypatch
):
    keys = {"Version": 1, "AccessKeyId": aws.keys.id, "SecretAccessKey": aws.keys.secret}
    (tmp_path / "keys").write_text(json.dumps({**keys, "SessionToken": aws.keys.token}))
    config = """[default]\ncredential_process = sh -c 'cat "$AWS_KEYS_AT"'\n"""
    assert from_files(config, "", {"AWS_KEYS_AT": str(tmp_path / "keys")}).account() == aws.account
    monkeypatch.setattr(session, "LOGIN_PROGRAM_TIMEOUT_S", 0.1)
    with pytest.raises(LoginFailed, match="sleep, gave no answer"):
        from_files("[default]\ncredential_process = sleep 100\n").account()


def test_an_sso_login_expires_and_is_renewed(aws, from_files, tmp_path, monkeypatch):
    for provider in (SSOProvider, SSOTokenProvider):
        monkeypatch.setattr(provider, "_SSO_TOKEN_CACHE_DIR", str(tmp_path))

    def log_in(token, hours):
        expiry = (datetime.now(UTC) + timedelta(hours=hours)).isoformat()
        path = tmp_path / f"{hashlib.sha1(b'work').hexdigest()}.json"
        path.write_text(json.dumps({"accessToken": token, "expiresAt": expiry}))

    cloud = from_files(
        f"[profile lab]\nsso_session = work\nsso_account_id = {aws.account}\nsso_role_name = gpu\n"
        f"[sso-session work]\nsso_region = us-east-1\nsso_start_url = {aws.url}\n",
        profile="lab",
    )
    for arrange in (lambda: None, lambda: log_in(SSO_TOKEN, -1), lambda: log_in("revoked", 8)):
        arrange()
        with pytest.raises(LoginFailed, match=r"Run `aws sso login --profile lab`\.$"):
            cloud.account()
    log_in(SSO_TOKEN, 8)
    assert cloud.account() == aws.account


@pytest.mark.parametrize(
    ("config", "variable", "path"),
    [
        ("[default]\ndefaults_mode = auto\n", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "/"),
        (
            f"[default]\nrole_arn = {ROLE}\ncredential_source = Ec2InstanceMetadata\n",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT",
            "/",
        ),
        ("", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "/role"),
    ],
)
def test_a_metadata_service_is_asked_only_if_the_settings_say_so(
    aws, from_files, metadata_service, config, variable, path
):
    url, asked = metadata_service
    variables = {"AWS_EC2_METADATA_SERVICE_ENDPOINT": url, variable: url + path}
    assert from_files("", "", {**variables, **aws.login}).account() == aws.account
    with pytest.raises(LoginFailed):
        from_files(config, "", variables).account()
    assert asked == []
    account = from_files(config, "", variables, login="instance").account()
    assert account == (OTHER_ACCOUNT if "role_arn" in config else aws.account)
    assert asked[-1].endswith("role")


def test_no_credential_reaches_a_message_the_folder_or_the_vm(aws, cloud, offer, tmp_path):
    secrets = list(aws.keys.variables.values())
    instance = cloud.launch(new_spec(offer))
    aws.fail("StopInstances", "SignatureDoesNotMatch", 403, f"Expected: {' '.join(secrets)}")
    with pytest.raises(LoginFailed, match="Expected: ") as raised:
        cloud.stop(instance)
    texts = [
        "".join(traceback.format_exception(raised.value)),
        str(aws.instance(instance.id).params),
        *(path.read_text() for path in (tmp_path / "aws").iterdir()),
    ]
    assert [secret for secret in secrets for text in texts if secret in text] == []


def test_a_company_s_certificate_is_trusted_only_through_its_bundle(open_cloud, tmp_path):
    from tests.emulators.aws.emulator import AwsEmulator

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=company")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (tmp_path / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")

    with AwsEmulator(tls) as aws:
        with pytest.raises(Invalid, match=r"CERTIFICATE_VERIFY_FAILED.*set `ca_bundle`"):
            open_cloud(aws.login).account()
        trusting = open_cloud({**aws.login, "AWS_CA_BUNDLE": str(tmp_path / "ca.pem")})
        assert trusting.account() == aws.account
        settings = {"ca_bundle": str(tmp_path / "ca.pem"), "advisor_url": aws.advisor_url}
        by_setting = open_cloud(aws.login, **settings)
        eventually(lambda: any(offer.risk for offer in by_setting.pricing.offers(REGION)))

        # Over HTTPS this may be AWS itself, so a default VPC with no way out is not excused.
        aws.region(REGION).network.has_default_gateway = False
        with pytest.raises(Invalid, match="no route to an internet gateway"):
            by_setting.launch(new_spec(by_setting.pricing.offers(REGION)[0]))


def test_the_api_and_the_advisor_are_reached_through_the_proxy(aws, open_cloud):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        advisor_url = aws.advisor_url.replace(aws.url, url)
        cloud = open_cloud(endpoint_url=url, advisor_url=advisor_url, proxy=aws.url)
        eventually(lambda: any(offer.risk for offer in cloud.pricing.offers(REGION)))


def test_opening_the_adapter_loads_no_sdk(tmp_path):
    script = (
        "import pathlib, sys; from gpud.clouds.aws.cloud import AwsCloud, AwsSettings;"
        "AwsCloud(AwsSettings(), pathlib.Path(sys.argv[1]), {}).pricing.prices_version();"
        "print({'boto3', 'botocore.session'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]) == b"set()\n"
