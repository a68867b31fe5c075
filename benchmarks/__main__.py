"""Print audiotok's speed beside its peers', as Markdown tables. Needs Linux, and nothing else running."""

import argparse
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import torch
from huggingface_hub.constants import HF_HOME

from benchmarks import cold, corpus, funcodec, hub_codecs, mimi, nemo, warm
from benchmarks.clips import SYNTHETIC

CASES = {**mimi.CASES, **hub_codecs.CASES, **funcodec.CASES, **nemo.CASES}


def print_table(columns: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=["compact", "mimi"])
    parser.add_argument("--audio", type=Path, default=SYNTHETIC, help="a recording, or a folder of them")
    parser.add_argument("--seconds", nargs="*", type=float, default=[10, 60], help="lengths for the loaded models")
    parser.add_argument("--minutes", nargs="*", type=int, default=[1], help="lengths for whole commands, after 10 s")
    parser.add_argument("--no-commands", action="store_true", help="leave out the table of whole commands")
    parser.add_argument("--clips", type=int, default=0, help="also encode a folder of this many clips")
    parser.add_argument("--resume", type=int, default=0, help="also resume a corpus of this many finished files")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    # Every contender gets the same threads. moshi would otherwise try to compile, which is for GPUs.
    threads = str(torch.get_num_threads())
    os.environ.update(OMP_NUM_THREADS=threads, RAYON_NUM_THREADS=threads, NO_TORCH_COMPILE="1")
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["CPU"]
    print(f"{processor[0]} ({torch.backends.cpu.get_cpu_capability()}), {threads} threads, torch {torch.__version__}")
    print(f"Matrix peak: {warm.matrix_peak():.0f} GFLOP/s in float32. Audio: {options.audio.name}.")
    with tempfile.TemporaryDirectory() as scratch:
        folder, source, repeats = Path(scratch), options.audio, options.repeats
        os.environ["XDG_CACHE_HOME"], os.environ["HF_HOME"] = scratch, HF_HOME  # keeps the journals out of the user's
        cases = [(name, CASES[name], CASES[name].checkpoint(folder / name)) for name in options.models]
        for name, case, _ in cases:
            print(f"{name}: {case.codebooks} codebooks, {case.weights}.")
        if options.seconds:
            print("\nSeconds of audio a second: median (range). The lead is audiotok's, for encode and decode.")
            print_table(warm.COLUMNS, (r for each in cases for r in warm.rows(*each, source, options.seconds, repeats)))
        if not options.no_commands:
            print_table(
                cold.COLUMNS, (r for each in cases for r in cold.rows(*each, source, folder, repeats, options.minutes))
            )
        if options.clips:
            print_table(
                corpus.COLUMNS,
                (r for name, _, model in cases for r in corpus.rows(name, model, source, folder, options.clips)),
            )
        if options.resume:
            print_table(corpus.COLUMNS, corpus.resume_rows(folder, options.resume))


if __name__ == "__main__":
    main()
