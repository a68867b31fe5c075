"""The command line. Commands import the library inside their bodies, so that `--help` and `info` start quickly."""

import os
import sys
from typing import NoReturn

from audiotok.system.allocator import tune_process, with_ample_stack
from audiotok.system.signals import handle_stop_signals


def main() -> NoReturn:
    handle_stop_signals()
    tune_process()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        from audiotok.cli.app import run

        status = with_ample_stack(run)
        sys.stdout.flush()
    except BrokenPipeError:
        status = 1
    sys.stderr.flush()
    os._exit(status)  # every file is closed by now, and unloading torch takes a noticeable time
