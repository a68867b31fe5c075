"""A whole training run: budget, schedule, logging, validation and checkpoints."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from audiotok.audio.progress import Progress
from audiotok.checkpoints.loading import find_family, load_model
from audiotok.checkpoints.locate import local_files
from audiotok.checkpoints.saving import save_checkpoint
from audiotok.corpus.sources.find import Reading
from audiotok.corpus.sources.source import Source
from audiotok.errors import AudiotokError, UsageError, blame, log
from audiotok.families import FAMILIES
from audiotok.nn.weights import Weights
from audiotok.system.files import PathLike, check_exists
from audiotok.system.remote import local_or_url
from audiotok.train.budget import Budget
from audiotok.train.config import TrainConfig
from audiotok.train.data.batches import Batch, Batches
from audiotok.train.data.corpus import Corpus
from audiotok.train.data.fingerprint import FINGERPRINT_BYTES, fingerprint
from audiotok.train.data.loader import drawn_ahead
from audiotok.train.distributed import ProcessGroup
from audiotok.train.losses.discriminator_schedule import DiscriminatorSchedule
from audiotok.train.outcome import DECIMALS, HeldOut, Outcome
from audiotok.train.run_folder import Position, RunFolder
from audiotok.train.trainer import Trainer

_NEW_MODEL_RATES = {"muon": 3e-3, "adam": 2e-4}
_FINE_TUNING_RATES = {"muon": 1e-4, "adam": 5e-5}
_MAX_BAD_STEPS = 20


def train(
    data: PathLike,
    out: Path,
    config: TrainConfig,
    budget: Budget,
    *,
    reading: Reading | None = None,
    init: str | None = None,
    device: str = "auto",
    cache: Path | None = None,
    overwrite: bool = False,
    optional_shares: bool = False,
    progress: Progress | None = None,
) -> Outcome | None:
    """Train until the budget is spent, resuming the same run if `out` holds one.

    With `optional_shares`, `data.shares` applies only if the audio has all of its folders.
    Returns the held-out scores before and after; under torchrun, only in the first process.
    """
    with closing(ProcessGroup(device)) as group:
        if not group.is_main:
            log.setLevel(logging.ERROR)
        check_exists(path := local_or_url(data))
        source = (reading or Reading(is_audio=True)).open(path)
        if init and any(out.resolve() == file.parent.resolve() for file in local_files(init)):
            raise AudiotokError(f"{out}: holds the model that `init` names, and an input is never replaced")
        trainer, origin = _trainer(config, init, group)
        progress = progress if progress and group.is_main else Progress()
        audio_hash = _shared_fingerprint(source, group, progress)
        folder = RunFolder(out, {"config": asdict(config), "starting model": origin, "set of audio files": audio_hash})
        position, state = folder.resume(overwrite=overwrite)
        group.barrier()
        if budget.spent(position) >= 1 and position.scores:
            log.info("this run is finished; a larger budget goes on with it")
            return position.outcome() if group.is_main else None
        if state:
            trainer.restore(state)
            log.info("resuming after step %d", position.step)
        # The main process decodes the audio first, and the others then find it in the cache.
        if not group.is_main:
            group.barrier()
        decoded = (cache or folder.cache) / audio_hash
        corpus = Corpus(source, decoded, trainer.spec.output_rate, torch.get_num_threads(), progress)
        if group.is_main:
            group.barrier()
        batches = Batches(corpus, config.data, trainer.spec, optional_shares=optional_shares)
        run = _Run(trainer, batches, folder, replace(position, scores=None), config, group)
        default_rates = _NEW_MODEL_RATES if init is None else _FINE_TUNING_RATES
        peak_rate = config.optimiser.learning_rate or default_rates[config.optimiser.kind]
        return run.spend(budget, peak_rate, progress)


def _shared_fingerprint(source: Source, group: ProcessGroup, progress: Progress) -> str:
    """Hash the audio in the first process only, and send the result to the others."""
    digest = fingerprint(source, torch.get_num_threads(), progress) if group.is_main else bytes(FINGERPRINT_BYTES)
    received = group.broadcast(torch.tensor(list(digest), device=group.device))
    return bytes(received.tolist()).hex()


def _trainer(config: TrainConfig, init: str | None, group: ProcessGroup) -> tuple[Trainer, str | None]:
    """Build the trainer, and return it with the starting model's vocabulary, which a new model lacks."""
    torch.manual_seed(config.seed)
    if init is None:
        if config.freeze_encoder:
            raise UsageError("freeze_encoder keeps a trained encoder; name its model with `init`")
        weights = Weights()
        settings = config.model
        with blame("the config's model"):
            if not any(family.recognises(settings, ()) for family in FAMILIES):
                settings = {"model_type": "compact", **settings}
            settings = find_family(settings).build(settings, weights).settings or settings
        return Trainer(settings, weights.taken, config, group, fresh=True), None
    model = load_model(init, torch.device("cpu"))
    settings = model.codec.settings or model.settings
    if not config.model:
        return Trainer(settings, model.tensors, config, group, fresh=False), model.vocabulary
    family = find_family(settings)
    if not family.inherit or config.freeze_encoder:
        raise UsageError("`init` takes its shape from the checkpoint; remove model from the config")
    weights = Weights()
    with blame("the config's model"):
        settings = family.build(settings | config.model, weights).settings or {}
    tensors = family.inherit(settings, model.tensors, weights.taken)
    return Trainer(settings, tensors, config, group, fresh=True), model.vocabulary


@dataclass
class _Run:
    """Takes steps, and logs, validates and saves between them."""

    trainer: Trainer
    batches: Batches
    folder: RunFolder
    position: Position
    config: TrainConfig
    group: ProcessGroup

    def spend(self, budget: Budget, peak_rate: float, progress: Progress) -> Outcome | None:
        """Train until the budget is spent. Only the main process returns the scores."""
        config = self.config
        position = self.position
        schedule = self.config.optimiser
        size = sum(tensor.numel() for tensor in self.trainer.model.trainable().values())
        precision = "bfloat16" if self.trainer.uses_bfloat16 else "float32"
        log.info("training %.1f M parameters on %.2f hours of audio, in %s", size / 1e6, self.batches.hours, precision)
        progress.start("training", 100, "%")
        progress.advance(100 * budget.spent(position), "%")
        recent: defaultdict[str, list[float]] = defaultdict(list)
        discriminators = DiscriminatorSchedule(config.adversarial, budget)
        saved_at = self._save()
        bad_steps = 0
        if position.step == 0:
            position.scores_before = self._validate()
        batches = drawn_ahead(self.batches, config.seed, position.step, self.group)
        while (spent := budget.spent(position)) < 1:
            warmup = (position.step + 1) / (schedule.warmup_steps + 1)
            decay = (1 - spent) / schedule.decay_share
            rate = peak_rate * min(1, warmup, decay)
            terms = self._step(batches, rate, discriminators)
            bad_steps = 0 if terms else bad_steps + 1
            if bad_steps >= _MAX_BAD_STEPS:
                raise AudiotokError("training has diverged; lower optimiser.learning_rate and start again")
            for name, value in (terms or {}).items():
                recent[name].append(value)
            note = f"step {position.step}" + (f", loss {terms['loss']:.3f}" if terms else "")
            progress.advance(100 * (budget.spent(position) - spent), "%", note)
            if position.step % config.log_every == 0:
                if self.group.is_main:
                    self.folder.write_log(position, {"learning_rate": rate, **{n: fmean(v) for n, v in recent.items()}})
                recent.clear()
            if position.step % config.validate_every == 0 and budget.spent(position) < 1:
                self._validate()
            if time.monotonic() - saved_at >= config.save_every_seconds:
                saved_at = self._save()
        position.scores = self._validate()
        self._save()
        self.group.barrier()
        self.folder.drop_cache()
        return position.outcome()

    def _step(
        self, batches: Iterator[Batch], rate: float, discriminators: DiscriminatorSchedule
    ) -> dict[str, float] | None:
        position = self.position
        started = time.monotonic()
        batch = next(batches)
        discriminator_step = discriminators.next_step(position)
        terms = self.trainer.step(batch, position.step, rate, discriminator_step)
        # All processes go by the main process's clock, so that they stop at the same step.
        seconds = self.group.broadcast(torch.tensor(time.monotonic() - started, device=self.group.device))
        position.step += 1
        position.seconds += seconds.item()
        if discriminator_step is not None:
            position.discriminator_steps += 1
        discriminators.record(discriminator_step, seconds.item())
        return terms

    def _validate(self) -> HeldOut | None:
        if not self.group.is_main:
            return None
        scores = self.trainer.validate(self.batches.validation())
        self.folder.write_log(self.position, {"held_out": scores})
        shown = ", ".join(f"{name} {value:.{DECIMALS}f}" for name, value in scores.items() if value is not None)
        log.info("step %d, held out: %s", self.position.step, shown)
        return scores

    def _save(self) -> float:
        """Save the state and the checkpoint, and return the time at which that was done."""
        if self.group.is_main:
            model = self.trainer.model
            state = self.trainer.state()
            # The state marks the folder as this run's, so it comes first; but it is last to call the run finished.
            self.folder.save_state(replace(self.position, scores=None), state)
            save_checkpoint(self.folder.path, model.settings, {k: self._stored(t) for k, t in model.tensors.items()})
            if self.position.scores:
                self.folder.save_state(self.position, state)
        return time.monotonic()

    def _stored(self, tensor: Tensor) -> Tensor:
        """Return `tensor` in the saved precision, where that is safe.

        A frozen tensor is never rounded, which would change the vocabulary.
        """
        rounded = tensor.detach().to(getattr(torch, self.config.saved_precision))
        return rounded if (tensor.requires_grad and rounded.isfinite().all()) or (rounded == tensor).all() else tensor
