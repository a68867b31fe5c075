"""Nothing is replaced unasked, and an output appears whole or not at all."""

import os
import resource
import signal
import stat
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from audiotok import AudiotokError, Tokens
from audiotok.core.files import Output
from tests.helpers import COMMAND, MIMI, default_interrupt, edited_checkpoint, shell, speechlike, wait_until, write_wav

pytestmark = pytest.mark.usefixtures("tiny_default")

COMMANDS = [
    ("encode", "in.wav", "out.tok"),
    ("encode", "in.wav", "out.npy"),
    ("decode", "in.tok", "out.wav"),
    ("decode", "in.tok", "out.flac"),
    ("convert", "in.tok", "out.npy"),
    ("roundtrip", "in.wav", "out.wav"),
]


@pytest.fixture(autouse=True)
def inputs(mimi, clip):
    mimi.encode(clip).save("in.tok")


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_a_current_output_is_skipped_and_any_other_is_kept(cli, fails, command):
    out = Path(command[2])
    cli(*command)
    current, before = out.read_bytes(), out.stat()
    cli(*command)
    assert (out.stat().st_ino, out.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    for other in (b"", b"my notes", current[:-9] + bytes([current[-9] ^ 1]) + current[-8:]):
        out.write_bytes(other)
        fails(*command).refused(out, "--overwrite")
        assert out.read_bytes() == other
    cli(*command, "--overwrite")
    assert out.read_bytes() == current


def test_changed_audio_or_settings_are_never_taken_as_done(cli, fails, clip):
    cli("encode", clip, "out.tok")
    other_window = edited_checkpoint(MIMI, "other", sliding_window=5)
    for change in (["--codebooks", 2], ["--channels", "split"], ["--segment", 1], ["--model", other_window]):
        fails("encode", clip, "out.tok", *change).refused("out.tok", "--overwrite")
    before = clip.stat()
    write_wav(clip, speechlike(30011, seed=1))
    os.utime(clip, ns=(before.st_atime_ns, before.st_mtime_ns))
    fails("encode", clip, "out.tok").refused("out.tok", "--overwrite")


def test_an_input_is_never_replaced_under_any_name(fails, clip):
    os.symlink(clip, "symbolic.wav")
    os.link(clip, "hard.wav")
    os.symlink(clip, "picture.png")
    model, original = edited_checkpoint(MIMI, "model"), clip.read_bytes()
    for target in (clip, "./in.wav", "symbolic.wav", "hard.wav", "."):
        fails("roundtrip", clip, target, "-f").refused("never replaced")
    fails("roundtrip", clip, "--plot", "picture.png", "-f").refused("never replaced")
    fails("encode", clip, model / "model.safetensors", "-f", "--model", model).refused("never replaced")
    with clip.open("rb") as redirected:
        assert b"never replaced" in shell("roundtrip", "-", clip, "-f", stdin=redirected, check=False).stderr
    assert clip.read_bytes() == original


def test_links_and_modes_are_respected(cli, clip):
    previous = os.umask(0o022)
    try:
        cli("encode", clip, "new/folder/a.tok")
    finally:
        os.umask(previous)
    assert stat.S_IMODE(os.stat("new/folder/a.tok").st_mode) == 0o644
    os.chmod("new/folder/a.tok", 0o600)
    os.symlink("new/folder/a.tok", "link.tok")
    cli("encode", clip, "link.tok", "-f", "--codebooks", 1)
    assert len(Tokens.load("new/folder/a.tok").codes) == 1
    assert stat.S_IMODE(os.stat("new/folder/a.tok").st_mode) == 0o600
    cli("decode", "in.tok", os.devnull)
    assert stat.S_ISCHR(os.stat(os.devnull).st_mode)


@pytest.mark.parametrize("command", [COMMANDS[0], *COMMANDS[2:4]], ids=" ".join)
def test_a_full_disk_keeps_the_old_file(command):
    Path(command[2]).write_bytes(b"old")
    done = shell(*command, "-f", check=False, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600)))
    assert (done.returncode, done.stderr.decode()) == (1, f"error: {command[2]}: File too large\n")
    assert Path(command[2]).read_bytes() == b"old"
    assert sorted(os.listdir()) == ["in.tok", "in.wav", command[2]]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_leaves_no_output_and_the_next_leaves_no_litter(cli, stop):
    np.save("long.npy", np.ones((8, 100_000), np.int16))
    arguments = [*COMMAND, "decode", "long.npy", "out/a.wav"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, preexec_fn=default_interrupt) as process:
        wait_until(lambda: any(path.stat().st_size > 1000 for path in Path().glob("out/.*")))
        process.send_signal(stop)
        assert (process.wait(60), process.stderr.read()) == (-stop, b"")
    assert len(os.listdir("out")) == (stop == signal.SIGKILL)
    assert not os.path.exists("out/a.wav")
    cli("decode", "in.tok", "out/a.wav")
    assert os.listdir("out") == ["a.wav"]


def test_ctrl_c_while_waiting_on_a_pipe_writes_nothing():
    data = write_wav("long.wav", speechlike(2_000_000)).read_bytes()
    arguments = [*COMMAND, "encode", "-", "out.tok"]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=default_interrupt
    ) as process:
        process.stdin.write(data[:3_000_000])  # returns only once most of it has been read
        process.stdin.flush()
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (-signal.SIGINT, b"")
    assert not os.path.exists("out.tok")


def test_two_writers_never_mix_their_bytes():
    with pytest.raises(AudiotokError, match="another process"), Output("a", overwrite=True).open() as first:
        first.write(b"first")
        Output("a", overwrite=True).write(b"second")
    assert Path("a").read_bytes() == b"second"
