import json
import logging
import os
import shutil
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from huggingface_hub.constants import HF_HOME

from audiotok import Tokenizer
from audiotok.cli.app import run
from audiotok.nn.kernels import conv1d, toom_cook
from audiotok.nn.kernels.onednn import tuned_kernels_work
from tests.helpers import MIMI, speechlike, write_corpus, write_wav


@pytest.fixture(scope="session", autouse=True)
def user_folders(tmp_path_factory):
    """Keeps fixtures that outlive a test out of the real home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("HF_HOME", HF_HOME)
        yield


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in its own folder and, unless it is for peers, can neither find nor download a model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AUDIOTOK_MODEL", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    state = tmp_path_factory.mktemp("state")
    if "mimi" in request.fixturenames:  # its path was recorded in the shared state folder
        shutil.copytree(os.environ["XDG_STATE_HOME"], state, dirs_exist_ok=True)
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    if not request.node.get_closest_marker("peers"):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    log = logging.getLogger("audiotok")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)

    def refused(self, *words, status=1):
        """One line, with all of these words, and nothing half written."""
        assert self.status == status, self.err
        (line,) = self.err.splitlines()
        assert line.startswith("error: ")
        for word in words:
            assert str(word) in line
        assert not [name for name in os.listdir() if name.endswith(".part")]


@pytest.fixture
def cli(capfd):
    """Runs a command in this process. Unless `check` is off, it must succeed."""

    def invoke(*arguments, check=True):
        capfd.readouterr()
        outcome = Outcome(run([str(argument) for argument in arguments]), *capfd.readouterr())
        assert not check or outcome.status == 0, outcome.err
        return outcome

    return invoke


@pytest.fixture
def fails(cli):
    return lambda *arguments: cli(*arguments, check=False)


@pytest.fixture
def tiny_default(isolated, monkeypatch):
    monkeypatch.setenv("AUDIOTOK_MODEL", str(MIMI))


@pytest.fixture(scope="session")
def mimi():
    """The golden Mimi: 24 kHz, hop 1920, 8 codebooks of 32."""
    return Tokenizer.load(MIMI, "cpu")


@pytest.fixture
def clip(isolated):
    return write_wav("in.wav", speechlike(30011))


@pytest.fixture
def force_method(monkeypatch):
    """Makes narrow convolutions take a method that only wide ones would. Returns a list that grows when one does."""
    built = []

    def force(method):
        if not tuned_kernels_work():
            pytest.skip("this CPU runs the plain kernels")

        def counted(original):
            return lambda *arguments: built.append(method) or original(*arguments)

        if method == "wide":
            monkeypatch.setattr(conv1d, "_WIDE", 0)
            monkeypatch.setattr(conv1d, "_ShiftedProducts", counted(conv1d._ShiftedProducts))
        else:
            monkeypatch.setattr(conv1d, "_GROUPED", 10**9 if method == "toom-cook grouped" else 0)
            monkeypatch.setattr(toom_cook, "best_form", partial(_form_as_if_wide, toom_cook.best_form))
            monkeypatch.setattr(conv1d.TunedConv1d, "_toom_cook", counted(conv1d.TunedConv1d._toom_cook))
        return built

    return force


def _form_as_if_wide(best_form, taps, inputs, outputs, points):
    return best_form(taps, 512, 512, points)


@pytest.fixture
def training_data(isolated):
    write_corpus("data", 6, 9000)
