"""Scores, and the command that reports them."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from pesq import pesq
from pystoi import stoi

from audiotok.quality.metrics import Scores, codebook_use
from tests.helpers import read_wav, speechlike, write_wav

pytestmark = pytest.mark.usefixtures("tiny_default")


def scores(source, decoded, pieces=1):
    total = Scores(16000)
    for pair in zip(np.split(source[None], pieces, axis=1), np.split(decoded[None], pieces, axis=1), strict=True):
        total.add(*pair)
    return total.result()


def test_scores_have_their_known_values():
    angle = 2 * np.pi * np.arange(4096) / 16000
    source, decoded = 0.5 * np.sin(440 * angle) + 0.1 * np.sin(3000 * angle), 0.4 * np.sin(440 * angle + 0.3)
    decoded += 0.05 * np.sin(5000 * angle)
    assert scores(source, decoded, pieces=4)["si_sdr"] == pytest.approx(8.0296, abs=1e-3)
    voice = speechlike(48000, 16000)
    louder = scores(voice, 10 * voice)
    assert (louder["mel_distance"], louder["si_sdr"]) == (pytest.approx(1, abs=1e-3), pytest.approx(100))
    noisy = voice + speechlike(48000, 16000, seed=1) / 5
    assert scores(voice, noisy)["pesq"] == pytest.approx(pesq(16000, voice, noisy, "wb"))
    assert scores(voice, noisy)["stoi"] == pytest.approx(stoi(voice, noisy, 16000))
    assert codebook_use(np.array([[0, 1, 1], [2, 2, 2]]), (4, 10)) == [0.5, 0.1]


def test_roundtrip_is_encode_then_decode(cli, clip):
    cli("encode", clip, "a.tok", "--codebooks", 3)
    cli("decode", "a.tok", "a.wav")
    report = cli("roundtrip", clip, "b.wav", "--codebooks", 3, "--json", "--plot", "b.png").json
    assert Path("a.wav").read_bytes() == Path("b.wav").read_bytes()
    assert Path("b.png").read_bytes().startswith(b"\x89PNG")
    assert (report["codebooks"], report["bitrate"], len(report["use_by_codebook"])) == (3, 187.5, 3)
    expected = Scores(24000)
    expected.add(read_wav(clip)[0], read_wav("a.wav")[0])
    assert report["mel_distance"] == pytest.approx(expected.result()["mel_distance"], abs=0.01)


@pytest.mark.parametrize("waveform", [np.zeros(30000), np.full(1, 0.5)], ids=["silence", "one sample"])
def test_undefined_scores_are_null(cli, waveform):
    report = cli("roundtrip", write_wav("in.wav", waveform), "--json", "--plot", "a.png").json
    assert [report[name] for name in ("si_sdr", "pesq", "stoi")] == [None] * 3
    assert "undefined" in cli("roundtrip", "in.wav").out


def test_a_folder_gets_means(cli):
    for seed in range(3):
        write_wav(f"in/{seed}.wav", speechlike(20000, seed=seed))
    report = cli("roundtrip", "in", "--json").json
    assert report["mean"]["si_sdr"] == pytest.approx(np.mean([file["si_sdr"] for file in report["files"]]))
    assert "3 files" in cli("roundtrip", "in").out


def test_a_missing_extra_is_named(cli, fails, clip, monkeypatch):
    for module in ("pesq", "matplotlib"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "needs the metrics extra" in cli("roundtrip", clip).out
    fails("roundtrip", clip, "a.wav", "--plot", "a.png").refused("'.[plot]'")
    assert os.listdir() == ["in.wav"]
