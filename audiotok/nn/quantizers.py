"""From latents [batch, time, width] to codes [batch, time, codebooks] and back. Each frame stands alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from audiotok.nn import kernels
from audiotok.nn.stream import Layer, State


class Quantizer(ABC):
    sizes: tuple[int, ...]

    @abstractmethod
    def encode(self, latents: Tensor, codebooks: int, state: State) -> Tensor:
        """The codes of the first `codebooks` codebooks."""

    @abstractmethod
    def decode(self, codes: Tensor, state: State) -> Tensor:
        """The latents for any leading codebooks; the others add nothing."""


class Codebook(Quantizer):
    """The nearest of `size` rows."""

    def __init__(self, rows: Callable[[], Tensor], size: int) -> None:
        def arrange() -> kernels.WeightAndBias:
            # The nearest row e has the highest x.e - |e|^2 / 2, which is one product with a bias.
            return self._rows(), self._rows().square().sum(dim=1) / -2

        self.sizes = (size,)
        self._rows = kernels.Derived(rows)
        self._scores = kernels.Product(arrange, size)

    def encode(self, latents: Tensor, codebooks: int, state: State) -> Tensor:
        return kernels.argmax(self._scores(latents, state.tuned), state.tuned)[..., None]

    def decode(self, codes: Tensor, state: State) -> Tensor:
        return functional.embedding(codes[..., 0], self._rows())


class Projected(Quantizer):
    """A quantizer that works in a space of its own."""

    def __init__(self, project_in: Layer, inner: Quantizer, project_out: Layer) -> None:
        self.project_in, self.inner, self.project_out, self.sizes = project_in, inner, project_out, inner.sizes

    def encode(self, latents: Tensor, codebooks: int, state: State) -> Tensor:
        return self.inner.encode(self.project_in(latents, state, True), codebooks, state)

    def decode(self, codes: Tensor, state: State) -> Tensor:
        return self.project_out(self.inner.decode(codes, state), state, True)


class Summed(Quantizer):
    """Quantizers that all see the same latents, and whose outputs add up."""

    def __init__(self, parts: Sequence[Quantizer]) -> None:
        self.parts = parts
        self.sizes = tuple(size for part in parts for size in part.sizes)

    def _spans(self, codebooks: int) -> list[tuple[Quantizer, slice]]:
        """The parts that the first `codebooks` reach, each with its rows of the codes."""
        spans, start = [], 0
        for part in self.parts:
            if start < codebooks:
                spans.append((part, slice(start, min(codebooks, start + len(part.sizes)))))
            start += len(part.sizes)
        return spans

    def encode(self, latents: Tensor, codebooks: int, state: State) -> Tensor:
        codes = [part.encode(latents, rows.stop - rows.start, state) for part, rows in self._spans(codebooks)]
        return torch.cat(codes, dim=-1)

    def decode(self, codes: Tensor, state: State) -> Tensor:
        first, *others = (part.decode(codes[..., rows], state) for part, rows in self._spans(codes.shape[-1]))
        return sum(others, first)


class Rvq(Summed):
    """RVQ: each stage quantizes what the stages before it left."""

    def encode(self, latents: Tensor, codebooks: int, state: State) -> Tensor:
        codes = []
        for stage in self.parts[:codebooks]:
            codes.append(stage.encode(latents, 1, state))
            latents = latents - stage.decode(codes[-1], state)
        return torch.cat(codes, dim=-1)
