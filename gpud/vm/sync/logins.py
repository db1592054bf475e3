"""Tells a private key or a cloud login by what the file holds, whatever its name."""

from __future__ import annotations

import codecs
import os
import re

SMALLEST, LARGEST = 30, 32 * 1024  # in bytes; a key with its chain of certificates fits
KEY, LOGIN = "a private key", "a cloud login"

_ARMOUR = rb"-{4,5} ?begin [a-z0-9 ]*private key(?: block)? ?-{4,5}"
_BREAK = rb"(?:\s|\\[rn])"  # a line's end, also as JSON and .env files write it
_IS = rb"""["']?[ \t]*[=:][ \t]*["']?"""
_AWS_SECRET = rb"(?![\w/+]*example)[a-z0-9/+]{40}(?!\w)"
_AZURE_KEY = rb"[a-z0-9/+]{86}=="
_JSON = rb"\A\s*[{\[]"
# A row has a word that is quick to look for, and the expressions that must all match.
# Text is in lower case. A mere mention, as in code or a manual, matches none of them.
_SIGNS = (
    (KEY, b"private key", [rb"\A\s*" + _ARMOUR]),
    (KEY, b"private key", [_ARMOUR + _BREAK + rb"+(?:proc-type:|version:|[a-z0-9+/]{60})"]),
    (KEY, b"key-", [rb"\Aputty-user-key-file-"]),
    (KEY, b"key-", [rb"age-secret-key-1[a-z0-9]{50}"]),
    (KEY, b"key-", [rb"client-key-data: *[a-z0-9+/]{60}"]),
    (LOGIN, b'"private_key"', [_JSON, rb'"type"\s*:\s*"service_account"']),
    (LOGIN, b'"refresh_token"', [_JSON, rb'"client_secret"\s*:\s*"[^"]']),
    (LOGIN, b"secret", [rb"secret_?access_?key" + _IS + _AWS_SECRET]),
    (LOGIN, b"secret", [rb"\naws_secret_access_key *= *\w", rb"(?m)\A\s*\[[^\]\n]+\]\s*$"]),
    (LOGIN, b"secret", [rb"\A[^\n]*access key id,secret access key[^\n]*\n[^\n]"]),
    (LOGIN, b"secret", [rb"_client_secret" + _IS + rb"[\w.-]{3}\dq~[\w.~-]{30}"]),
    (LOGIN, b'"tenant', [_JSON, rb'"(?:appid|client_?id)"', rb'"(?:password|client_?secret)"']),
    (LOGIN, b"account", [rb"account_?key" + _IS + _AZURE_KEY]),
    (LOGIN, b"azure_", [rb"azure_storage_key" + _IS + _AZURE_KEY]),
)
_WORDS = {word for _, word, _ in _SIGNS}
# These are the starts of PKCS #8, of an RSA or elliptic key by itself, and of PKCS #12.
_BINARY_KEY = (
    rb"(?s)\x30(?:\x82..|\x81.|[\x2e-\x7f])\x02\x01"
    rb"(?:\x00\x30.\x06|\x00\x02[\x81\x82]|\x01\x04[\x20\x30\x42]|\x03\x30.{1,3}\x06\x09\x2a\x86\x48)"
)


def login_in(path: str) -> str:
    """What kind of login the file holds, or nothing."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        content = os.read(descriptor, LARGEST)
    finally:
        os.close(descriptor)
    if content.startswith(b"\x30") and re.match(_BINARY_KEY, content):
        return KEY
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell saves
        content = content.decode("utf-16", "replace").encode()
    if b"\0" in content:
        return ""
    text = content[3 * content.startswith(codecs.BOM_UTF8) :].lower()
    words = {word for word in _WORDS if word in text}
    for kind, word, expressions in _SIGNS:
        if word in words and all(re.search(each, text) for each in expressions):
            return kind
    return ""
