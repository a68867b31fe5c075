"""What `train` reads, caches and draws."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from audiotok.audio.progress import Progress
from audiotok.tokens.spec import CodecSpec
from audiotok.train.config import DataConfig, read_config, ready_configs
from audiotok.train.data import fingerprint
from audiotok.train.data.batches import Batches
from audiotok.train.data.corpus import Corpus
from audiotok.train.data.loader import drawn_ahead
from tests.helpers import (
    TINY,
    random_checkpoint,
    speechlike,
    write_wav,
)
from tests.recipes import config, listed, log, weights

pytestmark = pytest.mark.usefixtures("training_data")


def silence_the_end(path):
    """Edits a file in place, keeping its first 16 KiB, its size and its modification time."""
    status = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(1 << 14)
        file.write(bytes(status.st_size - (1 << 14)))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_audio_edited_past_its_start_is_read_again(cli, fails):
    options = ["--steps", 3, *config()]
    cli("train", "data", "old", "--cache", "cache", *options)
    for path in Path("data").rglob("*.wav"):
        silence_the_end(path)
    cli("train", "data", "cached", "--cache", "cache", *options)
    cli("train", "data", "uncached", *options)
    assert weights("cached") == weights("uncached") != weights("old")
    fails("train", "data", "old", *options).refused("audio files")


def test_a_copy_of_the_audio_on_another_machine_resumes(cli, monkeypatch):
    cli("train", "data", "out", "--steps", 2, *config())
    shutil.copytree("data", "copy", copy_function=shutil.copyfile)
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("config.json"))  # not even a folder
    assert "resuming after step 2" in cli("train", "copy", "out", "--steps", 3, *config()).err


def test_only_changed_files_are_hashed_again(monkeypatch):
    digest = fingerprint.audio_digest

    def hashed():
        read = []
        monkeypatch.setattr(fingerprint, "audio_digest", lambda clip: read.append(clip.source) or digest(clip))
        return fingerprint.fingerprint(listed("data"), 2, Progress()), sorted(read)

    monkeypatch.setattr(fingerprint, "_CLOCK_TICK_NS", 10**18)  # every file counts as just written
    first, read = hashed()
    assert len(read) == 6
    monkeypatch.setattr(fingerprint, "_CLOCK_TICK_NS", 0)
    assert hashed() == (first, read)
    assert hashed() == (first, [])
    silence_the_end("data/speaker0/0.wav")
    second, read = hashed()
    assert second != first
    assert read == ["data/speaker0/0.wav"]


STAGES = ["compact", "compact-refine", "compact-long", "compact-finish"]


@pytest.mark.parametrize("name", STAGES)
def test_the_built_in_models_stages_train_on_any_folder(cli, fails, name):
    options = ["--steps", 1, "--init", random_checkpoint("start", TINY["compact-fsq"] | {"hop": 128})]
    assert "by duration" in cli("train", "data", "out", "--config", name, *options).err
    assert log()[-1]["step"] == 1
    shutil.copy(ready_configs()[name], "mine.yaml")
    fails("train", "data", "other", "--config", "mine.yaml", *options).refused("under speech/Voice-Age")


@pytest.mark.parametrize("name", STAGES)
@pytest.mark.parametrize(("last", "expected"), [("sound", [0.3, 0.53, 0.14, 0.03]), ("other", None)])
def test_the_built_in_models_mix_holds_where_all_its_folders_are(name, last, expected):
    folders = ["speech/Voice-Age", "speech", "music", last]
    files = [f"{folder}/{index}.wav" for folder in folders for index in range(2)]
    for file in files:
        write_wav(f"mix/{file}", speechlike(2400))
    corpus = Corpus(listed("mix"), Path("cache/mix"), 24000, 1, Progress())
    batches = Batches(corpus, read_config(name).data, CodecSpec(24000, 24, (2,)), optional_shares=True)
    chances = np.diff(batches._cumulative, prepend=0)
    if expected:
        parents = np.array([os.path.dirname(excerpt.file) for excerpt in batches.training])
        assert [chances[parents == folder].sum() for folder in folders] == pytest.approx(expected)
    else:
        assert chances == pytest.approx([1 / 7] * 7)


def drawn(**shares):
    """Returns the spectra, in bins of 4 Hz, of clips drawn from recordings of a 1 kHz tone."""
    for name in "abc":
        write_wav(f"tone/{name}.wav", 0.1 * np.sin(2 * np.pi * np.arange(24000) / 24))
    corpus = Corpus(listed("tone"), Path("cache/tone"), 24000, 1, Progress())
    data = DataConfig(clips=40, clip_seconds=0.25, narrowband=0, mixed=0, silenced=0, **shares)
    audio = Batches(corpus, data, CodecSpec(24000, 24, (2,))).draw(np.random.default_rng(0)).audio
    assert (audio.shape, audio.dtype) == ((40, 6000), np.float32)
    return np.abs(np.fft.rfft(audio))


def test_clips_are_sped_up_and_slowed_down():
    assert set(drawn().argmax(axis=1)) == {250}
    hertz = 4 * drawn(sped=1).argmax(axis=1)
    assert 845 < hertz.min() < 900 and 1120 < hertz.max() < 1185


@pytest.mark.filterwarnings("ignore:.*(pin_memory|worker processes)")
def test_a_gpus_batches_are_those_of_a_cpu():
    corpus = Corpus(listed("data"), Path("cache/data"), 24000, 1, Progress())
    batches = Batches(corpus, DataConfig(clips=2, clip_seconds=0.1), CodecSpec(24000, 24, (2,)))
    groups = (SimpleNamespace(device=torch.device(name), rank=1) for name in ("cpu", "cuda"))
    loaders = [drawn_ahead(batches, 7, 3, group) for group in groups]
    for step in range(3, 8):
        expected = batches.draw(np.random.default_rng([7, step, 2])).audio
        assert all(np.array_equal(next(loader).audio, expected) for loader in loaders)
