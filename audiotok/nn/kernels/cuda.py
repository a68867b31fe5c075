"""The backend for inference on CUDA."""

import torch
from torch import Tensor
from torch.nn import functional

from audiotok.nn.kernels.backend import Arrange, Backend, Conv1dKernel, Conv1dShape
from audiotok.nn.kernels.conv1d import TunedConv1d


class CudaBackend(Backend):
    """Runs float32 convolutions as matrix products on shifted views, and lets layers write into their buffers."""

    name = "cuda"
    reuses_memory = True

    def conv1d(self, arrange: Arrange, shape: Conv1dShape) -> Conv1dKernel:
        if shape.reshapes and shape.taps > 1 and self.conv1d_dtype(shape) == torch.float32:
            return TunedConv1d(arrange, shape, _Product, 0, None)
        return super().conv1d(arrange, shape)

    def elu(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        return functional.elu(x) if out is None else torch.ops.aten.elu.out(x, out=out)


class _Product:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight = weight.contiguous()
        self._bias = bias

    def __call__(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        if addend is None:
            return functional.linear(x, self._weight, self._bias)
        addend.flatten(0, -2).addmm_(x.flatten(0, -2), self._weight.T)
        return addend if self._bias is None else addend.add_(self._bias)
