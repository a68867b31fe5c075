"""Whole commands, from start to exit, with each model's default codebooks."""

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
from benchmarks.results import Row, summary
from benchmarks.setting import Setting

AUDIOTOK = ["-m", "audiotok"]
# A child's peak memory starts at that of the process that forked it, so a small one goes in between.
_MEASURE = """
import resource, subprocess, sys
piped = open("in.wav", "rb").read() if "-" in sys.argv else b""
subprocess.run(sys.argv[1:], input=piped, check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_python(arguments: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak memory in MB of the largest process. An argument `-` gets in.wav through a pipe."""
    started = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-S", "-c", _MEASURE, sys.executable, *arguments], cwd=folder)
    return time.perf_counter() - started, int(peak) / 1024


def _table(name: str, commands: dict[str, list[str]], folder: Path, repeats: int) -> Iterator[Row]:
    turns = [[run_python(arguments, folder) for arguments in commands.values()] for _ in range(repeats)]
    for label, runs in zip(commands, zip(*turns, strict=True), strict=True):
        times, peaks = zip(*runs, strict=True)
        yield {"model": name, "command": label, "seconds": summary(times), "megabytes": round(max(peaks))}


def rows(setting: Setting) -> Iterator[Row]:
    for name, case, _ in setting.cases(lambda case: case.has_weights):
        yield from _model_rows(setting, name, case)


def _model_rows(setting: Setting, name: str, case: Case) -> Iterator[Row]:
    rate, folder = Tokenizer.load(name, "cpu").sample_rate, setting.folder

    def both_ways(length: str) -> dict[str, list[str]]:
        return {
            f"`audiotok encode`, {length}": [*AUDIOTOK, "encode", "in.wav", "out.tok", "-f", "--model", name],
            f"`audiotok decode`, {length}": [*AUDIOTOK, "decode", "out.tok", "out.wav", "-f"],
        }

    soundfile.write(folder / "in.wav", recording(setting.audio, rate, 10.3), rate)
    commands = both_ways("10 s")
    if setting.takes("transformers"):
        commands |= {f"transformers script to {way}, 10 s": ["-c", script] for way, script in case.scripts.items()}
    yield from _table(name, commands | {"`import torch`": ["-c", "import torch"]}, folder, setting.repeats)
    for index, length in enumerate(setting.minutes):
        soundfile.write(folder / "in.wav", np.tile(recording(setting.audio, rate, 60), length), rate)
        piped = {f"`audiotok encode - -`, {length} min": [*AUDIOTOK, "encode", "-", "-", "--model", name]}
        commands = both_ways(f"{length} min")
        yield from _table(name, commands if index else commands | piped, folder, 1 if index else setting.repeats)
