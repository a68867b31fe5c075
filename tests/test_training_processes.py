"""`train` under torchrun and other launchers."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from audiotok import Tokenizer
from tests.recipes import TINY_ADVERSARY, config, held_out_losses, log

pytestmark = pytest.mark.usefixtures("training_data")


def test_two_processes_keep_one_model():
    """Each process saves its own weights at the end, to show that they stayed equal. Only one hashes the audio."""
    script = (
        "import os, torch; from audiotok.train import loop; from audiotok.cli import main\n"
        "save = loop._Run._save\n"
        "keep = lambda run: torch.save(run.trainer.model.tensors, os.environ['RANK'] + '.pt')\n"
        "loop._Run._save = lambda run: keep(run) or save(run)\n"
        "if os.environ['RANK'] != '0': loop.fingerprint = None\n"
        "main()"
    )
    Path("member.py").write_text(script)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    options = config("compact-rvq", adversarial=TINY_ADVERSARY)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    subprocess.run(
        [*launcher, "member.py", "train", "data", "out", "--steps", "30", *options],
        env=environment,
        check=True,
        timeout=300,
    )
    first, second = (torch.load(f"{rank}.pt") for rank in range(2))
    assert all(torch.equal(first[key], second[key]) for key in first)
    held_out = held_out_losses()
    assert (len(held_out), held_out[-1] < held_out[0]) == (3, True)
    assert Tokenizer.load("out", "cpu").default_codebooks == 3


LAUNCHER = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "70000", "RANK": "0", "WORLD_SIZE": "2"}  # no such port


@pytest.mark.parametrize("is_empty", [False, True], ids=["unset", "empty"])
@pytest.mark.parametrize("missing", LAUNCHER)
def test_part_of_a_launchers_variables_means_one_process(cli, monkeypatch, missing, is_empty):
    for name, value in (LAUNCHER | {missing: ""}).items():
        monkeypatch.setenv(name, value)
    if not is_empty:
        monkeypatch.delenv(missing)
    messages = cli("train", "data", "out", "--steps", 1, *config()).err
    assert log()[-1]["step"] == 1
    assert (f"one process: WORLD_SIZE is set, but not {missing}" in messages) == (missing != "WORLD_SIZE")


@pytest.mark.parametrize(
    ("name", "value", "status"), [("RANK", "2", 2), ("WORLD_SIZE", "two", 2), ("MASTER_PORT", "70000", 1)]
)
def test_a_launchers_bad_variable_is_named(fails, monkeypatch, name, value, status):
    for each in (LAUNCHER | {name: value}).items():
        monkeypatch.setenv(*each)
    fails("train", "data", "out", "--steps", 1, *config()).refused(name, status=status)
