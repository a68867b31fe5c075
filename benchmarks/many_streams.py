"""Many live streams, in milliseconds for a step of one frame each: the median, and the 99th percentile."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch

from audiotok import Tokenizer
from audiotok.audio.blocks import Array
from benchmarks.clips import recording
from benchmarks.contender import batched, offered_precisions
from benchmarks.mimi import Moshi
from benchmarks.results import DIRECTIONS, Row, figures
from benchmarks.setting import Setting

_FILLING_FRAMES = 25, 25, 25, 25, 25, 1, 1, 1, 1, 1  # Mimi's window of attention has 125
_STEPS = 200
_MOST_MILLISECONDS = 20_000  # for the steps of one count of streams
_FRAMES = sum(_FILLING_FRAMES) + _STEPS

Step = Callable[[list[Array]], object]  # takes a block for each stream


class Together:
    def __init__(self, model: str, codebooks: int, precision: str) -> None:
        self.tokenizer = Tokenizer.load(model, "cpu", precision=precision)
        self._codebooks = codebooks

    @contextmanager
    def streams(self, direction: str, count: int) -> Iterator[Step]:
        encoder = partial(self.tokenizer.encoder, self.tokenizer.sample_rate, codebooks=self._codebooks)
        start = encoder if direction == "encode" else partial(self.tokenizer.decoder, axes="kt")
        yield partial(self.push, [start() for _ in range(count)])

    def push(self, streams: list, blocks: list[Array]) -> object:
        return self.tokenizer.push_all(streams, blocks)


class OneByOne(Together):
    def push(self, streams: list, blocks: list[Array]) -> object:
        return [stream.push(block) for stream, block in zip(streams, blocks, strict=True)]


class MoshiBatched(Moshi):
    @contextmanager
    def streams(self, direction: str, count: int) -> Iterator[Step]:
        with torch.inference_mode(), self.model.streaming(count):
            if direction == "encode":
                yield lambda blocks: self.model.encode(batched(np.stack(blocks)[:, None], 3)).numpy()
            else:
                yield lambda blocks: self.model.decode(batched(np.stack(blocks), 3)).numpy()


Server = Together | MoshiBatched


def step_times(server: Server, direction: str, data: Array, count: int) -> Iterator[float]:
    """Yield each step's milliseconds, once the windows are full. Every stream starts elsewhere in `data`."""
    frame = data.shape[-1] // _FRAMES
    inputs = [np.roll(data, 7 * index * frame, axis=-1) for index in range(count)]
    start = 0
    with server.streams(direction, count) as step:
        for index, frames in enumerate([*_FILLING_FRAMES, *[1] * _STEPS]):
            blocks = [each[..., start : start + frames * frame] for each in inputs]
            start += frames * frame
            started = time.perf_counter()
            step(blocks)
            if index >= len(_FILLING_FRAMES):
                yield 1000 * (time.perf_counter() - started)


def keeps_up(times: Iterator[float], limit: float) -> bool:
    """Whether 99% of the steps are within the limit. It stops at the first late step too many."""
    late = 0
    for each in times:
        late += each > limit
        if late > _STEPS // 100:
            return False
    return True


def largest(passes: Callable[[int], bool]) -> int:
    """Return the last count that passes, by doubling and then halving the gap."""
    low, high = 0, 1
    while passes(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if passes(middle) else (low, middle)
    return low


def _most(times: Callable[[int], Iterator[float]], limit: float) -> int:
    return largest(lambda count: keeps_up(times(count), limit))


def _percentiles(times: Iterator[float]) -> list[float]:
    """Return the median and the 99th percentile of the steps, or of as many as fit the time allowed."""
    taken: list[float] = []
    for each in times:
        taken.append(each)
        if sum(taken) > _MOST_MILLISECONDS:
            break
    return figures(np.percentile(taken, [50, 99]))


def _servers(setting: Setting, model: str, codebooks: int) -> Iterator[tuple[str, str, Server]]:
    for precision in offered_precisions(model):
        yield precision, "`push_all`", Together(model, codebooks, precision)
    yield "float32", "`push`, one by one", OneByOne(model, codebooks, "float32")
    if setting.takes("moshi"):
        yield "float32", "moshi, batched", MoshiBatched(model, codebooks)


def rows(setting: Setting) -> Iterator[Row]:
    for name, case, model in setting.cases(lambda case: Moshi in case.peers.values()):
        tokenizer = Tokenizer.load(model, "cpu")
        waveform = recording(setting.audio, tokenizer.sample_rate, _FRAMES / tokenizer.frame_rate)
        codes = tokenizer.encode(waveform, tokenizer.sample_rate, codebooks=case.codebooks).codes
        for precision, who, server in _servers(setting, model, case.codebooks):
            timers = {
                way: partial(step_times, server, way, data)
                for way, data in zip(DIRECTIONS, (waveform, codes), strict=True)
            }
            most = [_most(times, 1000 / tokenizer.frame_rate) for times in timers.values()]
            for count in setting.streams:
                steps = {way: _percentiles(times(count)) for way, times in timers.items()}
                yield {"model": name, "precision": precision, "contender": who, "streams": count, **steps, "most": most}
