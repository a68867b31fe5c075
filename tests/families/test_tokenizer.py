"""What every family must do through a tokenizer."""

import numpy as np
import pytest
import torch

from audiotok import Tokenizer
from audiotok.audio.blocks import join
from audiotok.nn.multipass import stage_cache
from audiotok.nn.weights import Weights
from tests.families import assert_close
from tests.helpers import (
    FORCED_METHODS,
    needs_bfloat16,
    random_cuts,
    speechlike,
    use_blocks_of,
)

WITHOUT_DENSE_CONVOLUTIONS = ("compact-fsq", "compact-joined", "compact-rvq", "compact-symexp", "moss", "rvq-vae")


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
