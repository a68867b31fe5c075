"""Matrix products on each row."""

from functools import cached_property

from torch import Tensor

from audiotok.nn.kernels.backend import Arrange, Kernel
from audiotok.nn.state import State
from audiotok.nn.stream import Layer
from audiotok.nn.weights import Init, Weights, fan_in_uniform


class MatrixProduct(Layer):
    """Computes `x @ weight.T + bias`, with the operands that `arrange` gives on first use."""

    allocates = True
    heeds_lengths = True
    keeps_float = False  # whether int8 must leave it alone

    def __init__(self, arrange: Arrange, inputs: int, outputs: int, name: str = "") -> None:
        self.name = name
        self._arrange = arrange
        self._inputs = inputs
        self._outputs = outputs

    @cached_property
    def _kernel(self) -> Kernel:
        dtype = self.backend.dtype if self.keeps_float else None
        return self.backend.linear(self._arrange, dtype, self._inputs * self._outputs)

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        return self._kernel(x) if x.numel() else x.new_empty(*x.shape[:-1], self._outputs)

    def describe(self) -> str:
        return f"{self._inputs} to {self._outputs}"


class Linear(MatrixProduct):
    def __init__(
        self, weights: Weights, inputs: int, outputs: int, *, bias: bool = True, init: Init = fan_in_uniform
    ) -> None:
        operands = weights.weight_and_bias((outputs, inputs), outputs if bias else None, init)
        super().__init__(operands, inputs, outputs, weights.name)


class SpectralLinear(Linear):
    """A product from or to a spectrum, whose quiet bins would drown in the rounding of int8."""

    keeps_float = True


class FixedLinear(MatrixProduct):
    """A product with a constant matrix [outputs, inputs]."""

    keeps_float = True

    def __init__(self, matrix: Tensor) -> None:
        super().__init__(lambda: (matrix, None), matrix.shape[1], len(matrix))
