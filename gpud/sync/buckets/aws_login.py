"""The AWS login. Plain keys are read here, as loading boto3 takes longer than a short sync."""

import configparser
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from gpud.logins import login_variables
from gpud.settings.aws import AwsSettings
from gpud.sync.agent.signing import AwsKeys

_KEY_FIELDS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_PLAIN_FIELDS = {*_KEY_FIELDS, "region", "output", "endpoint_url", "ca_bundle", "cli_pager"}


class AwsLogin(NamedTuple):
    keys: Callable[[], AwsKeys] | None  # None leaves only public buckets
    region: str
    endpoint: str | None
    ca_bundle: str
    advice: str


def aws_login(settings: AwsSettings) -> AwsLogin:
    variable = os.environ.get
    profile = _profile(settings.profile or variable("AWS_PROFILE") or "default")
    ca_bundle = settings.ca_bundle or variable("AWS_CA_BUNDLE") or profile.get("ca_bundle", "")
    exported = {field: variable(field.upper(), "") for field in _KEY_FIELDS}
    is_exported = bool(exported["aws_access_key_id"]) and not settings.profile
    keys = AwsKeys(*((exported if is_exported else profile).get(f, "") for f in _KEY_FIELDS))
    is_plain = profile.keys() <= _PLAIN_FIELDS and not variable("AWS_WEB_IDENTITY_TOKEN_FILE")
    if not (keys.key_id and keys.secret and is_plain):
        return _through_boto3(settings, ca_bundle)
    region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION") or profile.get("region")
    endpoint = (
        settings.endpoint_url
        or variable("AWS_ENDPOINT_URL_S3")
        or variable("AWS_ENDPOINT_URL")
        or profile.get("endpoint_url")
    )
    origin = "AWS_ACCESS_KEY_ID" if is_exported else "`aws configure`"
    advice = f"Check that the keys from {origin} are current, and may use this bucket."
    return AwsLogin(lambda: keys, region or "us-east-1", endpoint, ca_bundle, advice)


def _profile(name: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for variable, default, sections in (
        ("AWS_CONFIG_FILE", "~/.aws/config", ("default", f"profile {name}")[name != "default" :]),
        ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", (name,)),
    ):
        parser = configparser.RawConfigParser()
        with suppress(configparser.Error, UnicodeError):  # boto3 then says what is wrong
            parser.read(os.path.expanduser(os.environ.get(variable) or default))
            for section in filter(parser.has_section, sections):
                fields.update(parser[section])
    return fields


def _through_boto3(settings: AwsSettings, ca_bundle: str) -> AwsLogin:
    from gpud.clouds.aws.session import LoginSession

    session = LoginSession(settings, login_variables(os.environ, "aws"))
    has_login = session.current_keys() is not None
    advice = session.renewal_advice()
    region, endpoint = session.home_region, session.endpoint_url("s3")

    def keys() -> AwsKeys:
        frozen = session.current_keys()
        assert frozen
        return AwsKeys(frozen.access_key or "", frozen.secret_key or "", frozen.token)

    if not has_login:
        return AwsLogin(None, region, endpoint, ca_bundle, f"There is no AWS login. {advice}")
    return AwsLogin(keys, region, endpoint, ca_bundle, advice)
