"""The command line. Commands import the library inside their bodies, so that `--help` and `info` start quickly."""

import os
import signal
import sys
from types import FrameType
from typing import NoReturn

from audiotok.core.process import tune_process


class _Stopped(Exception):
    """Not a KeyboardInterrupt, which PyAV swallows while it waits on a pipe."""


def main() -> NoReturn:
    tune_process()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    stopped_by: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        stopped_by.append(number)
        raise _Stopped

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, stop)
    try:
        from audiotok.cli.app import run

        status = run()
        sys.stdout.flush()
    except BrokenPipeError:
        status = 1
    except BaseException:
        if not stopped_by:  # a library may have wrapped the interruption in an error of its own
            raise
    if stopped_by:
        # Dying of the signal itself is what stops a shell's loop.
        signal.signal(stopped_by[0], signal.SIG_DFL)
        signal.raise_signal(stopped_by[0])
    sys.stderr.flush()
    os._exit(status)  # every file is closed by now, and unloading torch takes a noticeable time
