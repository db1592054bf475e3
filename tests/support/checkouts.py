"""Makes real checkouts, and files that are private keys."""

import subprocess

from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.needs import program


def git(folder, *arguments):
    settings = ("user.name=Ada", "user.email=ada@example.org", "protocol.file.allow=always")
    options = [word for each in settings for word in ("-c", each)]
    command = [program("git"), "-C", folder, *options, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def private_key(encoding=Encoding.PEM, form=PrivateFormat.PKCS8):
    return ed25519.Ed25519PrivateKey.generate().private_bytes(encoding, form, NoEncryption())
