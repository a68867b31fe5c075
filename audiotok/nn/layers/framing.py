"""Padding, windowing and trimming along time, in a stream."""

from typing import TypeVar

import numpy as np
from torch import Tensor

from audiotok.audio.blocks import Array
from audiotok.limits import check_window
from audiotok.nn.layers.activations import Activation
from audiotok.nn.layers.padding import Padding, PadMode, fill_edges, pad_clips, pad_rows
from audiotok.nn.multipass.layers import CircularPad
from audiotok.nn.state import State, UnequalClips
from audiotok.nn.stream import Chain, Layer, join_rows

_Length = TypeVar("_Length", int, Array)


class Framer(Layer):
    """Pads a stream's two ends, and passes on the span of rows that covers every complete window.

    With windows of 4, a hop of 2 and one zero of padding at each end:

        block in       rows so far     passed on   windows      held
        1 2 3 4        0 1 2 3 4       0 1 2 3     0123         2 3 4
        5              2 3 4 5         2 3 4 5     2345         4 5
        6 (final)      4 5 6 0         4 5 6 0     4560

    A convolution without padding on each span gives what one on the padded whole would.
    """

    heeds_lengths = True

    def __init__(self, size: int, hop: int, padding: Padding, pre_activation: Activation | None = None) -> None:
        check_window(max(size, hop, padding.left, padding.right))
        self.size = size
        self.hop = hop
        self.padding = padding
        self.pre_activation = pre_activation
        # Padding that copies rows needs some in hand: at the end, and for a reflection at the start too.
        self._history = 0 if padding.mode == "zeros" else padding.right + hop
        self._rows_to_start = max(padding.left + 1, self._history) if padding.mode == "reflect" else 1

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        # `spent` leading rows of `held` are in no further window, and `phase` is the rows seen, modulo the hop.
        held, spent, phase, started = state.slots.get(self) or (self._activated(x[:, :0]), 0, 0, False)
        phase = (phase + x.shape[1]) % self.hop
        if not started and held.shape[1] + x.shape[1] < (1 if final else self._rows_to_start):
            state.slots[self] = self._padded(held, x, 0, 0).clone(), spent, phase, False
            return held[:, :0]
        left = 0 if started else self.padding.left
        if isinstance(state, UnequalClips):
            rights = self._right(state.lengths)
            rows = pad_clips(self._activated(x), state.lengths, left, rights, self.padding.mode)
            state.lengths = np.maximum(0, (left + state.lengths + rights - self.size) // self.hop + 1)
        else:
            rows = self._padded(held, x, left, self._right(phase) if final else 0)
        length = rows.shape[1]
        windows = max(0, (length - spent - self.size) // self.hop + 1)
        if not final:
            needed_from = spent + windows * self.hop
            kept_from = max(0, min(needed_from, length - self._history))
            state.slots[self] = rows[:, kept_from:].clone(), needed_from - kept_from, phase, True
        return rows[:, spent : spent + (windows - 1) * self.hop + self.size] if windows else rows[:, :0]

    def _right(self, seen: _Length) -> _Length:
        return self.padding.right + -seen % (self.hop if self.padding.whole_hops else 1)

    def _activated(self, x: Tensor) -> Tensor:
        return self.pre_activation.apply(x) if self.pre_activation else x

    def _padded(self, held: Tensor, x: Tensor, left: int, right: int) -> Tensor:
        """Return `held` and the activated `x` between their padding, writing each row once if the backend allows."""
        start = left + held.shape[1]
        end = start + x.shape[1]
        saves_a_copy = self.pre_activation or left or right
        if not self.backend.reuses_memory or end - left <= max(left, right) or not saves_a_copy:
            return pad_rows(join_rows([held, self._activated(x)]), left, right, self.padding.mode)
        rows = x.new_empty(x.shape[0], end + right, held.shape[2])
        if start > left:
            rows[:, left:start] = held
        if self.pre_activation:
            self.pre_activation.apply(x, rows[:, start:end])
        else:
            rows[:, start:end] = x
        fill_edges(rows, left, right, self.padding.mode)
        return rows

    def describe(self) -> str:
        return f"{self.size} rows every {self.hop}, padding {self.padding.left} and {self.padding.right}"


def framer(size: int, hop: int, padding: Padding, pre_activation: Activation | None = None) -> Layer:
    """Return a `Framer`, or what stands in for one with a window of one row or with circular padding."""
    if size == 1:
        return pre_activation or Chain()
    if padding.mode == "circular":
        return Chain(CircularPad(padding.left, padding.right), Framer(size, hop, Padding(), pre_activation))
    return Framer(size, hop, padding, pre_activation)


class WholeFrames(Framer):
    """Pads the end up to a multiple of `hop`."""

    def __init__(self, hop: int, mode: PadMode = "zeros") -> None:
        super().__init__(hop, hop, Padding(mode=mode, whole_hops=True))

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        rows = super().__call__(x, state, final)
        state.map_lengths(lambda windows: windows * self.hop)
        return rows


class Trim(Layer):
    """Drops rows from the start of the stream, and from the end of its final block."""

    heeds_lengths = True

    def __init__(self, left: int, right: int) -> None:
        self.left = left
        self.right = right

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        left = state.slots.get(self, self.left)
        state.slots[self] = max(0, left - x.shape[1])
        state.map_lengths(lambda lengths: np.maximum(0, lengths - left - self.right))
        return x[:, left : max(0, x.shape[1] - self.right) if final else None]

    def describe(self) -> str:
        return f"{self.left} and {self.right}"


class AtLeast(Layer):
    """Appends zeros to a stream shorter than `rows`."""

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        missing = max(0, state.slots.get(self, self.rows) - x.shape[1])
        state.slots[self] = missing
        return pad_rows(x, 0, missing if final else 0, "zeros")


class PerWindow(Layer):
    """Runs `inner` afresh on `size` rows at every `hop`, for as long as a window has `least` rows.

    `inner` returns the part of its result to keep, `width` channels wide.
    """

    def __init__(self, inner: Layer, size: int, hop: int, least: int, width: int) -> None:
        self.inner = inner
        self.size = size
        self.hop = hop
        self.least = least
        self.width = width

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        rows = join_rows([state.slots.get(self, x[:, :0]), x])
        results = [x.new_empty(x.shape[0], 0, self.width)]
        while rows.shape[1] >= (self.least if final else self.size):
            results.append(self.inner(rows[:, : self.size], state.empty(), True))
            rows = rows[:, self.hop :]
        state.slots[self] = rows.clone()
        return join_rows(results)

    def describe(self) -> str:
        return f"{self.size} rows every {self.hop}"
