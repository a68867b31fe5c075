"""`--live`, through real pipes: each answer must come before more input does."""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from audiotok import Tokens
from audiotok.runtime.runner import Runner
from tests.helpers import MIMI, read_wav, speechlike, write_wav

HOP = 1920
FRAMES = 6
pytestmark = pytest.mark.usefixtures("tiny_default")


@pytest.fixture
def pcm(cli):
    """The samples of in.wav. Its tokens are in.tok, and their audio is expected.wav."""
    write_wav("in.wav", speechlike(FRAMES * HOP), 24000)
    cli("encode", "in.wav", "in.tok")
    cli("decode", "in.tok", "expected.wav")
    return Path("in.wav").read_bytes()[-2 * FRAMES * HOP :]


@contextmanager
def running(*arguments):
    command = [sys.executable, "-m", "audiotok", *map(str, arguments), "--live", "-m", str(MIMI)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield process
        finally:
            process.kill()


def answer(process, is_whole):
    data = b""
    while not is_whole(data):
        assert select.select([process.stdout], [], [], 60)[0], "no answer came"
        part = os.read(process.stdout.fileno(), 1 << 16)
        assert part, "the command ended"
        data += part
    return data


def assert_close(samples):
    np.testing.assert_allclose(np.ravel(samples), read_wav("expected.wav")[0].ravel(), atol=1.5 / 32768)


def test_encode_answers_each_frame(pcm):
    with running("encode", "-", "-") as process:
        process.stdin.write(Path("in.wav").read_bytes()[: -len(pcm)])
        for frame, codes in enumerate(Tokens.load("in.tok").codes.T):
            process.stdin.write(pcm[2 * HOP * frame : 2 * HOP * (frame + 1)])
            assert json.loads(answer(process, lambda data: data.endswith(b"\n"))) == codes.tolist()
        process.stdin.close()
        assert (process.stdout.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("options", [(), ("--raw", 24000, "--template", "<{}>", "-k", 8)])
def test_decode_answers_each_frame(pcm, options):
    heard = b""
    with running("decode", "-", "-", *options) as process:
        for codes in Tokens.load("in.tok").codes.T.tolist():
            process.stdin.write(("Hm " + "".join(f"<{code}>" for code in codes) if options else f"{codes}\n").encode())
            heard += answer(process, lambda data: len(data.rpartition(b"data\xff\xff\xff\xff")[2]) >= 2 * HOP)
        process.stdin.close()
        assert (process.stdout.read(), process.wait()) == (b"", 0)
    assert heard.startswith(b"RIFF") == (not options)
    assert_close(np.frombuffer(heard[-2 * FRAMES * HOP :], "<i2") / 32768)


@pytest.mark.parametrize("options", [(), ("--axes", "flat", "-k", 8, "--start-id", 40)])
def test_lines_that_arrive_together_are_decoded_together(cli, pcm, monkeypatch, options):
    frames, compute = [], Runner._compute
    cli("encode", "in.wav", "lines.txt", "--live", *options)
    monkeypatch.setattr(Runner, "_compute", lambda *given: frames.append(given[2].shape[1]) or compute(*given))
    cli("decode", "lines.txt", "out.wav", "--live", *options)
    assert max(frames) == FRAMES
    assert_close(read_wav("out.wav")[0])


@pytest.mark.parametrize("last", ["Done.", '{"done": true}', "[99,0,0,0,0,0,0,0]", '["a"]'])
def test_the_frames_before_a_bad_line_are_heard(pcm, last):
    lines = [*Tokens.load("in.tok").codes.T.tolist(), last]
    with running("decode", "-", "-", "--raw", 24000) as process:
        heard, _ = process.communicate("".join(f"{line}\n" for line in lines).encode())
    assert process.returncode == 1
    assert_close(np.frombuffer(heard, "<i2") / 32768)


def test_ctrl_c_keeps_the_recording(pcm):
    with running("encode", "-", "kept.tok", "--raw", 24000) as process:
        process.stdin.write(pcm * 12)  # more than a pipe holds, so the command is reading when this returns
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    kept = Tokens.load("kept.tok")
    assert kept.header.source.samples == 12 * FRAMES * HOP
    assert np.array_equal(kept.codes[:, :FRAMES], Tokens.load("in.tok").codes)


ARRANGEMENTS = [
    ("--axes", "tk", "--offsets", "100,132,...", "--start-id", 1, "--end-id", 2),
    ("--axes", "flat", "-k", 8, "--offsets", "100,132,...", "--start-id", 1, "--end-id", 2),
    ("--template", "<|s_{}|>", "-k", 8, "--start-text", "<go>", "--end-text", "<stop>"),
    ("--axes", "tk", "--text-column", "9"),
]


@pytest.mark.parametrize("options", ARRANGEMENTS)
def test_arranged_frames_are_those_of_convert_and_decode_again(cli, pcm, options):
    cli("encode", "in.wav", "live.txt", "--live", *options)
    text = Path("live.txt").read_text()
    if "--template" in options:
        assert text == cli("convert", "in.tok", "-", *options).out
    else:
        cli("convert", "in.tok", "ids.npy", *options)
        assert sum(map(json.loads, text.splitlines()), []) == np.load("ids.npy").ravel().tolist()  # noqa: RUF017
    cli("decode", "live.txt", "out.wav", "--live", *options)
    assert_close(read_wav("out.wav")[0])


def test_delays_are_undone_in_a_field_of_each_line(cli, pcm):
    options = ("--axes", "tk", "--delays", "0,1,...", "--pad-id", 32)
    cli("convert", "in.tok", "ids.npy", *options)
    Path("lines").write_text("".join(json.dumps({"n": 0, "new": row}) + "\n" for row in np.load("ids.npy").tolist()))
    cli("decode", "lines", "out.wav", "--live", "--key", "new", *options)
    assert_close(read_wav("out.wav")[0])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["no frame"]),
        ("[1,2]\nhello\n", ["line 2"]),
        ("[1,2]\n[1,2]\n[1,99]\n", ["frame 2", "--repair"]),
        ("[[1],[1,2]]", ["unequal"]),
    ],
)
def test_bad_lines_are_refused(fails, text, words):
    Path("lines").write_text(text)
    fails("decode", "lines", "out.wav", "--live").refused("lines", *words)
    assert not Path("out.wav").exists()


def test_what_cannot_be_live_is_refused_first(fails, pcm):
    fails("encode", "in.wav", "in.tok", "--live").refused("in.tok", "--overwrite")
    fails("encode", "in.wav", "-", "--live", "--delays", "0,1,...", "--pad-id", 32).refused("delays", status=2)
    fails("encode", "in.wav", "a.tok", "--raw", 16000).refused("--live", status=2)
    assert fails("decode", "in.tok", "out.wav", "--live", "--start", 1).status == 2
