"""Print how models sound, as a Markdown table: means over the files of each folder."""

import argparse
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np

from audiotok import Tokenizer
from audiotok.core.audio_reader import read_audio
from audiotok.core.blocks import join, regroup, remix, resample
from audiotok.core.folders import find_files
from audiotok.core.formats import AUDIO_SUFFIXES
from audiotok.quality.metrics import PIECE_SECONDS, Scores

_FORMS = {"pesq": ".2f", "stoi": ".3f", "dnsmos": ".2f", "mel_distance": ".3f", "si_sdr": ".1f", "level": "+.1f"}


def dnsmos(waveform: np.ndarray, sample_rate: int) -> float:
    """The P.808 score, which needs no reference."""
    from speechmos import dnsmos

    return float(dnsmos.run(join(resample([waveform], sample_rate, 16000))[0].clip(-1, 1), 16000)["p808_mos"])


def scores(
    tokenizer: Tokenizer, codebooks: int, folder: Path, *, gain: float = 1, speech: bool = False, dnsmos_every: int = 1
) -> dict[str, float]:
    """Source and result are compared at the source's rate, or at the model's where that is lower."""
    found = defaultdict(list)
    for index, name in enumerate(find_files(folder, AUDIO_SUFFIXES)):
        with read_audio(folder / name, warn=False) as audio:
            rate = min(audio.sample_rate, tokenizer.spec.output_rate)
            source = gain * join(resample((remix(block, 1) for block in audio.blocks), audio.sample_rate, rate))
        decoded, each = (
            tokenizer.decode(tokenizer.encode(source, rate, codebooks=codebooks)),
            Scores(rate, speech=speech),
        )
        for pair in zip(
            *(regroup([waveform / gain], PIECE_SECONDS * rate) for waveform in (source, decoded)), strict=True
        ):
            each.add(*pair)
        for metric, value in {**each.result(), "level": 20 * np.log10(decoded.std() / source.std())}.items():
            found[metric] += [] if value is None else [float(value)]
        if speech and index % dnsmos_every == 0:
            found["dnsmos"].append(dnsmos(decoded / gain, rate))
    return {metric: statistics.fmean(values) for metric, values in found.items() if values}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument("--speech", nargs="*", type=Path, default=[], help="folders that get PESQ, STOI and DNSMOS too")
    parser.add_argument("--other", nargs="*", type=Path, default=[], help="folders of music or sounds")
    parser.add_argument("--models", nargs="+", default=["compact:16", "compact:8", "mimi:32", "mimi:8"], metavar="M:K")
    parser.add_argument(
        "--gain", type=float, default=0, help="in dB, applied before encoding and undone before scoring"
    )
    options = parser.parse_args()
    print(
        "| audio | model | kbit/s | PESQ-WB | STOI | DNSMOS | mel distance | SI-SDR dB | level dB |\n"
        + "|---" * 9
        + "|"
    )
    for folder in options.speech + options.other:
        for model, _, count in (each.rpartition(":") for each in options.models):
            tokenizer, is_speech = Tokenizer.load(model, "cpu"), folder in options.speech
            means = scores(tokenizer, int(count), folder, gain=10 ** (options.gain / 20), speech=is_speech)
            cells = [format(means[metric], form) if metric in means else "" for metric, form in _FORMS.items()]
            row = [
                folder.name,
                f"{model}, {count} codebooks",
                f"{tokenizer.spec.bitrate(int(count)) / 1000:.3g}",
                *cells,
            ]
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
