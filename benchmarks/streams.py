"""Frame by frame, in milliseconds for each frame: the median, and the 99th percentile."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from audiotok import Tokenizer
from audiotok.audio.blocks import split
from benchmarks.clips import recording
from benchmarks.contender import Audiotok
from benchmarks.results import DIRECTIONS, OURS, Row, figures
from benchmarks.setting import Setting
from benchmarks.worker import workers

_FRAMES, _WARMING_FRAMES, _TURNS = 160, 10, 2  # enough frames to fill Mimi's window of attention


def rows(setting: Setting) -> Iterator[Row]:
    for name, case, model in setting.cases(lambda case: case.streaming_peers is not None):
        tokenizer, times = Tokenizer.load(model, "cpu"), defaultdict(list)
        waveform = recording(setting.audio, tokenizer.sample_rate, _FRAMES / tokenizer.frame_rate)
        codes = tokenizer.encode(waveform, tokenizer.sample_rate, codebooks=case.codebooks).codes
        frames = {"encode": list(split(waveform, tokenizer.spec.hop)), "decode": list(split(codes, 1))}
        with workers({OURS: Audiotok, **setting.chosen(case.streaming_peers)}, model, case.codebooks) as contenders:
            for way in DIRECTIONS * _TURNS:
                for who, worker in contenders.items():
                    times[who, way].extend(1000 * worker.stream(way, frames[way])[_WARMING_FRAMES:])
        for who in contenders:
            ways = [way for way in DIRECTIONS if times[who, way]]
            row = {"model": name, "frame": round(1000 / tokenizer.frame_rate, 1), "contender": who}
            row |= {way: figures(np.percentile(times[who, way], [50, 99])) for way in ways}
            lead = figures(np.median(times[who, way]) / np.median(times[OURS, way]) for way in ways)
            yield row if who == OURS else row | {"lead": lead}
