"""One step of training, and scoring the model as it stands."""

import numpy as np
import torch
from torch import Tensor

from audiotok.audio.blocks import Array
from audiotok.families.family import Settings
from audiotok.quality.metrics import Scores, codebook_use
from audiotok.runtime.devices import has_fast_bfloat16
from audiotok.train.codebooks import CodebookLearner
from audiotok.train.config import TrainConfig
from audiotok.train.data.batches import Batch, clip_samples
from audiotok.train.distributed import ProcessGroup
from audiotok.train.losses.adversarial import Adversary
from audiotok.train.losses.nemo import NemoLoss
from audiotok.train.losses.spectral import SpectralLoss
from audiotok.train.optimiser import Optimiser
from audiotok.train.trainable_codec import TrainableCodec

_CACHED_SAMPLES = 100_000


class Trainer:
    """Takes one training step at a time, and scores the model. It owns the model, the losses and the optimisers."""

    def __init__(
        self, settings: Settings, initial: dict[str, Tensor], config: TrainConfig, group: ProcessGroup, *, fresh: bool
    ) -> None:
        self._config = config
        self._device = group.device
        self.model = TrainableCodec(settings, initial, config, group.device)
        self.spec = self.model.codec.spec
        self._parallel = group.data_parallel(self.model)
        self.uses_bfloat16 = (
            has_fast_bfloat16(group.device) if config.precision == "auto" else config.precision == "bfloat16"
        )
        rate = self.spec.output_rate
        dtype = torch.bfloat16 if self.uses_bfloat16 else torch.float32
        self._losses = SpectralLoss(config.loss, rate, group.device), NemoLoss(config.loss, rate, group.device)
        self._optimiser = Optimiser(self.model.trainable(), config.optimiser, dtype)
        self._codebooks = CodebookLearner(group, fresh=fresh)
        self._parts: dict[str, Optimiser | CodebookLearner] = {"codec": self._optimiser, "codebooks": self._codebooks}
        self._adversary = None
        if config.adversarial:
            shortest = clip_samples(config.data, self.spec) - self.spec.output_samples(self.spec.hop)
            self._adversary = Adversary(config.adversarial, rate, shortest, group)
            self._parts["discriminators"] = self._adversary.optimiser

    def step(
        self, batch: Batch, number: int, learning_rate: float, discriminator_step: int | None
    ) -> dict[str, float] | None:
        """Update the model on one batch, and return the terms of the loss.

        Returns None if the gradient was not finite and the batch was skipped.
        The discriminators run only if `discriminator_step`, their own step number, is given.
        """
        random = np.random.default_rng([self._config.seed, number])  # the same in every process
        torch.manual_seed(int(random.integers(2**31)))
        arrays = batch.audio, batch.gain, self._kept_codebooks(len(batch.audio), random)
        audio, gain, kept = (
            torch.as_tensor(each).to(self._device, non_blocking=self._device.type == "cuda") for each in arrays
        )
        precision = torch.autocast(self._device.type, torch.bfloat16, enabled=self.uses_bfloat16)
        with precision:
            decoded, others = self._parallel(audio, gain, kept)
        audio = audio[:, : decoded.shape[1]]
        if self._adversary and discriminator_step is not None:
            others |= self._adversary.terms(decoded, audio, discriminator_step, precision)
        terms, gradient = self._reconstruction(decoded.detach(), audio)
        sum(others.values(), (decoded * gradient).sum()).backward()
        if not self._optimiser.step(learning_rate):
            return None
        if not self._config.freeze_encoder:
            self._codebooks.update(self.model.assignments)
        values = {name: term.item() for name, term in (terms | others).items()}  # reading one waits for the GPU
        return {"loss": sum(values[name] for name in terms), **values}

    def _terms(self, decoded: Tensor, audio: Tensor) -> dict[str, Tensor]:
        return {name: term for loss in self._losses for name, term in loss(decoded, audio).items()}

    def _reconstruction(self, decoded: Tensor, audio: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Return the reconstruction terms, and their gradient with respect to `decoded`.

        A CPU takes a few clips at a time, so that their spectra stay in cache.
        """
        cached_clips = max(1, _CACHED_SAMPLES * torch.get_num_threads() // audio.shape[1])
        clips = cached_clips if self._device.type == "cpu" else len(audio)
        totals: dict[str, Tensor] = {}
        gradients: list[Tensor] = []
        for ours, theirs in zip(decoded.split(clips), audio.split(clips), strict=True):
            terms = self._terms(ours.requires_grad_(), theirs)
            share = len(ours) / len(audio)
            gradients += torch.autograd.grad(share * torch.stack(list(terms.values())).sum(), ours)
            for name, term in terms.items():
                totals[name] = totals.get(name, 0) + share * term.detach()
        return totals, torch.cat(gradients)

    def _kept_codebooks(self, clips: int, random: np.random.Generator) -> Array:
        """Draw how many codebooks each clip keeps under codebook dropout."""
        total = len(self.spec.codebook_sizes)
        dropout = self._config.codebook_dropout if self.spec.prefixes_decode else 0
        dropping = random.random(clips) < dropout
        return np.where(dropping, random.integers(1, total + 1, clips), total)

    def validate(self, clips: list[Array]) -> dict[str, float | None]:
        """Return the reconstruction loss and the scores on `clips`, with all codebooks.

        `codebook_use` is that of the least used codebook.
        """
        tokenizer = self.model.tokenizer()
        scores = Scores(self.spec.output_rate)
        losses = []
        codes = []
        for clip in clips:
            tokens = tokenizer.encode(clip, self.spec.output_rate)
            decoded = tokenizer.decode(tokens)
            scores.add(clip[None], decoded)
            pair = (torch.from_numpy(each).to(self._device) for each in (decoded, clip[None]))
            losses.append(sum(term.item() for term in self._terms(*pair).values()))
            codes.append(tokens.codes)
        use = min(codebook_use(np.concatenate(codes, axis=1), self.spec.codebook_sizes))
        return {"loss": float(np.mean(losses)), **scores.result(), "codebook_use": use}

    def state(self) -> dict[str, Tensor]:
        """Return every tensor that `restore` needs to go on exactly."""
        return {f"{name}/{key}": tensor for name, part in self._parts.items() for key, tensor in part.state().items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for name, part in self._parts.items():
            part.restore(
                {key.partition("/")[2]: tensor for key, tensor in tensors.items() if key.startswith(f"{name}/")}
            )
