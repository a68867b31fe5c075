"""Workers, shards, resuming, and what a corpus holds."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from audiotok import Tokens
from audiotok.corpus import EncodeOptions
from audiotok.corpus.jobs.encode import EncodeJob
from audiotok.corpus.sinks.file_store import FileStore
from audiotok.corpus.workers import cluster, model_cache
from audiotok.errors import ModelError
from audiotok.runtime.devices import choose_device
from audiotok.system import launcher
from audiotok.system.files import Output
from tests.helpers import (
    COMMAND,
    MIMI,
    contents,
    default_interrupt,
    edited_checkpoint,
    peak_megabytes,
    speechlike,
    wait_until,
    write_corpus,
    write_wav,
)

pytestmark = pytest.mark.usefixtures("tiny_default")


@pytest.mark.parametrize("model", ["compact", MIMI])
def test_jobs_and_shards_give_the_same_bytes(cli, model):
    write_corpus("in", 14)
    write_wav("in/long.wav", speechlike(300_000))
    cli("encode", "in", "one", "-m", model, "--jobs", 1)
    cli("encode", "in", "four", "-m", model, "--jobs", 4)
    done = [cli("encode", "in", "shards", "-m", model, "--shard", f"{i}/3", "--json").json["done"] for i in range(3)]
    assert (sum(done), min(done) > 0) == (15, True)
    assert contents("one") == contents("four") == contents("shards")
    cli("encode", "in/long.wav", "alone.tok", "-m", model)
    assert Path("alone.tok").read_bytes() == contents("one")["long.tok"]


def test_spawned_workers_give_what_forked_ones_do(cli, monkeypatch):
    write_corpus("in", 3)
    cli("encode", "in", "forked")
    monkeypatch.setattr("audiotok.corpus.workers.pools._CAN_FORK", False)
    cli("encode", "in", "spawned", "--jobs", 1)
    assert contents("forked") == contents("spawned")


def test_a_file_keeps_its_shard_as_others_come(cli):
    write_corpus("in", 8)
    cli("encode", "in", "before", "--shard", "1/2")
    write_corpus("in/0-first", 5)
    cli("encode", os.path.abspath("in"), "after", "--shard", "1/2")
    assert set(contents("before")) == {name for name in contents("after") if not name.startswith("0-first")}


@pytest.mark.parametrize(
    ("variables", "shard"),
    [
        ({"RANK": 3, "WORLD_SIZE": 4, "SLURM_PROCID": 0, "SLURM_NTASKS": 2}, (3, 4)),
        ({"SLURM_PROCID": 1, "SLURM_NTASKS": 2}, (1, 2)),
        (
            {
                "SLURM_PROCID": 1,
                "SLURM_NTASKS": 2,
                "SLURM_ARRAY_TASK_ID": 3,
                "SLURM_ARRAY_TASK_COUNT": 3,
                "SLURM_ARRAY_TASK_MIN": 1,
            },
            (5, 6),
        ),
    ],
)
def test_a_launcher_names_the_shard(cli, monkeypatch, variables, shard):
    write_corpus("in", 12)
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert launcher.launcher_shard() == shard
    cli("encode", "in", "auto", "--shard", "auto")
    cli("encode", "in", "given", "--shard", "{}/{}".format(*shard))
    assert contents("auto") == contents("given")


@pytest.mark.parametrize("shard", ["auto", "3/3", "1", "a/b", "0/0"])
def test_a_bad_shard_is_refused(fails, clip, shard):
    fails("encode", ".", "out", "--shard", shard).refused("--shard", status=2)


def test_local_ranks_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [str(choose_device("auto", rank)) for rank in (None, 0, 1, 2)] == ["cuda", "cuda:0", "cuda:1", "cuda:0"]
    assert str(choose_device("cpu", 1)) == "cpu"


def children(process):
    return Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_resumes_to_an_unbroken_ones_result(cli, stop):
    write_corpus("in", 150, 60_000)
    cli("encode", "in", "unbroken")
    with subprocess.Popen(
        [*COMMAND, "encode", "in", "out", "-j2"], stderr=subprocess.PIPE, preexec_fn=default_interrupt
    ) as process:
        wait_until(lambda: len(list(Path().glob("out/**/*.tok"))) >= 5)
        workers = children(process)
        process.send_signal(stop)
        assert (process.wait(60), process.stderr.read()) == (-stop, b"")
    wait_until(lambda: not any(map(is_running, workers)))
    finished = {path: path.stat().st_mtime_ns for path in Path("out").rglob("*.tok")}
    assert (len(workers), len(finished) < 150) == (2, True)
    assert cli("encode", "in", "out", "--json").json["skipped"] == len(finished)
    assert contents("out") == contents("unbroken")
    assert finished == {path: path.stat().st_mtime_ns for path in finished}


@pytest.mark.skipif(sys.platform != "linux", reason="needs forked workers")
def test_a_file_that_kills_its_worker_costs_only_itself(fails, monkeypatch):
    write_corpus("in", 30)
    write_wav("in/poison.wav", speechlike(3000))
    put = FileStore.put

    def dying(store, task, *rest):
        if task.clip.id == "poison":
            with Output(task.target, overwrite=False).open():
                os.kill(os.getpid(), signal.SIGKILL)
        return put(store, task, *rest)

    monkeypatch.setattr(FileStore, "put", dying)
    assert fails("encode", "in", "out", "--jobs", 2).status == 1
    (line,) = contents("out")["audiotok-report.jsonl"].splitlines()
    assert (json.loads(line)["id"], "died" in json.loads(line)["error"], len(contents("out"))) == ("poison", True, 31)
    monkeypatch.setattr(FileStore, "put", put)
    assert fails("encode", "in", "out").status == 0
    assert all(name.endswith(".tok") for name in contents("out"))


def test_a_ray_actor_refuses_other_weights_than_the_driver_loaded():
    driver = model_cache.ModelCache("cpu", "float32")
    driver.load(str(edited_checkpoint(MIMI, "model")))
    arguments = None, "cpu", ".", driver.last_load()
    job = EncodeJob(model="model", options=EncodeOptions())
    assert cluster._Actor(job, *arguments).models.load("model").name == driver.load("model").name
    edited_checkpoint(MIMI, "model", sliding_window=2)
    with pytest.raises(ModelError, match="has changed"):
        cluster._Actor(job, *arguments).models.load("model")


def test_one_error_stands_for_a_model_or_an_option_that_cannot_work(fails):
    write_corpus("in", 5)
    fails("encode", "in", "out", "--model", "absent").refused("model absent")
    fails("encode", "in", "out", "--codebooks", 9).refused("1 to 8", status=2)


@pytest.mark.parametrize(
    "command",
    [("encode", "in", "out"), ("encode", "in", "out", "--format", "npy", "-f"), ("decode", "tokens", "out")],
    ids=str,
)
def test_resuming_loads_no_model_but_notices_every_change(cli, fails, monkeypatch, command):
    write_corpus("in", 4)
    model = edited_checkpoint(MIMI, "model")
    monkeypatch.setenv("AUDIOTOK_MODEL", "model")
    cli("encode", "in", "tokens")
    cli(*command)
    with monkeypatch.context() as without_models:
        without_models.setattr(model_cache.ModelCache, "load", lambda *_: pytest.fail("loaded a model"))
        assert cli(*command, "--json").json["skipped"] == 4
    sources, outputs = (sorted(path for path in Path(folder).rglob("*") if path.is_file()) for folder in command[1:3])
    before = sources[0].stat()
    sources[0].write_bytes(sources[1].read_bytes())
    os.utime(sources[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    outputs[2].write_bytes(outputs[2].read_bytes()[:-2])
    assert fails(*command, "--json").json["skipped"] == 2
    edited_checkpoint(MIMI, model, sliding_window=2)
    assert fails(*command, "--json").json["skipped"] == 0


def test_without_the_journal_headers_prove_a_corpus_done_and_torch_stays_out(cli):
    write_corpus("in", 4)
    cli("encode", "in", "out", "-m", "compact")
    shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "audiotok"))
    arguments = [sys.executable, "-X", "importtime", *COMMAND[1:], "encode", "in", "out", "-m", "compact"]
    messages = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert "4 already up to date" in messages
    assert " torch\n" not in messages


def test_info_on_a_folder(cli, fails, mimi):
    header = mimi.encode(np.zeros(4 * 1920), 24000, codebooks=2).header
    Tokens(np.array([[0, 1, 2, 3], [5, 5, 5, 5]]), header).save("tokens/a.tok")
    Tokens(np.array([[4, 5, 6, 7], [5, 5, 5, 5]]), header).save("tokens/b/c.tok")
    facts = cli("info", "tokens", "--json").json
    assert (facts["clips"], facts["tokens"], facts["hours"]) == (2, 16, pytest.approx(0.64 / 3600))
    assert [(book["used"], book["use"], book["entropy"]) for book in facts["groups"][0]["codebooks"]] == [
        (8, 0.25, 3),
        (1, 1 / 32, 0),
    ]
    assert "3.00 of 5.00" in cli("info", "tokens").out
    mimi.encode(np.zeros(10), 24000).save("tokens/wider.tok")
    Path("tokens/bad.tok").write_text("x")
    outcome = fails("info", "tokens", "--json")
    assert (outcome.status, len(outcome.json["groups"]), len(outcome.json["failures"])) == (1, 2, 1)


def test_info_counts_huge_codebooks_in_little_memory(cli, clip):
    cli("encode", clip, "a.tok", "-m", "compact")
    cli("convert", "a.tok", "tokens/", "--to", "4x4^20")
    books = cli("info", "tokens", "--json").json["groups"][0]["codebooks"]
    assert [book["used"] for book in books] == [len(set(row)) for row in Tokens.load("tokens/a.tok").codes.tolist()]


def test_eight_workers_need_no_network_with_a_full_cache(cli, monkeypatch):
    write_corpus("in", 16)
    cache = Path(os.environ["HF_HUB_CACHE"], "models--some--codec")
    shutil.copytree(MIMI, cache / "snapshots" / ("c" * 40))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("made a request"))
    assert cli("encode", "in", "out", "--model", f"some/codec@{'c' * 40}", "--jobs", 8, "--json").json["done"] == 16


def test_one_long_file_among_short_ones_changes_neither_memory_nor_tokens():
    write_corpus("in", 200)
    alone = peak_megabytes("encode", "in", "alone")
    write_wav("in/long.wav", np.tile(speechlike(8000 * 60, 8000), 30), 8000)
    assert peak_megabytes("encode", "in", "together") < 1.2 * alone
    assert contents("alone").items() < contents("together").items()
