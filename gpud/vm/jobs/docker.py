"""Runs a job's command in a container."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from typing import Callable, Iterable

from gpud.vm.common.host import PRIVATE, write_file
from gpud.vm.jobs.container_files import changed_paths, unpack_own
from gpud.vm.jobs.files import Refusal
from gpud.vm.jobs.log import log

_LABEL = "gpud.job"
_IN_CONTAINER = "/run/gpud-variables.sh"
# Docker mounts an empty folder in place of a file that it cannot see, so this checks for one.
_LOAD = '[ -f "$0" ] || { echo "gpud: $0 is missing" >&2; exit 126; }; . "$0"; exec "$@"'
# NVIDIA's container toolkit reads these from the container's settings, and none is a secret.
_FOR_THE_RUNTIME = re.compile(
    r"NVIDIA_(VISIBLE_DEVICES|DRIVER_CAPABILITIES|DISABLE_REQUIRE|REQUIRE_\w+|MIG_\w+"
    r"|IMEX_CHANNELS|GDS|GDRCOPY|MOFED|NVSWITCH)"
)


class Docker:
    def __init__(self, image: str, key: str, variables: dict[str, str], saved_in: str) -> None:
        """Docker itself runs with `variables`. A container's new files go to `saved_in`."""
        program = shutil.which("docker", path=variables["PATH"])
        if program is None:
            raise Refusal(
                "this machine has no docker. Use an image that has it, or a recipe that installs it"
            )
        self._program = program
        self._image = image
        self._label = f"{_LABEL}={key}"
        self._variables = variables
        self._saved_in = saved_in
        self._options: list[str] = []
        self._hidden: dict[str, str] = {}
        self._hidden_file = ""
        self._entry_point: list[str] = []

    def pull(self, announce: Callable[[str], None]) -> None:
        if self._call("image", "inspect", "--", self._image).returncode:
            announce(f"pulling {self._image}")
            pull = self._call("pull", "--quiet", "--", self._image)
            if pull.returncode:
                cause = " ".join(pull.stderr.strip().splitlines()[-2:])
                raise Refusal(f"{self._image} could not be pulled: {cause}")

    def hide(self, secrets: dict[str, str], folder: str) -> Iterable[str]:
        """Arranges for secrets to reach the container through a file, and gives their names.

        Docker and containerd write every variable that they are given to the lasting disk.
        """
        self._hidden = {k: v for k, v in secrets.items() if not _FOR_THE_RUNTIME.fullmatch(k)}
        self._hidden_file = f"{folder}/variables.sh"
        if self._hidden:
            form = "--format={{json .Config.Entrypoint}}"
            told = self._call("image", "inspect", form, "--", self._image)
            if told.returncode:
                raise Refusal(f"{self._image} could not be inspected: {told.stderr.strip()}")
            self._entry_point = json.loads(told.stdout) or []
        return self._hidden

    def configure(
        self, folders: Iterable[str], names: Iterable[str], has_gpus: bool, is_group: bool
    ) -> None:
        """Sets the run's options. Variables go by name, to keep values off command lines."""
        self._options = [
            *("--init", "--ipc=host", "--ulimit=memlock=-1", f"--label={self._label}"),
            "--log-driver=none",  # Otherwise the disk would hold the log twice.
            *(f"--user={os.getuid()}:{os.getgid()}", f"--workdir={os.getcwd()}"),
            *(["--gpus=all"] if has_gpus else []),
            *(["--network=host"] if is_group else []),
            *(f"--volume={folder}:{folder}" for folder in folders),
            *(f"--env={name}" for name in names),
        ]

    def wrap(self, command: list[str], variables: dict[str, str]) -> list[str]:
        """Gives the `docker run` command, which must be run with `variables` set."""
        options = [*self._options, *(f"--env={name}" for name in variables)]
        if self._hidden:
            file = self._hidden_file
            pairs = (pair for pair in self._hidden.items() if pair[0] not in variables)
            lines = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in pairs)
            write_file(file, os.fsencode(lines), durable=False, mode=PRIVATE)
            options += [f"--volume={file}:{_IN_CONTAINER}:ro", "--entrypoint=/bin/sh"]
            command = ["-c", _LOAD, _IN_CONTAINER, *self._entry_point, *command]
        return [self._program, "run", *options, "--", self._image, *command]

    def remove_containers(self) -> None:
        """Removes the job's containers after copying out their new files."""
        listing = self._call("ps", "--all", "--quiet", f"--filter=label={self._label}")
        for container in listing.stdout.split():
            self._call("kill", container)
            try:
                count = self._copy_files(container)
            except (OSError, ValueError, tarfile.TarError) as error:
                log(f"container {container} is kept, as its files could not be copied: {error}")
                continue
            if count:
                log(f"the files that it wrote inside its container are now in {self._saved_in}")
            # Its volumes are kept, as they may hold results.
            self._call("rm", "--force", container)

    def _copy_files(self, container: str) -> int:
        diff = self._call("diff", container)
        told = self._call("inspect", "--format={{json .Mounts}}", container)
        if diff.returncode or told.returncode:
            raise OSError((diff.stderr or told.stderr).strip())
        mounts, count = [each["Destination"] for each in json.loads(told.stdout) or ()], 0
        for path, is_new in changed_paths(diff.stdout, mounts):
            command = [self._program, "cp", f"{container}:{path}", "-"]
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=self._variables) as copy:
                assert copy.stdout
                count += unpack_own(copy.stdout, path, is_new, self._saved_in)
                if not is_new:
                    copy.kill()
                copy.communicate()
            if is_new and copy.returncode:
                raise OSError(f"docker cp exited with status {copy.returncode}")
        return count

    def _call(self, *words: str) -> subprocess.CompletedProcess[str]:
        command = [self._program, *words]
        return subprocess.run(command, capture_output=True, errors="replace", env=self._variables)
