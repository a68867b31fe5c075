"""What every family must do in batches and in push streams."""

import math

import numpy as np
import pytest
import torch

from audiotok import Tokenizer, Tokens
from audiotok.audio.blocks import join, split
from audiotok.runtime import runner
from tests.families import assert_close
from tests.helpers import (
    random_cuts,
    speechlike,
    use_blocks_of,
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


def test_segments_in_a_batch_equal_each_alone(checkpoint, tokenizer, monkeypatch):
    waveform, rate = speechlike(130 * tokenizer.spec.hop + 5), tokenizer.sample_rate
    options = {"segment": 12 / tokenizer.frame_rate, "overlap": 1 / tokenizer.frame_rate}
    tokens = tokenizer.encode(waveform, rate, **options)
    use_blocks_of(13 / tokenizer.frame_rate, monkeypatch)
    alone = Tokenizer.load(checkpoint, "cpu")
    np.testing.assert_array_equal(tokens.codes, alone.encode(waveform, rate, **options).codes)
    assert_close(torch.tensor(tokenizer.decode(tokens)), torch.tensor(alone.decode(tokens)))
