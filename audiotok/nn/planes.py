"""Convolutions over time and frequency. A row holds `bins` frequencies, each with all of its channels."""

from torch import Tensor
from torch.nn import functional

from audiotok.core.errors import AudiotokError
from audiotok.nn import kernels
from audiotok.nn.framing import Framer, Padding, framer, pad_rows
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
    """With a kernel of twice the stride and nothing trimmed, so one more stride comes out on both axes."""

    def __init__(self, weights: Weights, inputs: int, outputs: int, bins: int, stride: Pair, groups: int) -> None:
        check_groups(weights, inputs, outputs, groups)
        weight = weights.weight((inputs, outputs // groups, 2 * stride[0], 2 * stride[1]))
        self._weight, self._bias = kernels.Derived(lambda: weight().mT.contiguous()), weights.bias(outputs)
        self._framer = Framer(2, 1, Padding(1, 1))
        self._bins, self._stride, self._groups, self._width = (
            bins,
            stride[::-1],
            groups,
            outputs * (bins + 1) * stride[0],
        )

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        span = self._framer(x, state, final)
        if not span.shape[1]:
            return x.new_empty(len(x), 0, self._width)
        image, overlap = span.unflatten(2, (self._bins, -1)).permute(0, 3, 1, 2), (self._stride[0], 0)
        result = functional.conv_transpose2d(image, self._weight(), self._bias, self._stride, overlap, 0, self._groups)
        return result.permute(0, 2, 3, 1).flatten(2)
