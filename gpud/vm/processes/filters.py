"""Finds the programs that only pass on what a pipe brings them, such as `gzip` or `tee`.

Some catch TERM, but just to clean up, and drop what they hold. They finish when their input ends.
"""

from __future__ import annotations

import os
import re
import select

from gpud.vm.processes.process import Process, open_files, still_alive

_FILTER = re.compile(
    r"b?gzip|pigz|[lp]?bzip2|xz|pixz|lzma|p?zstd(mt)?|lz4|lzop|brotli|zip|tar|gpg|openssl|age"
    r"|cat|tee|[gm]?awk|sed|grep|sort|uniq|cut|tr|split|dd|pv|mbuffer|jq|ts|sponge|ffmpeg"
    r"|aws|gsutil|gcloud(\.py)?|azcopy|rclone|s5cmd|curl"
)


def filters_among(processes: dict[int, Process]) -> set[int]:
    """The filters whose input is a pipe from another of the processes."""
    inputs = {
        each.pid: pipe
        for each in processes.values()
        if each.is_named(_FILTER) and (pipe := open_files(each.pid).get(0, "")).startswith("pipe:")
    }
    files = map(open_files, processes if inputs else ())
    written = {name for each in files for number, name in each.items() if number}
    return {pid for pid, pipe in inputs.items() if pipe in written}


def is_finishing(pid: int) -> bool:
    """Whether the filter's input has ended, so that it is writing its last output."""
    try:
        pipe = os.open(f"/proc/{pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:  # A filter may close its input before its output, as `sort` does.
        return bool(still_alive([pid])) and 0 not in open_files(pid)
    watch = select.poll()
    watch.register(pipe, select.POLLHUP)
    has_ended = bool(watch.poll(0))
    os.close(pipe)
    return has_ended
