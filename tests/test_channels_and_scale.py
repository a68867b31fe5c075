"""Recordings whose channels or scale would give a wrong result without a word."""

import numpy as np
import pytest

from audiotok import AudiotokError, Tokens
from tests.helpers import read_wav, write_wav
from tests.test_audio import CLEAN
from tests.test_damaged_audio import LONG

pytestmark = pytest.mark.usefixtures("tiny_default")


@pytest.mark.parametrize("command", [["encode", "in.wav", "a.tok"], ["roundtrip", "in.wav"]])
@pytest.mark.parametrize("gains", [(1, -1), (1, -0.8), (1, 1, -1, -1)])
def test_channels_that_cancel_fail(fails, command, gains):
    write_wav("in.wav", np.outer(gains, CLEAN / 2))
    fails(*command).refused("in.wav", "--channel 0", "--channels split")


def test_channels_that_cancel_in_part_of_a_recording_fail(mimi):
    stereo = np.tile(LONG, (2, 4))
    stereo[1, 200_000:] *= -1
    with pytest.raises(AudiotokError, match="from 20 s on"):
        mimi.encode(stereo, 16000)


@pytest.mark.parametrize(
    "stereo",
    [
        np.outer([1, -0.4], CLEAN),
        np.outer([1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], CLEAN),
        np.outer([1, -1], CLEAN * 1e-4),
        np.stack([CLEAN / 100 + 0.3, CLEAN / 100 - 0.3]),
        np.zeros((2, 9000)),
    ],
    ids=["wide", "one of many", "noise floor", "offsets", "silence"],
)
def test_channels_that_leave_their_sound_are_averaged(mimi, stereo):
    assert mimi.encode(stereo, 24000).header.source.channels == len(stereo)


def test_one_channel_can_be_taken(cli, fails, mimi):
    write_wav("in.wav", np.stack([CLEAN, -CLEAN]))
    cli("encode", "in.wav", "a.tok", "--channel", 1)
    np.testing.assert_array_equal(Tokens.load("a.tok").codes, mimi.encode(-CLEAN, 24000).codes)
    assert cli("encode", "in.wav", "a.tok", "--channel", 1, "--json").json["skipped"] == 1
    fails("encode", "in.wav", "a.tok", "--channel", 0).refused("already exists")
    fails("encode", "in.wav", "b.tok", "--channel", 2).refused("in.wav", "no channel 2")
    facts = cli("info", "a.tok", "--json").json
    assert (facts["channel"], facts["format"]) == (1, 2)
    cli("decode", "a.tok", "a.wav")
    cli("roundtrip", "in.wav", "b.wav", "--channel", 1)
    np.testing.assert_array_equal(read_wav("b.wav")[0], read_wav("a.wav")[0])
    assert mimi.encode(CLEAN, 24000).describe()["format"] == 1


@pytest.mark.parametrize("scale", [32768, 2**23, 2**31, 128])
def test_floats_at_an_integers_scale_fail(fails, mimi, scale):
    write_wav("in.wav", CLEAN * scale, subtype="FLOAT")
    fails("encode", "in.wav", "a.tok").refused("in.wav", "full scale is 1")
    with pytest.raises(AudiotokError, match="32768"):
        mimi.encode(CLEAN * scale, 24000)


def test_other_wrong_scales_fail_and_hot_recordings_do_not(mimi):
    with pytest.raises(AudiotokError, match="32768"):
        mimi.encode(np.rint(CLEAN * 40), 24000)  # a very quiet recording
    with pytest.raises(AudiotokError, match="int16"):
        mimi.encode((CLEAN * 32768).astype(np.int32), 24000)
    assert mimi.encode(CLEAN * 20, 24000).codes.shape == (8, 25)
