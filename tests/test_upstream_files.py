"""The other forms in which each upstream saves its models, and what their specifications refuse."""

import io
import json
import os
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import yaml

from audiotok import Tokenizer, Tokens
from audiotok.checkpoints.catalog import CATALOG
from audiotok.families import encodec, xy_tokenizer
from audiotok.nn.state import State
from audiotok.nn.weights import Weights
from tests.helpers import GOLDEN, random_checkpoint, read_wav, speechlike


def assert_golden(model, case):
    tokenizer, original = Tokenizer.load(model, "cpu"), Tokenizer.load(GOLDEN / case, "cpu")
    tokens = tokenizer.encode(GOLDEN / case / "input.wav")
    np.testing.assert_array_equal(tokens.codes, np.load(GOLDEN / case / "codes.npy"))
    np.testing.assert_allclose(
        tokenizer.decode(tokens), original.decode(original.encode(GOLDEN / case / "input.wav")), atol=1e-5
    )
    return tokenizer


def with_keys(tensors, *substitutions):
    for pattern, replacement in substitutions:
        tensors = {re.sub(pattern, replacement, key): tensor for key, tensor in tensors.items()}
    return tensors


def nemo_file(case, edit=lambda config, tensors: None, mode="w"):
    with tarfile.open(GOLDEN / case / "model.nemo") as archive:
        config = yaml.safe_load(archive.extractfile("./model_config.yaml"))
        tensors = torch.load(archive.extractfile("./model_weights.ckpt"), weights_only=True)
    edit(config, tensors)
    weights = io.BytesIO()
    torch.save(tensors, weights)
    members = {
        "../escape.txt": b"x",
        "model_config.yaml": yaml.safe_dump(config).encode(),
        "model_weights.ckpt": weights.getvalue(),
    }
    os.makedirs("models", exist_ok=True)
    with tarfile.open("models/a.nemo", mode) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return "models/a.nemo"


def test_a_gzipped_nemo_with_the_other_weight_norm_names_is_the_same_model():
    def respell(config, tensors):
        old = with_keys(
            tensors,
            (r"parametrizations\.weight\.original0", "weight_g"),
            (r"parametrizations\.weight\.original1", "weight_v"),
        )
        tensors.clear()
        tensors.update(old)
        config["vector_quantizer"]["eps"] = "1e-3"

    respelled = assert_golden(nemo_file("nemo-nano", respell, "w:gz"), "nemo-nano")
    assert respelled.vocabulary == Tokenizer.load(GOLDEN / "nemo-nano", "cpu").vocabulary
    assert os.listdir() == ["models"]


class Bomb:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda c, t: c["audio_encoder"].update(_target_="os.system"), "system in audio_encoder"),
        (
            lambda c, t: c["vector_quantizer"].update(dithered_acoustic_fsq=True),
            "vector_quantizer.dithered_acoustic_fsq",
        ),
        (lambda c, t: c["audio_decoder"].update(activation="gelu"), "audio_decoder.activation"),
        (lambda c, t: c["vector_quantizer"].update(num_levels_per_group=[9, 8, 8, 1]), "at least 2 levels"),
        (lambda c, t: c.update(samples_per_frame=256), "samples_per_frame"),
        (lambda c, t: c.update(output_sample_rate=44100), "output_sample_rate"),
        (lambda c, t: c.update(semantic_codec_path="other.nemo"), "semantic_codec_path"),
        (lambda c, t: c.pop("vector_quantizer"), "no tokens"),
        (lambda c, t: t.pop("audio_decoder.pre_conv.conv.bias"), "audio_decoder.pre_conv.conv.bias is missing"),
        (lambda c, t: t.update({"audio_encoder.extra": torch.ones(1)}), "audio_encoder.extra"),
        (lambda c, t: t.update(bomb=Bomb()), "no other pickle"),
    ],
)
def test_what_a_nemo_may_not_hold(fails, clip, edit, cause):
    fails("encode", clip, "a.tok", "--model", nemo_file("nemo-nano", edit)).refused("a.nemo", cause)
    assert sorted(os.listdir()) == ["in.wav", "models"]


@pytest.mark.parametrize("file", ["nemo-nano/model.nemo", "funcodec-time/model.pth", "xy-tokenizer/xy_tokenizer.ckpt"])
def test_a_cut_checkpoint_is_refused(fails, clip, file):
    path = Path(shutil.copytree((GOLDEN / file).parent, "cut"), Path(file).name)
    os.truncate(path, path.stat().st_size // 2)
    fails("encode", clip, "a.tok", "--model", "cut").refused("model cut", "cut short")


def test_nemos_fsq_regroups_and_still_decodes_but_drops_no_codebook(cli, fails, clip):
    cli("encode", clip, "a.tok", "--model", GOLDEN / "nemo-nano")
    cli("convert", "a.tok", "b.tok", "--to", "9,8/8,7,9,8/8,7,9,8/8,7,9,8/8,7")
    for name in "ab":
        cli("decode", f"{name}.tok", f"{name}.wav")
    assert Path("a.wav").read_bytes() == Path("b.wav").read_bytes()
    fails("decode", "a.tok", "c.wav", "--codebooks", 2).refused("not trained", status=2)


def test_rvq_vae_details_and_its_export_form():
    folder, extras = GOLDEN / "rvq-vae", np.load(GOLDEN / "rvq-vae/extras.npz")
    host = json.loads((folder / "config.json").read_text())["model"]["speech_generation"]
    os.mkdir("export")
    Path("export/config.json").write_text(json.dumps(host))
    tensors = with_keys(safetensors.torch.load_file(folder / "model.safetensors"), (r"^tts_model\.", ""))
    safetensors.torch.save_file({**tensors, "llm.weight": torch.full((9,), torch.nan)}, "export/model.safetensors")
    tokenizer = assert_golden("export", "rvq-vae")
    np.testing.assert_allclose(tokenizer.embed(folder / "input.wav"), extras["latent"], atol=1e-4)
    two = tokenizer.decode(np.load(folder / "codes.npy"), codebooks=2)
    np.testing.assert_allclose(two[0, :2048], extras["two_books_head"], atol=1e-4)


def test_descripts_own_file():
    tensors = safetensors.torch.load_file(GOLDEN / "dac/model.safetensors")
    for key in [key for key in tensors if tensors[key].ndim == 3 and key.endswith(".weight")]:
        weight = tensors.pop(key)
        tensors[f"{key}_v"], tensors[f"{key}_g"] = 2 * weight, weight.norm(dim=(1, 2), keepdim=True)
    inner = {"snake1": 0, "conv1": 1, "snake2": 2, "conv2": 3}
    down, up = (
        {"res_unit1": 0, "res_unit2": 1, "res_unit3": 2, "snake1": 3, "conv1": 4},
        {"snake1": 0, "conv_t1": 1, "res_unit1": 2, "res_unit2": 3, "res_unit3": 4},
    )
    ends = {"conv1": 0, "snake1": 5, "conv2": 6}
    tensors = with_keys(
        tensors,
        (r"(res_unit\d)\.(\w+)", lambda m: f"{m[1]}.block.{inner[m[2]]}"),
        (r"^encoder\.block\.(\d)\.(\w+)", lambda m: f"encoder.block.{int(m[1]) + 1}.block.{down[m[2]]}"),
        (r"^decoder\.block\.(\d)\.(\w+)", lambda m: f"decoder.model.{int(m[1]) + 1}.block.{up[m[2]]}"),
        (r"^encoder\.(\w+\d)", lambda m: f"encoder.block.{ends[m[1]]}"),
        (r"^decoder\.(\w+\d)", lambda m: f"decoder.model.{ends[m[1]]}"),
    )
    sizes = {"encoder_dim": 2, "encoder_rates": [2, 4, 5, 8], "decoder_dim": 32, "decoder_rates": [8, 5, 4, 2]}
    arguments = {**sizes, "sample_rate": 16000, "n_codebooks": 6, "codebook_size": 64, "codebook_dim": 4}
    torch.save({"state_dict": tensors, "metadata": {"kwargs": arguments}}, "weights.pth")
    assert_golden("weights.pth", "dac")


def test_metas_own_file_beside_an_unrelated_config():
    hub = random_checkpoint("hub", {"model_type": "encodec", **encodec._META_48KHZ, "target_bandwidths": [3]})
    tensors = with_keys(
        safetensors.torch.load_file(hub / "model.safetensors"),
        (
            r"^decoder\.layers\.(3|6|9|12)\.(conv|norm)\.",
            lambda m: f"decoder.model.{m[1]}.convtr.{m[2].replace('conv', 'convtr')}.",
        ),
        (r"coder\.layers\.(.*)\.(conv|norm)\.", r"coder.model.\1.conv.\2."),
        (r"coder\.layers\.", "coder.model."),
        (r"^quantizer\.(layers\.\d+)\.", r"quantizer.vq.\1._"),
    )
    torch.save(tensors, "encodec_48khz.th")
    Path("config.json").write_text('{"model_type": "mimi", "hidden_size": 7}')
    ours, theirs = (Tokenizer.load(model, "cpu") for model in (hub, "encodec_48khz.th"))
    assert (ours.vocabulary, ours.spec) == (theirs.vocabulary, theirs.spec)
    np.testing.assert_array_equal(*(each.decode(each.encode(speechlike(5000), 48000)) for each in (ours, theirs)))


@pytest.fixture(scope="module")
def stereo():
    """16 kHz, hop 80, segments of 8000 every 7920."""
    return Tokenizer.load(GOLDEN / "encodec-stereo-segments", "cpu")


@pytest.mark.parametrize("length", [7920, 7921, 7961, 7999, 8000, 8001, 15841, 15900])
def test_segments_of_every_awkward_length_come_back(stereo, length):
    waveform = np.stack([speechlike(length, seed=1), speechlike(length, seed=2)])
    tokens = stereo.encode(waveform, 16000)
    assert tokens.scales.shape == (-(-length // 7920),)
    assert stereo.decode(tokens).shape == (2, length)


def test_a_stereo_model_takes_any_number_of_channels(stereo):
    mono = speechlike(9000)
    as_stereo = stereo.encode(np.stack([mono] * 2), 16000)
    for channels in (1, 3):
        np.testing.assert_array_equal(stereo.encode(np.stack([mono] * channels), 16000).codes, as_stereo.codes)
    np.testing.assert_allclose(stereo.decode(stereo.encode(mono, 16000)), [stereo.decode(as_stereo).mean(0)], atol=1e-6)
    split = stereo.encode(np.stack([mono, mono / 4, mono / 2]), 16000, channels="split")
    np.testing.assert_allclose(split.scales, np.outer([1, 0.25, 0.5], as_stereo.scales), rtol=1e-5)
    assert stereo.decode(split).shape == (3, 9000)


@pytest.mark.parametrize("case", ["encodec-stereo-segments", "funcodec-time", "funcodec-freq"])
def test_silence_stays_silent_under_a_scale(case):
    tokenizer = Tokenizer.load(GOLDEN / case, "cpu")
    assert np.abs(tokenizer.decode(tokenizer.encode(np.zeros(9000), 16000))).max() < 1e-5


def test_scales_are_not_lost_unasked_and_their_loss_clips_nothing(cli, fails):
    folder = GOLDEN / "funcodec-time"
    fails("encode", folder / "input.wav", "a.npy", "--model", folder).refused("--codes-only", status=2)
    cli("encode", folder / "input.wav", "a.npy", "--model", folder, "--codes-only")
    cli("decode", "a.npy", "float.wav", "--model", folder, "--bits", "float")
    unscaled = np.load(folder / "decoded.npy") / np.load(folder / "scales.npy")
    np.testing.assert_allclose(read_wav("float.wav")[0], unscaled, atol=1e-4)
    assert "no scales" in cli("decode", "a.npy", "a.wav", "--model", folder).err
    np.testing.assert_allclose(read_wav("a.wav")[0], unscaled * min(1, 0.99 / np.abs(unscaled).max()), atol=1e-4)


@pytest.mark.parametrize(("kbps", "codebooks"), [(0.1, 1), (0.5, 2), (0.99, 3), (1, 4), (64, 8)])
def test_a_bitrate_picks_the_codebooks(cli, clip, kbps, codebooks):
    assert (
        cli("encode", clip, "a.tok", "-m", GOLDEN / "funcodec-time", "--bitrate", kbps, "--json").json["files"][0][
            "codebooks"
        ]
        == codebooks
    )


XY = GOLDEN / "xy-tokenizer"


def test_xy_over_three_windows():
    case, tokenizer = np.load(XY / "long.npz"), Tokenizer.load(XY, "cpu")
    short, places = (read_wav(XY / "input.wav")[0][0] * 32768).astype(np.int64), np.arange(case["num_samples"])
    waveform = (short[places % len(short)] * (1 + 3 * (places // len(short)) % 8) // 8).astype(np.int16)
    tokens = tokenizer.encode(waveform, 16000)
    assert (tokens.codes == case["codes"]).mean() >= 0.995
    (decoded,) = tokenizer.decode(case["codes"])
    assert len(decoded) == case["decoded_length"]
    np.testing.assert_allclose(
        [decoded[start : start + 512] for start in case["starts"]], case["excerpts"], atol=5e-5, rtol=0
    )
    assert tokenizer.decode(tokens).shape == (1, len(waveform))


def test_xy_drops_a_partial_frame_but_never_the_only_one():
    tokenizer = Tokenizer.load(XY, "cpu")
    for length, frames in {1: 1, 1279: 1, 1280: 1, 2559: 1, 2560: 2, 320000: 250, 321279: 250, 321280: 251}.items():
        assert tokenizer.encode(np.full(length, 0.1), 16000).codes.shape == (4, frames)


def test_xys_decoders_at_other_rates_share_its_tokens(cli):
    config, tensors = (
        yaml.safe_load((XY / "xy_tokenizer_config.yaml").read_text()),
        torch.load(XY / "xy_tokenizer.ckpt")["generator"],
    )
    fields = config["generator_params"]
    for name in ("input_sample_rate", "output_sample_rate", "encoder_downsample_rate", "decoder_upsample_rate"):
        del fields[name]
    fields.update(sample_rate=16000, vocos_kwargs=fields["vocos_kwargs"] | {"n_fft": 640, "hop_size": 160})
    tensors = with_keys(tensors, ("^enhanced_vocos", "vocos"))
    tensors |= {key: tensors[key][:642] for key in ("vocos.head.out.weight", "vocos.head.out.bias")}
    os.mkdir("first")
    Path("first/xy_tokenizer_config.yaml").write_text(yaml.safe_dump(config))
    torch.save(tensors, "first/xy_tokenizer.ckpt")
    cli("encode", XY / "input.wav", "a.tok", "--model", XY)
    cli("decode", "a.tok", "a.wav", "--model", "first", "--sample-rate", "model")
    assert (read_wav("a.wav")[0].shape, read_wav("a.wav")[1]) == ((1, 19700), 16000)
    np.testing.assert_array_equal(
        Tokenizer.load("first", "cpu").encode(XY / "input.wav").codes, Tokens.load("a.tok").codes
    )


def test_an_untrained_xy_is_refused(fails, clip):
    saved = torch.load(XY / "xy_tokenizer.ckpt")
    saved["generator"]["quantizer.quantizers.1.inited"].fill_(False)
    torch.save(saved, Path(shutil.copytree(XY, "xy"), "xy_tokenizer.ckpt"))
    fails("encode", clip, "a.tok", "--model", "xy").refused("untrained")


@torch.inference_mode()
def test_xys_features():
    waveform = torch.from_numpy(np.pad(read_wav(XY / "input.wav")[0], ((0, 0), (0, 4000))))
    mel = xy_tokenizer.log_mel(Weights(), 80)(waveform[..., None], State(), True)
    np.testing.assert_allclose(mel[0, :137:8].T, np.load(XY / "extras.npz")["mel_every_8"], atol=2e-4)


def test_every_short_name_says_what_it_was_checked_on(cli):
    listed = {model["name"]: model["checked"] for model in cli("models", "--json").json}
    assert set(listed) == set(CATALOG)
    assert [name for name, checked in listed.items() if "random weights" not in checked] == ["compact", "mimi"]
