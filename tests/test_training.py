"""`train`, on a tiny model and a few seconds of audio."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from audiotok import AudiotokError, Tokenizer
from audiotok.audio.progress import Progress
from audiotok.checkpoints.loading import load_model
from audiotok.families import compact
from audiotok.nn.state import State
from audiotok.tokens.spec import CodecSpec
from audiotok.train.config import DataConfig, SpeakerConfig
from audiotok.train.data.batches import Batches
from audiotok.train.data.corpus import Corpus
from audiotok.train.losses.auxiliary import SpeakerConsistency
from audiotok.train.losses.speaker import SpeakerEncoder
from audiotok.train.trainer import Trainer
from tests.helpers import (
    COMMAND,
    GOLDEN,
    MIMI,
    TINY,
    random_checkpoint,
    speechlike,
    wait_until,
    write_wav,
)
from tests.recipes import READY, TINY_ADVERSARY, config, held_out_losses, listed, log, shrunk, weights

pytestmark = pytest.mark.usefixtures("training_data")


@pytest.mark.parametrize("model", compact.FAMILY.tiny)
def test_each_kind_of_model_learns_and_loads(cli, clip, model):
    Path("data/broken.wav").write_text("not audio")
    assert "broken.wav" in cli("train", "data", "out", "--steps", 60, *config(model)).err
    held_out = held_out_losses()
    assert (len(held_out), held_out[-1] < 0.9 * held_out[0]) == (6, True)
    tokens = Tokenizer.load("out", "cpu").encode(clip)
    used = np.array([len(np.unique(row)) for row in tokens.codes])
    sizes = np.array(tokens.header.codebook_sizes)
    assert all(used > np.sqrt(sizes))  # ids for over half of each codebook's bits; a collapsed one still uses one id
    assert cli("roundtrip", clip, "--model", "out", "--json").json["codebook_use"] == pytest.approx(
        np.mean(used / sizes)
    )
    assert not Path("out/.training/audio").exists()


def test_bfloat16_learns_too(cli):
    cli("train", "data", "out", "--steps", 40, *config(precision="bfloat16"))
    steps = [line["loss"] for line in log() if "loss" in line]
    assert steps[-1] < steps[0]


def test_learned_codebooks_are_used(cli):
    cli("train", "data", "out", "--steps", 120, *config("compact-rvq"))
    cli("encode", "data", "tokens", "--model", "out")
    assert min(book["use"] for book in cli("info", "tokens", "--json").json["groups"][0]["codebooks"]) >= 0.9


@pytest.mark.parametrize("model", ["compact-fsq", "compact-rvq"])
def test_a_killed_run_resumes_to_the_same_weights(cli, model):
    arguments = ["--steps", "60", *config(model, save_every_seconds=0, adversarial=TINY_ADVERSARY)]
    cli("train", "data", "unbroken", *arguments)
    with subprocess.Popen([*COMMAND, "train", "data", "out", *arguments], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: Path("out/log.jsonl").exists() and Path("out/log.jsonl").read_text().count("\n") >= 4)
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
    fails("train", "data", "third", *config(freeze_encoder=True)).refused("--init", status=2)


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
    corpus = Corpus(listed("tones"), Path("cache/tones"), 24000, 1, Progress())
    plain = DataConfig(400, 0.1, {"music": 0.25}, quiet=0, narrowband=0, mixed=0, silenced=0)
    batches = Batches(corpus, plain, CodecSpec(24000, 24, (2,)))
    drawn = np.abs(np.fft.rfft(batches.draw(np.random.default_rng(0)).audio)).argmax(axis=1) // 100
    assert (
        set(drawn)
        == set(levels.values()) - {levels[excerpt.file[:-4]] for excerpt in batches.held_out}
        != set(levels.values())
    )
    assert np.mean(drawn >= 4) == pytest.approx(0.25, abs=0.07)


def test_one_recording_is_enough(cli):
    write_wav("one/a.wav", speechlike(30000))
    cli("train", "one", "out", "--steps", 2, *config())
    assert os.path.exists("out/model.safetensors")


@pytest.mark.parametrize("model", ["compact-fsq", "compact-rvq", "mimi", "nemo-seanet"])
def test_training_quantizes_as_inference_does_and_passes_the_gradient_once(model):
    codec = load_model(str(random_checkpoint("model", TINY[model])), torch.device("cpu")).codec
    quantizer, latents = codec.quantizer, torch.randn(2, 9, codec.latent_width, requires_grad=True)
    trained = quantizer.straight_through(latents, torch.tensor([1, 4]), [])
    for clip, kept in enumerate([1, 4]):
        torch.testing.assert_close(
            trained[clip], quantizer.decode(quantizer.encode(latents, kept, State()), State())[clip]
        )
    if model == "nemo-seanet":  # it has no projections
        torch.testing.assert_close(torch.autograd.grad(trained.sum(), latents)[0][1], torch.ones(9, 8))


# The others train in float32.
IN_BFLOAT16 = ["dac", "funcodec-time", "funcodec-stft", "funcodec-planes", "nemo-seanet", "nemo-semantic", "rvq-vae"]


@pytest.mark.parametrize(
    ("model", "precision"),
    [(name, "bfloat16") for name in IN_BFLOAT16]
    + [(name, "float32") for name in TINY if name not in IN_BFLOAT16 and not name.startswith("compact")],
)
def test_a_new_model_of_any_family_learns_and_loads(cli, clip, model, precision):
    assert model in TINY  # or config() would train another
    cli(
        "train",
        "data",
        "out",
        "--steps",
        48,
        *config(model, validate_every=6, precision=precision, optimiser={"warmup_steps": 4}),
    )
    held_out = held_out_losses()
    assert held_out[-1] < held_out[0]
    cli("roundtrip", clip, "--model", "out")


@pytest.mark.parametrize(
    "case",
    ["mimi", "dac", "encodec-stereo-segments", "funcodec-freq", "neucodec", "nemo-nano", "rvq-vae", "xy-tokenizer"],
)
def test_a_frozen_encoder_keeps_old_tokens_decoding(cli, fails, clip, case):
    cli("encode", clip, "old.tok", "--model", GOLDEN / case)
    for name, frozen in (("decoder", True), ("whole", False)):
        cli(
            "train",
            "data",
            name,
            "--steps",
            2,
            "--init",
            GOLDEN / case,
            *config(None, freeze_encoder=frozen, saved_precision="float16"),
        )
    cli("decode", "old.tok", "before.wav", "--bits", "float")
    cli("decode", "old.tok", "after.wav", "--bits", "float", "--model", "decoder")
    assert Path("before.wav").read_bytes() != Path("after.wav").read_bytes()
    fails("decode", "old.tok", "other.wav", "--model", "whole").refused("vocabulary")


@pytest.mark.parametrize("name", [name for name in READY if name != "semantic"])
def test_each_ready_config_lowers_its_held_out_loss(cli, name):
    cli("train", "data", "out", "--steps", 30, *shrunk(name), "--plot")
    held_out = held_out_losses()
    assert held_out[-1] < held_out[0]
    assert Path("out/curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("task", ["next", "masked"])
def test_the_context_loss_falls(cli, fails, task):
    context = {"task": task, "width": 16, "layers": 1, "heads": 2}
    cli("train", "data", "out", "--steps", 60, *config("compact-rvq", context=context))
    values = [line["context"] for line in log() if "context" in line]
    assert values[-1] < values[0]
    fails("train", "data", "fsq", *config(context=context)).refused("learned first codebook")


def test_speaker_consistency_pulls_the_voice_back(cli, fails):
    torch.manual_seed(0)
    torch.save({"model": SpeakerEncoder().state_dict() | {"torch_spec.0.filter": torch.ones(2)}}, "speaker.bin")
    spec = SimpleNamespace(spec=SimpleNamespace(output_rate=24000))
    task, source = (
        SpeakerConsistency(SpeakerConfig("speaker.bin"), spec, torch.device("cpu")),
        torch.tensor(speechlike(6000))[None],
    )
    same, other = (task(SimpleNamespace(source=source, decoded=each)).item() for each in (source, torch.randn(1, 6000)))
    assert same == pytest.approx(-1) and other > same
    cli("train", "data", "out", "--steps", 2, *config(speaker={"checkpoint": "speaker.bin"}, log_every=1))
    assert -1 <= log()[1]["speaker"] < 0
    fails("train", "data", "other", *config(speaker={"checkpoint": str(MIMI / "model.safetensors")})).refused("H/ASP")


def test_a_speech_model_names_its_extra(fails, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    fails("train", "data", "out", *config(distillation={"speech_model": "any/model"})).refused("'.[train]'")


def test_a_model_that_joins_frames_starts_as_the_one_it_inherits_from(cli, fails):
    joined = {"joined_frames": 3, "joined_blocks": 1, "codebooks": 4, "levels": [4] * 3}
    start = random_checkpoint("start", TINY["compact-fsq"] | {"levels": [4, 4]})
    recipe = {"model": joined, "optimiser": {"learning_rate": 1e-12}, "data": {"clips": 2}, "precision": "float32"}
    Path("config.json").write_text(json.dumps(recipe))
    cli("train", "data", "out", "--steps", 1, "--init", start, "--config", "config.json", "--device", "cpu")
    old, new = Tokenizer.load(start, "cpu"), Tokenizer.load("out", "cpu")
    assert new.frame_rate == old.frame_rate / 3
    waveform = speechlike(4800)
    expected = old.decode(old.encode(waveform, 24000, codebooks=2))  # four digits of each frame
    np.testing.assert_allclose(new.decode(new.encode(waveform, 24000)), expected, atol=1e-4)
    outcome = fails("train", "data", "other", "--steps", 1, "--init", MIMI, "--config", "config.json")
    outcome.refused("remove model", status=2)


def steps_with(term, folder="out"):
    return [line["step"] for line in log(folder) if term in line]


def test_discriminators_run_only_if_the_codec_will_hear_from_them(cli):
    cli("train", "data", "plain", "--steps", 4, *config())
    options = config(adversarial=TINY_ADVERSARY | {"start_step": 4}, log_every=1)
    assert "leaving out the discriminators" in cli("train", "data", "out", "--steps", 4, *options).err
    assert steps_with("discriminator") == []
    assert weights("out") == weights("plain")
    cli("train", "data", "longer", "--steps", 5, *options)
    assert steps_with("discriminator", "longer") == [1, 2, 3, 4, 5]
    assert steps_with("adversarial", "longer") == [5]
    cli("train", "data", "out", "--steps", 9, *options)  # the warm-up is made up for
    assert steps_with("discriminator") == [5, 6, 7, 8, 9]
    assert steps_with("adversarial") == [9]


def test_a_run_stopped_during_the_warm_up_resumes_to_the_same_weights(cli, fails, monkeypatch):
    options = ["--steps", 8, *config(adversarial=TINY_ADVERSARY | {"start_step": 5}, save_every_seconds=0)]
    unbroken = cli("train", "data", "unbroken", *options, "--json").json
    step = Trainer.step

    def stopping(trainer, batch, number, *others):
        if number == 4:
            raise AudiotokError("stopped")
        return step(trainer, batch, number, *others)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", stopping)
        assert "error: stopped" in fails("train", "data", "out", *options).err
    assert cli("train", "data", "out", *options, "--json").json == unbroken
    assert weights("out") == weights("unbroken")


def test_scores_before_and_after_are_shown_and_a_worse_model_is_called_worse(cli):
    first = cli("train", "data", "first", "--steps", 60, *config(), "--json")
    assert first.err.splitlines()[-1] == "first: trained; use it with --model"
    assert first.json["worse"] == []
    harmful = config(None, optimiser={"learning_rate": 0.3, "warmup_steps": 0})
    command = ["train", "data", "out", "--steps", 2, "--init", "first", *harmful, "--json"]
    for result in (cli(*command), cli(*command)):  # the second finds the run finished
        before = log()[0]["held_out"]
        after = log()[-1]["held_out"]
        assert log()[0]["step"] == 0
        assert before["loss"] == pytest.approx(first.json["loss"])
        assert after["loss"] > before["loss"]
        assert result.json == {**after, "before": before, "worse": result.json["worse"]}
        assert result.json["worse"][0] == "loss"
        assert f"loss {before['loss']:.3f} {after['loss']:.3f}" in " ".join(result.err.split())
        assert result.err.splitlines()[-1].startswith("warning: out: worse than before training in held-out loss")
