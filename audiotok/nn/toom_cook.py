"""Convolution with fewer multiplications: evaluate at a few points, multiply there, and interpolate back.

With n points, a tile of n - r + 1 outputs of an r-tap filter takes n matrix products instead of r for each output.
More points save more, and round more. The transforms on both sides are weighted sums of rows, which torch's
`embedding_bag` computes in one pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor

from audiotok.core.blocks import Array

# The first n - 1 of these and infinity. Small, reciprocal and opposite values keep the rounding lowest.
_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5, 0.75, -4 / 3, 4 / 3, -0.75)
# What a transform's reading and writing of one value cost, in multiply-adds of a matrix product.
_READ_COST, _WRITE_COST = 6, 30
_REQUIRED_SAVING = 0.8
_MIN_TAPS = 4  # with fewer, moving the data costs about all that is saved


@dataclass(frozen=True)
class Form:
    """The filter is cut into `pieces` of `taps` each, whose products add up at each point."""

    points: int
    taps: int
    pieces: int

    @property
    def tile(self) -> int:
        return self.points - self.taps + 1

    def cost(self, inputs: int, outputs: int) -> float:
        _, evaluate, interpolate = _matrices(self.points, self.taps)
        reads = np.count_nonzero(evaluate) * self.pieces * inputs + np.count_nonzero(interpolate) * outputs
        writes = self.points * (self.pieces * inputs + outputs) + self.tile * outputs
        return (self.points * self.pieces * inputs * outputs + _READ_COST * reads + _WRITE_COST * writes) / self.tile

    def transform_weight(self, weight: Tensor) -> Tensor:
        """From [taps, outputs, inputs] to one matrix [outputs, pieces * inputs] for each point."""
        padded = torch.nn.functional.pad(weight, (0, 0, 0, 0, 0, self.pieces * self.taps - len(weight)))
        by_tap = padded.unflatten(0, (self.pieces, self.taps)).permute(1, 2, 0, 3).flatten(1)
        every_tap = np.arange(self.taps)[None]
        at_points = _weighted_rows(by_tap.contiguous(), _bags(_matrices(self.points, self.taps)[0], every_tap))
        return at_points.view(self.points, weight.shape[1], -1)

    def convolve(
        self, rows: Tensor, count: int, dilation: int, products: Sequence[Callable[[Tensor], Tensor]]
    ) -> Tensor:
        """`count` outputs for `rows` [time, inputs]. A bias belongs in the product at `BIAS_POINT`."""
        evaluate, interpolate = _schedule(self, len(rows), count, dilation)
        values = _weighted_rows(rows, evaluate).view(self.points, -1, self.pieces * rows.shape[1])
        results = [product(value) for product, value in zip(products, values.unbind(), strict=True)]
        return _weighted_rows(torch.cat(results), interpolate)[:count]


BIAS_POINT = _POINTS.index(1)  # all of its powers are 1, so it reaches every output unchanged


@cache
def best_form(taps: int, inputs: int, outputs: int, max_points: int) -> Form | None:
    """The cheapest form, or None where a direct convolution is about as cheap."""
    forms = [
        Form(points, length, -(-taps // length))
        for points in range(3, max_points + 1)
        for length in range(_MIN_TAPS, min(taps, points - 1) + 1)
    ]
    best = min(forms, key=lambda form: form.cost(inputs, outputs), default=None)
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


def _bags(matrix: Array, sources: Array, order: Array | None = None) -> _Bags:
    """For each row of `matrix` in turn, its weighted sum of each row of `sources`, a table of row numbers."""
    weights = np.repeat(matrix.astype(np.float32), len(sources), axis=0)
    numbers = np.tile(sources.astype(np.int32), (len(matrix), 1))
    if order is not None:
        weights, numbers = weights[order], numbers[order]
    used = weights != 0
    starts = np.append(0, used.sum(axis=1).cumsum()).astype(np.int32)
    return torch.from_numpy(numbers[used]), torch.from_numpy(starts), torch.from_numpy(weights[used])


def _weighted_rows(rows: Tensor, bags: _Bags) -> Tensor:
    numbers, starts, weights = bags
    return torch.embedding_bag(rows, numbers, starts, False, 0, False, weights, True)[0]


@lru_cache(maxsize=128)
def _schedule(form: Form, length: int, count: int, dilation: int) -> tuple[_Bags, _Bags]:
    """Both transforms for `length` rows. A tile takes every `dilation`-th row, so that many tiles interleave."""
    _, evaluate, interpolate = _matrices(form.points, form.taps)
    span = form.tile * dilation
    firsts = (np.arange(0, count, span)[:, None] + np.arange(dilation)).ravel()
    pieces = (firsts[:, None] + np.arange(form.pieces) * form.taps * dilation).ravel()
    # Rows past the end meet only zero taps and outputs that are cut off, so any row will do in their place.
    inputs = np.minimum(pieces[:, None] + np.arange(form.points) * dilation, length - 1)
    products = np.arange(form.points * len(firsts)).reshape(form.points, -1).T
    by_time = np.arange(form.tile * len(firsts)).reshape(form.tile, -1, dilation).swapaxes(0, 1).ravel()
    return _bags(evaluate, inputs), _bags(interpolate, products, by_time)
