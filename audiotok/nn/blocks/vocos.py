"""The ConvNeXt block, and Vocos's backbones and heads, with Vocos's key names."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from audiotok.errors import AudiotokError
from audiotok.nn.layers.activations import Gelu, LeakyRelu
from audiotok.nn.layers.conv import Conv
from audiotok.nn.layers.linear import Linear, SpectralLinear
from audiotok.nn.layers.norms import AdaptiveLayerNorm, ChannelScale, LayerNorm
from audiotok.nn.layers.padding import Padding, symmetric
from audiotok.nn.layers.spectral import Istft, from_polar, hann, imdct
from audiotok.nn.layers.tiles import Stage, Tiled
from audiotok.nn.stream import Chain, Layer, Map, Residual
from audiotok.nn.weights import Weights

Edges = Literal["same", "center"]  # "center" gives one hop fewer

_NORM_EPS = 1e-6
_CEILING = 100.0  # of a coefficient


def _norm(weights: Weights, width: int, conditions: int | None) -> Layer:
    if conditions:
        return AdaptiveLayerNorm(weights, width, _NORM_EPS, conditions)
    return LayerNorm(weights, width, _NORM_EPS)


def convnext_block(
    weights: Weights,
    width: int,
    hidden: int,
    padding: Padding,
    pointwise: Callable[[Weights, int, int], Layer],
    *,
    layer_scale: float | None = None,
    conditions: int | None = None,
    key: str = "dwconv",
) -> Layer:
    """Return a depthwise convolution, stored under `key`, and an MLP, which are added to their input."""
    return Residual(
        Conv(weights / key, width, width, padding.left + padding.right + 1, padding, groups=width),
        _norm(weights / "norm", width, conditions),
        pointwise(weights / "pwconv1", width, hidden),
        Gelu(),
        pointwise(weights / "pwconv2", hidden, width),
        ChannelScale(weights, "gamma", (width,), layer_scale) if layer_scale else Chain(),
    )


def convnext_backbone(
    weights: Weights, inputs: int, width: int, hidden: int, layers: int, conditions: int | None = None
) -> Layer:
    """It looks 3 rows each way in the first convolution and in each block."""
    blocks = (
        convnext_block(
            weights / "convnext" / i, width, hidden, symmetric(3), Linear, layer_scale=1 / layers, conditions=conditions
        )
        for i in range(layers)
    )
    return Chain(
        Conv(weights / "embed", inputs, width, 7, symmetric(3)),
        _norm(weights / "norm", width, conditions),
        Tiled(Stage(hidden, *blocks)),
        LayerNorm(weights / "final_layer_norm", width, _NORM_EPS),
    )


def resnet_backbone(weights: Weights, inputs: int, width: int, blocks: int) -> Layer:
    units = (
        Residual(
            Conv(
                block / "convs1" / j,
                width,
                width,
                3,
                symmetric(dilation),
                dilation=dilation,
                pre_activation=LeakyRelu(0.1),
            ),
            Conv(block / "convs2" / j, width, width, 3, symmetric(1), pre_activation=LeakyRelu(0.1)),
            ChannelScale(block, f"gamma.{j}", (width, 1), 1 / (3 * blocks)),
        )
        for block in (weights / "resnet" / i for i in range(blocks))
        for j, dilation in enumerate((1, 3, 5))
    )
    return Chain(Conv(weights / "embed", inputs, width, 3, symmetric(1)), *units)


def _magnitude_and_phase(x: Tensor) -> tuple[Tensor, Tensor]:
    log_magnitude, phase = x.float().chunk(2, dim=-1)
    return log_magnitude.clamp(max=math.log(_CEILING)).exp(), phase


def istft_head(weights: Weights, width: int, fft_size: int, hop: int, edges: Edges = "same", key: str = "out") -> Layer:
    if fft_size % 2 or hop % 2 or 2 * hop > fft_size:
        raise AudiotokError("an ISTFT head needs an even hop, and an even FFT size of at least twice that")
    weights.ignore("istft")
    return Chain(
        SpectralLinear(weights / key, width, fft_size + 2),
        Map(lambda x: from_polar(*_magnitude_and_phase(x))),
        Istft(hann(weights, fft_size), hop, (fft_size - hop) // 2 if edges == "same" else fft_size // 2),
    )


def imdct_head(weights: Weights, width: int, hop: int, kind: Literal["symexp", "cos"], edges: Edges = "same") -> Layer:
    def symexp(x: Tensor) -> Tensor:
        return x.sign() * x.float().abs().clamp(max=math.log1p(_CEILING)).expm1()

    def cosine(x: Tensor) -> Tensor:
        magnitude, phase = _magnitude_and_phase(x)
        return torch.cos(phase) * magnitude

    weights.ignore("imdct")
    outputs, coefficients = (hop, symexp) if kind == "symexp" else (2 * hop, cosine)
    return Chain(
        SpectralLinear(weights / "out", width, outputs),
        Map(coefficients),
        imdct(weights, hop, hop // 2 if edges == "same" else hop),
    )
