"""Checks every family on a GPU against the CPU, and times some there beside transformers.

It needs no network: all weights but `compact`'s are random, and are made here.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from audiotok import Tokenizer
from audiotok.runtime.devices import choose_device
from benchmarks.cases import CASES
from benchmarks.clips import SYNTHETIC, recording
from benchmarks.gpu_speeds import print_speeds
from benchmarks.random_weights import random_checkpoint

_GOLDEN = SYNTHETIC.parent / "golden"
_FULL_SIZE = (
    "qwen3-tts",
    "snac-44khz",
    "moss-nano",
    "encodec-24khz",
    "encodec-48khz",
    "dac-16khz",
    "funcodec-ds320",
    "nemo-nano",
    "rvq-vae",
    "higgs",
    "xcodec2",
)
_CHECKED_SECONDS = 4.03
_MIN_AGREEMENT = 0.99  # a near tie may flip, and takes the frame's later codebooks with it
_MIN_DECIBELS = 60


def models(folder: Path, *, full_size: bool) -> Iterator[tuple[str, str]]:
    """Yield a label and what `--model` takes, for every family."""
    yield "compact", "compact"
    for case in sorted(path for path in _GOLDEN.iterdir() if path.is_dir()):
        yield f"tiny {case.name}", str(case)
    if full_size:
        yield "mimi", random_checkpoint({"model_type": "mimi"})(folder / "mimi")
        for name in _FULL_SIZE:
            yield name, CASES[name].checkpoint(folder / name)


def compare(model: str, device: torch.device) -> tuple[float, float]:
    """Return the share of tokens that equal the CPU's, alone and in a batch, and the decoded audio's SNR in dB."""
    reference = Tokenizer.load(model, "cpu")
    other = Tokenizer.load(model, device)
    waveform = recording(SYNTHETIC, reference.sample_rate, _CHECKED_SECONDS)
    tokens = reference.encode(waveform, reference.sample_rate)
    batch, _ = other.encode_batch([waveform, waveform[: len(waveform) // 2]], other.sample_rate)
    alone = other.encode(waveform, other.sample_rate).codes
    agreement = min((codes == tokens.codes).mean() for codes in (alone, batch[0].cpu().numpy()))
    expected = reference.decode(tokens).astype(np.float64)
    error = np.square(other.decode(tokens) - expected).sum()
    return float(agreement), float(10 * np.log10(np.square(expected).sum() / max(error, 1e-30)))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="cpu tries the check itself")
    parser.add_argument("--tiny", action="store_true", help="only the tiny checkpoints, and no timing")
    options = parser.parse_args(arguments)
    device = choose_device(options.device)
    if options.device == "auto" and device.type == "cpu":
        print(f"torch {torch.__version__} finds no GPU here, so nothing was checked.", file=sys.stderr)
        return 1
    print(f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else device}, torch {torch.__version__}")
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for label, model in models(Path(folder), full_size=not options.tiny):
            agreement, decibels = compare(model, device)
            passes = agreement >= _MIN_AGREEMENT and decibels >= _MIN_DECIBELS
            failures += not passes
            verdict = "ok" if passes else "FAILED"
            print(f"{verdict:7}{label}: {agreement:.2%} of the CPU's tokens, audio to {decibels:.0f} dB", flush=True)
        if not options.tiny:
            print_speeds(Path(folder), device)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
