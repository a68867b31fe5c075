"""One step of training, and scoring the model as it stands."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from audiotok.checkpoints.loading import find_family
from audiotok.core.blocks import Array, join
from audiotok.families.family import Settings
from audiotok.nn.quantizers import Assignment
from audiotok.nn.stream import State
from audiotok.nn.weights import Weights
from audiotok.quality.metrics import Scores
from audiotok.runner import Runner
from audiotok.train.batches import Batch
from audiotok.train.codebooks import CodebookLearner
from audiotok.train.config import TrainConfig
from audiotok.train.losses import SpectralLoss, commitment
from audiotok.train.optimiser import Optimiser

_CACHED_SAMPLES = 100_000


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Trainer:
    def __init__(
        self, settings: Settings, initial: dict[str, Tensor] | None, config: TrainConfig, device: torch.device
    ) -> None:
        self.settings, self._config, self._device = settings, config, device
        self._family = find_family(settings)
        torch.manual_seed(config.seed)
        weights = Weights(initial and {key: tensor.clone() for key, tensor in initial.items()}, device)
        self.codec = self._family.build(settings, weights)
        self.tensors = {key: tensor.requires_grad_() for key, tensor in weights.taken.items()}
        self.uses_bfloat16 = has_fast_bfloat16(device) if config.precision == "auto" else config.precision == "bfloat16"
        self._loss = SpectralLoss(config.loss, self.codec.spec.sample_rate, device)
        dtype = torch.bfloat16 if self.uses_bfloat16 else torch.float32
        self._optimiser = Optimiser(self.tensors, config.optimiser, dtype)
        self._codebooks = CodebookLearner(fresh=initial is None)

    def step(self, batch: Batch, learning_rate: float, random: np.random.Generator) -> dict[str, float] | None:
        """Returns the terms of the loss, or None if the gradient was not finite and the batch was passed over."""
        torch.manual_seed(int(random.integers(2**31)))
        audio, gain = (torch.from_numpy(each).to(self._device) for each in (batch.audio, batch.gain))
        kept = torch.from_numpy(self._kept_codebooks(len(audio), random)).to(self._device)
        assignments: list[Assignment] = []
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self.uses_bfloat16):
            latents = self.codec.encoder((audio * gain)[..., None], State(), True)
            quantized = self.codec.quantizer.straight_through(latents, kept, assignments)
            decoded = self.codec.decoder(quantized, State(condition=kept - 1), True)[..., 0].float() / gain
        terms, gradient = self._reconstruction(decoded.detach(), audio)
        objective = (decoded * gradient).sum()
        if assignments:
            pull = self._config.loss.commitment * commitment(assignments)
            objective, terms["commitment"] = objective + pull, pull.item()
        objective.backward()
        if not self._optimiser.step(learning_rate):
            return None
        self._codebooks.update(assignments)
        return {"loss": sum(terms.values()), **terms}

    def _reconstruction(self, decoded: Tensor, audio: Tensor) -> tuple[dict[str, float], Tensor]:
        """The loss's terms and gradient. A CPU takes a few clips at a time, so that their spectra stay in cache."""
        cached_clips = max(1, _CACHED_SAMPLES * torch.get_num_threads() // audio.shape[1])
        clips = cached_clips if self._device.type == "cpu" else len(audio)
        totals: defaultdict[str, float] = defaultdict(float)
        gradients = []
        for ours, theirs in zip(decoded.split(clips), audio.split(clips), strict=True):
            terms, share = self._loss(ours.requires_grad_(), theirs), len(ours) / len(audio)
            gradients += torch.autograd.grad(share * torch.stack(list(terms.values())).sum(), ours)
            for name, term in terms.items():
                totals[name] += share * term.item()
        return totals, torch.cat(gradients)

    def _kept_codebooks(self, clips: int, random: np.random.Generator) -> Array:
        total = len(self.codec.spec.codebook_sizes)
        dropping = random.random(clips) < self._config.codebook_dropout
        return np.where(dropping, random.integers(1, total + 1, clips), total)

    def validate(self, clips: list[Array]) -> dict[str, float | None]:
        """Scores through the inference path, with all codebooks."""
        frozen = Weights({key: tensor.detach() for key, tensor in self.tensors.items()}, self._device)
        runner, spec = Runner(self._family.build(self.settings, frozen), self._device), self.codec.spec
        scores, losses = Scores(spec.sample_rate), []
        for clip in clips:
            (decoded,) = join(runner.decode(runner.encode([clip[None, None]], len(spec.codebook_sizes))))
            scores.add(clip[None], decoded)
            pair = (torch.from_numpy(each).to(self._device) for each in (decoded, clip[None]))
            losses.append(sum(term.item() for term in self._loss(*pair).values()))
        return {"loss": float(np.mean(losses)), **scores.result()}

    def state(self) -> dict[str, Tensor]:
        weights = {f"weights/{key}": tensor for key, tensor in self.tensors.items()}
        return weights | self._optimiser.state() | self._codebooks.state()

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor]) -> None:
        for key, tensor in self.tensors.items():
            tensor.copy_(tensors[f"weights/{key}"])
        self._optimiser.restore(tensors)
        self._codebooks.restore(tensors)
