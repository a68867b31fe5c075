"""The arithmetic under the layers: plain torch for training and any device, and tuned forms for x86 inference.

Only this file knows oneDNN. A kernel is chosen by fixed rules on shapes, never by timing, and every tuned kernel on
the way to a token gives the same bits on any number of threads.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

T = TypeVar("T")
WeightAndBias = tuple[Tensor, Tensor | None]

_onednn = torch.ops.mkldnn
_PACKED_FOR_ROWS = 256
_WIDE = 1 << 16  # weights in a product that is as fast as a direct convolution, and needs no layout for each shape
_VECTOR_LOOP, _GRAIN = 32, 32768  # floats in one turn of torch's vector loop, and in its smallest task for a thread


@cache
def tuned_kernels_work() -> bool:
    """oneDNN's packed operators are private to torch, so try them before relying on them."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512") or not torch.backends.mkldnn.is_available():
        return False
    kernel = Convolution(lambda: (torch.ones(2, 2, 2), None), (2, 2, 2))
    try:
        with torch.inference_mode():
            fours, matrix = kernel(torch.ones(1, 3, 2), True), _packed(torch.ones(2, 2), None)
            return bool((_packed_product(fours, matrix, _packed_product(fours, matrix)) == 16).all())
    except (AttributeError, RuntimeError, TypeError):
        return False


class Derived(Generic[T]):
    """A value computed from weights: once, when inference first needs it, but on every use in training."""

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute = compute
        self._value: T | None = None

    def __call__(self) -> T:
        if not torch.is_inference_mode_enabled():
            return self._compute()
        if self._value is None:
            self._value = self._compute()
        return self._value


def _packed(weight: Tensor, bias: Tensor | None) -> WeightAndBias:
    return _onednn._reorder_linear_weight(weight.contiguous(), _PACKED_FOR_ROWS), bias


def _packed_product(x: Tensor, packed: WeightAndBias, addend: Tensor | None = None) -> Tensor:
    if addend is None:
        return _onednn._linear_pointwise.default(x.contiguous(), *packed, "none", [], "")
    return _onednn._linear_pointwise.binary(x.contiguous(), addend, *packed, "add")


class Product:
    """`x @ weight.T + bias`."""

    def __init__(self, arrange: Callable[[], WeightAndBias], outputs: int) -> None:
        self._plain, self._packed, self._outputs = Derived(arrange), Derived(lambda: _packed(*arrange())), outputs

    def __call__(self, x: Tensor, tuned: bool) -> Tensor:
        if not x.numel():
            return x.new_empty(*x.shape[:-1], self._outputs)
        return _packed_product(x, self._packed()) if tuned else functional.linear(x, *self._plain())


class Convolution:
    """An unpadded convolution over time. The weight's `shape` is [out, in / groups, taps].

    A free reshape turns each stride of rows into one row. The convolution is then a sum of matrix products on shifted
    views, one for each stride of taps.
    """

    def __init__(
        self,
        arrange: Callable[[], WeightAndBias],
        shape: tuple[int, int, int],
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
    ) -> None:
        self._outputs, inputs, taps = shape
        self._stride, self._dilation, self._groups = stride, dilation, groups

        def as_image() -> WeightAndBias:
            weight, bias = arrange()
            return weight[:, :, None].contiguous(memory_format=torch.channels_last), bias

        def as_matrices() -> Iterator[WeightAndBias]:
            weight, bias = arrange()
            for index, part in enumerate(weight.split(stride, dim=2)):
                yield part.transpose(1, 2).flatten(1), None if index else bias

        as_products = groups == 1 and taps % stride == 0 and 1 in (stride, dilation)
        self._is_wide = as_products and stride * inputs * self._outputs >= _WIDE
        self._only = Product(lambda: next(as_matrices()), self._outputs) if as_products and taps == stride else None
        self._matrices = Derived(lambda: [_packed(*each) for each in as_matrices()])
        self._image = Derived(as_image)
        self._packed_for = lru_cache(maxsize=6)(self._pack)

    def __call__(self, x: Tensor, tuned: bool) -> Tensor:
        if not x.shape[1]:
            return x.new_empty(len(x), 0, self._outputs)
        if self._only or (tuned and self._is_wide):
            rows = x.reshape(len(x), -1, self._stride * x.shape[2])
            return self._only(rows, tuned) if self._only else self._sum_of_products(rows)
        image = x.contiguous()[:, None].permute(0, 3, 1, 2)  # channels-last, so nothing is copied
        geometry = (0, 0), (1, self._stride), (1, self._dilation), self._groups
        weight, bias = self._image()
        if tuned:
            packed = self._packed_for(image.shape, geometry, torch.get_num_threads())
            result = _onednn._convolution_pointwise.default(image, packed, bias, *geometry, "none", [], "")
        else:
            result = functional.conv2d(image, weight, bias, geometry[1], geometry[0], *geometry[2:])
        return result[:, :, 0].transpose(1, 2)

    def _sum_of_products(self, rows: Tensor) -> Tensor:
        first, *others = self._matrices()
        count = rows.shape[1] - len(others) * self._dilation
        total = _packed_product(rows[:, :count], first)
        for shift, matrix in enumerate(others, 1):
            total = _packed_product(rows.narrow(1, shift * self._dilation, count), matrix, total)
        return total

    def _pack(self, shape: torch.Size, geometry: tuple[object, ...], threads: int) -> Tensor:
        # oneDNN picks a layout for each input shape and thread count, and is ten times slower on any other.
        return _onednn._reorder_convolution_weight(self._image()[0], *geometry, shape)


def _whole_vectors(x: Tensor) -> tuple[Tensor, Tensor]:
    """Scratch space shaped like `x`, and a longer view of it that every thread covers in whole vectors.

    torch computes a thread's last few values with scalar code, whose exponentials round differently.
    """
    size = x.numel()
    step = _VECTOR_LOOP * max(1, min(torch.get_num_threads(), -(-size // _GRAIN)))
    padded = x.new_empty(-(-size // step) * step)
    return padded[:size].view(x.shape), padded


def elu(x: Tensor, tuned: bool) -> Tensor:
    if not tuned:
        return functional.elu(x)
    # Four quick passes take half the time of torch's one, whose expm1 is slow.
    result, padded = _whole_vectors(x)
    torch.mul(x, math.log2(math.e), out=result)
    padded.exp2_().sub_(1)
    return torch.clamp(x, x.new_zeros(()), result, out=result)


def argmax(scores: Tensor, tuned: bool) -> Tensor:
    """The first of the highest along the last axis. numpy's is five times as fast as torch's."""
    return torch.from_numpy(scores.numpy().argmax(axis=-1)) if tuned else scores.argmax(dim=-1)


def rfft(frames: Tensor, tuned: bool) -> Tensor:
    """Along the last axis. torch's rounds differently on one thread and on several; numpy's does not."""
    if tuned or not frames.numel():
        return torch.from_numpy(np.fft.rfft(frames.detach().cpu().numpy())).to(frames.device)
    return torch.fft.rfft(frames)


def irfft(spectra: Tensor, size: int, tuned: bool) -> Tensor:
    if tuned or not spectra.numel():
        return torch.from_numpy(np.fft.irfft(spectra.detach().cpu().numpy(), size)).to(spectra.device)
    return torch.fft.irfft(spectra, size)
