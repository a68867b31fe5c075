"""What every family's layers must do."""

import pytest
import torch

from audiotok.checkpoints.loading import load_model
from audiotok.nn.kernels import tuned
from audiotok.nn.kernels.cuda import CudaBackend
from audiotok.nn.kernels.onednn import tuned_kernels_work
from audiotok.nn.layers.whole_clip import WholeClip
from audiotok.nn.multipass.passes import Pass
from audiotok.nn.state import State
from audiotok.nn.stream import Layer
from tests.families import assert_close
from tests.helpers import (
    PLAIN,
    TUNED,
    in_one_call,
    in_random_blocks,
)


def halves(codec, frames):
    torch.manual_seed(0)
    audio = 0.3 * torch.randn(1, frames * codec.spec.hop + 3, codec.spec.channels)
    return [(codec.encoder, audio), (codec.decoder, torch.randn(1, frames, codec.latent_width))]


@pytest.mark.parametrize("seed", range(3))
@torch.inference_mode()
def test_random_blocks_equal_one_pass(codec, seed):
    for layer, x in halves(codec, 50):
        assert_close(in_random_blocks(layer, x, TUNED, seed), in_one_call(layer, x, PLAIN))


@pytest.mark.skipif(not tuned_kernels_work(), reason="this CPU runs the plain kernels")
@torch.inference_mode()
def test_tuned_kernels_equal_plain_ones(codec):
    for layer, x in halves(codec, 50):
        assert_close(in_one_call(layer, x, TUNED), in_one_call(layer, x, PLAIN))


@torch.inference_mode()
def test_the_kernels_for_cuda_equal_plain_ones_on_a_cpu(codec):
    for layer, x in halves(codec, 50):
        assert_close(in_one_call(layer, x, CudaBackend()), in_one_call(layer, x, PLAIN))


@torch.inference_mode()
def test_no_layer_changes_its_argument(codec, monkeypatch):
    """But for the in-place forms, whose input a chain has just made."""

    def checked(call):
        def called(layer, x, state, final):
            before = x.clone()
            output = call(layer, x, state, final)
            is_in_place = getattr(layer, "overwrites", False)
            assert is_in_place or torch.equal(x, before), layer
            shares = x.numel() and output.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
            assert is_in_place or not (layer.allocates and shares), layer
            return output

        return called

    kinds = [Layer]
    for kind in kinds:
        kinds += kind.__subclasses__()
        if "__call__" in vars(kind):
            monkeypatch.setattr(kind, "__call__", checked(kind.__call__))
    for layer, x in halves(codec, 50):
        in_one_call(layer, x, TUNED)


def held_bytes(value):
    if isinstance(value, torch.Tensor):
        return value.untyped_storage().nbytes()
    if isinstance(value, dict):
        return held_bytes(list(value.values()))
    if isinstance(value, list | tuple):
        return sum(map(held_bytes, value))
    return held_bytes(vars(value)) if hasattr(value, "__dict__") else 0


@torch.inference_mode()
def test_state_stops_growing(codec):
    for layer, x in halves(codec, 50):
        if isinstance(layer, WholeClip):
            continue  # the runtime bounds these, which test_whole_clips.py checks
        layer.use(TUNED)
        state, sizes = Pass(summaries={}), []
        for _ in range(24):
            layer(x, state, False)
            sizes.append(held_bytes(state))
        assert 0 < max(sizes[12:]) <= 1.2 * max(sizes[:12])


def test_every_weight_belongs_to_a_named_layer(checkpoint):
    model = load_model(str(checkpoint), torch.device("cpu"))
    names = {name for name, _ in model.codec.named_layers()}
    assert [key for key in model.tensors if not any(f"{key}.".startswith(f"{name}.") for name in names)] == []
    assert all(name in repr(model.codec) for name in names)
    assert "0x" not in repr(model.codec)


@torch.inference_mode()
def test_small_tiles_equal_one_pass(checkpoint, monkeypatch):
    monkeypatch.setattr(tuned, "_TILE_VALUES", 300)
    for layer, x in halves(load_model(str(checkpoint), torch.device("cpu")).codec, 50):
        assert_close(in_one_call(layer, x, TUNED), in_one_call(layer, x, PLAIN))


@torch.inference_mode()
def test_every_tensor_follows_the_device(checkpoint):
    """torch's meta device computes nothing, but refuses to mix with the CPU just as a GPU does."""
    codec, state = load_model(str(checkpoint), torch.device("meta")).codec, State()
    latents = codec.encoder(torch.empty(1, 30 * codec.spec.hop, codec.spec.channels, device="meta"), state, True)
    codes = codec.quantizer.encode(latents, len(codec.spec.codebook_sizes), state)
    assert codec.decoder(codec.quantizer.decode(codes, state), state, True).is_meta
