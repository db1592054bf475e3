"""The AWS login, as botocore finds it."""

import os
from collections.abc import Callable
from typing import NamedTuple

from gpud.clouds.aws.session import LoginSession
from gpud.clouds.aws.settings import AwsSettings
from gpud.util.logins import login_variables
from gpud.vm.sync.signing import AwsKeys


class AwsLogin(NamedTuple):
    keys: Callable[[], AwsKeys] | None  # With None, only public buckets can be read.
    region: str
    endpoint: str | None
    ca_bundle: str
    advice: str


def aws_login(settings: AwsSettings) -> AwsLogin:
    session = LoginSession(settings, login_variables(os.environ, "aws"))
    has_login = session.current_keys() is not None
    advice = session.renewal_advice()
    region, endpoint = session.home_region, session.endpoint_url("s3")
    ca_bundle = session.get_config_variable("ca_bundle") or ""

    def keys() -> AwsKeys:
        frozen = session.current_keys()
        assert frozen
        return AwsKeys(frozen.access_key or "", frozen.secret_key or "", frozen.token)

    if not has_login:
        return AwsLogin(None, region, endpoint, ca_bundle, f"There is no AWS login. {advice}")
    advice = f"Check that the login is current, and may use this bucket. {advice}"
    return AwsLogin(keys, region, endpoint, ca_bundle, advice)
