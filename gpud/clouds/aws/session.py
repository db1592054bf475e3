"""A boto3 session that follows the user's AWS_* variables instead of this process's own."""

import os
import subprocess
from collections.abc import Callable, Mapping
from contextlib import closing
from http import HTTPStatus
from typing import Any

import boto3
import botocore.session
from botocore import credentials, exceptions
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.configprovider import ConfigChainFactory, ConfiguredEndpointProvider
from botocore.httpsession import URLLib3Session
from botocore.model import OperationModel
from botocore.utils import InstanceMetadataFetcher, JSONFileCache, get_environ_proxies

from gpud.clouds.aws.models import LOADER, OneAtATimeParsers
from gpud.clouds.aws.settings import AwsSettings
from gpud.clouds.errors import CloudError, LoginFailed, Throttled

CONNECT_TIMEOUT_S = 5
READ_TIMEOUT_S = 30
PRICE_LIST_TIMEOUT_S = 10  # spot offers wait for it, and can do without it
QUOTAS_TIMEOUT_S = 5  # a launch can do without them
LOGIN_PROGRAM_TIMEOUT_S = 60

_LOGIN_CACHE = "~/.aws/login/cache"
_EXPORTED = "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_CREDENTIAL_EXPIRATION"
_NETWORK_ERRORS = (exceptions.ConnectionError, exceptions.HTTPClientError)
_WEB_IDENTITY_VARIABLES = {
    "web_identity_token_file": "AWS_WEB_IDENTITY_TOKEN_FILE",
    "role_arn": "AWS_ROLE_ARN",
    "role_session_name": "AWS_ROLE_SESSION_NAME",
}


class LoginSession(botocore.session.Session):
    """Reads AWS's files once, when first needed. Not safe to share among threads."""

    def __init__(self, settings: AwsSettings, login: Mapping[str, str]) -> None:
        super().__init__(profile=settings.profile or None)
        self._settings = settings
        self._login = {name: value for name, value in login.items() if value}
        self._read_variables_from_login()
        self.set_config_variable("defaults_mode", "legacy")  # "auto" asks the metadata service
        if settings.ca_bundle:
            self.set_config_variable("ca_bundle", settings.ca_bundle)
        self._proxies = dict.fromkeys(["http", "https"], settings.proxy) if settings.proxy else None
        self.lazy_register_component("credential_provider", self._credential_chain)
        self.register_component("response_parser_factory", OneAtATimeParsers())
        self.set_config_variable("data_path", "")  # or boto3 would read the profile just for that
        self.boto3 = boto3.Session(botocore_session=self)
        self.register_component("data_loader", LOADER)
        self._is_renewal_refused = False
        self.register("after-call.signin.CreateOAuth2Token", self._note_renewal)

    @property
    def files(self) -> list[str]:
        """Returns the paths of AWS's config and credentials files."""
        names = (self.get_config_variable(kind) for kind in ("config_file", "credentials_file"))
        return [_expanded(name) for name in names]

    @property
    def home_region(self) -> str:
        """Returns the region in which to ask about the account as a whole."""
        if region := self._login.get("AWS_REGION") or self.get_config_variable("region"):
            return str(region)
        for region in self._settings.regions:
            if region.startswith("us-gov-"):  # GovCloud's accounts are unknown elsewhere
                return region
        return "us-east-1"  # unlike a region in the settings, it is enabled in every account

    def current_keys(self) -> credentials.ReadOnlyCredentials | None:
        """Returns the login's keys, which botocore renews if due, or None with no login."""
        try:
            self.get_scoped_config()  # This fails if the profile does not exist.
            found = self.get_credentials()
            keys = found.get_frozen_credentials() if found else None
        except CloudError:
            raise
        except _NETWORK_ERRORS as error:
            raise Throttled(f"The AWS login cannot be renewed: {error}.") from None
        except Exception as error:  # Providers let out OSError, ValueError, RuntimeError and more.
            text = f"The AWS login does not work: {str(error).rstrip('. ')}."
            raise LoginFailed(f"{text} {self.renewal_advice()}") from None
        # After most failures to renew an `aws login`, botocore hands out its expired keys.
        renewable = found if isinstance(found, credentials.RefreshableCredentials) else None
        if renewable and renewable.method == "login" and renewable.refresh_needed(0):
            if self._is_renewal_refused:
                raise LoginFailed(f"AWS refuses to renew the login. {self.renewal_advice()}")
            raise Throttled("The AWS login cannot be renewed, as AWS Sign-In is out of reach.")
        return keys

    def renewal_advice(self) -> str:
        """Returns a sentence with the command that renews this kind of login."""
        name, profile = self._first_profile()
        if "sso_session" in profile or "sso_start_url" in profile:
            kind = "aws sso login"
        else:
            kind = "aws login" if "login_session" in profile else "aws configure"
        command = f"`{kind}`" if name == "default" else f"`{kind} --profile {name}`"
        if self._settings.profile or "AWS_ACCESS_KEY_ID" not in self._login:
            return f"Run {command}."
        if kind == "aws configure":
            return (
                "The keys come from AWS_ACCESS_KEY_ID: export current ones, or unset it and run "
                f"{command}. Then run gpud again."
            )
        return (
            "The keys come from AWS_ACCESS_KEY_ID and never renew, while your profile's do. "
            f"Run `unset {_EXPORTED}`, then {command} if its session has ended, then gpud again."
        )

    def create_client(self, service_name: str, *arguments: Any, **options: Any) -> Any:
        """Also makes the clients with which botocore itself fetches credentials."""
        timeouts = {"pricing": PRICE_LIST_TIMEOUT_S, "service-quotas": QUOTAS_TIMEOUT_S}
        attempts = 1 if service_name == "service-quotas" else 2
        config = Config(  # type: ignore[call-arg]  # the stubs lack the last option
            connect_timeout=CONNECT_TIMEOUT_S,
            read_timeout=timeouts.get(service_name, READ_TIMEOUT_S),
            proxies=self._proxies,
            retries={"mode": "standard", "total_max_attempts": attempts},
            ignore_configured_endpoint_urls=True,  # botocore would look in os.environ
        )
        options["config"] = config.merge(options.get("config") or Config())
        options["endpoint_url"] = self.endpoint_url(service_name)
        if service_name == "signin":  # botocore names no region where the profile has none.
            options.setdefault("region_name", self.home_region)
        client: Any = super().create_client(service_name, *arguments, **options)
        service_id = client.meta.service_model.service_id.hyphenize()
        client.meta.events.register_first(f"needs-retry.{service_id}", _retry_only_reads)
        return client

    def downloader(self) -> Callable[[str], bytes]:
        """Fetches a public file on any thread, with the API's proxy and certificates."""
        verify, proxies = self.get_config_variable("ca_bundle") or True, self._proxies

        def download(url: str) -> bytes:
            route = proxies or get_environ_proxies(url)
            with closing(URLLib3Session(verify, route, READ_TIMEOUT_S)) as http:
                reply = http.send(AWSRequest("GET", url).prepare())
            if reply.status_code != HTTPStatus.OK:
                raise Throttled(f"The server answered with status {reply.status_code}.")
            return reply.content

        return download

    def endpoint_url(self, service: str) -> str | None:
        if self._settings.endpoint_url:
            return self._settings.endpoint_url
        if self.get_config_variable("ignore_configured_endpoint_urls"):
            return None
        provider = ConfiguredEndpointProvider(
            self.full_config, self.get_scoped_config(), service, environ=self._login
        )
        url: str | None = provider.provide()
        return url

    def _note_renewal(self, **event: Any) -> None:
        status = event["http_response"].status_code
        self._is_renewal_refused = 400 <= status < 500 and status != HTTPStatus.TOO_MANY_REQUESTS

    def _read_variables_from_login(self) -> None:
        chains = ConfigChainFactory(self, environ=self._login)
        store = self.get_component("config_store")
        for name, (setting, variables, default, convert) in self.SESSION_VARIABLES.items():
            chain = chains.create_config_chain(name, variables, setting, default, convert)
            store.set_config_provider(name, chain)

    def _first_profile(self) -> tuple[str, Mapping[str, Any]]:
        """The profile that a chain of assumed roles starts from."""
        name = self.profile or "default"
        try:
            profiles = self.full_config["profiles"]
        except exceptions.ConfigParseError:
            return name, {}
        for _ in profiles:  # bounded, as the chain may be a loop
            name = profiles.get(name, {}).get("source_profile", name)
        return name, profiles.get(name, {})

    def _credential_chain(self) -> credentials.CredentialResolver:
        """botocore's usual order, with metadata services only where the settings ask for them."""
        profile = self.profile or "default"
        region = self.home_region
        keys = credentials.EnvProvider(self._login)
        metadata = self._metadata_providers() if self._settings.login == "instance" else []
        profiles = _ProfileProviders(self, self._login, region)

        def client(service: str, **options: Any) -> Any:
            return self.create_client(service, region_name=region, **options)

        role = credentials.AssumeRoleProvider(
            load_config=lambda: self.full_config,
            client_creator=client,
            cache={},
            profile_name=profile,
            prompter=_refuse_to_prompt,
            credential_sourcer=credentials.CanonicalNameCredentialSourcer([keys, *metadata]),
            profile_provider_builder=profiles,
        )
        from_files = [*profiles.providers(profile), *metadata]
        if self._settings.profile:  # as with the CLI's --profile, it outranks the variables
            return credentials.CredentialResolver([role, *from_files])
        as_profile = {key: self._login.get(name) for key, name in _WEB_IDENTITY_VARIABLES.items()}
        web_identity = credentials.AssumeRoleWithWebIdentityProvider(
            lambda: {"profiles": {profile: as_profile}}, client, profile, disable_env_vars=True
        )
        return credentials.CredentialResolver([keys, role, web_identity, *from_files])

    def _metadata_providers(self) -> list[credentials.CredentialProvider]:
        names = ("ec2_metadata_service_endpoint", "ec2_metadata_service_endpoint_mode")
        config = {name: self.get_config_variable(name) for name in names}
        fetcher = InstanceMetadataFetcher(env=self._login, config=config)
        return [
            credentials.ContainerProvider(self._login),
            credentials.InstanceMetadataProvider(fetcher),
        ]


class _ProfileProviders(credentials.ProfileProviderBuilder):
    """Has `aws login` and `credential_process` follow the user's variables, and sets a deadline."""

    def __init__(self, session: LoginSession, login: Mapping[str, str], region: str) -> None:
        tokens = JSONFileCache(_expanded(login.get("AWS_LOGIN_CACHE_DIRECTORY", _LOGIN_CACHE)))
        super().__init__(session, cache={}, region_name=region, login_token_cache=tokens)
        self._load_config = lambda: session.full_config
        self._environment = {**os.environ, **login}

    def providers(self, profile_name: str, disable_env_vars: bool = True) -> list[Any]:
        ours = credentials.ProcessProvider(profile_name, self._load_config, self._start_program)
        usual = super().providers(profile_name, disable_env_vars=True)
        return [ours if provider.METHOD == ours.METHOD else provider for provider in usual]

    def _start_program(self, command: list[str], **pipes: Any) -> "subprocess.Popen[bytes]":
        program = subprocess.Popen(command, env=self._environment, **pipes)
        try:
            program.wait(LOGIN_PROGRAM_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            with program:
                program.kill()
            raise LoginFailed(
                f"The AWS profile's credential_process, {command[0]}, gave no answer in "
                f"{LOGIN_PROGRAM_TIMEOUT_S} s. Run `aws sts get-caller-identity` to see why."
            ) from None
        return program


def _expanded(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))


def _refuse_to_prompt(prompt: str) -> str:
    raise LoginFailed(
        "The AWS profile needs an MFA code, which the daemon cannot ask for. "
        'Run `eval "$(aws configure export-credentials --format env)"`, then gpud again.'
    )


def _retry_only_reads(operation: OperationModel, **_: object) -> bool | None:
    """Lets the SDK retry only reads, or it would pause and ask a full zone to launch again."""
    return None if operation.name.startswith(("Describe", "Get", "Assume")) else False
