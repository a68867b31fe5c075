"""Each contender lives in a process of its own, so that its peak memory is its own."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from audiotok.core.blocks import Array
from benchmarks.contender import Contender

_contender: Contender


def _start(build: Callable[[str, int], Contender], model: str, codebooks: int) -> None:
    global _contender
    _contender = build(model, codebooks)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of converting weights for a peer


def _timed(direction: str, data: Array) -> tuple[float, Array, float]:
    with torch.inference_mode():
        started = time.perf_counter()
        result = getattr(_contender, direction)(data)
        seconds = time.perf_counter() - started
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, result, int(peak[0]) / 1024


class Worker:
    def __init__(self, build: Callable[[str, int], Contender], model: str, codebooks: int) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pool.submit(_start, build, model, codebooks).result()

    def run(self, direction: str, data: Array) -> tuple[float, Array, float]:
        """Seconds, the result, and the peak memory so far in MB."""
        time.sleep(0.1)  # the last contender's threads spin for a while after its call
        return self._pool.submit(_timed, direction, data).result()

    def close(self) -> None:
        self._pool.shutdown()
