"""The operations that layers ask of a backend, in plain torch: for training, and for any device."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Generic, Literal, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

T = TypeVar("T")
Pair = tuple[int, int]
WeightAndBias = tuple[Tensor, Tensor | None]
Arrange = Callable[[], WeightAndBias]  # reads a layer's weights, and lays them out as its kernel takes them
Kernel = Callable[[Tensor], Tensor]
Conv1dKernel = Callable[[Tensor, bool], Tensor]  # its second argument says that the stream is live
Cell = Literal["lstm", "gru"]
RecurrentKernel = Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor]]  # from rows and hidden states to the same
PositionScores = Callable[[slice, slice], Tensor]  # from some heads and queries, to what is added to their scores


class Product(Protocol):
    def __call__(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """Return `x @ weight.T + bias + addend`. It may overwrite `addend`."""


MakeProduct = Callable[[Tensor, Tensor | None], Product]  # from a weight and a bias

FEW_CHANNELS = 2  # a convolution with so few inputs or outputs touches the waveform, or is depthwise
_BAND_ROWS = 256  # queries whose scores exist at once


@dataclass(frozen=True)
class Conv1dShape:
    """An unpadded convolution over time, whose weight is [outputs, group_inputs, kernel].

    A free reshape turns each stride of rows into one row. What is left has a stride of 1, `taps` taps and `inputs`
    channels.
    """

    outputs: int
    group_inputs: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1

    @property
    def inputs(self) -> int:
        return self.group_inputs * self.stride

    @property
    def taps(self) -> int:
        return self.kernel // self.stride

    @property
    def size(self) -> int:
        return self.outputs * self.group_inputs * self.kernel

    @property
    def reshapes(self) -> bool:
        return self.groups == 1 and self.kernel % self.stride == 0 and 1 in (self.stride, self.dilation)


@dataclass(frozen=True)
class Conv2dShape:
    """An unpadded convolution over time and frequency, whose weight is [outputs, group_inputs, *kernel].

    Each pair is for time, then frequency.
    """

    outputs: int
    group_inputs: int
    kernel: Pair
    stride: Pair = (1, 1)
    dilation: int = 1  # over time
    groups: int = 1

    def output_bins(self, bins: int) -> int:
        return (bins - self.kernel[1]) // self.stride[1] + 1


class Backend:
    """Makes the kernels of a network. It is chosen once, when the model loads.

    Products multiply in `dtype` and return float32. Unless the weights are `trainable`, what is derived from them is
    computed once, on first use.
    """

    name = "plain"
    reuses_memory = False  # whether layers may write into buffers, which autograd would not allow

    def __init__(self, dtype: torch.dtype = torch.float32, *, trainable: bool = False) -> None:
        self.dtype = dtype
        self.trainable = trainable

    def cached(self, compute: Callable[[], T]) -> Callable[[], T]:
        """Return a function that gives a value derived from the weights."""
        return compute if self.trainable else LazyWeight(compute)

    def tile_rows(self, width: int, bins: int) -> int | None:
        """Return how many rows a stage should take at once, or None for the whole block."""
        return None

    def linear(self, arrange: Arrange, dtype: torch.dtype | None = None, size: int = 0) -> Kernel:
        """Return a kernel for `x @ weight.T + bias`. `size`, the number of weights, may help to choose it."""
        dtype = dtype or self.dtype
        operands = self.cached(lambda: cast(arrange(), dtype))
        return _in(dtype, lambda x: functional.linear(x, *operands()))

    def conv1d(self, arrange: Arrange, shape: Conv1dShape) -> Conv1dKernel:
        """Return a kernel from [batch, time, channels] to the same."""
        dtype = self.conv1d_dtype(shape)
        if shape.reshapes and shape.taps == 1:
            product = self.linear(lambda: as_one_matrix(arrange()), dtype, shape.size)
            return lambda x, live: product(x.reshape(x.shape[0], -1, shape.inputs))

        def as_image() -> WeightAndBias:
            weight, bias = arrange()
            return weight[:, :, None], bias

        direct = self.direct_convolution(as_image, (1, shape.stride), (1, shape.dilation), shape.groups, dtype)
        return lambda x, live: direct(x[:, None])[:, 0]

    def conv1d_dtype(self, shape: Conv1dShape) -> torch.dtype:
        """Keep a convolution of few channels in float32: rounding a waveform would be audible, and save no time."""
        return torch.float32 if min(shape.inputs, shape.outputs) <= FEW_CHANNELS else self.dtype

    def conv2d(self, arrange: Arrange, shape: Conv2dShape, bins: int) -> Kernel:
        """Return a kernel from [batch, time, bins, channels] to the same."""
        return self.direct_convolution(arrange, shape.stride, (shape.dilation, 1), shape.groups, self.dtype)

    def direct_convolution(
        self, arrange: Arrange, stride: Pair, dilation: Pair, groups: int, dtype: torch.dtype
    ) -> Kernel:
        """Return a kernel for [batch, height, width, channels], with a weight [out, in / groups, height, width]."""
        operands = self.cached(lambda: channels_last(arrange(), dtype))

        def convolve(x: Tensor) -> Tensor:
            image = x.contiguous().permute(0, 3, 1, 2)
            return functional.conv2d(image, *operands(), stride, 0, dilation, groups).permute(0, 2, 3, 1)

        return _in(dtype, convolve)

    def recurrent(self, tensors: Callable[[], list[Tensor]], cell: Cell) -> RecurrentKernel:
        """Return a kernel for torch's LSTM or GRU. `tensors` gives four for each layer, in torch's order."""
        operands = self.cached(tensors)

        def run(x: Tensor, hidden: Sequence[Tensor]) -> Sequence[Tensor]:
            options = operands(), True, len(hidden[0]), 0.0, torch.is_grad_enabled(), False, True
            precision = self._autocast(x)
            if x.is_cpu and not has_avx512_bfloat16():  # oneDNN then has no LSTM in bfloat16
                precision = torch.autocast("cpu", enabled=False)
                x = x.float()
                hidden = [each.float() for each in hidden]
            with precision:
                return torch.lstm(x, list(hidden), *options) if cell == "lstm" else torch.gru(x, hidden[0], *options)

        return run

    def attention(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False) -> Tensor:
        """Attend, with tensors of [batch, heads, time, size]. Several query heads may share a key head."""
        with self._autocast(query):
            return functional.scaled_dot_product_attention(
                query, key, value, mask, is_causal=causal, enable_gqa=key.shape[1] != query.shape[1]
            )

    def clip_attention(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, positions: PositionScores | None
    ) -> Tensor:
        """Attend as `attention` does, over so many rows that the scores of all must not exist at once."""
        if not positions:
            return self.attention(query, key, value, mask)
        bands = []
        for band in query_bands(query.shape[2]):
            added = positions(slice(None), band)
            bands.append(
                self.attention(query[:, :, band], key, value, added.contiguous() if mask is None else added + mask)
            )
        return torch.cat(bands, dim=2)

    def elu(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        """Only a backend that reuses memory is given `out`."""
        return functional.elu(x)

    def squared_sine(self, x: Tensor, frequencies: Tensor, out: Tensor | None) -> Tensor:
        """Return `sin(x * frequencies) ** 2`. Only a backend that reuses memory is asked for it."""
        return torch.mul(frequencies, x, out=out).sin_().square_()

    def elementwise(self, function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
        """Apply a function that uses exponentials to tensors of one shape."""
        return function(*operands)

    def argmax(self, scores: Tensor) -> Tensor:
        """Return the first of the highest along the last axis."""
        return scores.argmax(dim=-1)

    def rfft(self, frames: Tensor) -> Tensor:
        return torch.fft.rfft(frames) if frames.numel() else numpy_rfft(frames)  # torch's refuses an empty tensor

    def irfft(self, spectra: Tensor, size: int) -> Tensor:
        return torch.fft.irfft(spectra, size) if spectra.numel() else numpy_irfft(spectra, size)

    def _autocast(self, x: Tensor) -> AbstractContextManager[object]:
        return nullcontext() if self.dtype == torch.float32 else torch.autocast(x.device.type, self.dtype)


class LazyWeight(Generic[T]):
    """A value that is computed from weights when it is first needed, and kept."""

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute = compute
        self._value: T | None = None

    def __call__(self) -> T:
        if self._value is None:
            with torch.inference_mode(False), torch.no_grad():  # so that autograd may use it too
                self._value = self._compute()
        return self._value


def query_bands(rows: int) -> list[slice]:
    return [slice(start, start + _BAND_ROWS) for start in range(0, rows, _BAND_ROWS)]


def cast(operands: WeightAndBias, dtype: torch.dtype) -> WeightAndBias:
    weight, bias = operands
    return weight.to(dtype), None if bias is None else bias.to(dtype)


def channels_last(operands: WeightAndBias, dtype: torch.dtype) -> WeightAndBias:
    weight, bias = cast(operands, dtype)
    return weight.contiguous(memory_format=torch.channels_last), bias


def as_one_matrix(operands: WeightAndBias) -> WeightAndBias:
    """Flatten a convolution's weight for a product with whole windows, whose channels vary fastest."""
    weight, bias = operands
    return weight.movedim(1, -1).flatten(1), bias


def windows(x: Tensor, kernel: int, stride: int, dilation: int) -> Tensor:
    """Turn [..., time, channels] into a row for each window, as `as_one_matrix` expects.

    Without a dilation, the rows are overlapping views of `x`.
    """
    return x.unfold(-2, (kernel - 1) * dilation + 1, stride)[..., ::dilation].mT.flatten(-2)


def has_avx512_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def numpy_rfft(frames: Tensor) -> Tensor:
    return torch.from_numpy(np.fft.rfft(frames.detach().cpu().numpy())).to(frames.device)


def numpy_irfft(spectra: Tensor, size: int) -> Tensor:
    return torch.from_numpy(np.fft.irfft(spectra.detach().cpu().numpy(), size)).to(spectra.device)


def _in(dtype: torch.dtype, kernel: Kernel) -> Kernel:
    return kernel if dtype == torch.float32 else lambda x: kernel(x.to(dtype)).float()
