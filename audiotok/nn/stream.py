"""The one streaming mechanism, and the ways to combine layers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

_TILE_VALUES = 300_000  # 1.2 MB of float32: a few such tensors stay in cache


@dataclass
class State:
    """What one recording carries from block to block in one direction. Layers hold only weights."""

    tuned: bool = False  # use the CPU's inference kernels and cache-sized tiles
    points: int = 0  # the most that a tuned convolution may interpolate on, see toom_cook
    condition: int | Tensor = -1  # the row of each adaptive norm: the number of codebooks in use, less one
    slots: dict[object, Any] = field(default_factory=dict)
    # For a recording that is read several times, see `whole`: what earlier passes found, and calls that gave no rows.
    summaries: dict[object, Any] | None = None
    withheld: int = 0


class Layer(ABC):
    """Takes any number of rows, none included, and returns the rows that are ready.

    `final` marks the last block. However the input is cut, the joined outputs equal those of one final call.
    """

    @abstractmethod
    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor: ...


class Map(Layer):
    """A function of each row alone."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self.function = function

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        return self.function(x)


class Chain(Layer):
    def __init__(self, *layers: Layer) -> None:
        self.layers = layers

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        for layer in self.layers:
            x = layer(x, state, final)
        return x


class Parallel(Layer):
    """Branches on the same input. Early rows wait until the slowest branch has caught up."""

    def __init__(self, *branches: Layer, merge: Callable[..., Tensor]) -> None:
        self.branches, self.merge = branches, merge

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        withheld = state.withheld
        outputs = [branch(x, state, final) for branch in self.branches]
        if state.withheld > withheld:  # a branch gives nothing in this pass, so the others would wait for ever
            outputs = [output[:, :0] for output in outputs]
        if waiting := state.slots.pop(self, None):
            outputs = [join_rows(pair) for pair in zip(waiting, outputs, strict=True)]
        ready = min(output.shape[1] for output in outputs)
        if any(output.shape[1] > ready for output in outputs):
            state.slots[self] = [output[:, ready:].clone() for output in outputs]
            outputs = [output[:, :ready] for output in outputs]
        return self._merge(outputs, state)

    def _merge(self, outputs: list[Tensor], state: State) -> Tensor:
        return self.merge(*outputs)


class Residual(Parallel):
    def __init__(self, *layers: Layer, shortcut: Layer | None = None) -> None:
        super().__init__(Chain(*layers), shortcut or Chain(), merge=torch.add)

    def _merge(self, outputs: list[Tensor], state: State) -> Tensor:
        # The branch's output is its own, and still in cache.
        return outputs[0].add_(outputs[1]) if state.tuned else self.merge(*outputs)


class Stage(Chain):
    """Layers of a `Tiled` network that run at one rate, `width` channels wide in each of `bins`."""

    def __init__(self, width: int, *layers: Layer, bins: int = 1) -> None:
        super().__init__(*layers)
        # Wide layers need many rows to pay for reading their weights.
        self.rows = max(_TILE_VALUES // width, 4 * width) // bins + 1


class Tiled(Layer):
    """Stages in order. On the tuned path, each takes tiles of its own size and passes them on while they are hot."""

    def __init__(self, *stages: Stage) -> None:
        self.stages = stages

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        if not state.tuned:
            return Chain(*self.stages)(x, state, final)
        tiles = iter([(x, True)])
        for stage in self.stages:
            tiles = _run_stage(stage, tiles, state, final)
        return join_rows([tile for tile, _ in tiles])


_Tiles = Iterator[tuple[Tensor, bool]]  # each with whether it is the last of the block


def _run_stage(stage: Stage, tiles: _Tiles, state: State, final: bool) -> _Tiles:
    held: list[Tensor] = []
    for tile, last in tiles:
        held.append(tile)
        rows = sum(each.shape[1] for each in held)
        if last or rows >= 0.75 * stage.rows:
            parts = join_rows(held).chunk(max(1, round(rows / stage.rows)), dim=1)
            held = []
            for part in parts:
                ends_block = last and part is parts[-1]
                yield stage(part, state, final and ends_block), ends_block


def side_by_side(*parts: Tensor) -> Tensor:
    return torch.cat(parts, dim=-1)


def join_rows(parts: Sequence[Tensor]) -> Tensor:
    filled = [part for part in parts if part.shape[1]] or parts[:1]
    return filled[0] if len(filled) == 1 else torch.cat(list(filled), dim=1)
