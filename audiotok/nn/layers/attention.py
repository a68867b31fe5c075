"""Self-attention: over a sliding window of the past, or over the whole of one call."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from audiotok.audio.blocks import Array
from audiotok.errors import AudiotokError
from audiotok.nn.layers.key_value_cache import KeyValueCache, KeyValueCaches
from audiotok.nn.state import State, UnequalClips
from audiotok.nn.stream import Layer, join_rows

_ROUNDED_RADIANS = 2**16  # up to here, float32 is within 0.002 of an angle
# Queries that share one span of keys. Narrow bands compute few masked scores; a GPU wants few calls.
_BAND_ROWS = 64
_GPU_BAND_ROWS = 512


@dataclass(frozen=True)
class Rotary:
    """Rotary positions that pair channel j of a head with channel j + size / 2.

    Code that descends from `moshi` rounds the frequencies in another way, and pairs adjacent channels. Its weights are
    reordered with `as_half_split`.
    """

    base: float
    moshi: bool = False

    def __post_init__(self) -> None:
        if self.base <= 0:
            raise AudiotokError("the base of its rotary positions (rope_theta or max_period) must be above 0")

    def __call__(self, x: Tensor, starts: tuple[int, ...]) -> Tensor:
        """Rotate [batch, time, heads, size], given the position of each stream's first row."""
        size = x.shape[-1]
        distinct = starts[:1] if len(set(starts)) == 1 else starts
        cos, sin = _rotations(self, size, distinct, x.shape[1], x.device, x.dtype)
        return x.roll(size // 2, dims=-1).mul_(sin).addcmul_(x, cos)

    @cache  # noqa: B019
    def frequencies(self, size: int) -> Tensor:
        """Return the radians by which each pair of channels turns from one row to the next."""
        pairs = torch.arange(size // 2, dtype=torch.float32)
        if self.moshi:
            return (pairs * (-2 * math.log(self.base) / size)).exp()
        return 1 / self.base ** (2 * pairs / size)


def as_half_split(rows: Tensor, size: int) -> Tensor:
    """Reorder the outputs of a projection from adjacent pairs to the pairs of `Rotary`, in heads of `size`."""
    return rows.unflatten(0, (-1, size // 2, 2)).transpose(1, 2).flatten(0, 2)


@lru_cache(maxsize=8)  # all layers of a stack ask for the same
def _rotations(
    rotary: Rotary, size: int, starts: tuple[int, ...], rows: int, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    with torch.inference_mode(False):  # training may reuse them
        positions = torch.tensor(starts, dtype=torch.float64)[:, None] + torch.arange(rows)
        angles = positions[..., None, None] * rotary.frequencies(size)
        # Upstreams round angles to float32. Doing so too keeps their tokens, until the rounding grows coarse.
        angles = torch.where(angles < _ROUNDED_RADIANS, angles.float().double(), angles)
        cos = angles.cos().to(device, dtype)
        sin = angles.sin().to(device, dtype)
        return torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)


class Heads(NamedTuple):
    """The number of heads of queries and of keys, and the channels of each. Keys and values have the same number."""

    queries: int
    keys: int
    size: int


class _Attention(Layer):
    """`projection` gives the queries, the keys and the values side by side, since one product is quicker than three."""

    heeds_lengths = True

    def __init__(self, projection: Layer, heads: Heads, rotary: Rotary | None) -> None:
        self.projection = projection
        self.heads = heads
        self.rotary = rotary

    def _project(self, x: Tensor, state: State, final: bool, starts: tuple[int, ...]) -> list[Tensor]:
        """Return the rotated queries and keys, and the values, as [batch, heads, time, size]."""
        queries, keys, size = self.heads
        rotating, value = self.projection(x, state, final).unflatten(2, (-1, size)).split([queries + keys, keys], dim=2)
        rotated = self.rotary(rotating, starts) if self.rotary else rotating
        return [*rotated.transpose(1, 2).split([queries, keys], dim=1), value.transpose(1, 2)]


class FullAttention(_Attention):
    """Attends over all rows of one final call, so it belongs inside `WholeClip`, `PerWindow` or `PerBlock`."""

    def __init__(self, projection: Layer, heads: Heads, rotary: Rotary | None = None, *, causal: bool = False) -> None:
        super().__init__(projection, heads, rotary)
        self.causal = causal

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        assert final
        query, key, value = self._project(x, state, final, (0,))
        mask = None
        if isinstance(state, UnequalClips) and not self.causal:
            mask = _past_the_end(state.lengths, x.shape[1], x.device)
        return self._attend(query, key, value, mask).transpose(1, 2).flatten(2)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        return self.backend.attention(query, key, value, mask, self.causal)

    def describe(self) -> str:
        return f"heads of {self.heads.size}"


def _past_the_end(lengths: Array, rows: int, device: torch.device) -> Tensor:
    """Return a mask [batch, 1, 1, keys] for the rows after each clip's end. An empty clip keeps one, to stay finite."""
    ends = torch.from_numpy(lengths.clip(min=1)).to(device)[:, None]
    return torch.where(torch.arange(rows, device=device) < ends, 0.0, -torch.inf)[:, None, None]


class SlidingAttention(_Attention):
    """Lets each row attend to itself and the `window - 1` rows before it."""

    def __init__(self, projection: Layer, heads: Heads, window: int, rotary: Rotary | None) -> None:
        super().__init__(projection, heads, rotary)
        self.window = window

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        if not x.shape[1]:
            return x.new_empty(len(x), 0, self.heads.queries * self.heads.size)
        caches = state.slots[self].each if self in state.slots else (KeyValueCache(),)
        queries, *keys_and_values = self._project(x, state, final, tuple(past.position for past in caches))
        pairs = torch.stack(keys_and_values)
        leaves_room = state.live and self.backend.reuses_memory
        outputs = []
        updated = []
        for past, own_queries, own_pairs in zip(
            caches, queries.chunk(len(caches)), pairs.chunk(len(caches), 1), strict=True
        ):
            updated.append(past.extended(own_pairs, self.window - 1, leaves_room=leaves_room))
            outputs.append(self._attend(own_queries, *updated[-1].keys_and_values()))
        state.slots[self] = KeyValueCaches(tuple(updated))
        return (outputs[0] if len(outputs) == 1 else torch.cat(outputs)).flatten(2)

    def _attend(self, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Attend from the last rows of [batch, heads, time, size], and return [batch, time, heads, size]."""
        rows = query.shape[2]
        past = keys.shape[2] - rows
        band_rows = _BAND_ROWS if query.is_cpu else _GPU_BAND_ROWS
        if rows <= band_rows:
            mask = _band_mask(rows, past, self.window, query.device)
            return self.backend.attention(query, keys, values, mask).transpose(1, 2)
        bands = []
        for start in range(0, rows, band_rows):
            seen = slice(max(0, past + start - self.window + 1), past + start + band_rows)
            bands.append(self._attend(query[:, :, start : start + band_rows], keys[:, :, seen], values[:, :, seen]))
        return join_rows(bands)

    def describe(self) -> str:
        return f"window {self.window}"


@lru_cache(maxsize=128)
def _band_mask(rows: int, past: int, window: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # training may reuse it
        age = torch.arange(past, past + rows, device=device)[:, None] - torch.arange(past + rows, device=device)
        return torch.where((age >= 0) & (age < window), 0.0, -torch.inf)
