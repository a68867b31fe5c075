"""Fields of the upstreams' configs: those that change the output are followed or refused."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import yaml

from audiotok import Tokenizer
from audiotok.errors import AudiotokError
from audiotok.families import funcodec
from audiotok.families.nemo.spectral import MultiResolutionSTFTEncoder
from audiotok.nn.state import State
from audiotok.nn.weights import Weights
from tests.helpers import GOLDEN, TINY, edited_checkpoint, random_checkpoint, read_wav, speechlike
from tests.test_upstream_files import assert_golden


def funcodec_folder(edit):
    folder = Path(shutil.copytree(GOLDEN / "funcodec-time", "funcodec"))
    config = yaml.safe_load((folder / "config.yaml").read_text())
    edit(config)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder


def test_funcodecs_embeddings_and_bypassed_quantizer(cli):
    folder = funcodec_folder(lambda config: config["model_conf"].update(bypass_quantizer=True))
    tokenizer = assert_golden(folder, "funcodec-time")
    tokens, rows = (
        tokenizer.encode(folder / "input.wav"),
        torch.load(folder / "model.pth")["quantizer.rq.model.embed"].numpy(),
    )
    chosen = [book[codes].T for book, codes in zip(rows, tokens.codes, strict=True)]
    np.testing.assert_allclose(tokenizer.dequantize(tokens, by_codebook=True), chosen, atol=1e-5)
    expected = tokenizer.decode_embeddings(tokenizer.embed(folder / "input.wav"))[:, :20111] * tokens.scales
    for model in (["-m", folder], ["-m", GOLDEN / "funcodec-time", "--unquantized"]):
        assert cli("roundtrip", folder / "input.wav", "a.wav", *model, "--bits", "float", "-f", "--json").json[
            "unquantized"
        ]
        np.testing.assert_allclose(read_wav("a.wav")[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("section", "field", "value"),
    [
        ("encoder_conf", "seq_model", "transformer"),
        ("encoder_conf", "norm", "layer_norm"),
        ("encoder_conf", "double_filters", False),
        ("decoder_conf", "add_snake_activation", True),
        ("decoder_conf", "final_activation", "Tanh"),
        ("decoder_conf", "activation_params", {"alpha": 0.5}),
        ("decoder_conf", "norm_params", {"eps": 1e-3}),
        ("decoder_conf", "channels", 2),
        ("quantizer_conf", "q0_ds_ratio", 2),
        ("model_conf", "codec_domain", ["mag_phase", "stft"]),
        (None, "model", "codec_semantic_aug"),
    ],
)
def test_funcodec_fields_that_would_change_the_output_are_refused(fails, clip, section, field, value):
    folder = funcodec_folder(lambda config: config.get(section, config).update({field: value}))
    fails("encode", clip, "a.tok", "--model", folder).refused(field)


@pytest.mark.parametrize(
    ("section", "changes", "cause"),
    [
        ("encoder_conf", {"true_skip": True, "activation_params": {"inplace": True}}, "activation_params.inplace"),
        ("decoder_conf", {"ratios": [[16, 2], [1, 1]]}, "decoder_conf.ratios"),
    ],
)
def test_funcodec_fields_that_clash_are_refused(section, changes, cause):
    settings = funcodec.FAMILY.tiny["funcodec-planes"]
    with pytest.raises(AudiotokError, match=cause):
        funcodec.build(settings | {section: settings[section] | changes}, Weights())


def test_dacs_misstated_sizes_are_not_trusted():
    sizes = {"hop_length": 512, "upsampling_ratios": [8, 8, 4, 2], "hidden_size": 512}
    assert_golden(edited_checkpoint(GOLDEN / "dac", "dac", **sizes), "dac")


def test_dacs_stated_sizes_count_where_they_fit():
    sizes = {"hidden_size": 7, "upsampling_ratios": [6, 5]}
    model = Tokenizer.load(random_checkpoint("dac", TINY["dac"] | sizes), "cpu")
    assert len(model.embed(speechlike(900), 16000)) == 7
    assert safetensors.torch.load_file("dac/model.safetensors")["decoder.block.0.conv_t1.weight"].shape[2] == 12


def test_mimis_rope_theta_may_stand_beside_its_rope_parameters():
    def latents(folder, **fields):
        return Tokenizer.load(random_checkpoint(folder, TINY["mimi"] | fields), "cpu").embed(speechlike(900), 24000)

    beside = latents("beside", rope_theta=50, rope_parameters={"rope_type": "default"})
    np.testing.assert_array_equal(beside, latents("inside", rope_parameters={"rope_theta": 50}))
    assert not np.allclose(beside, latents("default"))


@pytest.mark.parametrize(("field", "value"), [("is_causal", False), ("rope_parameters", {"type": "linear"})])
def test_mimi_fields_that_would_change_the_output_are_refused(fails, clip, field, value):
    model = edited_checkpoint(GOLDEN / "mimi", "mimi", **{field: value})
    fails("encode", clip, "a.tok", "--model", model.resolve()).refused(field)


@pytest.mark.parametrize("rate", [2, 3, 4, 5])
def test_nemos_stft_encoder_looks_one_stride_to_each_side(rate):
    """With kernels of 1 and windows that do not overlap, only the strided convolution spreads a click."""
    sizes = {"resolution_filter_list": (4,), "down_sample_filter_list": (4,), "down_sample_rate_list": (rate,)}
    encoder = MultiResolutionSTFTEncoder(4, ((8, 8, 8),), kernel_size=1, **sizes).build(Weights())
    clicks = torch.eye(10 * rate).repeat_interleave(8, dim=1)[..., None]  # each clip fills one window
    latents = encoder(clicks, State(), True)
    heard = latents[:, 5].abs().amax(dim=1) > 0  # new biases are zero
    assert heard.nonzero().flatten().tolist() == list(range(4 * rate, 6 * rate + 1))
