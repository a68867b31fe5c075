"""The commands, as a user or a script meets them."""

import io
import os
import pty
import select
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from audiotok import Tokens, __version__
from tests.helpers import COMMAND, MIMI_NAME, peak_megabytes, read_wav, shell, speechlike, write_wav

pytestmark = pytest.mark.usefixtures("tiny_default")


def test_encode_then_decode_restores_rate_and_length(cli):
    write_wav("in.flac", speechlike(50001), 44100)
    encoded = cli("encode", "in.flac", "a.tok", "--codebooks", 4)
    assert (encoded.out, encoded.err) == ("", f"a.tok: 1.13 s, {MIMI_NAME}, 4 codebooks, 0.25 kbit/s\n")
    assert cli("decode", "a.tok", "a.wav", "--quiet").err == ""
    decoded, rate = read_wav("a.wav")
    assert (decoded.shape, rate) == ((1, 50001), 44100)


def test_pipes_give_what_files_give(cli, clip):
    cli("encode", clip, "a.tok")
    cli("decode", "a.tok", "a.wav")
    tokens = shell("encode", "-", "-", data=clip.read_bytes()).stdout
    assert tokens == Path("a.tok").read_bytes()
    np.testing.assert_array_equal(
        read_wav(io.BytesIO(shell("decode", "-", "-", data=tokens).stdout))[0], read_wav("a.wav")[0]
    )
    array = shell("convert", "-", "-", "--format", "npy", data=tokens).stdout
    np.testing.assert_array_equal(np.load(io.BytesIO(array)), Tokens.load("a.tok").codes)
    piped = shell("roundtrip", "-", "-", data=clip.read_bytes())
    np.testing.assert_array_equal(read_wav(io.BytesIO(piped.stdout))[0], read_wav("a.wav")[0])
    assert b"SI-SDR" in piped.stderr


def test_a_closed_pipe_ends_quietly():
    np.save("long.npy", np.ones((8, 2000), np.int16))
    with subprocess.Popen(
        [*COMMAND, "decode", "long.npy", "-"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout.read(4) == b"RIFF"
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (1, b"")


def test_a_folder_is_mirrored_and_a_bad_file_costs_only_itself(cli, fails):
    names = [f"{folder}/clip.{index}" for folder in ("a", "b/c") for index in range(10)]
    for index, name in enumerate(names):
        write_wav(f"in/{name}.flac", speechlike(2000 + 700 * index, seed=index))
    bad = {"empty.wav": b"", "broken.flac": Path("in/a/clip.0.flac").read_bytes()[:30], "notes.wav": b"some text"}
    for name, data in {**bad, "a/._clip.0.flac": b"macOS", "a/clip.0.txt": b"words"}.items():
        Path("in", name).write_bytes(data)
    os.symlink("..", "in/a/circle")
    outcome = fails("encode", "in", "out", "--json")
    assert (outcome.status, outcome.json["done"], outcome.json["failed"]) == (1, 20, 3)
    assert {Path(file["input"]).name for file in outcome.json["files"] if "error" in file} == set(bad)
    assert sorted(map(str, Path("out").rglob("*.tok"))) == [f"out/{name}.tok" for name in names]
    cli("encode", "in/a/clip.3.flac", "alone.tok")
    assert Path("alone.tok").read_bytes() == Path("out/a/clip.3.tok").read_bytes()
    assert fails("encode", "in", "out", "--json").json["skipped"] == 20
    cli("decode", "out", "back", "--format", "flac")
    assert read_wav("back/b/c/clip.9.flac")[0].shape == (1, 2000 + 700 * 19)


def test_two_inputs_for_one_output_are_refused_before_any_work(fails):
    for name in ("in/a.wav", "in/x.wav", "in/x.flac"):
        write_wav(name, speechlike(500))
    fails("encode", "in", "out").refused("x.wav", "x.flac", "x.tok")
    assert not os.path.exists("out")


@pytest.mark.parametrize(
    ("arguments", "words", "status"),
    [
        (["encode", "absent.wav", "a.tok"], ["absent.wav", "No such file"], 1),
        (["encode", "in.wav", "a.mp3"], ["a.mp3", ".tok"], 2),
        (["encode", "in.wav", "a.npy", "--format", "tok"], ["a.npy", "disagrees"], 2),
        (["encode", "in.wav", "a.tok", "--codebooks", 9], ["1 to 8"], 2),
        (["encode", "in.wav", "a.tok", "--device", "gpu"], ["auto, cpu"], 2),
        (["encode", "in.wav", "in.wav/a.tok"], ["in.wav/a.tok"], 1),
        (["encode", "in.wav", ""], ["empty"], 2),
        (["encode", "in.wav", "-", "--json"], ["--json"], 2),
        (["encode", ".", "-"], ["folder"], 2),
        (["decode", "in.wav", "a.wav"], ["in.wav", "not a token file"], 1),
        (["decode", ".", "out"], ["no file", ".tok"], 1),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(fails, clip, arguments, words, status):
    fails(*arguments).refused(*words, status=status)
    assert os.listdir() == ["in.wav"]


@pytest.mark.parametrize("name", ["[bold]a[red].wav", "take12:30.wav", "100%d %s.wav", "café 東京.wav", "\udce9.wav"])
def test_names_stay_text(cli, clip, name):
    os.rename(clip, name)
    stem = name.removesuffix(".wav")
    shown = stem.replace("\udce9", "\\udce9")
    assert shown in cli("encode", name, f"{stem}.tok").err
    assert shown in cli("info", f"{stem}.tok").out
    assert cli("info", f"{stem}.tok", "--json").json["file"] == f"{stem}.tok"
    cli("decode", f"{stem}.tok", f"{stem}.flac")


def test_a_name_cannot_drive_the_terminal(fails):
    assert fails("info", "a\x1b[2J\n.tok").err == "error: a\\x1b[2J\\n.tok: No such file or directory\n"


def test_a_terminal_gets_a_bar_and_no_binary(clip):
    os.rename(clip, "[red]a.wav")
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    subprocess.run([*COMMAND, "encode", "[red]a.wav", "a.tok"], stderr=theirs, env=environment, check=True)
    drawn = os.read(ours, 1 << 16)
    assert b"encoding [red]a.wav" in drawn
    assert b"\x1b[?25l" not in drawn  # a stopped run would leave the cursor hidden
    assert subprocess.run([*COMMAND, "decode", "a.tok", "-"], stdout=theirs, stderr=theirs).returncode == 2
    assert b"is a terminal" in os.read(ours, 1 << 16)
    subprocess.run([*COMMAND, "info", ".", "--quiet"], stderr=theirs, env=environment, check=True)
    assert select.select([ours], [], [], 0)[0] == []


def test_info_and_models(cli, fails, clip):
    cli("encode", clip, "a.tok", "--channels", "split", "--segment", 0.8, "--overlap", 0.16)
    cli("encode", clip, "a.npy")
    tok, npy = cli("info", "a.tok", "a.npy", "--json").json
    assert (tok["shape"], tok["bitrate"], tok["segments"]) == ([1, 8, 18], 625, {"length": 19200, "stride": 15360})
    assert npy == {"file": "a.npy", "shape": [8, 16], "dtype": "int16"}
    mixed = fails("info", "a.tok", "in.wav")
    assert (mixed.status, "0.625 kbit/s" in mixed.out, "in.wav" in mixed.err) == (1, True, True)
    (mimi,) = (model for model in cli("models", "--json").json if model["name"] == "mimi")
    assert (mimi["default_codebooks"], mimi["codebooks"], mimi["bitrate"], mimi["installed"]) == (8, 32, 1100, False)
    assert "8 of 32" in cli("models").out
    assert cli("--version").out == f"audiotok {__version__}\n"


@pytest.mark.parametrize(
    "command", ["--help", "encode --help", "train --help", "models", "info a.tok", "convert a.tok a.npy"]
)
def test_light_commands_never_import_torch(cli, clip, command):
    cli("encode", clip, "a.tok")
    arguments = [sys.executable, "-X", "importtime", *COMMAND[1:], *command.split()]
    imported = {
        line.split()[-1]
        for line in subprocess.run(arguments, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "typer" in imported
    assert "torch" not in imported


def test_memory_is_flat_from_five_minutes_to_two_hours():
    minute, peaks = (speechlike(8000 * 60, 8000) * 32768).astype(np.int16), {}
    for minutes in (5, 120):
        write_wav("in.wav", np.tile(minute, minutes), 8000)
        peaks[minutes] = [
            peak_megabytes("encode", "in.wav", "a.tok", "-f"),
            peak_megabytes("decode", "a.tok", "a.wav", "-f"),
        ]
    assert (np.array(peaks[120]) < 1.2 * np.array(peaks[5])).all()
