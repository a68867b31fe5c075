"""Batches of tensors and push streams. tests/families compares them with single calls for every family."""

import numpy as np
import pytest
import torch

from audiotok import AudiotokError, Tokenizer, UsageError
from audiotok.audio.blocks import join, split
from tests.helpers import GOLDEN, MIMI, speechlike


def test_a_batch_may_be_a_list_or_a_tensor_at_any_rate(mimi):
    clips = [np.stack([speechlike(n, seed=n), speechlike(n)]) for n in (9000, 30000)]
    padded = torch.zeros(2, 2, 30000, dtype=torch.int16)
    for row, clip in zip(padded, clips, strict=True):
        row[:, : clip.shape[1]] = torch.tensor(clip * 32768)
    for rate in (24000, 44100):
        expected = [mimi.encode(clip, rate, codebooks=3).codes.tolist() for clip in clips]
        for waves, lengths in ((clips, None), (list(map(torch.tensor, clips)), None), (padded, [9000, 30000])):
            codes, frames = mimi.encode_batch(waves, rate, lengths, codebooks=3)
            assert [each[:, :count].tolist() for each, count in zip(codes, frames, strict=True)] == expected
    table = torch.nn.Embedding(32, 4)
    table(codes).sum().backward()  # autograd refuses a tensor that was made in inference mode
    assert table.weight.grad.any()
    assert mimi.decode_batch(codes)[1].tolist() == [codes.shape[2] * 1920] * 2


@pytest.mark.parametrize("case", ["mimi", "encodec-stereo-segments", "funcodec-freq", "nemo-mel-fullband"])
def test_a_batch_at_the_models_rate_never_becomes_numpy(monkeypatch, case):
    monkeypatch.setenv("AUDIOTOK_KERNELS", "plain")  # as on a GPU
    tokenizer, waves = Tokenizer.load(GOLDEN / case, "cpu"), torch.tensor(speechlike(60000)).view(2, -1)
    monkeypatch.setattr(torch.Tensor, "numpy", lambda *_: pytest.fail("left the device"))
    codes, frames = tokenizer.encode_batch(waves, tokenizer.sample_rate, [30000, 17001])
    assert tokenizer.decode_batch(codes, frames)[1].min() >= 17001


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda t: t.encode_batch([], 24000), "empty"),
        (lambda t: t.encode_batch(torch.zeros(50), 24000), r"\[clips, samples\]"),
        (lambda t: t.encode_batch(torch.zeros(2, 50), 24000, [50]), "`lengths` must be 2"),
        (lambda t: t.encode_batch(torch.zeros(2, 50), 24000, [1.0, 0.5]), "whole numbers"),
        (lambda t: t.encode_batch(torch.zeros(2, 50), 24000, [50, 51]), "clip 1: its length"),
        (lambda t: t.encode_batch([np.zeros(5), np.array([np.nan])], 24000), "clip 1: .*NaN"),
        (lambda t: t.decode_batch(torch.zeros(8, 5, dtype=int)), "clips, codebooks, frames"),
        (lambda t: t.decode_batch(torch.zeros(1, 9, 5, dtype=int)), "9 codebooks"),
        (lambda t: t.decode_batch(torch.tensor([[[1, 1]], [[1, 32]]])), "clip 1: frame 1, codebook 0"),
    ],
)
def test_bad_batches_are_refused(mimi, call, cause):
    with pytest.raises(AudiotokError, match=cause):
        call(mimi)


def test_a_bad_block_is_refused_before_any_stream_moves(mimi, clip):
    codes, streams = mimi.encode(clip).codes, [mimi.decoder(), mimi.decoder()]
    first, _ = mimi.push_all(streams, [codes[:, :5]] * 2)
    with pytest.raises(AudiotokError, match="stream 1: frame 5, codebook 0"):
        mimi.push_all(streams, [codes[:, 5:], codes[:, 5:] + 99])
    for rest in mimi.push_all(streams, [codes[:, 5:]] * 2):
        np.testing.assert_allclose(join([first, rest]), mimi.decode(codes, axes="kt"), atol=1e-4)
    for others in ([streams[0]] * 2, [streams[0], Tokenizer.load(MIMI, "cpu").decoder()]):
        with pytest.raises(UsageError):
            mimi.push_all(others, [codes, codes])


def test_an_error_that_shows_late_ends_only_its_stream(mimi):
    waveform, streams = speechlike(250_000), [mimi.encoder(24000), mimi.encoder(24000)]
    with pytest.raises(AudiotokError, match=r"stream 0: .*cancel"):
        mimi.push_all(streams, [np.stack([waveform, -waveform]), waveform])
    np.testing.assert_array_equal(streams[1].flush(), mimi.encode(waveform, 24000).codes)


def test_a_stream_may_be_empty_and_ends_with_its_flush(mimi):
    encoder, decoder = mimi.encoder(16000, codebooks=3), mimi.decoder(8000)
    assert [encoder.push([]).shape, encoder.push(np.zeros(5)).shape, encoder.flush().shape] == [(3, 0), (3, 0), (3, 1)]
    assert [decoder.push(np.zeros((8, 0), int)).shape, decoder.flush().shape, decoder.flush().shape] == [(1, 0)] * 3
    with pytest.raises(UsageError, match="has ended"):
        encoder.push(np.zeros(5))


def test_split_channels_stream_both_ways(mimi):
    stereo = np.stack([speechlike(20000, seed=1), speechlike(20000, seed=2)])
    codes = join(mimi.encode_stream(split(stereo, 3000), 24000, channels="split", live=True))
    np.testing.assert_array_equal(codes, mimi.encode(stereo, 24000, channels="split").codes)
    np.testing.assert_allclose(join(mimi.decode_stream(split(codes, 2))), mimi.decode(codes, axes="kt"), atol=1e-4)
