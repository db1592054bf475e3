"""The owner tag, which tells one person's machines from another's in a shared account."""

import getpass
import re
import secrets


def unique_owner() -> str:
    user = re.sub(r"[^a-z0-9]", "", getpass.getuser().lower())[:20]
    return f"{user or 'user'}-{secrets.token_hex(3)}"


def is_made_up(owner: str) -> bool:
    """Whether the owner tag has the form that gpud generates, so some home has used it before."""
    return re.fullmatch(r"[a-z0-9]+-[0-9a-f]{6}", owner) is not None
