"""Straight to shards: the same rows however the work is spread, and never a part taken for the whole."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

from audiotok import AudiotokError, Tokens, corpus
from audiotok.audio import spans
from audiotok.corpus.jobs.encode import EncodeJob
from audiotok.corpus.sinks.shard_set import ShardSet
from audiotok.system import files, launcher
from tests.corpora import flac, put, report, shard_rows, tar_bytes, write_containers
from tests.helpers import COMMAND, TINY, contents, peak_megabytes, speechlike, wait_until, write_corpus, write_wav

pytestmark = pytest.mark.usefixtures("tiny_default")
KINDS = pytest.mark.parametrize("kind", ["parquet", "webdataset"])
PARQUET = ("--format", "parquet")


def forget_the_journal():
    shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "audiotok", "finished"))


@KINDS
def test_jobs_ranks_and_packing_give_the_same_rows(cli, fails, kind):
    write_containers("in")
    options = ["--format", kind, "--clips", 3]
    cli("encode", "in", "one", *options, "--jobs", 1)
    cli("encode", "in", "four", *options, "--jobs", 4)
    for rank in range(3):
        if rank:
            fails("info", "ranks").refused("unfinished")
        assert f"part {rank}/3: 4 written" in cli("encode", "in", "ranks", *options, "--shard", f"{rank}/3").err
    assert contents("one") == contents("four") == contents("ranks")
    assert {row["id"]: row["text"] for row in shard_rows("one")} == {f"c{n}": f"t{n}" for n in range(12)}
    cli("encode", "in", "tokens")
    cli("pack", "tokens", "packed", *options)
    cli("encode", "in", name := "single/out." + {"parquet": "parquet", "webdataset": "tar"}[kind])
    assert os.path.isfile(name)
    assert shard_rows("packed") == shard_rows("single") == shard_rows("one")
    assert next(iter(DataLoader(shard_rows("one"), batch_size=2)))["id"] == ["c0", "c1"]
    min(Path("one").iterdir()).unlink()
    fails("decode", "one", "heard").refused("unfinished")


def test_a_killed_run_resumes_on_another_machine(cli, fails, monkeypatch):
    write_containers("in", 2, 30, 60_000)
    options = [*PARQUET, "--clips", "2"]
    cli("encode", "in", "unbroken", *options)
    with subprocess.Popen([*COMMAND, "encode", "in", "out", *options, "-j1"]) as process:
        wait_until(lambda: list(Path().glob("out/*.parquet")))
        process.kill()
    fails("info", "out").refused("unfinished")
    finished = {path: path.stat().st_mtime_ns for path in Path("out").glob("*.parquet")}
    shutil.copytree("in", "copy", copy_function=shutil.copyfile)
    assert cli("encode", "copy", "out", *options, "--json").json["skipped"] == 2 * len(finished)
    assert shard_rows("out") == shard_rows("unbroken")
    assert contents("out").keys() == contents("unbroken").keys()
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    monkeypatch.setattr("audiotok.corpus.sources.lister.read_audio_tar", lambda *_: pytest.fail("read it again"))
    assert cli("encode", "in", "unbroken", *options, "--json").json["skipped"] == 60


@KINDS
def test_changes_are_never_taken_as_done_and_growth_needs_no_overwrite(cli, fails, kind):
    write_corpus("in", 3)
    command = ["encode", "in", "out", "--format", kind, "--clips", 2]
    cli(*command)
    fails(*command, "-k", 2).refused("--overwrite")
    write_wav("in/z.wav", speechlike(3000))
    assert cli(*command, "--json").json["done"] == 1
    write_wav("in/z.wav", speechlike(4000))
    fails(*command).refused("shard-00001", "--overwrite")
    assert cli(*command, "-f", "--json").json["done"] == 1
    shutil.rmtree("in/speaker2")
    os.remove("in/z.wav")
    cli(*command, "-f")
    assert cli("info", "out", "--json").json["clips"] == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs forked workers")
@KINDS
def test_a_bad_clip_costs_only_itself_and_is_tried_again(cli, fails, monkeypatch, kind):
    put("in.tar", tar_bytes({"a.flac": flac(0), "poison.flac": flac(1), "C:\\x.flac": flac(2), "z.wav": b"text"}))
    command = ["encode", "in.tar", "out", "--format", kind, "--clips", 3, "--json"]
    run = EncodeJob.run

    def dying(job, opened, *rest):
        if opened.clip.id == "poison":
            os.kill(os.getpid(), signal.SIGKILL)
        return run(job, opened, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(EncodeJob, "run", dying)
        assert fails(*command).json["failed"] == 3
    again = fails(*command).json
    assert (again["done"], again["skipped"], [line["id"] for line in report()]) == (1, 1, ["C:\\x", "z"])
    assert cli("info", "out", "--json").json["clips"] == 2


def test_a_cut_tar_leaves_the_set_unfinished(fails):
    write_containers("in")
    os.truncate("in/2.tar", 2048 + 3 * 4096)
    assert "cut short" in fails("encode", "in", "out", *PARQUET).err
    fails("info", "out").refused("unfinished")


def test_long_clips_start_another_shard(cli, monkeypatch):
    write_corpus("in", 3)
    monkeypatch.setattr("audiotok.corpus.sinks.shards._SHARD_BYTES", 1)
    assert len(cli("encode", "in", "out", *PARQUET, "--json").json["shards"]) == 3
    assert cli("info", "out", "--json").json["clips"] == 3


def test_a_stopped_repack_is_refused_and_another_format_replaces_the_set(cli, fails, monkeypatch):
    write_corpus("in", 5)
    cli("encode", "in", "tokens")
    cli("pack", "tokens", "shards", "--clips", 2)
    os.remove("tokens/speaker0/0.tok")
    write = ShardSet.write

    def stopping(*arguments):
        write(*arguments)
        raise AudiotokError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(ShardSet, "write", stopping)
        fails("pack", "tokens", "shards", "--clips", 2, "-f").refused("stopped")
    fails("convert", "shards", "back").refused("unfinished")
    fails("pack", "tokens", "shards", "--format", "webdataset").refused("--overwrite")
    cli("pack", "tokens", "shards", "--format", "webdataset", "-f")
    assert os.listdir("shards") == ["shard-00000.tar"]


def test_old_tokens_of_failed_inputs_are_not_packed_and_orphans_are_pruned(cli, fails):
    write_corpus("in", 4)
    cli("encode", "in", "tokens")
    put("in/speaker0/0.wav", "broken")
    os.remove("in/speaker1/1.wav")
    put("tokens/notes.tok", "not tokens")
    assert fails("encode", "in", "tokens", "--json").json["orphans"] == 2
    assert fails("encode", "in", "tokens", "--prune", "--shard", "0/2", "--json").json["pruned"] == 1
    os.remove("tokens/notes.tok")
    assert "now fail" in cli("pack", "tokens", "shards").err
    assert [row["id"] for row in shard_rows("shards")] == ["speaker0/3", "speaker2/2"]


def test_another_runs_file_is_never_taken_as_done(cli, fails, mimi, monkeypatch):
    write_corpus("in", 1)
    other = b"".join(mimi.encode("in/speaker0/0.wav", codebooks=2).parts())
    replace = os.replace

    def overtaken(draft, target):
        replace(draft, target)
        if str(target).endswith(".tok"):
            put("other", other)
            replace("other", target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", overtaken)
        cli("encode", "in", "out")
    assert fails("encode", "in", "out", "--json").json["failed"] == 1


def test_a_shuffled_manifest_resumes_in_linear_time_and_keeps_its_report(cli, monkeypatch):
    for name in range(4):
        write_wav(f"{name}.wav", speechlike(24000, seed=name))
    put("m.csv", "path,start,duration\n" + "".join(f"{n}.wav,{at},0.3\n" for at in (0.1, 0.5, 0.9) for n in range(4)))
    cli("encode", "m.csv", "out")
    first = [(line["id"], line["warnings"]) for line in report()]
    forget_the_journal()

    def noted(file):
        with open("hashed", "a") as names:
            print(file.name, file=names)
        return files.file_digest(file)

    monkeypatch.setattr(spans, "file_digest", noted)
    assert cli("encode", "m.csv", "out", "--jobs", 1, "--json").json["skipped"] == 12
    assert len(Path("hashed").read_text().split()) == len(first) == 4
    assert [(line["id"], line["warnings"]) for line in report()] == first


@pytest.mark.parametrize("source", ["m.txt", "in"])
def test_a_rank_touches_only_its_own_inputs(cli, monkeypatch, source):
    write_containers("in")
    put("m.txt", "".join(f"{write_wav(f'{n}.wav', speechlike(3000))}\n" for n in range(3)))
    touched = set()
    stat = os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: touched.add(str(path)) or stat(path, **options))
    cli("encode", source, "out", *PARQUET, "--clips", 1, "--shard", "1/3")
    inputs = {"0.wav", "1.wav", "2.wav", "in/0.tar", "in/1.parquet", "in/2.tar"}
    assert touched & inputs == {"1.wav" if source == "m.txt" else "in/1.parquet"}


def test_a_batch_script_is_one_task_and_a_container_has_its_quota(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setenv("SLURM_NTASKS", "8")
    assert launcher.launcher_shard() == (0, 1)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert launcher.launcher_shard() == (0, 4)
    put("cgroup/cpu/cpu.cfs_quota_us", "300000\n")
    put("cgroup/cpu/cpu.cfs_period_us", "100000\n")
    monkeypatch.setattr(launcher, "_CGROUP", Path("cgroup"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert launcher.usable_cores() == 3


def test_python_has_the_commands_protections():
    write_corpus("in", 2)
    assert corpus.encode(Path("in"), Path("tokens"), codebooks=2).done == 2
    assert "`overwrite=True`" in corpus.encode("in", "tokens").failures[0].error
    with pytest.raises(AudiotokError, match="never replaced"):
        corpus.convert("tokens", "tokens", overwrite=True)
    with pytest.raises(TypeError, match="overwite"):
        corpus.pack("tokens", "shards", overwite=True)
    assert sum(corpus.convert("tokens", "codecs.txt", shard=f"{rank}/2").done for rank in range(2)) == 2
    assert len(Tokens.load("tokens/speaker0/0.tok").codes) == 2


def test_train_takes_what_encode_does(cli):
    write_containers("in", 2, 2, 6000)
    put("recipe.json", json.dumps({"model": TINY["compact-fsq"], "data": {"clips": 2, "clip_seconds": 0.2}}))
    cli("train", "in", "model", "--config", "recipe.json", "--steps", 1)
    assert os.path.exists("model/model.safetensors")


@pytest.mark.peers
def test_under_torchrun_a_bad_file_stops_no_other_rank():
    write_corpus("in", 1)
    put("m.txt", "gone.wav\nin/speaker0/0.wav\n")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*launch, *COMMAND[1:], "encode", "m.txt", "out", *PARQUET, "--clips", "1", "--shard", "auto"]
    assert subprocess.run(command, capture_output=True, timeout=300).returncode == 1
    assert [row["id"] for row in shard_rows("out")] == ["in/speaker0/0"]


@pytest.mark.peers
def test_memory_does_not_grow_with_a_manifests_lines():
    peaks = []
    for lines in (100_000, 600_000):
        put("m.jsonl", "".join(f'{{"path": "wavs/{n}.wav", "text": "line {n}"}}\n' for n in range(lines)))
        peaks.append(peak_megabytes("encode", "m.jsonl", "out", *PARQUET, "--shard", "999/1000"))
    assert (peaks[1] - peaks[0]) * 2**20 / 500_000 < 50
