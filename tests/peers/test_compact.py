"""The built-in model's scores on real recordings, where AUDIOTOK_TEST_AUDIO names their folder."""

import os
from pathlib import Path

import pytest

from benchmarks.quality import Model, scores

AUDIO = os.environ.get("AUDIOTOK_TEST_AUDIO")
pytestmark = [pytest.mark.peers, pytest.mark.skipif(not AUDIO, reason="needs real recordings")]


def test_speech_scores():
    full, half = (
        scores(Model("compact", count), Path(AUDIO, "speech"), speech=True, dnsmos_every=4) for count in (16, 8)
    )
    assert full["pesq"] >= 3.5
    assert full["stoi"] >= 0.96
    assert full["dnsmos"] >= 3.65
    assert half["pesq"] >= 2.8


@pytest.mark.parametrize("folder", ["wideband", "music", "sound"])
def test_mel_distance_is_no_worse_than_mimis_best(folder):
    ours, mimis = (scores(model, Path(AUDIO, folder)) for model in (Model("compact", 16), Model("mimi", 32)))
    assert ours["mel_distance"] <= mimis["mel_distance"]
