"""Functions of each value alone."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from audiotok.nn.kernels.elementwise import is_whole_vectors
from audiotok.nn.state import State
from audiotok.nn.stream import Layer
from audiotok.nn.weights import Weights


class Activation(Layer):
    """Maps 0 to 0, so that a convolution after it can have it write straight between its padding."""

    heeds_lengths = True

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        return self.apply(x)

    @abstractmethod
    def apply(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        """Return the result, written into `out` if that is given. Only a backend that reuses memory allows that."""


class Elu(Activation):
    def apply(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        return self.backend.elu(x, out)


class LeakyRelu(Activation):
    def __init__(self, slope: float) -> None:
        self.slope = slope

    def apply(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        if out is None:
            return functional.leaky_relu(x, self.slope)
        return torch.ops.aten.leaky_relu.out(x, self.slope, out=out)


class _Periodic(Activation):
    """Computes x + sin(ax)^2 / b on the first channels, and `others` on any that follow. `arrange` gives a and b."""

    def __init__(
        self, name: str, arrange: Callable[[], tuple[Tensor, Tensor]], others: Activation | None = None
    ) -> None:
        self.name = name
        self._arrange = arrange
        self._others = others

    @cached_property
    def _factors(self) -> Callable[[], tuple[Tensor, Tensor]]:
        def alpha_and_inverse() -> tuple[Tensor, Tensor]:
            alpha, beta = self._arrange()
            return alpha, 1 / (beta + 1e-9)

        return self.backend.cached(alpha_and_inverse)

    def apply(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        alpha, inverse = self._factors()
        width = len(alpha)
        ours = x[..., :width]
        if not self.backend.reuses_memory:
            result = ours + inverse * (alpha * ours).sin().square()
            return torch.cat([result, self._others.apply(x[..., width:])], dim=-1) if self._others else result
        # Working in `out` keeps a third buffer out of the cache.
        scratch = out if out is not None and out.is_contiguous() and not self._others else None
        sines = self.backend.squared_sine(ours, alpha, scratch)
        if not self._others:
            return torch.addcmul(x, sines, inverse, out=sines if out is None else out)
        result = self._others.apply(x, out)  # whole rows are quicker than the half of each
        torch.addcmul(ours, sines, inverse, out=result[..., :width])
        return result


class Snake(_Periodic):
    """Computes x + sin(ax)^2 / a on the first `channels`, and `others` on any that follow.

    A row may hold `bins` groups of those channels.
    """

    def __init__(self, weights: Weights, channels: int, others: Activation | None = None, bins: int = 1) -> None:
        stored = weights.take("alpha", (1, channels, 1), torch.ones)

        def arrange() -> tuple[Tensor, Tensor]:
            alpha = stored().flatten().repeat(bins)
            return alpha, alpha

        super().__init__(weights.name, arrange, others)


class SnakeBeta(_Periodic):
    """Computes x + sin(ax)^2 / b, with a and b stored as their logarithms."""

    def __init__(self, weights: Weights, channels: int) -> None:
        alpha, beta = (weights.take(name, (channels,), torch.zeros) for name in ("alpha", "beta"))
        super().__init__(weights.name, lambda: (alpha().exp(), beta().exp()))


class Gelu(Layer):
    allocates = True
    heeds_lengths = True

    def __init__(self, *, overwrites: bool = False) -> None:
        self.overwrites = overwrites

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        return torch.ops.aten.gelu_.default(x) if self.overwrites and self.backend.reuses_memory else functional.gelu(x)

    def in_place(self) -> Layer:
        return Gelu(overwrites=True)


class Silu(Layer):
    heeds_lengths = True

    def __init__(self, *, overwrites: bool = False) -> None:
        self.overwrites = overwrites

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        if self.overwrites and self.backend.reuses_memory and is_whole_vectors(x):
            return functional.silu(x, inplace=True)
        return self.backend.elementwise(functional.silu, x)

    def in_place(self) -> Layer:
        return Silu(overwrites=True)


class Glu(Layer):
    """Multiplies the first half of the channels by the sigmoid of the second."""

    allocates = True
    heeds_lengths = True

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        values, gates = x.chunk(2, dim=-1)
        return values * self.backend.elementwise(torch.sigmoid, gates)


class Clamp(Layer):
    """Limits a waveform to full scale. In training the gradient passes, or an output past it could never come back."""

    heeds_lengths = True

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        clamped = torch.clamp(x, -1, 1)
        return x + (clamped - x).detach() if self.backend.trainable and x.requires_grad else clamped
