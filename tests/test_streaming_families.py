"""Qwen3-TTS, SNAC and MOSS through `--live` and through shards."""

import json
from pathlib import Path

import numpy as np
import pytest

from audiotok import Tokenizer, Tokens
from tests.corpora import shard_rows
from tests.helpers import GOLDEN, read_wav, speechlike, write_wav

FRAMES = 12


@pytest.fixture(params=["qwen3-tts", "snac", "snac-attention", "moss-audio-tokenizer", "moss-audio-tokenizer-stereo"])
def model(request, cli):
    """Its clips are in/0.wav and in/1.wav, with their token files in tokens/ and those files' audio in expected/."""
    model = GOLDEN / request.param
    spec = Tokenizer.load(model, "cpu").spec
    for index in range(2):
        channels = [speechlike((FRAMES + index) * spec.hop, seed=index + 2 * each) for each in range(spec.channels)]
        write_wav(f"in/{index}.wav", np.stack(channels), spec.sample_rate)
    cli("encode", "in", "tokens", "-m", model, "-j1")
    cli("decode", "tokens", "expected", "-j1")
    return model


def test_live_lines_and_audio_are_those_of_files(cli, model):
    cli("encode", "in/0.wav", "live.jsonl", "--live", "-m", model)
    lines = [json.loads(line) for line in Path("live.jsonl").read_text().splitlines()]
    assert lines == Tokens.load("tokens/0.tok").codes.T.tolist()
    cli("decode", "live.jsonl", "live.wav", "--live", "-m", model)
    expected = read_wav("expected/0.wav")[0]
    np.testing.assert_allclose(read_wav("live.wav")[0][..., : expected.shape[-1]], expected, atol=1.5 / 32768)


def test_parquet_shards_hold_the_codes_of_files_and_decode_alike(cli, model):
    cli("encode", "in", "shards", "--format", "parquet", "-m", model, "-j1")
    expected = [Tokens.load(f"tokens/{index}.tok").codes.tolist() for index in range(2)]
    assert [row["codes"] for row in shard_rows("shards")] == expected
    cli("decode", "shards", "heard", "-j1")
    for name in ("0.wav", "1.wav"):
        assert Path("heard", name).read_bytes() == Path("expected", name).read_bytes()
