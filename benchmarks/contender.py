"""The shape that audiotok and every peer take in a benchmark."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import torch

from audiotok import Tokenizer
from audiotok.core.blocks import Array


class Contender(Protocol):
    def encode(self, waveform: Array) -> Array:
        """[samples] at the model's rate to [codebooks, frames]."""

    def decode(self, codes: Array) -> Array:
        """The codes of the last `encode`, whose length and scales it may use."""


@dataclass(frozen=True)
class Case:
    """One model, and the peers that run it. A peer is built from the checkpoint's path and the codebook count."""

    checkpoint: Callable[[Path], str]  # given a scratch folder, returns what `--model` takes
    codebooks: int
    peers: dict[str, Callable[[str, int], Contender]]
    weights: str = "published weights"
    same_model: bool = True
    scripts: dict[str, str] = field(default_factory=dict)  # a peer's shortest program for each cold command


class Audiotok:
    def __init__(self, model: str, codebooks: int) -> None:
        self.tokenizer, self.codebooks = Tokenizer.load(model, "cpu"), codebooks

    def encode(self, waveform: Array) -> Array:
        self.tokens = self.tokenizer.encode(waveform, self.tokenizer.sample_rate, codebooks=self.codebooks)
        return self.tokens.codes

    def decode(self, codes: Array) -> Array:
        return self.tokenizer.decode(replace(self.tokens, codes=codes), sample_rate="model")


def batched(array: Array, axes: int) -> torch.Tensor:
    """With leading axes of one up to `axes`, and ids as int64."""
    tensor = torch.tensor(array).reshape(*[1] * (axes - array.ndim), *array.shape)
    return tensor if tensor.is_floating_point() else tensor.long()
