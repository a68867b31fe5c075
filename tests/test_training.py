"""`train`, on a tiny model and a few seconds of audio."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from audiotok import Tokenizer
from audiotok.core.progress import Progress
from audiotok.families import compact
from audiotok.nn.stream import State
from audiotok.train import losses
from audiotok.train.batches import Batches
from audiotok.train.config import DataConfig, TrainConfig
from audiotok.train.corpus import Corpus
from audiotok.train.trainer import Trainer
from tests.helpers import COMMAND, MIMI, speechlike, wait_until, write_corpus, write_wav


@pytest.fixture(autouse=True)
def data(isolated):
    write_corpus("data", 6, 9000)


def config(model="compact-fsq", **fields):
    recipe = {"data": {"clips": 4, "clip_seconds": 0.1}, "log_every": 5, "validate_every": 10, "precision": "float32"}
    Path("config.json").write_text(json.dumps({**recipe, "model": compact.FAMILY.tiny.get(model, {}), **fields}))
    return ["--config", "config.json", "--device", "cpu"]


def log(folder="out"):
    return [json.loads(line) for line in Path(folder, "log.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("model", compact.FAMILY.tiny)
def test_each_kind_of_model_learns_and_loads(cli, clip, model):
    Path("data/broken.wav").write_text("not audio")
    assert "broken.wav" in cli("train", "data", "out", "--steps", 60, *config(model)).err
    held_out = [line["held_out"]["loss"] for line in log() if "held_out" in line]
    assert (len(held_out), held_out[-1] < 0.9 * held_out[0]) == (6, True)
    assert cli("roundtrip", clip, "--model", "out", "--json").json["codebook_use"] > 0
    assert not Path("out/.training/audio").exists()


def test_bfloat16_learns_too(cli):
    cli("train", "data", "out", "--steps", 40, *config(precision="bfloat16"))
    steps = [line["loss"] for line in log() if "loss" in line]
    assert steps[-1] < steps[0]


def test_a_learned_codebook_is_used(cli):
    cli("train", "data", "out", "--steps", 80, *config("compact-rvq"))
    codes = Tokenizer.load("out", "cpu").encode(speechlike(48000), 24000).codes
    assert min(len(set(row)) for row in codes.tolist()) >= 0.75 * 16


@pytest.mark.parametrize("model", ["compact-fsq", "compact-rvq"])
def test_a_killed_run_resumes_to_the_same_weights(cli, model):
    arguments = ["--steps", "60", *config(model, save_every_seconds=0)]
    cli("train", "data", "unbroken", *arguments)
    with subprocess.Popen([*COMMAND, "train", "data", "out", *arguments], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: Path("out/log.jsonl").exists() and Path("out/log.jsonl").read_text().count("\n") >= 3)
        process.kill()
    assert "resuming" in cli("train", "data", "out", *arguments).err
    assert Path("out/model.safetensors").read_bytes() == Path("unbroken/model.safetensors").read_bytes()
    assert [line["step"] for line in log()] == [line["step"] for line in log("unbroken")]


def test_a_finished_run_is_left_alone_and_another_is_refused(cli, fails):
    cli("train", "data", "out", "--minutes", 0.005, *config())
    before = {path: path.stat().st_mtime_ns for path in Path("out").rglob("*") if path.is_file()}
    cli("train", "data", "out", "--minutes", 0.005, *config())
    fails("train", "data", "out", "--steps", 3, *config(seed=1)).refused("another config", "--overwrite")
    write_wav("data/new.wav", speechlike(3000))
    fails("train", "data", "out", "--steps", 3, *config()).refused("audio files")
    assert before == {path: path.stat().st_mtime_ns for path in Path("out").rglob("*") if path.is_file()}
    cli("train", "data", "out", "--steps", 3, *config(), "--overwrite")
    assert log()[-1]["step"] == 3


def test_init_starts_from_a_checkpoint_and_never_replaces_it(cli, fails):
    first = cli("train", "data", "first", "--steps", 60, *config(), "--json").json
    second = cli("train", "data", "second", "--steps", 1, "--init", "first", *config(None), "--json").json
    assert second["loss"] == pytest.approx(first["loss"], rel=0.05)
    fails("train", "data", "first", "--steps", 1, "--init", "first", *config(None), "-f").refused("never replaced")
    fails("train", "data", "third", "--init", MIMI, *config(None)).refused("compact family", status=2)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"learning_rate": 1}, "learning_rate is not supported"),
        ({"data": {"clips": 0}}, "data.clips"),
        ({"data": {"shares": {"music": 0.5}}}, "under music"),
        ({"optimiser": {"learning_rate": -1}}, "positive"),
    ],
)
def test_a_bad_config_is_refused(fails, fields, cause):
    fails("train", "data", "out", "--steps", 1, *config(**fields)).refused(cause)


def test_held_out_audio_is_never_drawn_and_shares_are_kept():
    levels = {"speech/a": 1, "speech/b": 2, "speech/c": 3, "music/d": 4, "music/e": 5}
    for name, tone in levels.items():
        write_wav(f"tones/{name}.wav", np.sin(np.arange(4800 * tone) * 2 * np.pi * tone / 24) / 2)
    corpus = Corpus(Path("tones"), [f"{name}.wav" for name in levels], Path("cache"), 24000, 1, Progress())
    plain = DataConfig(400, 0.1, {"music": 0.25}, quiet=0, narrowband=0, mixed=0, silenced=0)
    batches = Batches(corpus, plain, 24)
    drawn = np.abs(np.fft.rfft(batches.draw(np.random.default_rng(0)).audio)).argmax(axis=1) // 100
    assert (
        set(drawn)
        == set(levels.values()) - {levels[piece.file[:-4]] for piece in batches.held_out}
        != set(levels.values())
    )
    assert np.mean(drawn >= 4) == pytest.approx(0.25, abs=0.07)


def test_one_recording_is_enough(cli):
    write_wav("one/a.wav", speechlike(30000))
    cli("train", "one", "out", "--steps", 2, *config())
    assert os.path.exists("out/model.safetensors")


def test_the_written_out_gradient_is_the_true_one():
    frames = torch.randn(3, 16, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    for first in (0, 2):
        assert torch.autograd.gradcheck(
            lambda x, first=first: sum(each.sin() for each in losses._Spectrum.apply(x)[first:]),
            frames,
            check_undefined_grad=False,
        )


@pytest.mark.parametrize("model", ["compact-fsq", "compact-rvq"])
def test_training_quantizes_as_inference_does(model):
    recipe = TrainConfig(model=compact.FAMILY.tiny[model])
    quantizer, latents = (
        Trainer(recipe.new_model(), None, recipe, torch.device("cpu")).codec.quantizer,
        torch.randn(2, 9, 16),
    )
    trained = quantizer.straight_through(latents, torch.tensor([1, 3]), [])
    for clip, kept in enumerate([1, 3]):
        torch.testing.assert_close(
            trained[clip], quantizer.decode(quantizer.encode(latents, kept, State()), State())[clip]
        )
