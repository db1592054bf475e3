"""The places of logins and private keys, which are copied only if named as the source."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

from gpud.home import Home
from gpud.util.logins import login_paths

_USUAL = (
    *(".aws", ".boto", ".s3cfg", ".azure", "msal_token_cache.json", "msal_token_cache.bin"),
    *(".config/gcloud", "application_default_credentials.json", ".config/rclone", ".kube", ".oci"),
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".pypirc", ".docker/config.json"),
    *(".config/gh", "huggingface/token", "huggingface/stored_tokens"),
)
_ENDINGS = tuple(f"/{each}" for each in _USUAL)


class LoginPlaces:
    """Knows the usual names at any depth, and the real paths that it is given."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._paths = set(paths)
        self._last_parts = {os.path.basename(each) for each in (*_USUAL, *self._paths)}

    @classmethod
    def here(cls, environment: Mapping[str, str], home: Home, folders: list[str]) -> "LoginPlaces":
        """Finds this computer's logins. A variable's relative path is tried in all `folders`."""
        usual = [os.path.expanduser(f"~/{each}") for each in _USUAL]
        named = [os.path.expanduser(each) for each in login_paths(environment)]
        paths = [*usual, *(os.path.join(folder, each) for folder in folders for each in named)]
        for folder in list(paths):  # A login's files may be links into a folder of dotfiles.
            with suppress(OSError), os.scandir(folder) as items:
                paths += [item.path for item in items if item.is_symlink() and item.is_file()]
        # gpud keeps a job's --env values with the job, and the webhook's URL in its settings.
        paths += map(str, (home.login_key.parent, home.jobs, home.config))
        return cls(os.path.realpath(each) for each in paths if os.path.lexists(each))

    def has(self, path: str) -> bool:
        return path.endswith(_ENDINGS) or path in self._paths

    def covers(self, path: str) -> bool:
        """Whether the path is a login's place, or lies inside one."""
        return self.has(path) or (path != "/" and self.covers(os.path.dirname(path)))

    def among(self, top: str, names: Iterable[str]) -> list[str]:
        likely = (name for name in names if name.rpartition("/")[2] in self._last_parts)
        return [name for name in likely if self.has(os.path.join(top, name))]
