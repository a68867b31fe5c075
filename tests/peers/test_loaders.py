"""Shards in the libraries that train on them, and presets against transformers' own arrangements."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from audiotok import Arrangement, Tokens
from tests.helpers import speechlike, write_wav

pytestmark = [pytest.mark.peers, pytest.mark.usefixtures("tiny_default")]
TEXTS = {"s.1": "one", "s_1": "two", "spk/é 3": "three", "__x__": "four"}


@pytest.fixture
def expected(cli):
    with open("m.tsv", "w") as manifest:
        print("id\tpath\ttext", file=manifest)
        for seed, (name, text) in enumerate(TEXTS.items()):
            print(
                name, write_wav(f"{seed}.wav", speechlike(9000 + 3000 * seed, seed=seed)), text, sep="\t", file=manifest
            )
    cli("encode", "m.tsv", "tokens")
    return {name: (text, Tokens.load(f"tokens/{name}.tok").codes.tolist()) for name, text in TEXTS.items()}


def test_datasets_loads_the_parquet(cli, expected, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    cli("pack", "tokens", "shards", "--clips", 3)
    rows = datasets.load_dataset("parquet", data_files="shards/*.parquet", split="train", cache_dir="cache")
    assert {row["id"]: (row["text"], row["codes"]) for row in rows} == expected


def test_webdataset_loads_the_tars(cli, expected):
    import webdataset

    cli("pack", "tokens", "shards", "--clips", 3, "--format", "webdataset")
    samples = webdataset.WebDataset("shards/shard-{00000..00001}.tar", shardshuffle=False).decode()
    assert {each["json"]["id"]: (each["json"]["text"], each["npy"].tolist()) for each in samples} == expected


def test_dias_preset_is_transformers():
    from transformers import DiaConfig, DiaProcessor

    config, codes = DiaConfig(), np.random.default_rng(0).integers(1024, size=(9, 20))
    start, end, pad = (getattr(config.decoder_config, f"{name}_token_id") for name in ("bos", "eos", "pad"))
    frames = torch.tensor(np.vstack([[start] * 9, codes.T, [end] * 9, *[[pad] * 9] * max(config.delay_pattern)]))[None]
    indices = DiaProcessor.build_indices(*frames.shape, config.delay_pattern)
    np.testing.assert_array_equal(
        Arrangement.preset("dia").apply(codes), DiaProcessor.apply_audio_delay(frames, pad, start, indices)
    )


def test_musicgens_preset_is_transformers():
    from transformers import MusicgenDecoderConfig, MusicgenForCausalLM

    config, codes = MusicgenDecoderConfig(), np.random.default_rng(0).integers(2048, size=(4, 20))
    prompt = torch.tensor(np.pad(codes, ((0, 0), (1, 0)), constant_values=config.bos_token_id))
    model = SimpleNamespace(num_codebooks=config.num_codebooks, config=config)
    _, pattern = MusicgenForCausalLM.build_delay_pattern_mask(model, prompt, config.pad_token_id, 24)
    np.testing.assert_array_equal(Arrangement.preset("musicgen").apply(codes)[0], pattern)


def test_csms_preset_has_transformers_constants():
    from transformers import CsmConfig

    preset, config = Arrangement.preset("csm"), CsmConfig()
    assert (preset.codebooks, preset.end_frame) == (config.num_codebooks, config.codebook_eos_token_id)
