"""The parts of `compare`: settings, intervals, Opus, and counting words."""

from pathlib import Path

import numpy as np
import pytest
from scipy import signal, stats

from audiotok.audio.blocks import split
from audiotok.audio.stream import Audio
from audiotok.comparison.codecs import Opus
from audiotok.comparison.settings import ModelSetting, OpusSetting, parse_setting, public_name
from audiotok.comparison.words import Transcript, word_errors
from audiotok.quality.means import ErrorRate, Mean
from tests.helpers import speechlike


@pytest.mark.parametrize(
    ("text", "setting"),
    [
        ("mimi", ModelSetting("mimi")),
        ("mimi:8:bfloat16", ModelSetting("mimi", 8, "bfloat16")),
        ("local:mimi-a487825b25cf:4", ModelSetting("local:mimi-a487825b25cf", 4)),
        ("run:7", ModelSetting("run:7")),
        ("run:7:2", ModelSetting("run:7", 2)),
        ("opus:6.4", OpusSetting(6.4)),
    ],
)
def test_settings(text, setting):
    Path("run:7").mkdir()
    assert parse_setting(text) == setting


def test_a_public_name_keeps_a_hub_id_and_drops_folders():
    Path("ann/run").mkdir(parents=True)
    names = ["kyutai/mimi:8", "ann/run/:8", "/home/ann/run", "~/run/", "../ann/run"]
    assert list(map(public_name, names)) == ["kyutai/mimi:8", "run:8", "run", "run", "run"]


@pytest.mark.parametrize("clips", [2, 3, 8, 500])
def test_an_interval_is_students(clips):
    values, mean = np.random.default_rng(0).normal(3, 0.4, clips), Mean()
    for value in values:
        mean.add(value)
    assert mean.value == pytest.approx(values.mean())
    assert mean.interval == pytest.approx(stats.t.interval(0.95, clips - 1, values.mean(), stats.sem(values)), rel=1e-4)


def test_one_clip_has_no_interval_and_none_leaves_its_scale():
    mean = Mean(0, 1)
    assert mean.value is None
    mean.add(0.9)
    assert mean.interval is None
    mean.add(0.2)
    assert mean.interval == (0, 1)


def test_a_few_clips_without_errors_prove_little():
    rate = ErrorRate()
    for _ in range(8):
        rate.add(0, 10)
    assert rate.interval == pytest.approx(stats.binomtest(0, 80).proportion_ci(method="wilson"), abs=1e-9)


def test_the_interval_of_word_error_covers_the_truth():
    random, covered = np.random.default_rng(0), 0
    for _ in range(200):
        rate = ErrorRate()
        for words in random.integers(5, 40, 20):
            rate.add(random.binomial(words, random.beta(2, 8)), words)
        covered += rate.interval[0] <= 0.2 <= rate.interval[1]
    assert 180 <= covered < 200


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_opus_keeps_the_length_and_has_no_delay(rate):
    source = speechlike(rate + 7, rate)
    coded = Opus(64).encode(Audio(rate, 1, split(source[None], 1000)))
    (decoded,) = coded.audio.gather()
    assert (len(decoded), coded.bitrate) == (len(source), 64000)
    assert signal.correlate(decoded, source).argmax() == len(source) - 1


class Windows:
    """Stands in for Whisper, and keeps what it is given."""

    def __init__(self):
        self.heard = []

    def language_of(self, samples):
        return "de"

    def transcribe(self, samples, language):
        self.heard.append(samples)
        return f"{language}{len(self.heard)}"


@pytest.mark.parametrize("block", [7001, 20 * 16000])
def test_a_long_clip_is_heard_whole_and_cut_in_the_sources_pauses(block):
    source = np.full((1, 80 * 16000), 0.5, np.float32)
    for second in (24, 49, 72):
        source[:, second * 16000 : second * 16000 + 8000] = 0.001
    source[:, -16000:] = 0  # quieter still, but it would leave a window with no speech
    decoded = np.random.default_rng(0).random(source.shape, np.float32)
    transcript = Transcript(whisper := Windows(), 16000)
    for pair in zip(split(source, block), split(decoded, block), strict=True):
        transcript.add(*pair)
    assert transcript.finish() == "de1 de2 de3 de4"
    ends = np.cumsum([len(window) for window in whisper.heard]) / 16000
    assert ends == pytest.approx([24.25, 49.25, 72.25, 80], abs=0.2)
    assert (np.concatenate(whisper.heard) == decoded[0]).all()


def test_silence_is_not_transcribed():
    transcript = Transcript(Windows(), 8000)
    transcript.add(np.zeros((1, 8000), np.float32), np.ones((1, 8000), np.float32))
    assert (transcript.finish(), transcript.language) == ("", None)


@pytest.mark.parametrize(
    ("reference", "heard", "language", "counts"),
    [
        ("Die Straße, bitte!", "die STRASSE bitte", "de", (0, 3)),
        ("eins zwei drei", "eins zwo drei vier", "de", (2, 3)),
        ("eins zwei", "", "de", (2, 2)),
        ("...", "eins", "de", (1, 0)),
        ("नमस्ते दुनिया", "नमस्ते", "hi", (1, 2)),
        ("你好世界。", "你好 世间", "zh", (1, 4)),
    ],
)
def test_counting_words(reference, heard, language, counts):
    assert word_errors(None, reference, heard, language) == counts
