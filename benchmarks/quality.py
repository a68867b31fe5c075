"""Print how models sound, as a Markdown table: means over the files of each folder."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from audiotok import Tokenizer
from audiotok.audio.blocks import Array, join, remix
from audiotok.audio.reader import read_audio
from audiotok.audio.steps import resample
from audiotok.audio.stream import Audio
from audiotok.comparison import codecs
from audiotok.comparison.settings import OpusSetting, parse_setting
from audiotok.comparison.whisper import DEFAULT_WHISPER, Whisper
from audiotok.comparison.words import Transcript, word_errors
from audiotok.quality.means import Mean
from audiotok.quality.scoring import Scoring
from audiotok.system.folders import find_files
from audiotok.system.formats import AUDIO_SUFFIXES
from audiotok.tokens.header import Precision

_MODELS = ["compact:16", "compact:8", "mimi:32", "mimi:8", "opus:12", "opus:6"]
_FORMS = {"pesq": ".2f", "stoi": ".3f", "dnsmos": ".2f", "mel_distance": ".3f", "si_sdr": ".1f", "level": "+.1f"}


def dnsmos(waveform: np.ndarray, sample_rate: int) -> float:
    """The P.808 score, which needs no reference."""
    from speechmos import dnsmos

    return float(dnsmos.run(join(resample([waveform], sample_rate, 16000))[0].clip(-1, 1), 16000)["p808_mos"])


class Model:
    def __init__(self, model: str, codebooks: int | None, precision: Precision = "float32") -> None:
        tokenizer = Tokenizer.load(model, "cpu", precision=precision)
        codebooks = codebooks or tokenizer.default_codebooks
        self.codec = codecs.NeuralCodec(tokenizer, codebooks)
        self.label = f"{model}, {codebooks} codebooks" + ("" if precision == "float32" else f", {precision}")
        self.rate, self.bitrate = tokenizer.spec.output_rate, tokenizer.spec.bitrate(codebooks)


class Opus:
    label, rate = "Opus", 24000

    def __init__(self, kbps: float) -> None:
        self.codec = codecs.Opus(kbps)
        self.bitrate = 1000 * kbps


def codec(text: str) -> Model | Opus:
    setting = parse_setting(text)
    return Opus(setting.kbps) if isinstance(setting, OpusSetting) else Model(**vars(setting))


def _audio(waveform: Array, rate: int) -> Audio:
    return Audio(rate, 1, iter([waveform]), waveform.shape[-1])


def _word_errors(whisper: Whisper, source: Array, decoded: Array, rate: int) -> tuple[int, int]:
    """Against what Whisper hears in the source, in the language that it detects there."""
    language, texts = None, []
    for version in (source, decoded):
        transcript = Transcript(whisper, rate, language)
        transcript.add(source, version)
        texts.append(transcript.finish())
        language = transcript.language
    return word_errors(whisper, *texts, language)


def scores(
    model: Model | Opus,
    folder: Path,
    *,
    gain: float = 1,
    speech: bool = False,
    dnsmos_every: int = 1,
    whisper: Whisper | None = None,
) -> dict[str, float]:
    """Source and result are compared at the source's rate, or at the model's where that is lower."""
    means = defaultdict(Mean)
    for index, name in enumerate(find_files(folder, AUDIO_SUFFIXES)):
        with read_audio(folder / name, warn=False) as audio:
            rate = min(audio.sample_rate, model.rate)
            source = join(resample((remix(block, 1) for block in audio.blocks), audio.sample_rate, rate))
        decoded = model.codec.encode(_audio(gain * source, rate)).audio.gather() / gain
        found = Scoring(_audio(source, rate), _audio(decoded, rate), speech=speech).finish()
        found["level"] = 20 * np.log10(decoded.std() / source.std())
        if speech and index % dnsmos_every == 0:
            found["dnsmos"] = dnsmos(decoded, rate)
        for metric, value in found.items():
            if value is not None:
                means[metric].add(value)
        if speech and whisper:
            errors, words = _word_errors(whisper, source, decoded, rate)
            if words:
                means["wer"].add(errors, words)
    return {metric: mean.value for metric, mean in means.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument("--speech", nargs="*", type=Path, default=[], help="folders that get PESQ, STOI and DNSMOS too")
    parser.add_argument("--other", nargs="*", type=Path, default=[], help="folders of music or sounds")
    parser.add_argument("--models", nargs="+", default=_MODELS, help="MODEL:CODEBOOKS[:PRECISION], or opus:KBPS")
    parser.add_argument(
        "--gain", type=float, default=0, help="in dB, applied before encoding and undone before scoring"
    )
    parser.add_argument(
        "--wer", nargs="?", const=DEFAULT_WHISPER, metavar="WHISPER", help="add word error for the folders of speech"
    )
    options = parser.parse_args()
    whisper = Whisper(options.wer, "cpu") if options.wer else None
    forms = _FORMS | ({"wer": ".1%"} if whisper else {})
    heading = "| audio | model | kbit/s | PESQ-WB | STOI | DNSMOS | mel distance | SI-SDR dB | level dB |"
    print(heading + (" WER |" if whisper else ""))
    print("|---" * (3 + len(forms)) + "|")
    for folder in options.speech + options.other:
        for model in map(codec, options.models):
            gain = 10 ** (options.gain / 20)
            means = scores(model, folder, gain=gain, speech=folder in options.speech, whisper=whisper)
            cells = [format(means[metric], form) if metric in means else "" for metric, form in forms.items()]
            print(f"| {' | '.join([folder.name, model.label, f'{model.bitrate / 1000:.3g}', *cells])} |", flush=True)


if __name__ == "__main__":
    main()
