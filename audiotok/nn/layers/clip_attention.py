"""Attention over a whole clip of thousands of rows, in memory that grows with its length and not with the square."""

from functools import partial

import torch
from torch import Tensor

from audiotok.nn.layers.attention import FullAttention, Heads
from audiotok.nn.layers.linear import Linear
from audiotok.nn.state import State
from audiotok.nn.stream import Layer
from audiotok.nn.weights import Weights


class ClipAttention(FullAttention):
    """Attends in both directions, with no positions."""

    def __init__(self, projection: Layer, heads: Heads) -> None:
        super().__init__(projection, heads)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        return self.backend.clip_attention(query, key, value, mask, None)


class RelativeAttention(ClipAttention):
    """Adds to each score the query's product with a learned key for their distance, as Shaw et al. (2018) do.

    Distances are clipped to `reach`: so many rows before the query, and so many after it.
    """

    def __init__(self, projection: Layer, heads: Heads, distances: Weights, reach: tuple[int, int]) -> None:
        super().__init__(projection, heads)
        self._before, self._after = reach
        self._distance_scores = Linear(distances, heads.size, sum(reach) + 1, bias=False)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        by_distance = self._distance_scores(query, State(), True) / self.heads.size**0.5
        return self.backend.clip_attention(query, key, value, mask, partial(self._by_key, by_distance))

    def _by_key(self, by_distance: Tensor, heads: slice, queries: slice) -> Tensor:
        """Spread the scores [batch, heads, queries, distances] of some heads and queries over all keys.

        Each query's scores are continued at both ends, and each reads them from one place further left. With a reach
        of 1 each way and the scores a, b and c:

            query 0     a a [b c c] c
            query 1     a [a b c] c c
            query 2     [a a b] c c c
        """
        keys = by_distance.shape[2]
        band = by_distance[:, heads, queries]
        count = band.shape[2]
        earlier = band[..., :1].expand(-1, -1, -1, queries.start + count)
        later = band[..., -1:].expand(-1, -1, -1, keys - queries.start)
        continued = torch.cat([earlier, band, later], dim=3)
        shifted = continued.flatten(2)[..., count + self._before :].unfold(2, keys, continued.shape[3] - 1)
        return shifted[:, :, :count]

    def describe(self) -> str:
        return f"{super().describe()}, distances from -{self._before} to {self._after}"
