"""A profile that `aws login` made, whose keys last 15 minutes. The real botocore renews them."""

from datetime import timedelta

import pytest
from botocore import credentials

from gpud.clouds.aws.settings import AwsSettings
from gpud.clouds.errors import LoginFailed, Throttled
from gpud.errors import GpudError
from gpud.sync.buckets.s3 import S3
from gpud.sync.places import parse_bucket
from gpud.util.logins import without_secrets
from tests.clouds.aws.shortcuts import REGION
from tests.clouds.specs import OWNER


@pytest.fixture
def shell(aws, tmp_path, monkeypatch):
    """The user's variables. The profile names no region, and the daemon's own cache is empty."""
    monkeypatch.setenv("AWS_LOGIN_CACHE_DIRECTORY", str(tmp_path / "another cache"))
    arn = f"arn:aws:iam::{aws.account}:user/test"
    (tmp_path / "config").write_text(f"[profile lab]\nlogin_session = {arn}\n")
    return {
        "AWS_ENDPOINT_URL": aws.url,
        "AWS_PROFILE": "lab",
        "AWS_CONFIG_FILE": str(tmp_path / "config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials"),
        "AWS_LOGIN_CACHE_DIRECTORY": str(tmp_path / "cache"),
    }


@pytest.fixture
def log_in(aws, tmp_path):
    return lambda **options: aws.sign_in.log_in(aws.account, tmp_path / "cache", **options)


@pytest.fixture
def outlive_keys(monkeypatch):
    """Moves botocore's clock past the end of a session's latest keys."""
    real, ahead = credentials._local_now, []
    monkeypatch.setattr(credentials, "_local_now", lambda: sum(ahead, real()))

    def outlive(session):
        ahead.append(timedelta(minutes=16))
        session.keys.is_expired = True

    return outlive


@pytest.fixture
def open_for_sync(shell, monkeypatch):
    def open_with(**variables):
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        for name, value in (shell | variables).items():
            monkeypatch.setenv(name, value)
        return S3(parse_bucket("s3://data"), AwsSettings())

    return open_with


def test_the_daemon_and_sync_take_turns_to_renew_one_session(
    aws, open_cloud, open_for_sync, shell, log_in, outlive_keys
):
    session, cloud = log_in(), open_cloud(shell)
    assert cloud.account() == aws.account
    keys = open_for_sync().keys
    assert "CreateOAuth2Token" not in aws.operations()
    for _ in range(2):
        outlive_keys(session)
        assert cloud.instances(REGION, OWNER) == []
        assert keys().key_id == session.keys.id
        outlive_keys(session)
        assert keys().key_id == session.keys.id
        assert cloud.instances(REGION, OWNER) == []
    assert aws.operations().count("CreateOAuth2Token") == 4
    assert [call for call in aws.calls if call.error] == []


def test_a_restarted_daemon_renews_from_what_a_machine_remembers(aws, open_cloud, shell, log_in):
    log_in(left_s=-3600)
    assert open_cloud(without_secrets(shell)).account() == aws.account


def test_a_role_is_assumed_with_renewed_keys(aws, open_cloud, shell, log_in, tmp_path):
    log_in(left_s=-3600)
    with (tmp_path / "config").open("a") as config:
        config.write("[profile gpu]\nrole_arn = arn:aws:iam::210987654321:role/gpu\n")
        config.write("source_profile = lab\n")
    assert open_cloud(shell, profile="gpu").account() == "210987654321"


@pytest.mark.parametrize("refusal", ["TOKEN_EXPIRED", "invalid_grant"])
def test_a_session_that_has_ended_names_the_command_and_works_once_it_is_run(
    aws, open_cloud, open_for_sync, shell, log_in, refusal
):
    log_in(left_s=-1).refusal = refusal
    cloud = open_cloud(shell)
    with pytest.raises(LoginFailed, match=r"Run `aws login --profile lab`\.$"):
        cloud.account()
    with pytest.raises(GpudError, match=r"Run `aws login --profile lab`\.$"):
        open_for_sync().keys()
    log_in()
    assert cloud.account() == aws.account


def test_a_renewal_that_does_not_get_through_is_no_failed_login(aws, open_cloud, shell, log_in):
    log_in(left_s=-1)
    cloud = open_cloud(shell)
    aws.fail("CreateOAuth2Token", "InternalServerException", 500)
    with pytest.raises(Throttled, match="cannot be renewed"):
        cloud.account()
    aws.heal()
    assert cloud.account() == aws.account


def test_keys_exported_from_a_session_are_to_be_unset_and_not_exported_again(
    aws, open_cloud, open_for_sync, shell
):
    aws.keys.is_expired = True
    advice = "never renew.*`unset AWS_ACCESS_KEY_ID .*`aws login --profile lab`"
    with pytest.raises(LoginFailed, match=advice):
        open_cloud(shell | aws.keys.variables).account()
    dated = {**aws.keys.variables, "AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z"}
    with pytest.raises(GpudError, match=advice):
        open_for_sync(**dated).keys()
