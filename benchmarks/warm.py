"""Loaded models, called from Python in turns."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch

from audiotok import Tokenizer
from audiotok.nn.kernels import Product, tuned_kernels_work
from benchmarks.clips import recording
from benchmarks.contender import Audiotok, Case
from benchmarks.worker import Worker

COLUMNS = ["model", "audio", "contender", "encode", "decode", "lead", "same tokens", "peak MB"]
DIRECTIONS = ("encode", "decode")


@torch.inference_mode()
def matrix_peak() -> float:
    """The best float32 rate, in GFLOP/s, of a product whose operands stay in cache."""
    x, weight = torch.randn(512, 512), torch.randn(2048, 512)
    product, times = Product(lambda: (weight, None), len(weight)), []
    for _ in range(200):
        started = time.perf_counter()
        product(x, tuned_kernels_work())
        times.append(time.perf_counter() - started)
    return 2 * x.numel() * len(weight) / min(times) / 1e9


def _spread(speeds: list[float]) -> str:
    digits = 0 if min(speeds) >= 100 else 1 if min(speeds) >= 2 else 2
    return f"{statistics.median(speeds):.{digits}f} ({min(speeds):.{digits}f}-{max(speeds):.{digits}f})"


def rows(name: str, case: Case, model: str, source: Path, lengths: list[float], repeats: int) -> Iterator[list[str]]:
    spec = Tokenizer.load(model, "cpu").spec
    workers = {who: Worker(build, model, case.codebooks) for who, build in {"audiotok": Audiotok, **case.peers}.items()}
    for length in sorted(lengths):
        # Whole frames, since implementations differ on a partial one.
        seconds = max(1, round(length * spec.frame_rate)) / spec.frame_rate
        waveform, codes, peaks = recording(source, spec.sample_rate, seconds), {}, {}
        speeds: dict[tuple[str, str], list[float]] = defaultdict(list)
        for turn in range(repeats + 1):
            for who, worker in workers.items():
                encode_seconds, codes[who], _ = worker.run("encode", waveform)
                decode_seconds, _, peaks[who] = worker.run("decode", codes[who])
                if turn:  # the first turn warms up
                    speeds[who, "encode"].append(seconds / encode_seconds)
                    speeds[who, "decode"].append(seconds / decode_seconds)
        medians = {key: statistics.median(values) for key, values in speeds.items()}
        for who in workers:
            is_peer = who != "audiotok"
            lead = ", ".join(f"{medians['audiotok', way] / medians[who, way]:.1f}x" for way in DIRECTIONS)
            same = f"{(codes[who] == codes['audiotok']).mean():.2%}" if is_peer and case.same_model else ""
            timings = [_spread(speeds[who, way]) for way in DIRECTIONS]
            yield [name, f"{length:g} s", who, *timings, lead * is_peer, same, f"{peaks[who]:.0f}"]
    for worker in workers.values():
        worker.close()
