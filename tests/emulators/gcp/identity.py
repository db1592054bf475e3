"""One person's login, its tokens, and their OS Login profile."""

import json
import secrets
from urllib.parse import parse_qsl

from tests.emulators.gcp.errors import GcpError


class TokenRefused(GcpError):
    def as_reply(self):
        return {"error": self.reason, "error_description": self.message}


class Identity:
    email = "ada@example.com"
    username = "ada_example_com"

    def __init__(self, gcloud_folder):
        self.file = gcloud_folder / "application_default_credentials.json"
        self.is_expired = False
        self.ssh_keys = []
        self.service_account_keys = []  # the public halves, in PEM
        self.log_in()

    def log_in(self, **more):
        """As `gcloud auth application-default login` does. Earlier tokens stay revoked."""
        self.is_expired = False
        self._tokens = set()
        self.refresh_token = secrets.token_hex()
        login = {"type": "authorized_user", "client_id": "gcloud", "client_secret": "none"}
        self.file.write_text(json.dumps({**login, "refresh_token": self.refresh_token, **more}))

    def issue(self):
        self._tokens.add(token := f"ya29.{secrets.token_hex()}")
        return {"access_token": token, "expires_in": 3599, "token_type": "Bearer"}

    def exchange(self, body):
        form = dict(parse_qsl(body.decode()))
        if "assertion" in form:
            is_valid = self._is_signed(form["assertion"])
        else:
            is_valid = form["refresh_token"] == self.refresh_token
        if self.is_expired or not is_valid:
            raise TokenRefused(400, "invalid_grant", "Token has been expired or revoked.")
        return self.issue()

    def _is_signed(self, assertion):
        from google.auth import jwt

        try:
            claims = jwt.decode(assertion, self.service_account_keys)
        except ValueError:
            return False
        return "https://www.googleapis.com/auth/cloud-platform" in claims["scope"].split()

    def describe(self, body):
        self.check(dict(parse_qsl(body.decode()))["access_token"])
        return {"email": self.email, "expires_in": "3000"}

    def check(self, token):
        if self.is_expired or token not in self._tokens:
            raise GcpError(401, "authError", "Request had invalid authentication credentials.")

    def provision(self, call):
        if call.places["usersId"] != self.email:
            raise GcpError(403, "PERMISSION_DENIED", "The credentials are not that user's.")
        return {"primary": True, "username": self.username, "operatingSystemType": "LINUX"}

    def import_key(self, call):
        account = self.provision(call)
        self.ssh_keys.append(call.body["key"])
        return {"loginProfile": {"name": "1", "posixAccounts": [account]}}
