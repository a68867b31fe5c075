"""SEANet, the convolutional encoder and decoder of Mimi, with the hub's key names."""

import math
from dataclasses import dataclass
from itertools import count

from audiotok.nn.framing import PadMode
from audiotok.nn.layers import Conv, ConvTranspose, Elu, causal
from audiotok.nn.stream import Layer, Residual, Stage, Tiled
from audiotok.nn.weights import Weights


@dataclass(frozen=True)
class Seanet:
    filters: int
    ratios: tuple[int, ...]  # in the decoder's order
    first_kernel: int
    last_kernel: int
    residual_kernel: int
    residual_layers: int
    dilation_base: int
    compress: int
    conv_shortcut: bool
    pad_mode: PadMode
    trim_right_ratio: float

    def encoder(self, weights: Weights, channels: int, latent_width: int) -> Layer:
        # Every layer takes the next index in the keys, also those without weights.
        keys = (weights / index for index in count())
        width, stages = self.filters, []
        layers = [self._conv(next(keys), channels, width, self.first_kernel)]
        for ratio in reversed(self.ratios):
            layers += [self._residual(next(keys), width, depth) for depth in range(self.residual_layers)]
            layers += [self._activation(next(keys)), self._conv(next(keys), width, 2 * width, 2 * ratio, ratio)]
            stages.append(Stage(width, *layers))
            width, layers = 2 * width, []
        layers += [self._activation(next(keys)), self._conv(next(keys), width, latent_width, self.last_kernel)]
        return Tiled(*stages, Stage(width, *layers))

    def decoder(self, weights: Weights, latent_width: int, channels: int) -> Layer:
        keys = (weights / index for index in count())
        width, stages = self.filters * 2 ** len(self.ratios), []
        layers = [self._conv(next(keys), latent_width, width, self.first_kernel)]
        for ratio in self.ratios:
            layers += [self._activation(next(keys)), self._up(next(keys), width, ratio)]
            stages.append(Stage(width, *layers))
            width //= 2
            layers = [self._residual(next(keys), width, depth) for depth in range(self.residual_layers)]
        layers += [self._activation(next(keys)), self._conv(next(keys), width, channels, self.last_kernel)]
        return Tiled(*stages, Stage(width, *layers))

    def _activation(self, weights: Weights) -> Layer:
        return Elu()

    def _conv(
        self, weights: Weights, inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1
    ) -> Layer:
        padding = causal(kernel, stride, dilation, self.pad_mode)
        return Conv(weights / "conv", inputs, outputs, kernel, padding, stride=stride, dilation=dilation)

    def _up(self, weights: Weights, width: int, ratio: int) -> Layer:
        right = math.ceil(ratio * self.trim_right_ratio)
        return ConvTranspose(weights / "conv", width, width // 2, 2 * ratio, ratio, (ratio - right, right))

    def _residual(self, weights: Weights, width: int, depth: int) -> Layer:
        block, inner = weights / "block", width // self.compress
        return Residual(
            self._activation(block / 0),
            self._conv(block / 1, width, inner, self.residual_kernel, dilation=self.dilation_base**depth),
            self._activation(block / 2),
            self._conv(block / 3, inner, width, 1),
            shortcut=self._conv(weights / "shortcut", width, width, 1) if self.conv_shortcut else None,
        )
