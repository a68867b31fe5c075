"""Padding, windowing and trimming along time, in a stream."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from audiotok.nn.activations import Activation
from audiotok.nn.stream import Chain, Layer, State, join_rows
from audiotok.nn.whole import CircularPad

PadMode = Literal["zeros", "replicate", "reflect", "circular"]


@dataclass(frozen=True)
class Padding:
    left: int = 0
    right: int = 0
    mode: PadMode = "zeros"
    whole_hops: bool = False  # also pad a last partial hop on the right, instead of dropping it


@dataclass
class _Held:
    rows: Tensor
    spent: int = 0  # leading rows that no window needs, kept for the right padding to copy
    seen: int = 0
    started: bool = False


class Framer(Layer):
    """Pads the stream's two ends, and passes on the span of rows that covers every complete window."""

    def __init__(self, size: int, hop: int, padding: Padding, after: Activation | None = None) -> None:
        self.size, self.hop, self.padding, self.after = size, hop, padding, after
        copies = padding.mode != "zeros"
        self._history = padding.right + hop if copies else 0
        self._rows_to_start = max(padding.left + 1, self._history) if padding.mode == "reflect" else 1

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        held = state.slots.get(self) or state.slots.setdefault(self, _Held(x[:, :0]))
        held.seen += x.shape[1]
        rows = self._appended(held.rows, x, state, final)
        if not held.seen or (held.seen < self._rows_to_start and not final):
            held.rows = rows
            return x[:, :0]
        left = 0 if held.started else self.padding.left
        right = self.padding.right + (-held.seen % self.hop if self.padding.whole_hops else 0) if final else 0
        rows = pad_rows(rows, left, right, self.padding.mode)
        start, length = held.spent, rows.shape[1]
        count = max(0, (length - start - self.size) // self.hop + 1)
        if not final:
            needed_from = start + count * self.hop
            kept_from = max(0, min(needed_from, length - self._history))
            held.rows, held.spent, held.started = rows[:, kept_from:].clone(), needed_from - kept_from, True
        return rows[:, start : start + (count - 1) * self.hop + self.size] if count else x[:, :0]

    def _appended(self, rows: Tensor, x: Tensor, state: State, final: bool) -> Tensor:
        if not (self.after and state.tuned):
            return join_rows([rows, self.after(x, state, final) if self.after else x])
        length = rows.shape[1]
        joined = x.new_empty(len(x), length + x.shape[1], x.shape[2])
        joined[:, :length] = rows
        self.after.tuned(x, joined[:, length:])
        return joined


def framer(size: int, hop: int, padding: Padding, after: Activation | None = None) -> Layer:
    """A `Framer`, or what stands in for one."""
    if size == 1:
        return after or Chain()
    if padding.mode == "circular":
        return Chain(CircularPad(padding.left, padding.right), Framer(size, hop, Padding(), after))
    return Framer(size, hop, padding, after)


def pad_rows(x: Tensor, left: int, right: int, mode: PadMode) -> Tensor:
    """Pad the middle one of three axes."""
    if not left and not right:
        return x
    if mode == "zeros":
        return torch.nn.functional.pad(x, (0, 0, left, right))
    if mode == "replicate":
        return torch.cat([x[:, :1].expand(-1, left, -1), x, x[:, -1:].expand(-1, right, -1)], dim=1)
    # Too short a signal is mirrored as if zeros followed it, which is EnCodec's rule.
    missing = max(0, max(left, right) + 1 - x.shape[1])
    x = pad_rows(x, 0, missing, "zeros")
    padded = torch.cat([x[:, 1 : left + 1].flip(1), x, x[:, -right - 1 : -1].flip(1)], dim=1)
    return padded[:, : padded.shape[1] - missing]


def whole_frames(hop: int) -> Framer:
    """Appends zeros up to a multiple of `hop`."""
    return Framer(hop, hop, Padding(whole_hops=True))


class Trim(Layer):
    """Drops rows from the start of the stream, and from the end of its final block."""

    def __init__(self, left: int, right: int) -> None:
        self.left, self.right = left, right

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        left = state.slots.get(self, self.left)
        state.slots[self] = max(0, left - x.shape[1])
        return x[:, left : max(0, x.shape[1] - self.right) if final else None]


class AtLeast(Layer):
    """Appends zeros to a stream shorter than `rows`."""

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        seen = state.slots[self] = state.slots.get(self, 0) + x.shape[1]
        return pad_rows(x, 0, max(0, self.rows - seen) if final else 0, "zeros")


class Windowed(Layer):
    """Runs `inner` by itself on `size` rows at every `hop`, for as long as a window has `least` rows.

    `inner` returns the part of its result to keep, `width` channels wide.
    """

    def __init__(self, inner: Layer, size: int, hop: int, least: int, width: int) -> None:
        self.inner, self.size, self.hop, self.least, self.width = inner, size, hop, least, width

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        rows, results = join_rows([state.slots.get(self, x[:, :0]), x]), [x.new_empty(len(x), 0, self.width)]
        while rows.shape[1] >= (self.least if final else self.size):
            results.append(self.inner(rows[:, : self.size], replace(state, slots={}), True))
            rows = rows[:, self.hop :]
        state.slots[self] = rows.clone()
        return join_rows(results)
