"""A whole training run: budget, schedule, logging, validation and checkpoints."""

import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch

from audiotok.checkpoints.loading import load_model
from audiotok.checkpoints.saving import save_checkpoint
from audiotok.core.errors import AudiotokError, UsageError, log
from audiotok.core.folders import find_files
from audiotok.core.formats import AUDIO_SUFFIXES
from audiotok.core.locate import local_files
from audiotok.core.progress import Progress
from audiotok.runner import choose_device
from audiotok.train.batches import Batches
from audiotok.train.config import OptimiserConfig, TrainConfig
from audiotok.train.corpus import Corpus, fingerprint
from audiotok.train.run_folder import Position, RunFolder
from audiotok.train.trainer import Trainer

DEFAULT_MINUTES = 60.0
_MAX_BAD_STEPS = 20


@dataclass(frozen=True)
class Budget:
    steps: int | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        if self.steps is not None and self.minutes is not None:
            raise UsageError("give --steps or --minutes, not both")
        if not all(value is None or 0 < value < float("inf") for value in (self.steps, self.minutes)):
            raise UsageError("--steps and --minutes must be above 0")

    def spent(self, position: Position) -> float:
        return position.step / self.steps if self.steps else position.seconds / 60 / (self.minutes or DEFAULT_MINUTES)


def learning_rate(config: OptimiserConfig, step: int, spent: float) -> float:
    return config.learning_rate * min(1, (step + 1) / (config.warmup_steps + 1), (1 - spent) / config.decay_share)


def train(
    data: Path,
    out: Path,
    config: TrainConfig,
    budget: Budget,
    *,
    init: str | None = None,
    device: str = "auto",
    cache: Path | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> dict[str, float | None]:
    """Train until the budget is spent, resuming the same run if `out` holds one. Returns the held-out scores."""
    progress = progress or Progress()
    files = find_files(data, AUDIO_SUFFIXES)
    trainer, origin = _trainer(config, init, choose_device(device))
    if init and any(out.resolve() == file.parent.resolve() for file in local_files(init)):
        raise AudiotokError(f"{out}: holds the model that --init names, and an input is never replaced")
    folder, spec = RunFolder(out), trainer.codec.spec
    recipe = {"config": asdict(config), "starting model": origin, "set of audio files": fingerprint(data, files)}
    position, state = folder.resume(recipe, overwrite=overwrite)
    if budget.spent(position) >= 1 and position.scores:
        log.info("this run is finished; a larger budget goes on with it")
        return position.scores
    if state:
        trainer.restore(state)
        log.info("resuming after step %d", position.step)
    corpus = Corpus(data, files, cache or folder.cache, spec.sample_rate, torch.get_num_threads(), progress)
    batches = Batches(corpus, config.data, spec.hop)
    hours = sum(piece.samples for piece in batches.training) / spec.sample_rate / 3600
    size = sum(tensor.numel() for tensor in trainer.tensors.values())
    precision = "bfloat16" if trainer.uses_bfloat16 else "float32"
    log.info("training %.1f M parameters on %.2f hours of audio, in %s", size / 1e6, hours, precision)

    def save() -> float:
        # The state marks the folder as this run's, so it comes first; but it is last to call the run finished.
        folder.save_state(recipe, replace(position, scores=None), trainer.state())
        save_checkpoint(out, trainer.settings, trainer.tensors, getattr(torch, config.saved_precision))
        if position.scores:
            folder.save_state(recipe, position, trainer.state())
        return time.monotonic()

    def validate() -> dict[str, float | None]:
        scores = trainer.validate(batches.validation())
        folder.write_log(position, {"held_out": scores})
        shown = ", ".join(f"{name} {value:.3f}" for name, value in scores.items() if value is not None)
        log.info("step %d, held out: %s", position.step, shown)
        return scores

    progress.start("training", 100, "%")
    progress.advance(100 * budget.spent(position), "%")
    position.scores = None
    saved_at, recent, bad_steps = save(), [], 0
    while (spent := budget.spent(position)) < 1:
        started = time.monotonic()
        random = np.random.default_rng([config.seed, position.step])
        rate = learning_rate(config.optimiser, position.step, spent)
        terms = trainer.step(batches.draw(random), rate, random)
        position.step, position.seconds = position.step + 1, position.seconds + time.monotonic() - started
        bad_steps = 0 if terms else bad_steps + 1
        if bad_steps >= _MAX_BAD_STEPS:
            raise AudiotokError("training has diverged; lower optimiser.learning_rate and start again")
        if terms:
            recent.append(terms)
            progress.advance(
                100 * (budget.spent(position) - spent), "%", f"step {position.step}, loss {terms['loss']:.3f}"
            )
        if recent and position.step % config.log_every == 0:
            means = {name: float(np.mean([each[name] for each in recent])) for name in recent[0]}
            folder.write_log(position, {"learning_rate": rate, **means})
            recent = []
        if position.step % config.validate_every == 0 and budget.spent(position) < 1:
            validate()
        if time.monotonic() - saved_at >= config.save_every_seconds:
            saved_at = save()
    position.scores = validate()
    save()
    folder.drop_cache()
    return position.scores


def _trainer(config: TrainConfig, init: str | None, device: torch.device) -> tuple[Trainer, str | None]:
    if init is None:
        return Trainer(config.new_model(), None, config, device), None
    if config.model:
        raise UsageError("--init takes its shape from the checkpoint; remove model from the config")
    model = load_model(init, torch.device("cpu"))
    if model.settings.get("model_type") != "compact":
        raise UsageError(f"{init} is not of the compact family, the only one that train can start from")
    return Trainer(model.settings, model.tensors, config, device), model.vocabulary
