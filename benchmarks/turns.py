"""Contenders that encode and decode one clip in turns."""

import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, field

from audiotok.audio.blocks import Array
from benchmarks.arithmetic import matrix_peak
from benchmarks.results import DIRECTIONS, as_range, figures, summary
from benchmarks.worker import Worker

_BUDGET_SECONDS = 30
_WARMING_SECONDS = 3  # a first call that takes longer counts, since its start-up is lost in it


@dataclass
class Turns:
    seconds: dict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    codes: dict[str, Array] = field(default_factory=dict)
    megabytes: dict[str, float] = field(default_factory=dict)
    matrix_peaks: list[float] = field(default_factory=list)  # between the turns, since a machine's speed drifts

    def median(self, who: str, direction: str) -> float:
        return statistics.median(self.seconds[who, direction])

    def speeds(self, who: str, audio_seconds: float) -> dict[str, list[float]]:
        return {way: summary([audio_seconds / each for each in self.seconds[who, way]]) for way in DIRECTIONS}

    def lead(self, who: str, over: str) -> list[float]:
        return figures(self.median(over, way) / self.median(who, way) for way in DIRECTIONS)

    def agreement(self, who: str, other: str) -> float:
        return round(float((self.codes[who] == self.codes[other]).mean()), 4)


def take_turns(workers: dict[str, Worker], waveform: Array, repeats: int) -> Turns:
    for worker in workers.values():
        worker.prepare(waveform)
    turns, started = Turns(), time.monotonic()
    for turn in range(repeats):
        for who, worker in workers.items():
            turns.matrix_peaks.append(matrix_peak())
            data = waveform
            for way in DIRECTIONS:
                seconds, result, turns.megabytes[who] = worker.run(way, data)
                if not turn and seconds < _WARMING_SECONDS:
                    seconds, result, turns.megabytes[who] = worker.run(way, data)
                turns.seconds[who, way].append(seconds)
                if way == "encode":
                    data = turns.codes[who] = result
        if time.monotonic() - started > _BUDGET_SECONDS:
            break
    return turns


def spread(values: list[float]) -> str:
    """The median, and the range of several."""
    return as_range(summary(values))
