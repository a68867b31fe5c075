"""Running a deep network on tiles: parts of a block that stay in cache."""

from functools import cached_property
from itertools import groupby

import torch
from torch import Tensor

from audiotok.nn.state import State, Tiles
from audiotok.nn.stream import Chain, Layer, join_rows


class Stage(Chain):
    """Layers of a `Tiled` network that run at one rate, `width` channels wide in each of `bins`.

    The whole clips of a batch go through a stage one by one, or `together` where that spares reading its weights again.
    """

    def __init__(self, width: int, *layers: Layer, bins: int = 1, together: bool = False) -> None:
        super().__init__(*layers)
        self.together = together
        self._width = width
        self._bins = bins

    @cached_property
    def rows(self) -> int | None:
        return self.backend.tile_rows(self._width, self._bins)

    def flow(self, tiles: Tiles, state: State, final: bool) -> Tiles:
        return super().flow(_recut(tiles, self.rows, state.live) if self.rows else tiles, state, final)


def _recut(tiles: Tiles, tile_rows: int, live: bool) -> Tiles:
    held: list[Tensor] = []
    for tile, last in tiles:
        wanted_rows = -(-tile_rows // len(tile)) if live else tile_rows  # live streams share a tile
        held.append(tile)
        rows = sum(each.shape[1] for each in held)
        if last or rows >= 0.75 * wanted_rows:
            parts = join_rows(held).chunk(max(1, round(rows / wanted_rows)), dim=1)
            held = []
            for part in parts:
                yield part, last and part is parts[-1]


class Tiled(Layer):
    """Runs stages in order. If the backend has tiles, each takes its own size and passes them on while they are hot."""

    heeds_lengths = True

    def __init__(self, *stages: Stage) -> None:
        self.stages = stages
        self.waits = any(stage.waits for stage in stages)

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        are_whole_clips = final and self not in state.slots
        state.slots[self] = True
        if len(x) == 1 or not are_whole_clips or not self.stages[0].rows:
            return _run(self.stages, x, state, final)
        for together, run in groupby(self.stages, key=lambda stage: stage.together):
            stages = tuple(run)
            clips = [x] if together else x.split(1)
            x = torch.cat([_run(stages, clip, state.empty(), True) for clip in clips])
        return x


def _run(stages: tuple[Stage, ...], x: Tensor, state: State, final: bool) -> Tensor:
    return join_rows([tile for tile, _ in state.run_stages(stages, iter([(x, True)]), final)])
