"""Tokens from a service principal's variables, the Azure CLI, or this computer's own identity."""

import base64
import json
import os
import re
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpud.clouds.azure.settings import AzureSettings
from gpud.clouds.errors import LoginFailed, Throttled

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential

_RENEW_AHEAD_S = 120
# What Azure asks a login for when it wants a second factor, for refusals that do not say.
_MFA_CLAIMS = {"access_token": {"acrs": {"essential": True, "values": ["p1"]}}}
_PROOFS = ("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_FEDERATED_TOKEN_FILE")


class Login:
    def __init__(
        self,
        settings: AzureSettings,
        variables: Mapping[str, str],
        http_options: Callable[[], dict[str, Any]],
    ) -> None:
        self._settings = settings
        self._variables = {name: value for name, value in variables.items() if value}
        self._http_options = http_options
        self._is_principal = any(name in self._variables for name in _PROOFS)
        self._uses_cli = not self._is_principal and settings.login == "local"
        self._lock = threading.Lock()
        self._token, self._expires_at = "", 0.0
        self._subscription = settings.subscription or self._variables.get("AZURE_SUBSCRIPTION_ID")

    @property
    def fix(self) -> str:
        if self._uses_cli:
            return "Run `az login`."
        if self._is_principal:
            return "Renew the AZURE_* variables, or unset them and run `az login`."
        return 'Give this computer a managed identity, or set login = "local" and run `az login`.'

    def mfa_fix(self, challenge: str) -> str:
        """Returns the command to log in with MFA, which a plain `az login` may not ask for.

        `challenge` is the refusal's WWW-Authenticate header.
        """
        if not self._uses_cli:
            return "Use a service principal, or a login that has passed MFA."
        named = re.search(r'claims="([\w+/=-]{1,2000})"', challenge, re.ASCII)
        claims = named[1] if named else base64.b64encode(json.dumps(_MFA_CLAIMS).encode()).decode()
        command = ["az", "login"]
        with suppress(LoginFailed):
            for each in self._cli_subscriptions():
                if each.get("id") == self._subscription and each.get("tenantId"):
                    command[2:] = ["--tenant", each["tenantId"]]
        scope = self._settings.management_url.rstrip("/") + "//.default"
        command += ["--scope", scope, "--claims-challenge", claims]
        return f"Log in with MFA: `az logout; {shlex.join(command)}`."

    def subscription(self) -> str | None:
        """Returns the chosen subscription, if any. A later `az account set` does not change it."""
        if self._uses_cli and not self._subscription:
            defaults = (each["id"] for each in self._cli_subscriptions() if each.get("isDefault"))
            self._subscription = next(defaults, None)
        return self._subscription

    def token(self) -> str:
        with self._lock:
            if time.time() > self._expires_at - _RENEW_AHEAD_S:
                self._token, self._expires_at = self._ask_cli() if self._uses_cli else self._ask()
            return self._token

    def forget_token(self) -> None:
        self._expires_at = 0

    def _cli_subscriptions(self) -> list[dict[str, Any]]:
        folder = Path(self._variables.get("AZURE_CONFIG_DIR", "~/.azure")).expanduser()
        try:
            profile = (folder / "azureProfile.json").read_text(encoding="utf-8-sig")
            subscriptions: list[dict[str, Any]] = json.loads(profile)["subscriptions"]
        except (OSError, ValueError, KeyError):
            subscriptions = []
        if not subscriptions:
            raise LoginFailed(f"No Azure login was found. {self.fix}")
        return subscriptions

    def _ask_cli(self) -> tuple[str, float]:
        """Runs `az` directly, as azure-identity would pass it the daemon's own variables."""
        self._cli_subscriptions()
        command = ["az", "account", "get-access-token", "--output", "json"]
        command += ["--resource", self._settings.management_url.rstrip("/") + "/"]
        command += [f"--subscription={chosen}"] if (chosen := self.subscription()) else []
        environment = {k: v for k, v in os.environ.items() if not k.startswith("AZURE_")}
        company = {
            "HTTPS_PROXY": self._settings.proxy,
            "REQUESTS_CA_BUNDLE": self._settings.ca_bundle,
        }
        environment |= self._variables | {name: value for name, value in company.items() if value}
        try:
            done = subprocess.run(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=30,
            )
            if done.returncode == 0:
                answer = json.loads(done.stdout)
                return answer["accessToken"], float(answer["expires_on"])
        except subprocess.TimeoutExpired:
            raise Throttled("The Azure CLI gave no token within 30 s.") from None
        except (OSError, ValueError, KeyError):
            raise LoginFailed(
                f"gpud needs the Azure CLI, 2.54 or later, on the PATH. Install it. {self.fix}"
            ) from None
        if "Max retries exceeded" in done.stderr:
            raise Throttled("The Azure CLI could not reach Microsoft's login service.")
        raise self._refusal(done.stderr)

    def _ask(self) -> tuple[str, float]:
        from azure.core.exceptions import AzureError, ServiceRequestError, ServiceResponseError

        scope = self._settings.management_url.rstrip("/") + "/.default"
        try:
            token = self._credential().get_token(scope)
        except KeyError as missing:
            raise LoginFailed(f"The Azure login lacks {missing.args[0]}. {self.fix}") from None
        except (AzureError, OSError, ValueError) as error:
            unreachable = (ServiceRequestError, ServiceResponseError)
            if isinstance(error, unreachable) or isinstance(error.__cause__, unreachable):
                raise Throttled(
                    f"Microsoft's login service could not be reached: {error!s:.300}. "
                    "Check proxy and ca_bundle under [clouds.azure]."
                ) from None
            raise self._refusal(str(error)) from None
        return token.token, token.expires_on

    def _credential(self) -> "TokenCredential":
        from azure import identity

        variables, options = self._variables, {**self._http_options(), "retry_total": 0}
        if not self._is_principal:
            return identity.ManagedIdentityCredential(client_id=variables.get("AZURE_CLIENT_ID"))
        public = identity.AzureAuthorityHosts.AZURE_PUBLIC_CLOUD
        authority = self._settings.authority_url or variables.get("AZURE_AUTHORITY_HOST", public)
        options |= {
            "tenant_id": variables["AZURE_TENANT_ID"],
            "client_id": variables["AZURE_CLIENT_ID"],
            "authority": authority,
            "disable_instance_discovery": True,  # it would ask the public cloud about any other
        }
        if secret := variables.get("AZURE_CLIENT_SECRET"):
            return identity.ClientSecretCredential(client_secret=secret, **options)
        if path := variables.get("AZURE_CLIENT_CERTIFICATE_PATH"):
            password = variables.get("AZURE_CLIENT_CERTIFICATE_PASSWORD")
            return identity.CertificateCredential(
                certificate_path=path, password=password, **options
            )
        assertion = Path(variables["AZURE_FEDERATED_TOKEN_FILE"])
        return identity.ClientAssertionCredential(func=assertion.read_text, **options)

    def _refusal(self, text: str) -> LoginFailed:
        cause = text.strip().partition("\n")[0].partition(" Trace ID")[0]
        if secret := self._variables.get("AZURE_CLIENT_SECRET"):
            cause = cause.replace(secret, "...")
        return LoginFailed(f"The Azure login failed: {cause[:300].rstrip('. ')}. {self.fix}")
