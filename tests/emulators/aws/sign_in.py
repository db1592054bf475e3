"""AWS Sign-In, as far as renewing the session that `aws login` leaves in its cache."""

import base64
import hashlib
import json
import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

from tests.emulators.aws.wire import AwsError

KEYS_LAST_S = 15 * 60
_CLIENT_ID = "arn:aws:signin:::devtools/same-device"


@dataclass
class LoginSession:
    arn: str
    account: str
    proof_key: ec.EllipticCurvePublicKey
    refresh_token: str  # Each works once.
    keys: object  # These are the latest that were issued.
    refusal: str | None = None  # If set, Sign-In gives this `error` in place of new keys.


class SignIn:
    def __init__(self, identity):
        self._identity = identity
        self._sessions = []

    def log_in(self, account, cache, left_s=KEYS_LAST_S):
        """Does what `aws login` does, so long ago that its keys have `left_s` to live."""
        key = ec.generate_private_key(ec.SECP256R1())
        arn, keys = f"arn:aws:iam::{account}:user/test", self._identity.issue(account)
        keys.is_expired = left_s <= 0
        session = LoginSession(arn, account, key.public_key(), secrets.token_urlsafe(), keys)
        self._sessions.append(session)
        expiry = datetime.now(UTC) + timedelta(seconds=left_s)
        pem = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        token = {
            "accessToken": {
                **_access_token(keys),
                "accountId": account,
                "expiresAt": f"{expiry:%Y-%m-%dT%H:%M:%SZ}",
            },
            "tokenType": "aws_sigv4",
            "clientId": _CLIENT_ID,
            "refreshToken": session.refresh_token,
            "dpopKey": pem.decode(),
        }
        Path(cache).mkdir(parents=True, exist_ok=True)
        Path(cache, f"{hashlib.sha256(arn.encode()).hexdigest()}.json").write_text(
            json.dumps(token)
        )
        return session

    def renew(self, params, proof):
        asked = params["tokenInput"]
        if (asked["grantType"], asked["clientId"]) != ("refresh_token", _CLIENT_ID):
            raise _refusal("INVALID_REQUEST", "ValidationException", 400)
        for session in self._sessions:
            if session.refresh_token == asked["refreshToken"]:
                break
        else:
            raise _refusal("TOKEN_EXPIRED")
        if not _is_proven(proof, session.proof_key):
            raise _refusal("INVALID_REQUEST", "ValidationException", 400)
        if session.refusal:
            raise _refusal(session.refusal)
        session.keys = self._identity.issue(session.account)
        session.refresh_token = secrets.token_urlsafe()
        return {
            "accessToken": _access_token(session.keys),
            "tokenType": "aws_sigv4",
            "expiresIn": KEYS_LAST_S,
            "refreshToken": session.refresh_token,
        }


def _access_token(keys):
    return {"accessKeyId": keys.id, "secretAccessKey": keys.secret, "sessionToken": keys.token}


def _refusal(reason, code="AccessDeniedException", status=401):
    return AwsError(code, "The token could not be issued.", status, error=reason)


def _is_proven(proof, key):
    """Whether the DPoP header is fresh, and signed with the key that the login was made with."""
    if not proof:
        return False
    signed, _, signature = proof.rpartition(".")
    claims, pair = json.loads(_decode(signed.partition(".")[2])), _decode(signature)
    der = encode_dss_signature(int.from_bytes(pair[:32]), int.from_bytes(pair[32:]))
    try:
        key.verify(der, signed.encode(), ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        return False
    return claims["htu"].endswith("/v1/token") and abs(time.time() - claims["iat"]) < 300


def _decode(text):
    return base64.urlsafe_b64decode(text + "==")
