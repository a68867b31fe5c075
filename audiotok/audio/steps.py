"""Steps: small objects that are pushed blocks and give blocks, and from which every stream is built."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from audiotok.audio.blocks import Block, join, like, resampled_length, split, to_numpy, zeros


class Request:
    """Work that a step yields between its blocks, and that its caller must do before it asks for more."""


class Step:
    """Takes blocks and yields those that are ready. However its input is cut, its joined output is the same.

    `push` and `flush` are generators, so a long output takes no more memory than a short one. Read them to the end.
    """

    def push(self, block: Block) -> Iterator[Block]:
        yield block

    def flush(self) -> Iterator[Block]:
        """Yield the rest, once the input has ended."""
        yield from ()

    def run(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Push every block, then flush."""
        for block in blocks:
            yield from self.push(block)
        yield from self.flush()


class Pipeline(Step):
    """Steps in a row. A `Request` from any of them goes straight out."""

    def __init__(self, *steps: Step) -> None:
        self._steps = steps

    def push(self, block: Block) -> Iterator[Block]:
        return _through(self._steps, [block])

    def flush(self) -> Iterator[Block]:
        for index, step in enumerate(self._steps):
            yield from _through(self._steps[index + 1 :], step.flush())


def _through(steps: Sequence[Step], items: Iterable[Block]) -> Iterator[Block]:
    for item in items:
        if not steps or isinstance(item, Request):
            yield item
        else:
            yield from _through(steps[1:], steps[0].push(item))


class Apply(Step):
    """Applies a function to each block."""

    def __init__(self, function: Callable[[Block], Block]) -> None:
        self._function = function

    def push(self, block: Block) -> Iterator[Block]:
        yield self._function(block)


class Count(Step):
    """Passes blocks on, and counts their length."""

    length = 0

    def push(self, block: Block) -> Iterator[Block]:
        self.length += block.shape[-1]
        yield block


class Held:
    """Blocks that wait to be cut anew. They are joined only when some are taken, so small ones cost no more."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self.length = 0

    def add(self, block: Block) -> None:
        self._blocks.append(block)
        self.length += block.shape[-1]

    def take(self, size: int, advance: int | None = None) -> Block:
        """Return the first `size`, and drop the first `advance`, which is as many unless given."""
        whole = join([each for each in self._blocks if each.shape[-1]] or self._blocks[-1:])
        rest = whole[..., size if advance is None else advance :]
        self._blocks = [rest]
        self.length = rest.shape[-1]
        return whole[..., :size]


class Windows(Step):
    """Cuts windows of `size`, one at every `stride`. The last ones are short."""

    def __init__(self, size: int, stride: int | None = None) -> None:
        self._size = size
        self._stride = stride or size
        self._held = Held()

    def push(self, block: Block) -> Iterator[Block]:
        self._held.add(block)
        while self._held.length >= self._size:
            yield self._held.take(self._size, self._stride)

    def flush(self) -> Iterator[Block]:
        while self._held.length:
            yield self._held.take(self._size, self._stride)


class Fit(Step):
    """Cuts the stream to a length, or fills it up with zeros. `length` may grow as the stream goes on."""

    def __init__(self, length: Callable[[], int]) -> None:
        self._length = length
        self._held = Held()
        self._given = 0
        self._last: Block = None

    def push(self, block: Block) -> Iterator[Block]:
        self._held.add(block)
        self._last = block[..., :0]
        yield from self._ready()

    def flush(self) -> Iterator[Block]:
        yield from self._ready()
        if self._last is not None and self._given < self._length():
            yield zeros(self._last, self._length() - self._given)

    def _ready(self) -> Iterator[Block]:
        if (count := min(self._held.length, self._length() - self._given)) > 0:
            self._given += count
            yield self._held.take(count)


class Shift(Step):
    """Puts `length` zeros in front of the stream, or drops as many samples if it is negative."""

    def __init__(self, length: int) -> None:
        self._length = length

    def push(self, block: Block) -> Iterator[Block]:
        if self._length > 0:
            yield zeros(block, self._length)
        yield block[..., max(0, -self._length) :]
        self._length = min(0, self._length + block.shape[-1])


class Resample(Step):
    """Resamples float32 [channels, samples] with no delay. It works on the CPU, wherever the blocks are."""

    def __init__(self, rate: int, new_rate: int) -> None:
        self._rate = rate
        self._new_rate = new_rate
        self._stream: Any = None
        self._empty: Block = None
        self._read = 0
        self._written = 0

    def push(self, block: Block) -> Iterator[Block]:
        if self._rate == self._new_rate:
            yield block
            return
        if not self._stream:
            import soxr

            self._stream = soxr.ResampleStream(self._rate, self._new_rate, len(block), dtype="float32")
            self._empty = zeros(block, 0)
        for part in split(to_numpy(block), self._rate):  # a second at a time bounds the output of a steep upsampling
            ready = self._stream.resample_chunk(np.ascontiguousarray(part.T)).T
            self._read += part.shape[-1]
            self._written += ready.shape[-1]
            yield like(block, ready)

    def flush(self) -> Iterator[Block]:
        if self._stream and self._read:
            tail = self._stream.resample_chunk(np.zeros((0, len(self._empty)), np.float32), last=True).T
            missing = resampled_length(self._read, self._rate, self._new_rate) - self._written
            yield from Fit(lambda: missing).run([like(self._empty, tail)])


def rechunk(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Yield the same signal in blocks of `size`."""
    return Windows(size).run(blocks)


def resample(blocks: Iterable[Block], rate: int, new_rate: int) -> Iterator[Block]:
    return Resample(rate, new_rate).run(blocks)
