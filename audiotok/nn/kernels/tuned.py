"""The backend for inference on x86 CPUs.

A kernel is chosen by fixed rules on shapes, never by timing, and every kernel on the way to a token gives the same bits
on any number of threads.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from audiotok.nn.kernels import attention, elementwise
from audiotok.nn.kernels.backend import (
    Arrange,
    Backend,
    Cell,
    Conv1dKernel,
    Conv1dShape,
    Conv2dShape,
    Kernel,
    LazyWeight,
    Pair,
    PositionScores,
    RecurrentKernel,
    numpy_irfft,
    numpy_rfft,
)
from audiotok.nn.kernels.conv1d import TunedConv1d
from audiotok.nn.kernels.conv2d import tuned_conv2d
from audiotok.nn.kernels.onednn import PackedConvolution, PackedLinear, PackedLstm, has_avx512, is_amd
from audiotok.nn.kernels.recurrent import SteppedRecurrent

_TILE_VALUES = 800_000  # 3.2 MB of float32: a few such tensors stay in the shared cache
_AMPLE_ROWS = 1024  # wide layers need up to this many to pay for reading their weights
_FEW_STEPS = 8
# With AVX2, torch's own product is the faster from this many rows and weights, though it packs them in each call.
_MANY_ROWS = 400
_MANY_WEIGHTS = 1 << 19


class TunedBackend(Backend):
    """Runs on packed weights and cache-sized tiles. Toom-Cook convolutions may interpolate on up to `points`.

    One that `decodes` makes no tokens, so it may take a kernel whose last bits depend on the number of threads.
    """

    name = "tuned"
    reuses_memory = True

    def __init__(self, dtype: torch.dtype = torch.float32, points: int = 0, *, decodes: bool = False) -> None:
        super().__init__(dtype)
        self._points = points
        self._decodes = decodes

    def tile_rows(self, width: int, bins: int) -> int:
        return max(_TILE_VALUES // width, min(4 * width, _AMPLE_ROWS)) // bins + 1

    def linear(self, arrange: Arrange, dtype: torch.dtype | None = None, size: int = 0) -> Kernel:
        packed = LazyWeight(lambda: self._pack(*arrange(), dtype))
        if not self._decodes or has_avx512() or size < _MANY_WEIGHTS:
            return lambda x: packed()(x)
        plain = super().linear(arrange, dtype)
        return lambda x: plain(x) if x.numel() >= _MANY_ROWS * x.shape[-1] else packed()(x)

    def _pack(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype | None) -> Kernel:
        return PackedLinear(weight, bias, dtype or self.dtype)

    def conv1d(self, arrange: Arrange, shape: Conv1dShape) -> Conv1dKernel:
        direct = super().conv1d(arrange, shape)
        if not shape.reshapes or shape.taps == 1:
            return direct
        dtype = self.conv1d_dtype(shape)
        kernel = TunedConv1d(
            arrange, shape, partial(PackedLinear, dtype=dtype, result_dtype=dtype), self._points, direct
        )
        # The rows are cast once for all taps, and their sum once at the end.
        return kernel if dtype == torch.float32 else lambda x, live: kernel(x.to(dtype), live).float()

    def conv2d(self, arrange: Arrange, shape: Conv2dShape, bins: int) -> Kernel:
        return tuned_conv2d(arrange, shape, bins, self.dtype) or super().conv2d(arrange, shape, bins)

    def direct_convolution(
        self, arrange: Arrange, stride: Pair, dilation: Pair, groups: int, dtype: torch.dtype
    ) -> Kernel:
        return PackedConvolution(arrange, stride, dilation, groups, dtype)

    def recurrent(self, tensors: Callable[[], list[Tensor]], cell: Cell) -> RecurrentKernel:
        at_once = PackedLstm(tensors) if self.dtype == torch.float32 else super().recurrent(tensors, cell)
        stepped = LazyWeight(lambda: SteppedRecurrent(tensors(), cell, self.dtype))

        def run(x: Tensor, hidden: Sequence[Tensor]) -> Sequence[Tensor]:
            return stepped()(x, hidden) if cell == "gru" or x.shape[1] <= _FEW_STEPS else at_once(x, hidden)

        return run

    def clip_attention(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, positions: PositionScores | None
    ) -> Tensor:
        is_one_long_clip = len(query) == 1 and mask is None and key.shape[2] >= attention.MANY_KEYS
        if is_one_long_clip and self.dtype == torch.float32 and (positions or has_avx512()):
            return attention.packed_attention(query, key, value, positions)
        return super().clip_attention(query, key, value, mask, positions)

    def elu(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        return (elementwise.elu_by_exp2 if is_amd() else elementwise.elu_by_exp)(x, out)

    def squared_sine(self, x: Tensor, frequencies: Tensor, out: Tensor | None) -> Tensor:
        return (elementwise.squared_sine if is_amd() else super().squared_sine)(x, frequencies, out)

    def elementwise(self, function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
        return elementwise.on_whole_vectors(function, *operands)

    def argmax(self, scores: Tensor) -> Tensor:
        return torch.from_numpy(scores.numpy().argmax(axis=-1))  # five times as fast as torch's

    def rfft(self, frames: Tensor) -> Tensor:
        return numpy_rfft(frames)  # torch's rounds differently on one thread and on several

    def irfft(self, spectra: Tensor, size: int) -> Tensor:
        return numpy_irfft(spectra, size)
