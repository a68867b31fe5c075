"""Each contender lives in a process of its own, so that its peak memory is its own."""

import multiprocessing
import re
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import torch

from audiotok.audio.blocks import Array
from benchmarks.contender import Contender, Peer

_contender: Contender
_WARMING_SAMPLES = 48_000


def _start(build: Peer, model: str, codebooks: int) -> None:
    global _contender
    _contender = build(model, codebooks)
    _forget_peak()


@torch.inference_mode()
def _prepare(waveform: Array) -> None:
    if prepare := getattr(_contender, "prepare", None):
        prepare(waveform)
        _forget_peak()
    _contender.decode(_contender.encode(waveform if prepare else waveform[:_WARMING_SAMPLES]))


def _forget_peak() -> None:
    """Leave out the memory that converting or compiling a peer's weights took."""
    Path("/proc/self/clear_refs").write_text("5")


def megabytes(file: str, field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(file).read_text())[0]) / 1024


@torch.inference_mode()
def _timed(direction: str, data: Array) -> tuple[float, Array, float]:
    started = time.perf_counter()
    result = getattr(_contender, direction)(data)
    return time.perf_counter() - started, result, megabytes("/proc/self/status", "VmHWM")


@torch.inference_mode()
def _frame_times(direction: str, frames: list[Array]) -> Array:
    asked: list[float] = []

    def clocked() -> Iterator[Array]:
        for frame in frames:
            asked.append(time.perf_counter())
            yield frame

    if method := getattr(_contender, f"{direction}_frames", None):
        method(clocked())
    return np.diff(asked)


class Worker:
    def __init__(self, pool: ProcessPoolExecutor) -> None:
        self._pool = pool

    def prepare(self, waveform: Array) -> None:
        """Let a contender pack its weights, or compile itself for this length, off the clock."""
        self._pool.submit(_prepare, waveform).result()

    def run(self, direction: str, data: Array) -> tuple[float, Array, float]:
        """Seconds, the result, and the peak memory so far in MB."""
        time.sleep(0.05)  # the last contender's threads spin for a while after its call
        return self._pool.submit(_timed, direction, data).result()

    def stream(self, direction: str, frames: list[Array]) -> Array:
        """The seconds from each frame's arrival until the next is asked for; none if it cannot stream that way."""
        time.sleep(0.05)
        return self._pool.submit(_frame_times, direction, frames).result()


@contextmanager
def workers(contenders: dict[str, Peer], model: str, codebooks: int) -> Iterator[dict[str, Worker]]:
    with ExitStack() as stack:
        spawning = multiprocessing.get_context("spawn")
        pools = {who: stack.enter_context(ProcessPoolExecutor(1, spawning)) for who in contenders}
        for starting in [pools[who].submit(_start, build, model, codebooks) for who, build in contenders.items()]:
            starting.result()
        yield {who: Worker(pool) for who, pool in pools.items()}
