"""Convolutions over time and frequency. A row holds `bins` frequencies, each with all of its channels."""

import math

from torch import Tensor
from torch.nn import functional

from audiotok.core.errors import AudiotokError
from audiotok.nn import kernels
from audiotok.nn.framing import Framer, Padding, framer, pad_rows
from audiotok.nn.layers import ungrouped
from audiotok.nn.stream import Layer, State
from audiotok.nn.weights import Weights, check_groups
from audiotok.nn.whole import ByLength

Pair = tuple[int, int]  # frequency, time


class PlaneConv(Layer):
    """With `aligned_to_end`, the padding up to a whole stride of time goes in front instead of behind."""

    def __init__(
        self,
        weights: Weights,
        inputs: int,
        outputs: int,
        bins: int,
        kernel: Pair,
        stride: Pair,
        dilation: int,
        groups: int,
        padding: Padding,
        *,
        aligned_to_end: bool,
    ) -> None:
        check_groups(weights, inputs, outputs, groups)
        weight, bias = weights.weight((outputs, inputs // groups, *kernel)), weights.bias(outputs)
        size, hop = (kernel[1] - 1) * dilation + 1, stride[1]
        if aligned_to_end and hop > 1:
            paddings = (Padding(padding.left + -rest % hop, padding.right, padding.mode) for rest in range(hop))
            self._framer: Layer = ByLength(*(Framer(size, hop, each) for each in paddings))
        else:
            self._framer = framer(size, hop, padding)
        self._kernel = kernels.DirectConvolution(lambda: (weight().mT, bias), stride[::-1], (dilation, 1), groups)
        self._bins, self._spare, self._mode = bins, kernel[0] - stride[0], padding.mode
        self._width = outputs * (bins // stride[0])
        if not self._width:
            raise AudiotokError("its frequency ratios leave no bins")

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        span = self._framer(x, state, final)
        if not span.shape[1]:
            return x.new_empty(len(x), 0, self._width)
        by_bin = span.flatten(0, 1).unflatten(1, (self._bins, -1))
        padded = pad_rows(by_bin, self._spare - self._spare // 2, self._spare // 2, self._mode)
        return self._kernel(padded.unflatten(0, span.shape[:2]), state.tuned).flatten(2)


class PlaneConvTranspose(Layer):
    """With a kernel of twice the stride and nothing trimmed, so one more stride comes out on both axes.

    It runs as a 2 by 2 convolution with one set of output channels for each place within a stride.
    """

    def __init__(self, weights: Weights, inputs: int, outputs: int, bins: int, stride: Pair, groups: int) -> None:
        check_groups(weights, inputs, outputs, groups)
        weight, bias = weights.weight((inputs, outputs // groups, 2 * stride[0], 2 * stride[1])), weights.bias(outputs)

        def arrange() -> kernels.WeightAndBias:
            taps = ungrouped(weight(), groups).view(inputs, outputs, 2, stride[0], 2, stride[1]).flip(2, 4)
            return taps.permute(5, 3, 1, 0, 4, 2).flatten(0, 2), None if bias is None else bias.repeat(
                math.prod(stride)
            )

        self._framer, self._kernel = Framer(2, 1, Padding(1, 1)), kernels.DirectConvolution(arrange, (1, 1), (1, 1), 1)
        self._bins, self._hop, self._width = bins, stride[1], outputs * (bins + 1) * stride[0]

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        span = self._framer(x, state, final)
        if not span.shape[1]:
            return x.new_empty(len(x), 0, self._width)
        places = self._kernel(functional.pad(span.unflatten(2, (self._bins, -1)), (0, 0, 1, 1)), state.tuned)
        return places.unflatten(3, (self._hop, -1)).transpose(2, 3).reshape(len(x), -1, self._width)
