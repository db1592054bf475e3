"""A VM in which the cloud's own agent runs, so that it can be changed without a login."""

import os
import subprocess

from tests.emulators.vm import Vm


class AgentVm(Vm):
    has_agent = True

    def __init__(self, root, hardware, user_data, user):
        super().__init__(root, hardware, user_data, user)
        self._keys = self.home / ".ssh/authorized_keys"

    def authorized(self):
        return self._keys.read_text().splitlines()

    def authorize(self, lines):
        self._keys.write_text("".join(f"{line}\n" for line in lines))

    def run(self, script):
        """As the owner of its disk, who has no privilege on this machine."""
        owner = self.root.stat()
        account = {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
        assert owner.st_uid != 0
        return subprocess.run(
            ["sh", "-c", script],
            env=self._environment(),
            cwd=self.root,
            capture_output=True,
            text=True,
            **(account if os.geteuid() == 0 else {}),
        )

    def _prepare_disk(self, authorized_keys):
        super()._prepare_disk(authorized_keys)
        passwd = self.root / "etc/passwd"
        passwd.write_text(passwd.read_text().replace("ubuntu:", f"{self.user}:", 1))
