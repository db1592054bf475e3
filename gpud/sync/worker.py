"""Runs one sync for the daemon. It reads the ends and Options as JSON, and writes a Report."""

import json
import os
import sys

from gpud.client import Client
from gpud.errors import GpudError
from gpud.sync.display import Display
from gpud.sync.model import Options, Report
from gpud.sync.process import prepare_process
from gpud.sync.runner import Sync


def main() -> None:
    prepare_process()
    source, destination, fields = json.load(sys.stdin)
    display = Display(confirm=lambda *_: None)  # The user agreed when asking the daemon.
    try:
        with Sync(source, destination, Options(**fields), Client(), display) as sync:
            report = sync.run()
    except GpudError as error:
        report = Report(error=str(error))
    except SystemExit:
        os._exit(1)  # Threads may be inside native code, which can abort an orderly exit.
    print(json.dumps(vars(report)))


if __name__ == "__main__":
    main()
