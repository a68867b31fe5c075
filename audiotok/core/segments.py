"""Joining independently decoded segments."""

from collections.abc import Iterable, Iterator

import numpy as np

from audiotok.core.blocks import Array


def cross_fade(segments: Iterable[Array], stride: int) -> Iterator[Array]:
    """Overlap-add segments that start `stride` apart, weighted by a triangle as long as the first."""
    weights = total = total_weight = np.zeros(0)
    for segment in segments:
        length = segment.shape[-1]
        if len(weights):
            yield _ready(total, total_weight, stride)
            total, total_weight = total[..., stride:], total_weight[stride:]
        else:
            weights = 0.5 - np.abs(np.arange(1, length + 1) / (length + 1) - 0.5)
            total = segment[..., :0]
        total, total_weight = _added(total, segment * weights[:length]), _added(total_weight, weights[:length])
    yield _ready(total, total_weight, len(total_weight))


def _added(first: Array, second: Array) -> Array:
    longer, shorter = (first, second) if first.shape[-1] > second.shape[-1] else (second, first)
    result = longer.copy()
    result[..., : shorter.shape[-1]] += shorter
    return result


def _ready(total: Array, total_weight: Array, length: int) -> Array:
    # A decoder may return a few samples less than a stride; the next segment must still start on time.
    ready = np.zeros((*total.shape[:-1], length), np.float32)
    ready[..., : len(total_weight)] = total[..., :length] / total_weight[:length]
    return ready
