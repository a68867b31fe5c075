"""Whole commands, from start to exit."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from audiotok import Tokenizer
from benchmarks.clips import recording
from benchmarks.contender import Case

COLUMNS = ["model", "command", "seconds", "peak MB"]
AUDIOTOK = ["-m", "audiotok"]
# A child's peak memory starts at that of the process that forked it, so a small one goes in between.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_python(arguments: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak memory in MB of the largest process."""
    started = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-S", "-c", _MEASURE, sys.executable, *arguments], cwd=folder)
    return time.perf_counter() - started, int(peak) / 1024


def _table(name: str, commands: dict[str, list[str]], folder: Path, repeats: int) -> Iterator[list[str]]:
    turns = [[run_python(arguments, folder) for arguments in commands.values()] for _ in range(repeats)]
    for label, runs in zip(commands, zip(*turns, strict=True), strict=True):
        times, peaks = zip(*runs, strict=True)
        spread = f" ({min(times):.2f}-{max(times):.2f})" if repeats > 1 else ""
        yield [name, label, f"{statistics.median(times):.2f}{spread}", f"{max(peaks):.0f}"]


def rows(
    name: str, case: Case, model: str, source: Path, folder: Path, repeats: int, minutes: list[int]
) -> Iterator[list[str]]:
    rate = Tokenizer.load(model, "cpu").sample_rate

    def both_ways(length: str) -> dict[str, list[str]]:
        return {
            f"`audiotok encode`, {length}": [*AUDIOTOK, "encode", "in.wav", "out.tok", "-f", "--model", model],
            f"`audiotok decode`, {length}": [*AUDIOTOK, "decode", "out.tok", "out.wav", "-f"],
        }

    soundfile.write(folder / "in.wav", recording(source, rate, 10), rate)
    commands = both_ways("10 s")
    commands |= {f"transformers script to {way}, 10 s": ["-c", script] for way, script in case.scripts.items()}
    commands |= {"`audiotok --help`": [*AUDIOTOK, "--help"], "`audiotok info`": [*AUDIOTOK, "info", "out.tok"]}
    yield from _table(name, commands | {"`import torch`": ["-c", "import torch"]}, folder, repeats)
    for length in minutes:
        soundfile.write(folder / "in.wav", np.tile(recording(source, rate, 60), length), rate)
        yield from _table(name, both_ways(f"{length} min"), folder, 1)
