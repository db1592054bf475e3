"""Puts a machine's listing of its files into words."""

import posixpath
import shlex

from gpud.remote.inventory_messages import Files
from gpud.util.wording import counted, data_size, printable


def describe_files(files: Files) -> str:
    names = ", ".join(f"{path} ({data_size(size)})" for path, size in files.largest)
    more = f" and {files.count - len(files.largest):,} more" * (files.count > len(files.largest))
    return printable(f"{counted(files.count, 'file')} ({data_size(files.bytes)}): {names}{more}")


def how_to_fetch(name: str, files: Files) -> str:
    commands = (fetch_command(name, x, posixpath.join(name, x.lstrip("/"))) for x in files.places)
    rest = files.place_count - len(files.places)
    more = f", and likewise for {counted(rest, 'smaller folder')}" * (rest > 0)
    return printable(f"To fetch them: `{'; '.join(commands)}`{more}.")


def fetch_command(machine: str, path: str, to: str) -> str:
    """The command leaves no file out, as the disk may be deleted next."""
    return shlex.join(["gpud", "sync", "--no-ignore-files", f"{machine}:{path}", to])
