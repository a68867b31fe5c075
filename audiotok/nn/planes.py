"""Convolutions over time and frequency. A row holds `bins` frequencies, each with all of its channels."""

import math
from collections.abc import Callable

from torch import Tensor

from audiotok.core.errors import AudiotokError
from audiotok.nn import kernels
from audiotok.nn.activations import Activation
from audiotok.nn.framing import Framer, framer
from audiotok.nn.layers import ungrouped
from audiotok.nn.padding import Padding, PadMode, fill_edges, pad_rows
from audiotok.nn.stream import Chain, Layer, State, spread
from audiotok.nn.weights import Weights, check_groups
from audiotok.nn.whole import ByLength

# oneDNN works along frequency, on 16 outputs at once, and wastes most of its effort where there are few of either.
_FEW_BINS, _FEW_OUTPUTS = 8, 8

Pair = tuple[int, int]  # frequency, time


class _PaddedBins(Activation):
    """Pads each row's frequencies, after any activation, so that both go straight into a window buffer."""

    def __init__(self, bins: int, spare: int, mode: PadMode, after: Activation | None) -> None:
        self._bins, self._low, self._high = bins, spare - spare // 2, spare // 2
        self._mode, self._after = mode, after

    def plain(self, x: Tensor) -> Tensor:
        x = self._after.plain(x) if self._after else x
        by_bin = x.reshape(len(x) * x.shape[1], self._bins, x.shape[2] // self._bins)
        return pad_rows(by_bin, self._low, self._high, self._mode).flatten(1).unflatten(0, x.shape[:2])

    def tuned(self, x: Tensor, out: Tensor | None) -> Tensor:
        if out is None:
            return self.plain(x)
        if self._bins <= self._low:
            return out.copy_(self.plain(x))
        channels = x.shape[2] // self._bins
        inner = out.narrow(2, self._low * channels, x.shape[2])
        if self._after:
            self._after.tuned(x, inner)
        else:
            inner.copy_(x)
        for clip in out:
            fill_edges(
                clip.unflatten(1, (self._low + self._bins + self._high, channels)), self._low, self._high, self._mode
            )
        return out


class _PlaneKernel(Layer):
    """An unpadded convolution of rows that hold `bins` frequencies. `shape` is [out, in / groups, time, frequency]."""

    def __init__(
        self,
        arrange: Callable[[], kernels.WeightAndBias],
        shape: tuple[int, int, int, int],
        bins: int,
        stride: Pair = (1, 1),
        dilation: int = 1,
        groups: int = 1,
    ) -> None:
        def as_one_matrix() -> kernels.WeightAndBias:
            weight, bias = arrange()
            return weight.permute(0, 2, 3, 1).flatten(1), bias

        def one_output_a_tap() -> kernels.WeightAndBias:
            return arrange()[0].permute(3, 0, 1, 2).flatten(0, 1)[..., None], None

        self._shape, self._bins, self._stride, self._dilation = shape, bins, stride, dilation
        self._new_bins, self._bias = (bins - shape[3]) // stride[0] + 1, kernels.Derived(lambda: arrange()[1])
        self._direct = kernels.DirectConvolution(arrange, stride[::-1], (dilation, 1), groups)
        self._on_windows = kernels.Product(as_one_matrix, shape[0])
        self._over_time = kernels.DirectConvolution(one_output_a_tap, (1, 1), (dilation, 1), 1)
        self._tuned: Callable[[Tensor], Tensor] | None = None
        if groups == 1 and (self._new_bins < _FEW_BINS or shape[2:] == (1, 1)):
            self._tuned = self._copied_windows
        elif groups == 1 and shape[0] < _FEW_OUTPUTS and stride == (1, 1):
            self._tuned = self._shifted_outputs

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        if not x.shape[1]:
            return x.new_empty(len(x), 0, self._new_bins * self._shape[0])
        image = x.unflatten(2, (self._bins, -1))
        return (self._tuned(image) if state.tuned and self._tuned else self._direct(image, state.tuned)).flatten(2)

    def _copied_windows(self, image: Tensor) -> Tensor:
        _, _, rows, bins = self._shape
        windows = image.unfold(1, (rows - 1) * self._dilation + 1, self._stride[1])[..., :: self._dilation]
        return self._on_windows(windows.unfold(2, bins, self._stride[0]).permute(0, 1, 2, 4, 5, 3).flatten(3), True)

    def _shifted_outputs(self, image: Tensor) -> Tensor:
        by_tap = self._over_time(image, True).split(self._shape[0], dim=3)
        first, *others = (part.narrow(2, tap, self._new_bins) for tap, part in enumerate(by_tap))
        return sum(others, first if (bias := self._bias()) is None else first + bias)


def plane_conv(
    weights: Weights,
    inputs: int,
    outputs: int,
    bins: int,
    kernel: Pair,
    padding: Padding,
    *,
    stride: Pair,
    dilation: int,
    groups: int,
    after: Activation | None,
    aligned_to_end: bool,
) -> Layer:
    """With `aligned_to_end`, the padding up to a whole stride of time goes in front instead of behind."""
    check_groups(weights, inputs, outputs, groups)
    if bins < stride[0]:
        raise AudiotokError("its frequency ratios leave no bins")
    weight, bias = weights.weight((outputs, inputs // groups, *kernel)), weights.bias(outputs)
    size, hop, spare = (kernel[1] - 1) * dilation + 1, stride[1], kernel[0] - stride[0]
    after = _PaddedBins(bins, spare, padding.mode, after) if spare else after
    if aligned_to_end and hop > 1:
        paddings = (Padding(padding.left + -rest % hop, padding.right, padding.mode) for rest in range(hop))
        framing: Layer = ByLength(*(Framer(size, hop, each, after) for each in paddings))
    else:
        framing = framer(size, hop, padding, after)
    shape = (outputs, inputs // groups, kernel[1], kernel[0])
    return Chain(framing, _PlaneKernel(lambda: (weight().mT, bias), shape, bins + spare, stride, dilation, groups))


class PlaneConvTranspose(Layer):
    """With a kernel of twice the stride and nothing trimmed, so one more stride comes out on both axes.

    It runs as a 2 by 2 convolution with one set of output channels for each place within a stride.
    """

    def __init__(
        self, weights: Weights, inputs: int, outputs: int, bins: int, stride: Pair, groups: int, after: Activation
    ) -> None:
        check_groups(weights, inputs, outputs, groups)
        weight, bias = weights.weight((inputs, outputs // groups, 2 * stride[0], 2 * stride[1])), weights.bias(outputs)
        places = math.prod(stride)

        def arrange() -> kernels.WeightAndBias:
            taps = ungrouped(weight(), groups).view(inputs, outputs, 2, stride[0], 2, stride[1]).flip(2, 4)
            return taps.permute(5, 3, 1, 0, 4, 2).flatten(0, 2), None if bias is None else bias.repeat(places)

        self._framer = Framer(2, 1, Padding(1, 1), _PaddedBins(bins, 2, "zeros", after))
        self._kernel = _PlaneKernel(arrange, (places * outputs, inputs, 2, 2), bins + 2)
        self._places = (bins + 1, stride[1], stride[0] * outputs)

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        places = self._kernel(self._framer(x, state, final), state, final).unflatten(2, self._places)
        return spread(places.transpose(2, 3).flatten(2), self._places[1], state)
