"""Convolution with fewer multiplications: evaluate at a few points, multiply there, and interpolate back.

With n points, a tile of n - r + 1 outputs of an r-tap filter takes n matrix products instead of r for each output.
More points save more, and round more. The transforms on both sides are weighted sums of rows, which torch's
`embedding_bag` computes in one pass.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor

from audiotok.core.blocks import Array

# The first n - 1 of these and infinity. Small, reciprocal and opposite values keep the rounding lowest.
_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5, 0.75, -4 / 3, 4 / 3, -0.75)
# What a transform's reading and writing of one value cost, in multiply-adds of a matrix product.
_READ_COST, _WRITE_COST = 5, 12
_REQUIRED_SAVING = 0.9


@dataclass(frozen=True)
class Form:
    """A long filter is cut into `pieces` of at most `taps`, which start a tile apart.

    So the input is evaluated once, and at each point the pieces are the taps of a convolution over tiles.
    """

    points: int
    taps: int
    pieces: int

    @property
    def tile(self) -> int:
        return self.points - self.taps + 1

    def cost(self, inputs: int, outputs: int) -> float:
        _, evaluate, interpolate = _matrices(self.points, self.taps)
        reads = np.count_nonzero(evaluate) * inputs + np.count_nonzero(interpolate) * outputs
        writes = self.points * (inputs + outputs) + self.tile * outputs
        return (self.points * self.pieces * inputs * outputs + _READ_COST * reads + _WRITE_COST * writes) / self.tile

    def transform_weight(self, weight: Tensor) -> Tensor:
        """From [taps, outputs, inputs] to [points, pieces, outputs, inputs]."""
        filters, taps = _matrices(self.points, self.taps)[0], len(weight)
        matrix = np.zeros((self.points, self.pieces, taps))
        for tap in range(taps):
            piece = min(tap // self.tile, self.pieces - 1)
            matrix[:, piece, tap] = filters[:, tap - piece * self.tile]
        bags = _bags(matrix.reshape(-1, taps), np.arange(taps)[None, None])
        return _weighted_rows(weight.reshape(taps, -1), bags).view(self.points, self.pieces, *weight.shape[1:])

    def convolve(
        self, rows: Tensor, count: int, dilation: int, multiply: Callable[[Tensor], Tensor], *, by_point: bool
    ) -> Tensor:
        """`count` outputs for `rows` [time, inputs]. A bias belongs in the product at `BIAS_POINT`.

        `multiply` takes and gives [tiles, points, channels], or with `by_point` [points, tiles, channels].
        """
        evaluate, interpolate = _schedule(self, len(rows), count, dilation, by_point)
        values = _weighted_rows(rows, evaluate).unflatten(0, (self.points, -1) if by_point else (-1, self.points))
        return _weighted_rows(multiply(values).flatten(0, 1), interpolate)[:count]


BIAS_POINT = _POINTS.index(1)  # all of its powers are 1, so it reaches every output unchanged


def forms(taps: int, max_points: int) -> list[Form]:
    found = []
    for length in range(2, taps + 1):
        # Longer tiles than these save little more, and their weights are too large.
        for points in range(length + 1, min(max_points, 2 * length) + 1):
            tile = points - length + 1
            if length == taps or tile <= length:
                found.append(Form(points, length, 1 + -(-(taps - length) // tile)))
    return found


@cache
def best_form(taps: int, inputs: int, outputs: int, max_points: int) -> Form | None:
    """The cheapest form, or None where a direct convolution is about as cheap."""
    best = min(forms(taps, max_points), key=lambda form: form.cost(inputs, outputs), default=None)
    return best if best and best.cost(inputs, outputs) < _REQUIRED_SAVING * taps * inputs * outputs else None


@cache
def _matrices(points: int, taps: int) -> tuple[Array, Array, Array]:
    """For the filter [points, taps], the input [points, points] and the output [tile, points]."""
    finite = np.array(_POINTS[: points - 1], float)

    def powers(count: int) -> Array:
        return np.vstack([np.vander(finite, count, increasing=True), np.eye(count)[-1]])

    # Row j of the input's matrix is the polynomial with a root at every other point; the filter's takes the divisors.
    others = [np.delete(finite, index) for index in range(points - 1)]
    evaluate = np.array([*(np.append(np.poly(roots)[::-1], 0) for roots in others), np.poly(finite)[::-1]])
    divisors = np.array([*(np.prod(point - roots) for point, roots in zip(finite, others, strict=True)), 1])
    return powers(taps) / divisors[:, None], evaluate.round(12), powers(points - taps + 1).T


_Bags = tuple[Tensor, Tensor, Tensor]  # the rows to read, where each sum starts among them, and their weights


def _bags(matrix: Array, sources: Array, *, by_row: bool = False) -> _Bags:
    """Each row of `matrix` as a weighted sum of rows, whose numbers are along the last axis of `sources`.

    `sources` is [blocks, phases, columns]. The sums are in the order [blocks, matrix rows, phases], or with `by_row`
    [matrix rows, blocks, phases].
    """
    if by_row:
        sources = sources.reshape(1, -1, sources.shape[2])
    blocks, phases, _ = sources.shape
    used = np.repeat(matrix[:, None] != 0, phases, axis=1)
    row, phase, column = np.nonzero(used)
    starts = np.append(0, np.tile(used.sum(axis=2).ravel(), blocks).cumsum()).astype(np.int32)
    numbers = sources.astype(np.int32).reshape(blocks, -1).take(phase * matrix.shape[1] + column, axis=1).ravel()
    weights = np.tile(matrix[row, column].astype(np.float32), blocks)
    return torch.from_numpy(numbers), torch.from_numpy(starts), torch.from_numpy(weights)


def _weighted_rows(rows: Tensor, bags: _Bags) -> Tensor:
    numbers, starts, weights = bags
    return torch.embedding_bag(rows.contiguous(), numbers, starts, False, 0, False, weights, True)[0]


@lru_cache(maxsize=128)
def _schedule(form: Form, length: int, count: int, dilation: int, by_point: bool) -> tuple[_Bags, _Bags]:
    """Both transforms for `length` rows. A tile takes every `dilation`-th row, so that many tiles interleave."""
    _, evaluate, interpolate = _matrices(form.points, form.taps)
    span, points = form.tile * dilation, np.arange(form.points)
    blocks = -(-count // span)
    firsts = (np.arange(blocks + form.pieces - 1)[:, None] * span + np.arange(dilation)).reshape(-1, 1, 1)
    # Rows past the end meet only zero taps and outputs that are cut off, so any row will do in their place.
    inputs = np.minimum(firsts + points * dilation, length - 1)
    tiles = np.arange(blocks * dilation).reshape(blocks, dilation, 1)
    products = tiles + points * tiles.size if by_point else tiles * form.points + points
    return _bags(evaluate, inputs, by_row=by_point), _bags(interpolate, products)
