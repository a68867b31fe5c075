"""The keys and values that a stream's attention still needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple, Self

import torch
from torch import Tensor

from audiotok.nn.state import Carry

# Rows left free in a new buffer. They vary, so that the caches of a server do not all move in the same step.
_SPARE_ROWS = cycle(range(32, 96))


class KeyValueCache(NamedTuple):
    """Rows `start` to `end` of a buffer [keys and values, batch, heads, time, size]."""

    buffer: Tensor | None = None
    start: int = 0
    end: int = 0
    position: int = 0  # the rows that the stream has seen

    def extended(self, pairs: Tensor, kept: int, *, leaves_room: bool) -> "KeyValueCache":
        """Return a cache of the last `kept` rows and then `pairs`.

        With `leaves_room`, the next few rows are written in place, since a live stream's are few beside those it keeps.
        """
        rows = pairs.shape[3]
        position = self.position + rows
        if self.buffer is None:
            return KeyValueCache(pairs, 0, rows, position)
        start = max(self.start, self.end - kept)
        if self.end + rows <= self.buffer.shape[3]:
            self.buffer.narrow(3, self.end, rows).copy_(pairs)
            return KeyValueCache(self.buffer, start, self.end + rows, position)
        room = pairs.new_empty(*pairs.shape[:3], next(_SPARE_ROWS) if leaves_room else 0, pairs.shape[4])
        buffer = torch.cat([self.buffer[:, :, :, start : self.end], pairs, room], dim=3)
        return KeyValueCache(buffer, 0, self.end - start + rows, position)

    def keys_and_values(self) -> tuple[Tensor, ...]:
        assert self.buffer is not None
        return self.buffer.narrow(3, self.start, self.end - self.start).unbind()


@dataclass(frozen=True)
class KeyValueCaches(Carry):
    """One cache for each stream of a call. They are not joined, since copying them would take longer than attending."""

    each: tuple[KeyValueCache, ...]

    @classmethod
    def stack(cls, carries: Sequence[Self]) -> Self:
        return cls(tuple(cache for carry in carries for cache in carry.each))

    def row(self, index: int) -> Self:
        first, *others = self.each
        if others:
            return type(self)((self.each[index],))
        assert first.buffer is not None  # the streams began together, in this call
        return type(self)((first._replace(buffer=first.buffer[:, index : index + 1].clone()),))
