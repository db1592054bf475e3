"""Where gpud keeps its files."""

import os
import stat
import sys
from pathlib import Path

from gpud.errors import GpudError

_LONGEST_SOCKET_PATH = 100  # macOS allows 104 bytes, and Linux 108.


class Home:
    """The folders of one installation. Each home has its own daemon."""

    def __init__(self, folder: Path | str | None = None) -> None:
        chosen = folder or os.environ.get("GPUD_HOME")
        self.is_explicit = bool(chosen)
        if chosen:
            self.folder = config_folder = Path(chosen).expanduser().resolve()
        elif sys.platform == "darwin":
            self.folder = config_folder = Path.home() / "Library/Application Support/gpud"
        else:
            self.folder = _xdg_folder("XDG_STATE_HOME", ".local/state")
            config_folder = _xdg_folder("XDG_CONFIG_HOME", ".config")
        self.config = config_folder / "config.toml"
        self.database = self.folder / "state.db"
        self.lock = self.folder / "daemon.lock"
        self.log = self.folder / "daemon.log"
        self.reserve = self.folder / "daemon.reserve"
        self.startup_log = self.folder / "startup.log"
        self.login_key = self.folder / "keys" / "id_ed25519"
        self.known_hosts = self.folder / "keys" / "known_hosts"
        self.ssh_config = self.folder / "ssh_config"
        self.jobs = self.folder / "jobs"
        self.files = self.folder / "files"

    @property
    def variables(self) -> dict[str, str]:
        """The variables that select this home in a program not started from the user's shell."""
        if self.is_explicit:
            return {"GPUD_HOME": str(self.folder)}
        return {
            "GPUD_HOME": "",
            "XDG_STATE_HOME": str(self.folder.parent),
            "XDG_CONFIG_HOME": str(self.config.parent.parent),
        }

    def create(self) -> None:
        """Makes the folder private, as anyone who could edit the settings could run commands."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = self.folder.stat()
        is_ours = status.st_uid == os.getuid() and not status.st_mode & stat.S_ISVTX
        if is_ours and status.st_mode & 0o077:
            self.folder.chmod(0o700)
        elif status.st_mode & 0o022:
            raise GpudError(f"{self.folder} is shared. Set GPUD_HOME to a folder of your own.")

    def cloud_folder(self, cloud: str) -> Path:
        return self.folder / cloud

    @property
    def socket(self) -> Path:
        beside_database = self.folder / "daemon.sock"
        if len(os.fsencode(beside_database)) <= _LONGEST_SOCKET_PATH:
            return beside_database
        import hashlib  # It is slow to import, and only a home with a long path needs it.

        digest = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:16]
        return _private_short_folder() / f"{digest}.sock"


def _xdg_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "gpud"


def _private_short_folder() -> Path:
    folder = Path(f"/tmp/gpud-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise GpudError(f"{folder} is open to other users. Remove it, or shorten GPUD_HOME.")
    return folder
