"""Measure audiotok's speed beside its peers', record each row, and print the tables. Needs Linux, and a quiet machine.

With no options it measures everything, which takes hours on two cores.
"""

import argparse
import json
import os
import re
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from types import ModuleType

import torch
from huggingface_hub.constants import HF_HOME

from benchmarks import (
    cold,
    corpus,
    features,
    listening,
    manifest,
    many_streams,
    precision,
    results,
    streams,
    token_files,
    training,
    warm,
)
from benchmarks.cases import CASES
from benchmarks.clips import SYNTHETIC
from benchmarks.compiled import REDUCED_RUNTIMES, RUNTIMES
from benchmarks.setting import Setting
from benchmarks.tables import table

PARTS = {
    "warm": warm,
    "streams": streams,
    "many-streams": many_streams,
    "listening": listening,
    "precision": precision,
    "commands": cold,
    "corpus": corpus,
    "features": features,
    "manifest": manifest,
    "tokens": token_files,
    "training": training,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--audio", type=Path, default=SYNTHETIC, help="a recording, or a folder of them")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--peers", nargs="*", type=_peer, metavar="NAME", help="only those whose names start so")
    parser.add_argument("--results", type=Path, default=results.FOLDER, help="the folder that rows are recorded in")
    parser.add_argument("--streams", nargs="+", type=int, default=[32], help="counts of live streams to time")
    parser.add_argument("--seconds", nargs="+", type=float, default=[1, 10, 60, 600], help="lengths for loaded models")
    parser.add_argument("--minutes", nargs="*", type=int, default=[1, 60], help="lengths for whole commands")
    parser.add_argument("--clips", type=int, default=500, help="in the folder of short clips")
    parser.add_argument("--files", type=int, default=100_000, help="in the finished corpus that is resumed")
    parser.add_argument("--lines", type=int, default=10_000_000, help="in the long manifest")
    parser.add_argument("--repeats", type=int, default=5, help="turns, or fewer where they take half a minute")
    options = vars(parser.parse_args())
    # Every contender gets the same threads. moshi would otherwise try to compile, which is for GPUs.
    threads = str(torch.get_num_threads())
    os.environ.update(OMP_NUM_THREADS=threads, RAYON_NUM_THREADS=threads, NO_TORCH_COMPILE="1")
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["CPU"]
    machine = f"{processor[0]} ({torch.backends.cpu.get_cpu_capability()}), {threads} threads"
    run = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}, {machine}, torch {torch.__version__}, {options['audio'].name}"
    print(run)
    parts = options.pop("parts")
    folder = options.pop("results")
    with tempfile.TemporaryDirectory() as scratch:
        # Journals stay out of the user's cache, and out of the working folder, where theirs would shadow the package.
        os.environ.update(XDG_CACHE_HOME=str(Path(scratch, "journals")), HF_HOME=HF_HOME)
        setting = Setting(folder=Path(scratch), **options)
        for name in parts:
            _measure(name, PARTS[name], setting, run, folder)


def _measure(name: str, part: ModuleType, setting: Setting, run: str, folder: Path) -> None:
    """Record each row as it comes. A part that has `COLUMNS` gives cells of text, and any other gives figures."""
    print(f"\n{part.__doc__}\n")
    rows = []
    for measured in part.rows(setting):
        row = dict(zip(part.COLUMNS, measured, strict=True)) if hasattr(part, "COLUMNS") else measured
        print(json.dumps(row), flush=True)
        rows.append(row | {"run": run})
        results.record(folder, name, rows[-1])
    print(f"\n{table(name, rows)}", flush=True)


def _peer(name: str) -> str:
    known = sorted({*RUNTIMES, *REDUCED_RUNTIMES, *(peer for case in CASES.values() for peer in case.peers)})
    if not any(peer.lower().startswith(name.lower()) for peer in known):
        raise argparse.ArgumentTypeError(f"no peer's name starts so; they are {'; '.join(known)}")
    return name


if __name__ == "__main__":
    main()
