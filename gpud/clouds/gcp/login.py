"""Finds the login and the project where Google's own tools keep them.

google-auth's own search is not used: it reads this process's variables, and probes the metadata
address. Files are read again for each new token, so a new login needs no restart.
"""

import configparser
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Mapping
from datetime import UTC
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from gpud.clouds.errors import CloudError, LoginFailed, Throttled, before_launch
from gpud.clouds.gcp.failures import LOG_IN
from gpud.clouds.gcp.settings import GcpSettings
from gpud.clouds.gcp.transport import Transport, decode

_SCOPES = [f"https://www.googleapis.com/auth/{s}" for s in ("cloud-platform", "userinfo.email")]
_PROJECT_VARIABLES = ("GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT")
_MARGIN_S = 120
_UNSTATED_LIFE_S = 300
_GCLOUD_DEADLINE_S = 30


class Token(Struct, frozen=True):
    text: str
    expires_at: float
    project: str = ""  # the one that came with the login
    is_personal: bool = False  # a person's calls to some APIs must name a project to count against
    quota_project: str = ""

    def __repr__(self) -> str:
        return "Token(...)"


class _Issued(Struct):
    access_token: str
    expires_in: float


class _TokenInfo(Struct):
    email: str = ""


class Login:
    def __init__(
        self, settings: GcpSettings, variables: Mapping[str, str], transport: Transport
    ) -> None:
        self._settings = settings
        self._variables = variables
        self._transport = transport
        self._folder = Path(variables.get("CLOUDSDK_CONFIG") or "~/.config/gcloud").expanduser()
        self._token: Token | None = None
        self._lock = threading.Lock()

    def token(self, refused: Token | None = None) -> Token:
        with self._lock:
            token = self._token
            if token is None or token is refused or token.expires_at - _MARGIN_S < time.time():
                self._token = None
                with before_launch():  # The call that wanted the token has not been made.
                    token = self._token = self._new_token()
            return token

    def project(self) -> str:
        token = self.token()
        named = (self._settings.project, *map(self._variables.get, _PROJECT_VARIABLES))
        own = token.project if not token.is_personal else ""
        project = next(filter(None, named), "") or own or self._gcloud_setting("project")
        if not (project or token.quota_project):
            raise LoginFailed(
                "No GCP project is chosen. Run `gcloud config set project ID`, "
                "or set project under [clouds.gcp]."
            )
        return project or token.quota_project

    def email(self) -> str:
        """Returns the login's email address, or "" if the token does not say."""
        url = f"{self._settings.oauth_url.rstrip('/')}/tokeninfo"
        reply = self._transport.post(url, data={"access_token": self.token().text})
        return decode(reply, _TokenInfo).email

    def _new_token(self) -> Token:
        if text := self._variables.get("CLOUDSDK_AUTH_ACCESS_TOKEN", "").strip():
            return Token(text, time.time() + _UNSTATED_LIFE_S)
        if named := self._variables.get("GOOGLE_APPLICATION_CREDENTIALS"):
            return self._from_file(Path(named).expanduser())
        usual = self._folder / "application_default_credentials.json"
        if os.path.exists(usual):
            return self._from_file(usual)
        if self._gcloud_setting("account") and (gcloud := shutil.which("gcloud")):
            return self._from_gcloud(gcloud)
        if self._settings.login == "instance":
            return self._from_metadata()
        raise LoginFailed(f"No GCP login was found. {LOG_IN}")

    def _from_file(self, path: Path) -> Token:
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport.requests import Request

        try:
            info = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, Any])
            credentials = self._credentials(info)
        except OSError as error:
            raise LoginFailed(f"{path} cannot be read: {error.strerror}. {LOG_IN}") from None
        except (ValueError, KeyError, TypeError, GoogleAuthError, msgspec.DecodeError):
            raise LoginFailed(f"{path} is not a GCP login that gpud can use. {LOG_IN}") from None
        try:
            credentials.refresh(Request(self._transport))
        except GoogleAuthError as error:
            if error.retryable:
                raise Throttled("GCP's login service is not answering.") from None
            reason = str(error.args[0])[:200].rstrip(".")
            raise LoginFailed(f"GCP refuses the login in {path}: {reason}. {LOG_IN}") from None
        expiry = credentials.expiry
        return Token(
            credentials.token,
            expiry.replace(tzinfo=UTC).timestamp() if expiry else time.time() + _UNSTATED_LIFE_S,
            project=info.get("project_id", ""),
            is_personal=info["type"].endswith("authorized_user"),
            quota_project=info.get("quota_project_id", ""),
        )

    def _credentials(self, info: dict[str, Any]) -> Any:
        from google.auth import external_account_authorized_user as workforce
        from google.auth import identity_pool, impersonated_credentials
        from google.oauth2 import credentials, service_account

        if "url" in info.get("credential_source", {}) and self._settings.login != "instance":
            raise LoginFailed(
                'This GCP login asks a metadata service. Set login = "instance" under [clouds.gcp].'
            )
        readers: dict[str, Any] = {
            "service_account": service_account.Credentials.from_service_account_info,
            "external_account": identity_pool.Credentials.from_info,
            "external_account_authorized_user": workforce.Credentials.from_info,
            "impersonated_service_account": (
                impersonated_credentials.Credentials.from_impersonated_service_account_info
            ),
            "authorized_user": credentials.Credentials.from_authorized_user_info,
        }
        read = readers[info["type"]]
        if info["type"] == "authorized_user":  # the one kind of file that names no endpoint
            return read(info).with_token_uri(f"{self._settings.oauth_url.rstrip('/')}/token")
        return read(info) if info["type"].endswith("_user") else read(info, scopes=_SCOPES)

    def _from_gcloud(self, gcloud: str) -> Token:
        own = {k: v for k, v in os.environ.items() if not k.startswith(("CLOUDSDK_", "GOOGLE_"))}
        try:
            text = subprocess.run(
                [gcloud, "auth", "print-access-token", "--quiet"],
                env={**own, **self._variables},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_GCLOUD_DEADLINE_S,
                check=True,
            ).stdout.strip()
        except (OSError, subprocess.SubprocessError):
            raise LoginFailed("gcloud has no working login. Run `gcloud auth login`.") from None
        return Token(text, time.time() + _UNSTATED_LIFE_S, is_personal=True)

    def _from_metadata(self) -> Token:
        root = f"{self._settings.metadata_url.rstrip('/')}/computeMetadata/v1"
        with Transport(GcpSettings()) as direct:
            direct.trust_env = False  # a proxy would ask its own host's service
            direct.headers["Metadata-Flavor"] = "Google"
            try:
                reply = direct.get(f"{root}/instance/service-accounts/default/token")
                issued = decode(reply, _Issued)
                project = direct.get(f"{root}/project/project-id").text
            except CloudError:
                raise LoginFailed(f"The metadata service gives no GCP login. {LOG_IN}") from None
        return Token(issued.access_token, time.time() + issued.expires_in, project)

    def _gcloud_setting(self, name: str) -> str:
        parser = configparser.ConfigParser(interpolation=None)
        try:
            active = self._variables.get("CLOUDSDK_ACTIVE_CONFIG_NAME")
            pointer = self._folder / "active_config"
            active = active or (pointer.read_text().strip() if pointer.exists() else "default")
            parser.read(self._folder / "configurations" / f"config_{active}", "utf-8-sig")
        except (OSError, ValueError, configparser.Error):
            raise LoginFailed(
                f"gcloud's settings in {self._folder} cannot be read. Run `gcloud init`."
            ) from None
        return parser.get("core", name, fallback="")
