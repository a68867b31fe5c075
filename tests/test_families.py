"""What every family must do, on its tiny configs with random weights."""

import math

import numpy as np
import pytest
import torch

from audiotok import Tokenizer, Tokens
from audiotok.audio.blocks import join, split
from audiotok.checkpoints.loading import load_model
from audiotok.nn.kernels import tuned
from audiotok.nn.kernels.cuda import CudaBackend
from audiotok.nn.kernels.onednn import tuned_kernels_work
from audiotok.nn.layers.whole_clip import WholeClip
from audiotok.nn.multipass import stage_cache
from audiotok.nn.multipass.passes import Pass
from audiotok.nn.state import State
from audiotok.nn.stream import Layer
from audiotok.nn.weights import Weights
from audiotok.runtime import network, runner
from tests.helpers import (
    FORCED_METHODS,
    PLAIN,
    TINY,
    TUNED,
    in_one_call,
    in_random_blocks,
    needs_bfloat16,
    random_checkpoint,
    random_cuts,
    speechlike,
    use_blocks_of,
)

WITHOUT_DENSE_CONVOLUTIONS = ("compact-fsq", "compact-joined", "compact-rvq", "compact-symexp", "moss", "rvq-vae")


@pytest.fixture(scope="module", params=TINY)
def checkpoint(request, tmp_path_factory):
    return random_checkpoint(tmp_path_factory.mktemp(request.param), TINY[request.param])


@pytest.fixture(scope="module")
def codec(checkpoint):
    return load_model(str(checkpoint), torch.device("cpu")).codec


@pytest.fixture
def tokenizer(checkpoint, monkeypatch):
    """With a short grid, so that a small input spans several blocks."""
    frame_seconds = 1 / Tokenizer.load(checkpoint, "cpu").frame_rate
    use_blocks_of(40 * frame_seconds, monkeypatch)
    monkeypatch.setattr(network, "HELD_SECONDS", 70 * frame_seconds)
    return Tokenizer.load(checkpoint, "cpu")


def halves(codec, frames):
    torch.manual_seed(0)
    audio = 0.3 * torch.randn(1, frames * codec.spec.hop + 3, codec.spec.channels)
    return [(codec.encoder, audio), (codec.decoder, torch.randn(1, frames, codec.latent_width))]


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))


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


@pytest.mark.parametrize("method", FORCED_METHODS)
def test_the_methods_for_wide_convolutions_equal_the_direct_one(checkpoint, tokenizer, force_method, method):
    """Through the tokenizer, over several blocks, in a batch of segments, and on any number of threads."""
    waveform, rate = speechlike(130 * tokenizer.spec.hop + 5), tokenizer.sample_rate
    latents = tokenizer.embed(waveform, rate)
    segments = (None, 12 / tokenizer.frame_rate)
    encoded = [tokenizer.encode(waveform, rate, segment=segment) for segment in segments]
    decoded = [tokenizer.decode(tokens) for tokens in encoded]
    built, results = force_method(method), set()
    for threads in (1, 3):
        torch.set_num_threads(threads)
        forced = Tokenizer.load(checkpoint, "cpu")
        results.add(forced.embed(waveform, rate).tobytes())
    assert len(results) == 1
    assert_close(torch.tensor(forced.embed(waveform, rate)), torch.tensor(latents))
    for segment, tokens, audio in zip(segments, encoded, decoded, strict=True):
        np.testing.assert_array_equal(forced.encode(waveform, rate, segment=segment).codes, tokens.codes)
        assert np.linalg.norm(forced.decode(tokens) - audio) <= 1e-4 * np.linalg.norm(audio)  # 80 dB
    assert built or checkpoint.name.startswith(WITHOUT_DENSE_CONVOLUTIONS)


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


def test_round_trips_keep_the_exact_length(tokenizer):
    hop, rate = tokenizer.spec.hop, tokenizer.sample_rate
    for length in (1, 2, *(edge + step for edge in (hop, 2 * hop, 40 * hop) for step in (-1, 0, 1))):
        tokens = tokenizer.encode(speechlike(length), rate)
        assert tokens.codes.shape[0] == tokenizer.default_codebooks
        decoded = tokenizer.decode(tokens)
        assert decoded.shape == (1, length)
        assert decoded.dtype == np.float32


def test_blocks_and_passes_equal_one_call(checkpoint, tokenizer, monkeypatch):
    waveform, rate = speechlike(130 * tokenizer.spec.hop + 5), tokenizer.sample_rate
    tokens = tokenizer.encode(waveform, rate)
    latents, decoded = tokenizer.embed(waveform, rate), tokenizer.decode(tokens)
    use_blocks_of(1000, monkeypatch)
    at_once = Tokenizer.load(checkpoint, "cpu")
    assert_close(torch.tensor(latents), torch.tensor(at_once.embed(waveform, rate)))
    assert_close(torch.tensor(decoded), torch.tensor(at_once.decode(tokens)))


def test_the_thread_count_changes_no_bit(checkpoint, codec):
    waveform, results = speechlike(min(100_000, 3000 * codec.spec.hop)), set()
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.add(Tokenizer.load(checkpoint, "cpu").embed(waveform, codec.spec.sample_rate).tobytes())
    assert len(results) == 1


@needs_bfloat16
def test_bfloat16_stays_close_and_repeats_on_any_number_of_threads(checkpoint, tokenizer):
    rate, results = tokenizer.sample_rate, set()
    waveform = speechlike(min(100_000, 500 * tokenizer.spec.hop))
    latents = tokenizer.embed(waveform, rate)
    for threads in (1, 3):
        torch.set_num_threads(threads)
        reduced = Tokenizer.load(checkpoint, "cpu", precision="bfloat16")
        results.add((rounded := reduced.embed(waveform, rate)).tobytes())
    assert len(results) == 1
    assert 0 < np.linalg.norm(rounded - latents) < 0.1 * np.linalg.norm(latents)
    audio = tokenizer.decode_embeddings(latents)
    assert 0 < np.linalg.norm(reduced.decode_embeddings(latents) - audio) < 0.1 * np.linalg.norm(audio)
    np.testing.assert_array_equal(reduced.quantize(latents), tokenizer.quantize(latents))


def test_any_blocks_give_the_same_tokens(tokenizer):
    waveform = speechlike(130 * tokenizer.spec.hop + 5)
    for rate in (tokenizer.sample_rate, 44100):
        blocks = (waveform[cut] for cut in random_cuts(len(waveform), 0))
        np.testing.assert_array_equal(
            join(tokenizer.encode_stream(blocks, rate, codes_only=True)), tokenizer.encode(waveform, rate).codes
        )


@pytest.mark.parametrize("step", [1, 7, 100])
def test_decoding_in_steps_equals_decoding_whole(tokenizer, step):
    codes = tokenizer.encode(speechlike(130 * tokenizer.spec.hop), tokenizer.sample_rate).codes
    stepped = join(tokenizer.decode_stream(codes[:, start : start + step] for start in range(0, codes.shape[1], step)))
    np.testing.assert_allclose(stepped, tokenizer.decode(codes), atol=1e-4)


def test_embeddings_pass_through_the_same_model(tokenizer):
    waveform, rate = speechlike(60 * tokenizer.spec.hop), tokenizer.sample_rate
    codes = tokenizer.encode(waveform, rate).codes
    assert len(np.unique(codes)) > 2
    np.testing.assert_array_equal(tokenizer.quantize(tokenizer.embed(waveform, rate)), codes)
    np.testing.assert_allclose(
        tokenizer.decode_embeddings(tokenizer.dequantize(codes)), tokenizer.decode(codes), atol=1e-5
    )


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, compute = [], runner.Runner._compute

    def counted(self, task, x, *rest):
        sizes.append(len(x))
        return compute(self, task, x, *rest)

    monkeypatch.setattr(runner.Runner, "_compute", counted)
    return sizes


@pytest.mark.parametrize("kernels", ["plain", "tuned"])
def test_a_clip_in_a_batch_of_unequal_ones_keeps_its_frames(checkpoint, monkeypatch, batch_sizes, kernels):
    """The plain kernels batch as a GPU does. The last clip is longer than a block."""
    monkeypatch.setenv("AUDIOTOK_KERNELS", kernels)
    spec, random = Tokenizer.load(checkpoint, "cpu").spec, np.random.default_rng(0)
    use_blocks_of(140 / spec.frame_rate, monkeypatch)
    tokenizer, hop, rate = Tokenizer.load(checkpoint, "cpu"), spec.hop, spec.sample_rate
    lengths = [1, 2, hop - 1, hop, hop + 1, 3 * hop, 3 * hop, *random.integers(1, 30 * hop, 8), 150 * hop]
    waves = torch.full((len(lengths), max(lengths)), torch.nan)
    for index, length in enumerate(lengths):
        waves[index, :length] = torch.tensor(speechlike(length, seed=index))
    batch = codes, frames = tokenizer.encode_batch(waves, rate, torch.tensor(lengths))
    assert kernels == "tuned" or max(batch_sizes) > 1
    batch_sizes.clear()
    audio, samples = tokenizer.decode_batch(codes, frames, batch.scales)
    assert kernels == "tuned" or max(batch_sizes) > 1
    assert (codes.dtype, audio.dtype) == (torch.int64, torch.float32)
    for index, length in enumerate(lengths):
        alone = tokenizer.encode(waves[index, :length], rate)
        np.testing.assert_array_equal(codes[index, :, : frames[index]], alone.codes)
        assert not codes[index, :, frames[index] :].any()
        scales = None
        if spec.normalises:
            scales = batch.scales[
                index, : math.ceil(frames[index] / spec.frames(getattr(spec.own_segments, "length", 1e9)))
            ]
            np.testing.assert_allclose(batch.scales[index, : len(alone.scales)], alone.scales, rtol=1e-6)
        expected = tokenizer.decode(Tokens(alone.codes, None, scales), axes="kt")
        assert_close(audio[index, :, : samples[index]], torch.tensor(expected))
        assert not audio[index, :, samples[index] :].any()


@pytest.mark.parametrize("seed", range(2))
def test_pushes_give_what_one_call_gives(tokenizer, seed):
    rate, output_rate = [(tokenizer.sample_rate, None), (44100, 16000)][seed]
    waveform = speechlike(round(130.3 * rate / tokenizer.frame_rate), seed=seed)
    tokens, encoder = tokenizer.encode(waveform, rate), tokenizer.encoder(rate)
    codes = join([*(encoder.push(waveform[cut]) for cut in random_cuts(len(waveform), seed)), encoder.flush()])
    np.testing.assert_array_equal(codes, tokens.codes)
    np.testing.assert_array_equal(encoder.scales, tokens.scales)
    decoder = tokenizer.decoder(output_rate)
    decoder.scales = encoder.scales
    audio = join([*(decoder.push(codes[:, cut]) for cut in random_cuts(codes.shape[1], seed)), decoder.flush()])
    expected = tokenizer.decode(Tokens(codes, None, tokens.scales), sample_rate=output_rate, axes="kt")
    assert np.linalg.norm(audio - expected) <= 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("kernels", ["plain", "tuned"])
def test_streams_that_start_and_end_apart_share_their_calls(checkpoint, monkeypatch, batch_sizes, kernels):
    monkeypatch.setenv("AUDIOTOK_KERNELS", kernels)
    tokenizer, random = Tokenizer.load(checkpoint, "cpu"), np.random.default_rng(0)
    hop, rate = tokenizer.spec.hop, tokenizer.sample_rate
    clips = [speechlike(frames * hop + 3, seed=frames) for frames in (50, 31, 40, 6)]
    codes = [tokenizer.encode(clip, rate).codes for clip in clips]
    streams = [tokenizer.encoder(rate) for _ in clips] + [tokenizer.decoder(axes="kt") for _ in clips]
    pending = [
        [*[data[..., :0]] * start, *split(data, size), None]
        for inputs, size in ((clips, 2 * hop), (codes, 2))
        for data, start in zip(inputs, (0, 0, 3, 11), strict=True)
    ]
    outputs = [[] for _ in streams]
    batch_sizes.clear()
    while active := [index for index, blocks in enumerate(pending) if blocks]:
        active = [index for index in active if random.random() < 0.9]
        results = tokenizer.push_all([streams[i] for i in active], [pending[i].pop(0) for i in active])
        for index, result in zip(active, results, strict=True):
            outputs[index].append(result)
    streams_live = not (tokenizer.codec.encoder.waits or tokenizer.spec.own_segments or tokenizer.spec.long_segments)
    assert not streams_live or max(batch_sizes) > 1
    for index, expected in enumerate(codes):
        np.testing.assert_array_equal(join(outputs[index]), expected)
        audio = tokenizer.decode(expected, axes="kt")
        assert np.linalg.norm(join(outputs[len(clips) + index]) - audio) <= 1e-4 * np.linalg.norm(audio)


def test_gradients_pass_through_the_decoder(tokenizer):
    latents = tokenizer.embed(speechlike(90 * tokenizer.spec.hop), tokenizer.sample_rate)
    expected = tokenizer.decode_embeddings(latents)
    leaf = torch.tensor(latents, requires_grad=True)
    audio = tokenizer.decode_embeddings(leaf)
    assert np.linalg.norm(audio.detach().numpy() - expected) <= 1e-4 * np.linalg.norm(expected)
    torch.manual_seed(0)
    probe = torch.randn_like(audio)
    (audio * probe).sum().backward()
    step = 1e-4 * leaf.grad.numpy() * float(leaf.detach().norm() / leaf.grad.norm())
    change = tokenizer.decode_embeddings(latents + step) - tokenizer.decode_embeddings(latents - step)
    assert (change * probe.numpy()).sum() / 2 == pytest.approx(float((leaf.grad.numpy() * step).sum()), rel=0.05)


def test_every_weight_belongs_to_a_named_layer(checkpoint):
    model = load_model(str(checkpoint), torch.device("cpu"))
    names = {name for name, _ in model.codec.named_layers()}
    assert [key for key in model.tensors if not any(f"{key}.".startswith(f"{name}.") for name in names)] == []
    assert all(name in repr(model.codec) for name in names)
    assert "0x" not in repr(model.codec)


def test_encoding_loads_no_weight_of_the_decoder(checkpoint, monkeypatch):
    loaded, take = set(), Weights.take

    def noted(self, name, *rest):
        weight = take(self, name, *rest)
        return lambda: loaded.add(self.prefix + name) or weight()

    monkeypatch.setattr(Weights, "take", noted)
    tokenizer = Tokenizer.load(checkpoint, "cpu")
    assert not loaded
    tokens = tokenizer.encode(speechlike(9 * tokenizer.spec.hop), tokenizer.sample_rate)
    assert loaded and not any(key.startswith(tokenizer.codec.decoder_keys) for key in loaded)
    loaded.clear()
    Tokenizer.load(checkpoint, "cpu").decode(tokens)
    encoder_names = tuple(module.name + "." for module in tokenizer.codec.encoder.walk() if module.name)
    assert loaded and not any(key.startswith(encoder_names) for key in loaded)


def test_segments_in_a_batch_equal_each_alone(checkpoint, tokenizer, monkeypatch):
    waveform, rate = speechlike(130 * tokenizer.spec.hop + 5), tokenizer.sample_rate
    options = {"segment": 12 / tokenizer.frame_rate, "overlap": 1 / tokenizer.frame_rate}
    tokens = tokenizer.encode(waveform, rate, **options)
    use_blocks_of(13 / tokenizer.frame_rate, monkeypatch)
    alone = Tokenizer.load(checkpoint, "cpu")
    np.testing.assert_array_equal(tokens.codes, alone.encode(waveform, rate, **options).codes)
    assert_close(torch.tensor(tokenizer.decode(tokens)), torch.tensor(alone.decode(tokens)))


@torch.inference_mode()
def test_small_tiles_equal_one_pass(checkpoint, monkeypatch):
    monkeypatch.setattr(tuned, "_TILE_VALUES", 300)
    for layer, x in halves(load_model(str(checkpoint), torch.device("cpu")).codec, 50):
        assert_close(in_one_call(layer, x, TUNED), in_one_call(layer, x, PLAIN))


def test_keeping_stages_between_passes_changes_no_bit(codec, tokenizer, monkeypatch):
    if not codec.encoder.waits and not codec.decoder.waits:
        pytest.skip("it reads a recording once")
    waveform, results = speechlike(130 * tokenizer.spec.hop), set()
    for limit in (0, 30_000, 1 << 30):
        monkeypatch.setattr(stage_cache, "MAX_KEPT_BYTES", limit)
        latents = tokenizer.embed(waveform, tokenizer.sample_rate)
        results.add((latents.tobytes(), tokenizer.decode_embeddings(latents).tobytes()))
    assert len(results) == 1


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_other_devices_agree_with_the_cpu(checkpoint, tokenizer, device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    other, waveform = Tokenizer.load(checkpoint, device), speechlike(130 * tokenizer.spec.hop)
    tokens = tokenizer.encode(waveform, tokenizer.sample_rate)
    assert (other.encode(waveform, tokenizer.sample_rate).codes == tokens.codes).mean() >= 0.99
    np.testing.assert_allclose(other.decode(tokens), tokenizer.decode(tokens), atol=1e-3)


@torch.inference_mode()
def test_every_tensor_follows_the_device(checkpoint):
    """torch's meta device computes nothing, but refuses to mix with the CPU just as a GPU does."""
    codec, state = load_model(str(checkpoint), torch.device("meta")).codec, State()
    latents = codec.encoder(torch.empty(1, 30 * codec.spec.hop, codec.spec.channels, device="meta"), state, True)
    codes = codec.quantizer.encode(latents, len(codec.spec.codebook_sizes), state)
    assert codec.decoder(codec.quantizer.decode(codes, state), state, True).is_meta
