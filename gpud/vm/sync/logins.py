"""Tells a private key or a cloud login by what the file holds, whatever its name."""

from __future__ import annotations

import binascii
import codecs
import os
import re

KEY, LOGIN = "a private key", "a cloud login"

_SMALLEST = 30
_LARGEST_LOGIN = 32 * 1024  # A key with its chain of certificates fits in this many bytes.
_BLOCK = 1024 * 1024
_VIM_SWAP = b"b0VIM"  # Such a file is binary, but holds the lines of the file that is being edited.
# People paste keys into these files, so they are searched at any size. Formats that usually hold
# data, such as JSON and CSV, are not, as that would slow the sync of a data set.
_SOURCE_NAME = re.compile(
    r"(?i)(\.(ipynb|pyc?|r|rmd|qmd|jl|m|lua|rb|pl|php|go|rs|java|scala|kt|cs|c|cc|cpp|cu|h|[jt]sx?"
    r"|sh|bash|zsh|fish|ps1|bat|sbatch|slurm|tf|tfvars|tfstate|hcl|ya?ml|toml|ini|cfg|conf|env"
    r"|properties|pem|md|rst)|(^|/)(\.[^/]+|dockerfile[^/]*|makefile))\Z"
)

_ARMOUR = rb"-{4,5} ?begin [a-z0-9 ]*private key(?: block)? ?-{4,5}"
# This is a line's end, also as JSON, a notebook or a string in code writes it.
_BREAK = rb"""(?:[\s"',+\\]|(?<=\\)[rn]){1,200}"""
_IS = rb"""[\]\\"' \t]*[=:][\\"' \t]*"""
_AZURE_KEY = rb"[a-z0-9/+]{86}=="
_JSON = rb"\A\s*[{\[]"
# A row has a word that is quick to look for, and the expressions that must all match the text
# in lower case. A mere mention of a key, as in code or a manual, matches no row.
_PATTERNS = (
    (KEY, b"private key", [rb"\A\s*" + _ARMOUR]),
    (KEY, b"private key", [_ARMOUR + _BREAK + rb"(?:proc-type:|version:|[a-z0-9+/]{60})"]),
    (KEY, b"key-", [rb"\Aputty-user-key-file-"]),
    (KEY, b"key-", [rb"age-secret-key-1[a-z0-9]{50}"]),
    (KEY, b"key-", [rb"client-key-data: *[a-z0-9+/]{60}"]),
    (LOGIN, b'"private_key"', [_JSON, rb'"type"\s*:\s*"service_account"']),
    (LOGIN, b'"refresh_token"', [_JSON, rb'"client_secret"\s*:\s*"[^"]']),
    (LOGIN, b"secret", [rb"\naws_secret_access_key *= *\w", rb"(?m)\A\s*\[[^\]\n]+\]\s*$"]),
    (LOGIN, b"secret", [rb"\A[^\n]*access key id,secret access key[^\n]*\n[^\n]"]),
    (LOGIN, b"secret", [rb"_client_secret" + _IS + rb"[\w.-]{3}\dq~[\w.~-]{30}"]),
    (LOGIN, b'"tenant', [_JSON, rb'"(?:appid|client_?id)"', rb'"(?:password|client_?secret)"']),
    (LOGIN, b"account", [rb"account_?key" + _IS + _AZURE_KEY]),
    (LOGIN, b"azure_", [rb"azure_storage_key" + _IS + _AZURE_KEY]),
)
_WORDS = {word for _, word, _ in _PATTERNS}
# An AWS secret has both cases, unlike a commit's hash. Those in AWS's manuals say EXAMPLE.
_AWS_SECRET = (
    rb"(?<![A-Za-z0-9/+])(?=[A-Za-z0-9/+]{40}(?![\w/+=]))"
    rb"(?=[0-9/+A-Z]*[a-z])(?=[0-9/+a-z]*[A-Z])(?![\w/+]*EXAMPLE)"
)
# A type, a call or a "value:" may stand between the name and the secret.
_NAMED_AWS_SECRET = (
    rb"(?is:(?:secret[_. -]?(?:access[_. -]?)?key|aws_secret).{1,80}?)" + _AWS_SECRET
)
# A key's id is followed by % or & or a date in a signed URL, which holds no secret.
_AWS_KEY_ID = rb"A[KS]IA(?<![A-Za-z0-9]....)[A-Z0-9]{16}(?<!EXAMPLE)(?![A-Za-z0-9%&/])"
# In base64, these are the starts of a JSON object, a PEM file and AWS's credentials file.
_ENCODED_STARTS = (b"eyJ", b"ewo", b"ew0K", b"LS0tLS1CRUdJT", b"W2RlZmF1bHRd")
_ENCODED = rb"%b(?<![A-Za-z0-9+/]%b)[A-Za-z0-9+/]{40}[A-Za-z0-9+/\s]*"
# These are the starts of PKCS #8, of an RSA or elliptic key by itself, and of PKCS #12.
_BINARY_KEY = (
    rb"(?s)\x30(?:\x82..|\x81.|[\x2e-\x7f])\x02\x01"
    rb"(?:\x00\x30.\x06|\x00\x02[\x81\x82]|\x01\x04[\x20\x30\x42]|\x03\x30.{1,3}\x06\x09\x2a\x86\x48)"
)


def is_searched(name: str, size: int) -> bool:
    return size >= _SMALLEST and (size <= _LARGEST_LOGIN or bool(_SOURCE_NAME.search(name)))


def login_in(path: str) -> str:
    """Returns KEY or LOGIN if the file holds one, and otherwise an empty string."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        block = os.read(descriptor, _LARGEST_LOGIN + 1)
        if block.startswith(b"\x30") and re.match(_BINARY_KEY, block):
            return KEY
        # PowerShell saves text as UTF-16.
        is_wide = block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        decode = codecs.getincrementaldecoder("utf-16")("replace").decode if is_wide else None
        block, overlap = block[3 * block.startswith(codecs.BOM_UTF8) :], b""
        while block:
            text = overlap + (decode(block).encode() if decode else block)
            if path.endswith(".pyc"):
                text += _secrets_in_bytecode(text)
            elif b"\0" in text and not overlap and not text.startswith(_VIM_SWAP):
                break  # The file is binary.
            if kind := _login_in_text(text) or _encoded_login_in(text):
                return kind
            # The dot keeps the middle of a file from matching as if it were the start.
            block, overlap = os.read(descriptor, _BLOCK), b"." + text[-_LARGEST_LOGIN:]
        return ""
    finally:
        os.close(descriptor)


def _secrets_in_bytecode(code: bytes) -> bytes:
    """Writes out its strings of 40 characters, which bytecode keeps apart from their names."""
    is_suspect = b"secret" in code.lower() or b"AKIA" in code or b"ASIA" in code
    strings = re.findall(rb"[zZ\xda\xfa]\x28([\w/+]{40})", code) if is_suspect else []
    return b"".join(b"\nsecret_key %b\n" % each for each in strings)


def _login_in_text(text: bytes) -> str:
    lowered = text.lower()
    # Every row needs one of three words, and to look for only those keeps ordinary data quick.
    is_suspect = b"key" in lowered or b"secret" in lowered or b'"tenant' in lowered
    words = {word for word in _WORDS if word in lowered} if is_suspect else set()
    for kind, word, expressions in _PATTERNS:
        if word in words and all(re.search(each, lowered) for each in expressions):
            return kind
    if b"secret" in words or (b"IA" in text and (b"AKIA" in text or b"ASIA" in text)):
        text = text.replace(b"\\n", b"\n").replace(b"\\/", b"/")  # JSON escapes these.
        if re.search(_AWS_SECRET if re.search(_AWS_KEY_ID, text) else _NAMED_AWS_SECRET, text):
            return LOGIN
    return ""


def _encoded_login_in(text: bytes) -> str:
    for start in _ENCODED_STARTS:
        for run in re.findall(_ENCODED % (start, start), text) if start in text else ():
            digits = b"".join(run.split())
            if kind := _login_in_text(binascii.a2b_base64(digits + b"A" * (-len(digits) % 4))):
                return kind
    return ""
