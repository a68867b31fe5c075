"""XCodec2, NeuCodec and Higgs: their makers' layouts, their configs, and their language models' presets."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from audiotok import Arrangement, AudiotokError, Tokenizer
from audiotok.checkpoints.catalog import CATALOG
from audiotok.checkpoints.saving import save_checkpoint
from audiotok.families import higgs
from audiotok.nn.weights import Weights
from tests.helpers import (
    GOLDEN,
    edited_checkpoint,
    read_wav,
)

# Layouts and configs


def stored(folder):
    return safetensors.torch.load((folder / "model.safetensors").read_bytes())


def respelt(tensors, *substitutions):
    for pattern, replacement in substitutions:
        tensors = {re.sub(pattern, replacement, key): tensor for key, tensor in tensors.items()}
    return tensors


UNITS = ["res_unit1", "res_unit2", "res_unit3"]
UNIT_PARTS = ["snake1", "conv1", "snake2", "conv2"]
IN_UNITS = r"(res_unit\d)\.(\w+)", lambda found: f"{found[1]}.block.{UNIT_PARTS.index(found[2])}"


def in_xcodec2s_makers_layout():
    members = [*UNITS, "snake1", "conv1"]
    tensors = respelt(
        stored(GOLDEN / "xcodec2"),
        ("^semantic_encoder", "semantic_model"),
        ("^semantic_adapter", "SemanticEncoder_module"),
        *zip(
            (f"Encoder_module.conv{number}" for number in range(1, 5)),
            (f"Encoder_module.{n}" for n in ("initial_conv", "residual_blocks.1", "residual_blocks.3", "final_conv")),
            strict=True,
        ),
        IN_UNITS,
        (
            r"^acoustic_encoder\.block\.(\d)\.(\w+)",
            lambda found: f"CodecEnc.conv_blocks.{int(found[1]) + 1}.block.{members.index(found[2])}",
        ),
        ("^acoustic_encoder.conv1", "CodecEnc.conv_blocks.0"),
        ("^acoustic_encoder.snake1", "CodecEnc.conv_final_block.0"),
        ("^acoustic_encoder.conv2", "CodecEnc.conv_final_block.1"),
        ("act.beta", "act.bias"),
        ("^fc_encoder", "fc_prior"),
        ("^quantizer", "generator.quantizer"),
        (r"^acoustic_decoder\.fc", "fc_post_a"),
        ("^acoustic_decoder.head.linear", "generator.head.out"),
        ("^acoustic_decoder.norm", "generator.backbone.final_layer_norm"),
        ("^acoustic_decoder.layers", "generator.backbone.transformers"),
        ("^acoustic_decoder", "generator.backbone"),
        ("input_layernorm", "att_norm"),
        ("post_attention_layernorm", "ffn_norm"),
        ("self_attn.o_proj", "att.c_proj"),
    )
    for block in ("generator.backbone.transformers.0", "generator.backbone.transformers.1"):
        stacked = [tensors.pop(f"{block}.self_attn.{letter}_proj.weight") for letter in "qkv"]
        tensors[f"{block}.att.c_attn.weight"] = torch.cat(stacked)
    unused = (
        "semantic_model.encoder.layers.23.ffn1_layer_norm.bias",
        "CodecEnc.conv_final_block.0.upsample.filter",
        "generator.head.istft.window",
        "fc_post_s.bias",
    )
    return tensors | {key: torch.ones(3) for key in unused}


def assert_golden(folder, name):
    tokenizer = Tokenizer.load(folder, "cpu")
    tokens = tokenizer.encode(*read_wav(GOLDEN / name / "input.wav"))
    np.testing.assert_array_equal(tokens.codes, np.load(GOLDEN / name / "codes.npy"))
    np.testing.assert_array_equal(tokenizer.decode(tokens), Tokenizer.load(GOLDEN / name, "cpu").decode(tokens))


def test_the_file_of_xcodec2s_makers_loads():
    settings = json.loads((GOLDEN / "xcodec2" / "config.json").read_text()) | {"model_type": "xcodec"}
    save_checkpoint(Path("model"), settings, in_xcodec2s_makers_layout())
    assert_golden("model", "xcodec2")


def test_the_file_of_neucodecs_makers_is_refused_with_the_layout_to_use():
    tensors = {key: value for key, value in in_xcodec2s_makers_layout().items() if "semantic_model" not in key}
    torch.save(tensors, "pytorch_model.bin")
    with pytest.raises(AudiotokError, match=r"lacks w2v-BERT.*transformers' layout"):
        Tokenizer.load("pytorch_model.bin", "cpu")


@pytest.fixture
def golden_higgs_sizes(monkeypatch):
    """These layouts fix the published sizes, which are too large for a test."""
    config = higgs._config(json.loads((GOLDEN / "higgs" / "config.json").read_text()))
    monkeypatch.setattr(higgs._MakersConfig, "converted", lambda self: config)


def test_higgs_without_transformers_config_has_the_published_spec():
    makers = {"sample_rate": 24000, "ratios": [8, 5, 4, 2, 3], "D": 256, "codebook_dim": 64, "n_q": 8, "bins": 1024}
    assert higgs._config(makers) == higgs._config({})
    with torch.device("meta"):
        assert higgs.build(makers, Weights(device=torch.device("meta"))).spec == CATALOG["higgs"].spec
    with pytest.raises(AudiotokError, match="semantic_techer"):
        higgs.build(makers | {"semantic_techer": "wavlm_base_plus"}, Weights())


def test_the_file_of_higgss_makers_loads(golden_higgs_sizes):
    def in_blocks(prefix, members):
        return lambda found: f"{prefix}.{int(found[1]) + 1}.block.{members.index(found[2])}"

    tensors = respelt(
        stored(GOLDEN / "higgs"),
        IN_UNITS,
        (r"^acoustic_encoder\.block\.(\d)\.(\w+)", in_blocks("encoder.block", [*UNITS, "snake1", "conv1"])),
        (r"^acoustic_decoder\.block\.(\d)\.(\w+)", in_blocks("decoder_2.model", ["snake1", "conv_t1", *UNITS])),
        *(
            (f"^acoustic_{half}.{name}", f"{prefix}.{index}")
            for half, prefix in (("encoder", "encoder.block"), ("decoder", "decoder_2.model"))
            for name, index in (("conv1", 0), ("snake1", 6), ("conv2", 7))
        ),
        (r"^fc\.", "fc_prior."),
        (r"^fc(\d)", r"fc_post\1"),
        ("quantizer.quantizers", "quantizer.vq.layers"),
        (r"\.codebook", "._codebook"),
        (r"^(encoder_semantic.*\.conv1?)\.(weight|bias)", r"\1.conv.\2"),
    )
    Path("model").mkdir()
    Path("model/config.json").write_text('{"ratios": [8, 5, 4, 2, 3]}')
    torch.save(tensors, "model/model.pth")
    assert_golden("model", "higgs")


def test_higgs_loads_from_inside_its_language_model(golden_higgs_sizes):
    prefixed = respelt(stored(GOLDEN / "higgs"), ("^", "tied.embedding.modality_embeddings.0.model."))
    save_checkpoint(Path("model"), {"model_type": "language model"}, prefixed | {"body.norm.weight": torch.ones(3)})
    assert_golden("model", "higgs")


@pytest.mark.parametrize(
    ("name", "part", "field", "value"),
    [
        ("xcodec2", None, "downsampling_ratios", [2, 4, 5, 4]),
        ("xcodec2", None, "quantization_dim", 64),
        ("xcodec2", None, "hidden_act", "mish"),
        ("xcodec2", "rope_parameters", "rope_type", "yarn"),
        ("xcodec2", "semantic_model_config", "position_embeddings_type", "rotary"),
        ("xcodec2", "semantic_model_config", "add_adapter", True),
        ("neucodec", None, "output_sampling_rate", 22051),
        ("higgs", None, "downsample_factor", 640),
        ("higgs", None, "kernel_size", 4),
        ("higgs", None, "channel_ratios", [1, 2]),
        ("higgs", None, "target_bandwidths", []),
        ("higgs", "acoustic_model_config", "upsampling_ratios", [8, 5, 4, 2]),
        ("higgs", "semantic_model_config", "model_type", "wavlm"),
        ("higgs", "semantic_model_config", "conv_pos_batch_norm", True),
        ("higgs", "semantic_model_config", "conv_kernel", [10, 3]),
    ],
)
def test_a_field_that_is_not_implemented_is_refused_by_name(name, part, field, value):
    settings = json.loads((GOLDEN / name / "config.json").read_text())
    change = {part: settings[part] | {field: value}} if part else {field: value}
    with pytest.raises(AudiotokError, match=field):
        Tokenizer.load(edited_checkpoint(GOLDEN / name, "model", **change), "cpu")


# Presets


def test_llasa_and_neutts_by_example():
    codes = np.array([[0, 65535, 7]])
    llasa = Arrangement.preset("llasa")
    assert llasa.apply(codes).ravel().tolist() == [128260, 128264, 193799, 128271, 128261]
    np.testing.assert_array_equal(llasa.undo([128000, 882, 128260, 128264, 193799, 128271, 128261, 128009]), codes)
    for name, word in (("llasa", "s"), ("neutts", "speech")):
        text = f"<|SPEECH_GENERATION_START|><|{word}_0|><|{word}_65535|><|{word}_7|><|SPEECH_GENERATION_END|>"
        assert Arrangement.preset(name).to_text(codes) == text
        np.testing.assert_array_equal(Arrangement.preset(name).undo(f"Say this: hello.\nassistant:{text}\n"), codes)
    with pytest.raises(AudiotokError, match="write text"):
        Arrangement.preset("neutts").apply(codes)


def test_higgs_and_omnivoice_by_example():
    codes = np.arange(16).reshape(8, 2)
    start = 1024
    end = 1025
    first_and_last = {
        "higgs-v2": [[start, 0, 1, *[end] * 8], [*[start] * 8, 14, 15, end]],
        "higgs-v3": [[0, 1, *[end] * 7], [*[start] * 7, 14, 15]],
    }
    for name, columns in first_and_last.items():
        ids = Arrangement.preset(name).apply(codes)
        assert np.squeeze(ids).T[[0, -1]].tolist() == columns
        np.testing.assert_array_equal(Arrangement.preset(name).undo(ids), codes)
    np.testing.assert_array_equal(np.squeeze(Arrangement.preset("omnivoice").apply(codes)), codes)
