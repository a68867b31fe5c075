"""`audiotok compare` without Whisper: its table, its JSON and its page."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from audiotok import AudiotokError
from audiotok.audio.progress import Progress
from audiotok.comparison import compare
from audiotok.corpus import Listener
from tests.corpora import put, write_containers
from tests.helpers import MIMI, contents, read_wav, shell, speechlike, write_corpus, write_wav

pytestmark = pytest.mark.usefixtures("tiny_default")

OPUS = ("--no-wer", "-m", "opus:12", "--jobs", 1)


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes most of a small comparison's time."""
    monkeypatch.setitem(sys.modules, "matplotlib", None)


def linked(folder):
    return set(re.findall(r'src="([^"]*)"', Path(folder, "index.html").read_text()))


def test_its_scores_are_those_of_roundtrip(cli):
    write_corpus("in", 2, samples=20000)
    ours, opus = cli("compare", "in", "-m", f"{MIMI}:3", *OPUS, "--json").json
    theirs = cli("roundtrip", "in", "--codebooks", 3, "--jobs", 1, "--json").json["mean"]
    for name in ("bitrate", "pesq", "stoi", "mel_distance", "si_sdr", "seconds"):
        assert ours[name] == pytest.approx(theirs[name], rel=1e-4)
    assert (ours["model"], ours["tokens_per_second"], ours["clips"], ours["wer"]) == (f"{MIMI}:3", 37.5, 2, None)
    assert (opus["bitrate"], opus["tokens_per_second"]) == (12000, None)
    for name in ("pesq", "stoi", "encode_speed", "decode_speed"):
        low, high = opus["intervals"][name]
        assert low < opus[name] < high
    assert os.listdir() == ["in"]


def test_a_bad_setting_costs_its_row_and_a_bad_clip_itself(fails):
    write_corpus("in", 2)
    put("in/empty.wav", "")
    bad = {"nothing": "--model takes", f"{MIMI}:99": "1 to 8", "opus:loud": "bitrate", "": "names no model"}
    outcome = fails("compare", "in", *(f"--model={each}" for each in bad), *OPUS, "--json")
    *failed, opus = outcome.json
    assert (outcome.status, opus["clips"], opus["failed"], opus["error"]) == (1, 2, 1, None)
    assert all(cause in row["error"] for row, cause in zip(failed, bad.values(), strict=True))
    assert [line.split(": ")[1] for line in outcome.err.splitlines()] == ["in/empty.wav", *bad]


def test_the_table(fails, clip):
    heading, opus, missing = fails("compare", clip, *OPUS, "-m", "nothing").out.splitlines()
    assert heading.split() == ["setting", "kbit/s", "tokens/s", "encode", "decode", "PESQ", "STOI", "WER", "%", "clips"]
    assert re.fullmatch(r"opus:12 +12 +- +[\d.]+x +[\d.]+x +\d\.\d\d +0\.\d\d\d +- +1", opus)
    assert missing.endswith("failed")


def test_corpora_and_their_reading_options(cli):
    write_containers("stored", files=2, clips=2)
    assert cli("compare", "stored", *OPUS, "--json").json[0]["transcripts"] == 4
    assert cli("compare", "stored", *OPUS, "--limit", 3, "--json").json[0]["clips"] == 3
    write_wav("wavs/a.wav", np.stack([speechlike(24000), -speechlike(24000)]))
    put("list.csv", "clip,onset,said\na.wav,0.75,hello\n")
    columns = ("--column", "path=clip", "--column", "start=onset", "--column", "text=said")
    (row,) = cli("compare", "list.csv", *OPUS, "--audio-root", "wavs", *columns, "--channel", 1, "--json").json
    assert (row["seconds"], row["transcripts"]) == (0.25, 1)
    put("wavs/a.txt", "hello")
    assert cli("compare", "wavs", *OPUS, "--sidecars", "--channel", 0, "--json").json[0]["transcripts"] == 1


def test_a_pipe(clip):
    assert json.loads(shell("compare", "-", *OPUS, "--json", data=clip.read_bytes()).stdout)[0]["clips"] == 1


def test_the_page_keeps_text_as_text_and_tells_no_path(fails, tmp_path):
    for folder in ("private/$x^$<b>", "private/other/$x^$<b>"):
        shutil.copytree(MIMI, folder)
    write_wav("private/<i>a&b.wav", speechlike(15000))
    put("list.jsonl", json.dumps({"id": "private/<i>a&b", "path": "private/<i>a&b.wav", "text": "<script>{{ 7 * 7 }}"}))
    models = (f"{tmp_path}/private/$x^$<b>", "private/other/$x^$<b>", f"{tmp_path}/private/gone", "private/typo")
    assert fails("compare", "list.jsonl", "out", *(f"-m{each}" for each in models), *OPUS).status == 1
    page = Path("out/index.html").read_text()
    for text in ("$x^$&lt;b&gt; (2)", "&lt;i&gt;a&amp;b", "&lt;script&gt;{{ 7 * 7 }}", "<b>gone</b> failed"):
        assert text in page
    assert not re.search("<script|<i>|//", page)
    files = contents("out")
    assert set(files) == {"index.html", *linked("out")}
    assert not [name for name, data in files.items() if b"private" in data or os.fsencode(tmp_path) in data]
    assert sorted(Path(name).suffix for name in linked("out")) == [".png"] * 4 + [".svg"] + [".wav"] * 4
    (source,) = Path("out").glob("*/*source*.wav")
    assert (read_wav(source)[0] == read_wav("private/<i>a&b.wav")[0]).all()


def test_an_earlier_page_is_kept_unless_a_new_one_may_and_can_replace_it(cli, fails, no_pictures):
    write_corpus("in", 3)
    cli("compare", "in", "in/out", *OPUS)
    put("in/out/audiotok-media/notes.txt", "mine")
    before = contents("in/out")
    fails("compare", "in", "in/out", *OPUS).refused("index.html", "--overwrite")
    fails("compare", min(Path("in/out").rglob("*.wav")), "in/out", *OPUS, "-f").refused("never replaced")
    assert fails("compare", "in", "in/out", "--no-wer", "-m", "nothing", "-f").status == 1
    assert contents("in/out") == before
    assert cli("compare", "in", "in/out", *OPUS, "--examples", 1, "-f", "--json").json[0]["clips"] == 3
    assert len(linked("in/out")) == 2
    assert set(contents("in/out")) == {"index.html", "audiotok-media/notes.txt", *linked("in/out")}


@pytest.mark.parametrize(
    ("arguments", "cause", "status"),
    [
        (["gone.wav", "out"], "No such file", 1),
        (["in.wav", "in.wav"], "folder", 2),
        (["in.wav", "-"], "folder", 2),
        (["in.wav", "page.html"], "folder", 2),
        (["in.wav", "in.wav/out"], "cannot be written", 1),
        (["in.wav", "out", "--device", "abacus"], "device", 2),
        (["in.wav", "out", "--whisper", "tiny"], "--whisper", 2),
        (["in.wav", "out", "--column", "text=said"], "'said'", 2),
    ],
)
def test_refusals(fails, clip, arguments, cause, status):
    fails("compare", *arguments, *OPUS).refused(cause, status=status)
    assert os.listdir() == ["in.wav"]


@pytest.mark.parametrize("waveform", [np.zeros(30000), np.full(1, 0.5)], ids=["silence", "one sample"])
def test_undefined_scores_are_null(cli, waveform):
    rows = cli("compare", write_wav("in.wav", waveform, 96000), "out", "--no-wer", "--json").json
    assert [(row["model"], row["pesq"], row["stoi"]) for row in rows] == [
        (str(MIMI), None, None),
        ("opus:12", None, None),
    ]
    assert {read_wav(path)[1] for path in Path("out").rglob("*.wav")} == {48000}


def test_without_the_extra_it_says_so_and_does_the_rest(cli, fails, clip, monkeypatch, no_pictures):
    for module in ("jiwer", "pesq"):
        monkeypatch.setitem(sys.modules, module, None)
    outcome = cli("compare", clip, "out", "-m", "opus:12", "--json")
    assert outcome.err.count("pip install '.[compare]'") == 3
    assert outcome.json[0]["mel_distance"] > 0
    assert len(linked("out")) == 2
    fails("compare", clip, "--whisper", "openai/whisper-tiny").refused("'.[compare]'")


def test_from_python_with_progress():
    class Bars(Progress):
        def start(self, label, total, unit):
            bars.append([label, total, 0])

        def advance(self, amount, unit, note=""):
            bars[-1][2] += amount

    bars = []
    write_corpus("in", 3)
    found = compare(Path("in"), models=["opus:6"], wer=False, jobs=2, listener=Listener(Bars()))
    assert (found.rows[0].bitrate, found.is_complete, found.page) == (6000, True, None)
    assert bars == [["sources", 3, 3], ["1/1 opus:6", 3, 3]]
    with pytest.raises(AudiotokError, match="no clip that can be read"):
        compare(write_wav("opposed.wav", np.stack([speechlike(9000), -speechlike(9000)])), wer=False)
