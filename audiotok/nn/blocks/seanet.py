"""SEANet, the convolutional encoder and decoder of EnCodec, Mimi and FunCodec, with the hub's key names."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from audiotok.errors import AudiotokError
from audiotok.nn.kernels.backend import Pair
from audiotok.nn.layers.activations import Activation, Elu, Snake
from audiotok.nn.layers.conv import Conv, ConvTranspose
from audiotok.nn.layers.conv2d import Conv2d, ConvTranspose2d
from audiotok.nn.layers.framing import Trim
from audiotok.nn.layers.padding import Padding, PadMode
from audiotok.nn.layers.recurrent import Recurrent
from audiotok.nn.layers.tiles import Stage, Tiled
from audiotok.nn.multipass.layers import GroupNorm
from audiotok.nn.stream import Chain, Layer, Map, Residual
from audiotok.nn.weights import Weights

_Keys = Iterator[Weights]  # every layer takes the next index, also those without weights
_Bins = int | None  # of frequency, or None for a network over time alone


@dataclass(frozen=True, kw_only=True)
class Seanet:
    filters: int
    ratios: tuple[int, ...]  # over time, in the decoder's order
    first_kernel: int
    last_kernel: int
    residual_kernel: int
    residual_layers: int
    dilation_base: int
    compress: int
    conv_shortcut: bool
    causal: bool
    pad_mode: PadMode
    trim_right_ratio: float
    lstm_layers: int = 0
    lstm_skip: bool = True
    norm_groups: int = 0  # for a group norm after every convolution
    activation: Literal["elu", "snake"] = "elu"
    # For a network over time and frequency.
    bin_ratios: tuple[int, ...] | None = None
    group_ratio: int = 0
    up_group_ratio: int = 0

    def __post_init__(self) -> None:
        if not self.ratios or not 0 <= self.trim_right_ratio <= 1:
            raise AudiotokError("its config needs at least one ratio, and a trim_right_ratio from 0 to 1")

    @property
    def _strides(self) -> list[Pair]:
        return list(zip(self.bin_ratios or [1] * len(self.ratios), self.ratios, strict=True))

    def encoder(self, weights: Weights, channels: int, latent_width: int, bins: _Bins = None) -> Layer:
        keys = weights.numbered()
        width, stages = self.filters, []
        layers = [self._conv(next(keys), channels, width, bins, self.first_kernel)]
        for stride in reversed(self._strides):
            layers += [self._residual(next(keys), width, bins, depth) for depth in range(self.residual_layers)]
            pre_activation, groups = self._activation(next(keys), width, bins), _groups(width, self.group_ratio)
            layers.append(
                self._conv(
                    next(keys), width, 2 * width, bins, stride=stride, groups=groups, pre_activation=pre_activation
                )
            )
            stages.append(Stage(width, *layers, bins=bins or 1))
            width, bins, layers = 2 * width, bins and bins // stride[0], []
        if bins is not None:
            next(keys)  # dropping the axis takes an index
            if bins != 1:
                raise AudiotokError(f"its frequency ratios leave {bins} bins, not one")
        layers += self._lstm(keys, width)
        pre_activation = self._activation(next(keys), width, None)
        layers.append(
            self._conv(next(keys), width, latent_width, None, self.last_kernel, pre_activation=pre_activation)
        )
        return Tiled(*stages, Stage(width, *layers, together=True))

    def decoder(self, weights: Weights, latent_width: int, channels: int) -> Layer:
        """Over frequency too, it gives one bin more than the product of `bin_ratios`."""
        keys = weights.numbered()
        width, bins = self.filters * 2 ** len(self.ratios), 1 if self.bin_ratios else None
        first = self._conv(next(keys), latent_width, width, None, self.first_kernel)
        stages, layers = [Stage(width, first, *self._lstm(keys, width), together=True)], list[Layer]()
        if bins:
            next(keys)
        for number, stride in enumerate(self._strides, 1):
            pre_activation = self._activation(next(keys), width, bins)
            new_bins = bins and bins * stride[0] + (number == len(self.ratios))
            layers.append(self._up(next(keys), width, stride, bins, new_bins, pre_activation))
            widest = width if bins else max(width, stride[1] * width // 2)  # before the rows are unfolded
            stages.append(Stage(widest, *layers, bins=bins or 1))
            width, bins = width // 2, new_bins
            layers = [self._residual(next(keys), width, bins, depth) for depth in range(self.residual_layers)]
        pre_activation = self._activation(next(keys), width, bins)
        layers.append(self._conv(next(keys), width, channels, bins, self.last_kernel, pre_activation=pre_activation))
        return Tiled(*stages, Stage(width, *layers, bins=bins or 1))

    def _activation(self, weights: Weights, width: int, bins: _Bins) -> Activation:
        return Elu() if self.activation == "elu" else Snake(weights, width, bins=bins or 1)

    def _lstm(self, keys: _Keys, width: int) -> list[Layer]:
        if not self.lstm_layers:
            return []
        lstm = Recurrent(next(keys) / "lstm", width, self.lstm_layers)
        return [Residual(lstm) if self.lstm_skip else lstm]

    def _normed(self, layer: Layer, weights: Weights, width: int) -> Layer:
        return Chain(layer, GroupNorm(weights / "norm", width, self.norm_groups)) if self.norm_groups else layer

    def _conv(
        self,
        weights: Weights,
        inputs: int,
        outputs: int,
        bins: _Bins,
        kernel: int | None = None,
        *,
        stride: Pair = (1, 1),
        dilation: int = 1,
        groups: int = 1,
        pre_activation: Activation | None = None,
    ) -> Layer:
        """Without a `kernel`, it spans two strides."""
        size, hop = (kernel, kernel) if kernel else (2 * stride[0], 2 * stride[1]), stride[1]
        spare = (size[1] - 1) * dilation + 1 - hop
        right = 0 if self.causal else spare // 2
        padding, own = Padding(spare - right, right, self.pad_mode, whole_hops=True), weights / "conv"
        if bins is None:
            conv: Layer = Conv(
                own, inputs, outputs, size[1], padding, stride=hop, dilation=dilation, pre_activation=pre_activation
            )
        else:
            conv = Conv2d(
                own,
                inputs,
                outputs,
                bins,
                size,
                padding,
                stride=stride,
                dilation=dilation,
                groups=groups,
                pre_activation=pre_activation,
                aligned_to_end=not self.causal,
            )
        return self._normed(conv, weights, outputs)

    def _up(
        self, weights: Weights, width: int, stride: Pair, bins: _Bins, new_bins: _Bins, pre_activation: Activation
    ) -> Layer:
        """The norm comes before the trimming, so it counts the edges too."""
        hop, outputs, own = stride[1], width // 2, weights / "conv"
        right = math.ceil(hop * self.trim_right_ratio) if self.causal else hop // 2
        if bins and new_bins:
            up = ConvTranspose2d(own, width, outputs, bins, stride, _groups(width, self.up_group_ratio), pre_activation)
            kept = Map(lambda x: x.narrow(2, (stride[0] - stride[0] // 2) * outputs, new_bins * outputs))
            return Chain(self._normed(up, weights, outputs), Trim(hop - right, right), kept)
        if not self.norm_groups:
            return ConvTranspose(own, width, outputs, 2 * hop, hop, (hop - right, right), pre_activation=pre_activation)
        whole = ConvTranspose(own, width, outputs, 2 * hop, hop, (0, 0), pre_activation=pre_activation)
        return Chain(self._normed(whole, weights, outputs), Trim(hop - right, right))

    def _residual(self, weights: Weights, width: int, bins: _Bins, depth: int) -> Layer:
        block, inner = weights / "block", width // self.compress
        groups, dilation = _groups(inner, self.group_ratio), self.dilation_base**depth
        first, second = self._activation(block / 0, width, bins), self._activation(block / 2, inner, bins)
        shortcut = None
        if self.conv_shortcut:
            shortcut = self._conv(weights / "shortcut", width, width, bins, 1, groups=_groups(width, self.group_ratio))
        return Residual(
            self._conv(
                block / 1,
                width,
                inner,
                bins,
                self.residual_kernel,
                dilation=dilation,
                groups=groups,
                pre_activation=first,
            ),
            self._conv(block / 3, inner, width, bins, 1, groups=groups, pre_activation=second),
            shortcut=shortcut,
        )


def _groups(width: int, ratio: int) -> int:
    return width // 2 // ratio if ratio > 0 else 1
