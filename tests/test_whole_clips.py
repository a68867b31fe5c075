"""XCodec2, NeuCodec and Higgs: the rule for long recordings, and decoding without the encoder."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from audiotok import AudiotokError, Tokenizer, Tokens
from audiotok.audio.blocks import join
from audiotok.checkpoints import fingerprints
from audiotok.checkpoints.loading import load_model
from audiotok.nn.kernels import backend
from audiotok.runtime import runner
from audiotok.tokens import spec
from audiotok.tokens.settings import EncodeOptions, EncodeSettings
from tests.helpers import (
    GOLDEN,
    TINY,
    edited_checkpoint,
    random_checkpoint,
    random_cuts,
    speechlike,
    write_wav,
)

NAMES = ("xcodec2", "neucodec", "higgs")
CPU = torch.device("cpu")


@pytest.fixture(params=NAMES)
def tokenizer(request, monkeypatch):
    """With segments of 0.96 s, one every 0.64 s."""
    monkeypatch.setattr(spec, "WHOLE_CLIP_SECONDS", 0.96)
    monkeypatch.setattr(spec, "LONG_STRIDE_SECONDS", 0.64)
    return Tokenizer.load(random_checkpoint("model", TINY[request.param]), "cpu")


@pytest.mark.parametrize("name", NAMES)
def test_the_stated_length_is_64_seconds(name):
    codec = load_model(str(GOLDEN / name), CPU).codec.spec
    assert codec.long_segments == spec.Segments(64 * codec.sample_rate, 60 * codec.sample_rate)


def test_segments_start_one_sample_past_the_stated_length(tokenizer, caplog):
    segments = tokenizer.spec.long_segments
    settings = tokenizer.identity.settings(EncodeOptions(), "float32")
    for extra in (0, 1):
        with caplog.at_level(logging.WARNING):
            tokens = tokenizer.encode(speechlike(segments.length + extra), tokenizer.sample_rate)
        tokens.save("a.tok", overwrite=True)
        assert Tokens.load("a.tok").header.segments == (segments if extra else None)
        assert ("more than 0.96 s is encoded in overlapping segments" in caplog.text) == bool(extra)
        assert EncodeSettings.of(Tokens.load("a.tok")) == settings
        assert not tokens.needs_header
        assert tokens.bitrate == pytest.approx(tokenizer.spec.bitrate(tokenizer.default_codebooks))


@pytest.mark.parametrize("past_a_segment", [-1, 0, 1, 2000])
def test_a_long_recordings_codes_are_those_of_its_segments_alone(tokenizer, past_a_segment):
    segments = tokenizer.spec.long_segments
    hop = tokenizer.spec.hop
    waveform = speechlike(2 * segments.stride + segments.length + past_a_segment)
    codes = tokenizer.encode(waveform, tokenizer.sample_rate).codes
    assert codes.shape[1] == tokenizer.spec.frames(len(waveform))
    count = 3 + (past_a_segment > 0)
    stride = segments.stride // hop
    margin = (segments.length // hop - stride) // 2
    for index in range(count):
        alone = tokenizer.encode(waveform[index * segments.stride :][: segments.length], tokenizer.sample_rate).codes
        own = slice(margin if index else 0, stride + margin if index < count - 1 else None)
        np.testing.assert_array_equal(codes[:, index * stride :][:, own], alone[:, own])


def test_long_codes_are_the_same_in_files_arrays_streams_and_batches(tokenizer):
    rate = tokenizer.sample_rate
    waveform = speechlike(3 * rate + 7)
    tokens = tokenizer.encode(waveform, rate)
    encoder = tokenizer.encoder(rate)
    pushed = [encoder.push(waveform[cut]) for cut in random_cuts(len(waveform), 0)]
    assert join(pushed).size  # before the end
    np.testing.assert_array_equal(join([*pushed, encoder.flush()]), tokens.codes)
    codes, frames = tokenizer.encode_batch([waveform[:rate], waveform], rate)
    np.testing.assert_array_equal(codes[1], tokens.codes)
    bare = tokenizer.decode(tokens.codes)
    assert bare.shape[1] == tokenizer.spec.output_samples(tokens.codes.shape[1] * tokenizer.spec.hop)
    whole = tokenizer.decode(tokens, sample_rate="model")
    np.testing.assert_array_equal(whole[:, : bare.shape[1]], bare[:, : whole.shape[1]])
    streamed = join(tokenizer.decode_stream(tokens.codes[:, cut] for cut in random_cuts(tokens.codes.shape[1], 0)))
    for audio in (streamed, tokenizer.decode_batch(codes, frames)[0][1]):
        np.testing.assert_allclose(audio, bare, rtol=0, atol=1e-4 * np.abs(bare).max())


def test_a_long_recording_is_resumed_arranged_cut_and_packed(cli, tokenizer):
    write_wav("in/a.wav", speechlike(3 * tokenizer.sample_rate), tokenizer.sample_rate)
    assert "overlapping segments" in cli("encode", "in", "out", "--model", "model").err
    written = Path("out/a.tok").stat().st_mtime_ns
    cli("encode", "in", "out", "--model", "model")
    assert Path("out/a.tok").stat().st_mtime_ns == written
    tokens = Tokens.load("out/a.tok")
    cli("encode", "in/a.wav", "a.npy", "--model", "model")
    np.testing.assert_array_equal(np.load("a.npy"), tokens.codes)
    cli("convert", "out/a.tok", "ids.npy", "--axes", "flat", "--arrange")
    np.testing.assert_array_equal(np.load("ids.npy").ravel(), tokens.codes.T.ravel())
    first = round(tokenizer.frame_rate)
    np.testing.assert_array_equal(tokens.cut(1, 1).codes, tokens.codes[:, first : 2 * first])
    cli("pack", "out", "shards/")
    cli("convert", "shards", "back/")
    assert Tokens.load("back/a.tok").header == tokens.header


def test_no_call_is_longer_than_a_segment(tokenizer, monkeypatch):
    lengths = {"audio": [], "codes": []}
    compute = runner.Runner._compute

    def measured(self, task, x, *rest):
        lengths[task.source].append(x.shape[0] * x.shape[1])
        return compute(self, task, x, *rest)

    monkeypatch.setattr(runner.Runner, "_compute", measured)
    tokenizer.decode(tokenizer.encode(speechlike(5 * tokenizer.sample_rate), tokenizer.sample_rate))
    length = tokenizer.spec.long_segments.length
    assert max(lengths["audio"]) == length
    assert max(lengths["codes"]) == tokenizer.spec.frames(length) or "higgs" in tokenizer.name  # its decoder is local


def test_a_long_decode_is_its_segments_cross_faded_and_a_range_is_part_of_it(tokenizer):
    rate = tokenizer.spec.output_rate
    codes = tokenizer.encode(speechlike(4 * tokenizer.sample_rate), tokenizer.sample_rate).codes
    whole = tokenizer.decode(codes)
    tolerance = 1e-4 * np.abs(whole).max()
    if "higgs" not in tokenizer.name:
        length = tokenizer.spec.frames(tokenizer.spec.long_segments.length)
        hop = tokenizer.spec.output_samples(320)
        first, second = (tokenizer.decode(codes[:, start:][:, :length])[0] for start in (0, 32))
        shared = (length - 32) * hop
        fade = np.arange(1, shared + 1) / (shared + 1)
        faded = first[32 * hop :] * (1 - fade) + second[:shared] * fade
        expected = np.concatenate([first[: 32 * hop], faded, second[shared : 32 * hop]])
        np.testing.assert_allclose(whole[0, : 64 * hop], expected, rtol=0, atol=tolerance)
    for start in (0, 0.7, 1.25, 2.2, 3.5, 3.95):
        part = tokenizer.decode(codes, start=start, duration=0.1)
        np.testing.assert_allclose(part, whole[:, round(start * rate) :][:, : rate // 10], rtol=0, atol=tolerance)


def test_a_longer_segment_of_the_users_is_one_call(tokenizer, monkeypatch):
    waveform = speechlike(2 * tokenizer.sample_rate + 9)
    tokens = tokenizer.encode(waveform, tokenizer.sample_rate, segment=30, overlap=0)
    monkeypatch.setattr(spec, "WHOLE_CLIP_SECONDS", 64)
    unbounded = Tokenizer.load("model", "cpu")
    expected = unbounded.encode(waveform, tokenizer.sample_rate)
    np.testing.assert_array_equal(tokens.codes, expected.codes)
    np.testing.assert_allclose(tokenizer.decode(tokens), unbounded.decode(expected), atol=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_attention_over_many_keys_equals_the_plain_one_on_any_number_of_threads(name, monkeypatch):
    monkeypatch.setattr(backend, "_BAND_ROWS", 1000)
    monkeypatch.setenv("AUDIOTOK_KERNELS", "plain")
    plain = Tokenizer.load(GOLDEN / name, "cpu")
    waveform = speechlike(14 * plain.sample_rate)
    latents = plain.embed(waveform, plain.sample_rate)
    audio = plain.decode_embeddings(latents)
    monkeypatch.setattr(backend, "_BAND_ROWS", 90)
    np.testing.assert_allclose(plain.embed(waveform, plain.sample_rate), latents, atol=1e-5 * np.abs(latents).max())
    monkeypatch.delenv("AUDIOTOK_KERNELS")
    tuned = Tokenizer.load(GOLDEN / name, "cpu")
    results = set()
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.add((found := tuned.embed(waveform, tuned.sample_rate)).tobytes())
    assert len(results) == 1
    np.testing.assert_allclose(found, latents, atol=1e-4 * np.abs(latents).max())
    np.testing.assert_allclose(tuned.decode_embeddings(latents), audio, atol=1e-4 * np.abs(audio).max())


def test_a_header_cannot_ask_for_attention_without_bounds():
    tokenizer = Tokenizer.load(GOLDEN / "xcodec2", "cpu")
    header = tokenizer.encode(speechlike(900), 16000, segment=1).header
    samples = 320 * 10**6
    source = replace(header.source, samples=samples)
    header = replace(header, source=source, segments=spec.Segments(samples, samples), segment_frames=((1, 10**6),))
    with pytest.raises(AudiotokError, match="do not match"):
        tokenizer.decode(Tokens(np.zeros((1, 10**6), int), header))


def test_silence_encodes(tokenizer):
    assert np.isfinite(tokenizer.embed(np.zeros(9000, np.float32), tokenizer.sample_rate)).all()


def test_the_codebook_of_65536_regroups(cli):
    folder = GOLDEN / "xcodec2"
    cli("encode", folder / "input.wav", "a.tok", "--model", folder)
    cli("convert", "a.tok", "b.tok", "--to", "2x4^4")
    (codes,) = np.load(folder / "codes.npy")
    np.testing.assert_array_equal(Tokens.load("b.tok").codes, [codes % 256, codes // 256])
    tokenizer = Tokenizer.load(folder, "cpu")
    np.testing.assert_array_equal(tokenizer.decode(Tokens.load("b.tok")), tokenizer.decode(Tokens.load("a.tok")))


# Decoding without the encoder


@pytest.fixture
def hashed(monkeypatch):
    """The number of values in each tensor that is hashed from now on."""
    sizes = []
    digest = fingerprints._digest
    monkeypatch.setattr(fingerprints, "_digest", lambda tensor: sizes.append(tensor.numel()) or digest(tensor))
    return sizes


@pytest.mark.parametrize("name", NAMES)
def test_the_encoder_is_hashed_once_and_only_when_its_vocabulary_is_asked_for(name, hashed):
    model = load_model(str(GOLDEN / name), CPU)
    encoder_names = tuple(f"{module.name}." for module in model.codec.encoder.walk() if module.name)
    encoder = sum(tensor.numel() for key, tensor in model.tensors.items() if key.startswith(encoder_names))
    assert not model.may_have_made("0" * 32)
    assert sum(hashed) == sum(tensor.numel() for tensor in model.tensors.values()) - encoder
    hashed.clear()
    vocabulary = model.vocabulary
    assert (len(vocabulary), sum(hashed)) == (32, encoder)
    hashed.clear()
    assert load_model(str(GOLDEN / name), CPU).vocabulary == vocabulary
    assert not hashed


def test_another_quantizer_is_always_told_apart_and_another_encoder_once_it_is_hashed():
    def changed(key):
        folder = edited_checkpoint(GOLDEN / "xcodec2", key, lambda tensors: tensors[key].view(-1)[5].add_(1))
        return load_model(str(folder), CPU)

    vocabulary = load_model(str(GOLDEN / "xcodec2"), CPU).vocabulary
    assert not changed("quantizer.project_out.weight").may_have_made(vocabulary)
    assert changed("acoustic_decoder.fc.weight").vocabulary == vocabulary
    retrained = changed("fc_encoder.weight")
    assert retrained.may_have_made(vocabulary)
    assert load_model(retrained.source, CPU).vocabulary != vocabulary
    assert not retrained.may_have_made(vocabulary)


@pytest.mark.parametrize("name", NAMES)
def test_decoding_reads_no_weight_of_the_encoder(cli, fails, name):
    def damage(tensors):
        for key in tensors:
            if key.startswith(("semantic_", "acoustic_encoder")):
                tensors[key].fill_(torch.nan)

    folder = edited_checkpoint(GOLDEN / name, "model", damage)
    cli("encode", GOLDEN / name / "input.wav", "a.tok", "--model", GOLDEN / name)
    cli("decode", "a.tok", "whole.wav")
    cli("decode", "a.tok", "damaged.wav", "--model", folder)
    assert Path("damaged.wav").read_bytes() == Path("whole.wav").read_bytes()
    fails("encode", GOLDEN / name / "input.wav", "b.tok", "--model", folder).refused("NaN")


def test_tokens_of_another_encoder_are_refused_once_this_one_has_encoded(cli, fails):
    source = GOLDEN / "higgs" / "input.wav"
    retrained = edited_checkpoint(GOLDEN / "higgs", "model", lambda tensors: tensors["fc.bias"].add_(1))
    cli("encode", source, "a.tok", "--model", GOLDEN / "higgs")
    cli("encode", source, "b.tok", "--model", retrained)
    fails("decode", "a.tok", "a.wav", "--model", retrained).refused("whose encoder is not that of")


def test_a_damaged_encoder_is_refused_when_it_is_hashed():
    folder = edited_checkpoint(GOLDEN / "higgs", "model", lambda tensors: tensors["fc.weight"].fill_(torch.nan))
    model = load_model(str(folder), CPU)
    with pytest.raises(AudiotokError, match=r"fc\.weight holds NaN"):
        _ = model.vocabulary
