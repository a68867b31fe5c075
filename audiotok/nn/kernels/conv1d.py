"""The tuned ways to compute a convolution over time, and the fixed rule that picks one for each shape."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from audiotok.nn.kernels import toom_cook
from audiotok.nn.kernels.backend import (
    FEW_CHANNELS,
    Arrange,
    Conv1dKernel,
    Conv1dShape,
    MakeProduct,
    as_one_matrix,
    windows,
)
from audiotok.nn.kernels.onednn import PackedConvolution

# Counts of the weights in one tap's matrix.
_WIDE = 1 << 16  # from here a product for each tap is as fast as a direct convolution, and needs no layout per shape
_TOO_HEAVY = 1 << 20  # from here reading Toom-Cook's larger weights costs what its fewer multiplications save
_GROUPED = 1 << 18  # up to this many at all points, one grouped convolution serves them, packed for each shape
_LIVE_ROWS = 512  # from here the live streams of one call are together long enough for Toom-Cook

_Method = Callable[[Tensor, int], Tensor]  # from rows [time, inputs] and a count, to that many outputs


class TunedConv1d:
    """Computes a convolution with a stride of 1, or reshaped to that, as a sum of matrix products on shifted views.

    Narrow layers take the `direct` kernel, if there is one.
    """

    def __init__(
        self, arrange: Arrange, shape: Conv1dShape, product: MakeProduct, points: int, direct: Conv1dKernel | None
    ) -> None:
        self._arrange = arrange
        self._shape = shape
        self._product = product
        self._direct = direct
        self._inputs = shape.inputs
        self._reach = (shape.taps - 1) * shape.dilation
        is_light = shape.inputs * shape.outputs < _TOO_HEAVY
        self._form = toom_cook.best_form(shape.taps, shape.inputs, shape.outputs, points) if is_light else None
        self._method = cache(self._choose)

    def __call__(self, x: Tensor, live: bool) -> Tensor:
        clips = len(x)
        length = x.shape[1] // self._shape.stride
        has_few_rows = live and (clips == 1 or clips * length < _LIVE_ROWS)
        method = self._method(None if has_few_rows else self._form)
        if not method:
            assert self._direct
            return self._direct(x, live)
        if live and clips > 1 and isinstance(method, _ShiftedProducts):
            return method(x.reshape(clips, length, self._inputs), length - self._reach)
        # The clips of a batch run end to end, and the outputs that straddle two of them are dropped.
        rows = x.reshape(-1, self._inputs)
        outputs = self._shape.outputs
        result = method(rows, rows.shape[0] - self._reach).contiguous()
        return result.as_strided((clips, length - self._reach, outputs), (length * outputs, outputs, 1))

    def _choose(self, form: toom_cook.Form | None) -> _Method | None:
        """Return the method for this shape, or None for the direct convolution."""
        shape = self._shape
        # oneDNN works on 16 channels at once, so it wastes most of its effort on a waveform.
        if shape.inputs <= FEW_CHANNELS:
            return self._on_copied_windows()
        if self._direct and shape.outputs > FEW_CHANNELS and not form and shape.inputs * shape.outputs < _WIDE:
            return None
        weight, bias = self._arrange()
        taps = weight.unflatten(2, (shape.taps, shape.stride)).permute(2, 0, 3, 1).flatten(2)  # [taps, outputs, inputs]
        if shape.outputs <= FEW_CHANNELS:
            return self._with_shifted_outputs(taps, bias)
        return (
            self._toom_cook(form, taps, bias) if form else _ShiftedProducts(taps, bias, shape.dilation, self._product)
        )

    def _on_copied_windows(self) -> _Method:
        product = self._product(*as_one_matrix(self._arrange()))
        return lambda rows, count: product(windows(rows, self._shape.taps, 1, self._shape.dilation))

    def _with_shifted_outputs(self, taps: Tensor, bias: Tensor | None) -> _Method:
        product = self._product(taps.flatten(0, 1), None)
        shape = self._shape

        def shifted(rows: Tensor, count: int) -> Tensor:
            by_tap = product(rows).split(shape.outputs, dim=1)
            first, *others = (part.narrow(0, tap * shape.dilation, count) for tap, part in enumerate(by_tap))
            return sum(others, first if bias is None else first + bias)

        return shifted

    def _toom_cook(self, form: toom_cook.Form, taps: Tensor, bias: Tensor | None) -> _Method:
        shape = self._shape
        step = shape.dilation
        weight = form.transform_weight(taps)
        biases = form.transform_bias(bias, shape.outputs)
        if weight.numel() <= _GROUPED:
            image = weight.permute(0, 2, 3, 1).flatten(0, 1)[:, :, None]
            grouped = PackedConvolution(lambda: (image, biases.flatten()), (1, 1), (1, step), form.points)

            def in_one_call(rows: Tensor, count: int) -> Tensor:
                values = form.evaluate(rows, -(-count // (form.outputs * step)), step)
                results = grouped(values.view(1, 1, -1, form.points * shape.inputs))
                return form.interpolate(results.view(-1, shape.outputs), step)[:count]

            return in_one_call
        products = [_ShiftedProducts(*each, step, self._product) for each in zip(weight, biases, strict=True)]

        def point_by_point(rows: Tensor, count: int) -> Tensor:
            runs = -(-count // (form.outputs * step))
            values = form.evaluate(rows, runs, step, by_point=True).chunk(form.points)
            results = [product(each, runs * step) for product, each in zip(products, values, strict=True)]
            return form.interpolate(torch.cat(results), step, by_point=True)[:count]

        return point_by_point


class _ShiftedProducts:
    """One product for each of `taps` [taps, outputs, inputs], on a shifted view of the rows [..., time, inputs]."""

    def __init__(self, taps: Tensor, bias: Tensor | None, dilation: int, product: MakeProduct) -> None:
        self._first = product(taps[0], bias)
        self._others = [product(each, None) for each in taps[1:]]
        self._dilation = dilation

    def __call__(self, rows: Tensor, count: int) -> Tensor:
        total = self._first(rows.narrow(-2, 0, count))
        for tap, product in enumerate(self._others, 1):
            total = product(rows.narrow(-2, tap * self._dilation, count), total)
        return total
