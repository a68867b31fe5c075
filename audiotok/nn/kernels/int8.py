"""The backend for `precision="int8"`: wide products on whole numbers, and all else as the tuned backend has it."""

import torch
from torch import Tensor

from audiotok.nn.kernels.backend import Arrange, Conv1dKernel, Conv1dShape, Kernel, as_one_matrix, windows
from audiotok.nn.kernels.onednn import WEIGHT_LIMIT, PackedIntegerProduct
from audiotok.nn.kernels.tuned import TunedBackend

_LEAST_WIDTH = 256  # narrower layers are near the waveform, where rounding is heard, and they gain little
_INPUT_LIMIT = 127
_OFFSET = torch.tensor(128.5)  # to unsigned numbers; the half turns the cast's truncation into rounding
_TINY = 1e-30


class Int8Linear:
    """Rounds each row of the weight and of the input to a scale of its own.

    So a row's result depends on no other row, and the sums are exact whatever their order.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        scales = weight.abs().amax(dim=1).clamp(min=_TINY) / WEIGHT_LIMIT
        self._product = PackedIntegerProduct((weight / scales[:, None]).round_().to(torch.int8), scales / _INPUT_LIMIT)
        self._bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        peaks = torch.maximum(x.amax(dim=-1, keepdim=True), -x.amin(dim=-1, keepdim=True)).clamp_(min=_TINY)
        shifted = torch.mul(x, _INPUT_LIMIT / peaks).add_(_OFFSET)
        sums = self._product(shifted.to(torch.int16).to(torch.uint8))  # torch's direct cast is three times as slow
        return sums.mul_(peaks) if self._bias is None else torch.addcmul(self._bias, sums, peaks, out=sums)


class Int8Backend(TunedBackend):
    """Rounds wide linear layers, and if asked wide `convolutions`, whose rounding can be heard in a decoder."""

    def __init__(self, points: int, *, convolutions: bool) -> None:
        super().__init__(torch.float32, points)
        self._convolutions = convolutions

    def _pack(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype | None) -> Kernel:
        is_rounded = not dtype and min(weight.shape) >= _LEAST_WIDTH
        return Int8Linear(weight, bias) if is_rounded else super()._pack(weight, bias, dtype)

    def conv1d(self, arrange: Arrange, shape: Conv1dShape) -> Conv1dKernel:
        if not (self._convolutions and shape.reshapes) or min(shape.group_inputs, shape.outputs) < _LEAST_WIDTH:
            return super().conv1d(arrange, shape)
        product = self.linear(lambda: as_one_matrix(arrange()))
        return lambda x, live: product(windows(x, shape.kernel, shape.stride, shape.dilation))
