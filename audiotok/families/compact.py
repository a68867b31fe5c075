"""audiotok's own family: an STFT, gated ConvNeXt blocks on both sides of FSQ or RVQ, and an inverse STFT."""

from dataclasses import asdict, dataclass
from typing import Literal

import torch
from torch import Tensor

from audiotok.errors import AudiotokError
from audiotok.families.family import Family, Settings
from audiotok.limits import check_table
from audiotok.nn.blocks import vocos
from audiotok.nn.blocks.transformer import gated
from audiotok.nn.codec import Codec
from audiotok.nn.layers.activations import Gelu
from audiotok.nn.layers.conv import Conv
from audiotok.nn.layers.framing import WholeFrames
from audiotok.nn.layers.linear import FixedLinear, Linear
from audiotok.nn.layers.norms import LayerNorm
from audiotok.nn.layers.padding import Padding, symmetric
from audiotok.nn.layers.spectral import Istft, Stft, power, without_offset
from audiotok.nn.quantizers import Fsq, Projected, Quantizer, Rvq, stored_codebook
from audiotok.nn.stream import Chain, Layer, Map, Parallel, Residual
from audiotok.nn.weights import Shape, Weights, fan_in_uniform
from audiotok.schema import Count, parse
from audiotok.tokens.spec import CodecSpec

_NORM_EPS = 1e-5
_POWER_FLOOR = 1e-10  # well under the noise of 16-bit audio
_GAIN_RANGE = 3.0  # stretches the predicted log gain, which has far to go between silence and full scale
_MAX_LOG_GAIN = 8.0
_OFFSET_DOUBLINGS = 5  # a DC offset would drown the features; this averages it over 32 frames


@dataclass(frozen=True)
class Config:
    """Saved checkpoints state every field, so these defaults only shape new models."""

    model_type: Literal["compact"] = "compact"
    sample_rate: int = 24000
    hop: int = 320
    width: int = 256
    hidden: int = 640
    encoder_blocks: int = 6
    decoder_blocks: int = 6
    kernel: int = 5
    lookahead: Count = 2  # frames, in each block
    gain_points: int = 48
    # The decoder's parts. All but the first of each are Vocos's.
    backbone: Literal["gated", "convnext", "resnet"] = "gated"
    head: Literal["gain_istft", "istft", "imdct_symexp", "imdct_cos"] = "gain_istft"
    adaptive_norm: bool = False  # convnext only: its norms learn a scale and shift for each number of codebooks
    quantizer: Literal["fsq", "rvq"] = "fsq"
    codebooks: int = 16
    levels: tuple[int, ...] = (4, 4, 4, 4, 4)  # FSQ only
    codebook_size: int = 1024  # RVQ only
    codebook_width: int = 80  # RVQ only

    def __post_init__(self) -> None:
        if self.hop % 2 or self.lookahead >= self.kernel or min(self.levels, default=0) < 2 or self.gain_points < 2:
            raise AudiotokError("hop must be even, lookahead below kernel, and levels and gain_points at least 2")
        if self.adaptive_norm and self.backbone != "convnext":
            raise AudiotokError("adaptive_norm needs the convnext backbone")


def build(settings: Settings, weights: Weights) -> Codec:
    """Build a compact model from its `config.json`."""
    config = parse(Config, settings)
    hop = config.hop
    width = config.width
    bins = config.hop + 1
    exact_window = torch.hann_window(2 * hop, dtype=torch.float64).sqrt()
    window = weights.constant(exact_window)
    encoder = Chain(
        WholeFrames(hop),
        Stft(window, hop, symmetric(hop // 2)),
        without_offset(weights, exact_window, _OFFSET_DOUBLINGS),
        Map(_features),
        Linear(weights / "encoder.input", 3 * bins, width),
        _blocks(config, weights / "encoder", config.encoder_blocks),
    )
    layout = (config.levels,) * config.codebooks if config.quantizer == "fsq" else None
    if layout:
        inner: Quantizer = Fsq(weights, layout, centred=True)
        inner_width = config.codebooks * len(config.levels)
    else:
        inner_width = config.codebook_width
        stages = (weights / "quantizer.codebooks" / index for index in range(config.codebooks))
        inner = Rvq([stored_codebook(stage, "rows", config.codebook_size, inner_width) for stage in stages])
    quantizer = Projected(
        Linear(weights / "quantizer.input", width, inner_width),
        inner,
        Linear(weights / "quantizer.output", inner_width, width),
    )
    decoder = Chain(_backbone(config, weights / "decoder"), _head(config, weights / "decoder", window))
    spec = CodecSpec(config.sample_rate, hop, quantizer.sizes, layout)
    return Codec(spec, encoder, quantizer, decoder, width, decoder_keys=("decoder.",), settings=asdict(config))


def _features(spectra: Tensor) -> Tensor:
    """Return real and imaginary parts with the magnitude's square root, at one level, and the log magnitude."""
    powers = power(spectra) + _POWER_FLOOR
    magnitudes = powers.sqrt()
    scale = (magnitudes * magnitudes.mean(dim=-1, keepdim=True)).rsqrt()
    return torch.cat([spectra.real * scale, spectra.imag * scale, powers.log() / 8 + 0.75], dim=-1)


def _blocks(config: Config, weights: Weights, count: int) -> Layer:
    width = config.width
    past = config.kernel - 1 - config.lookahead

    def near_identity(shape: Shape) -> Tensor:
        return fan_in_uniform(shape) / 2 + torch.eye(config.kernel)[past]

    padding = Padding(past, config.lookahead)
    blocks = [
        Residual(
            LayerNorm(block / "norm", width, _NORM_EPS),
            Conv(block / "mix", width, width, config.kernel, padding, groups=width, bias=False, init=near_identity),
            gated(
                Linear(block / "gate", width, config.hidden, bias=False),
                Gelu(),
                Linear(block / "up", width, config.hidden, bias=False),
            ),
            Linear(block / "down", config.hidden, width, bias=False, init=torch.zeros),
        )
        for block in (weights / "blocks" / index for index in range(count))
    ]
    return Chain(*blocks, LayerNorm(weights / "norm", width, _NORM_EPS))


def _backbone(config: Config, weights: Weights) -> Layer:
    width = config.width
    blocks = config.decoder_blocks
    if config.backbone == "convnext":
        conditions = config.codebooks if config.adaptive_norm else None
        return vocos.convnext_backbone(weights, width, width, config.hidden, blocks, conditions)
    if config.backbone == "resnet":
        return vocos.resnet_backbone(weights, width, width, blocks)
    return _blocks(config, weights, blocks)


def _head(config: Config, weights: Weights, window: Tensor) -> Layer:
    hop = config.hop
    width = config.width
    bins = config.hop + 1
    if config.head == "istft":
        return vocos.istft_head(weights, width, 4 * hop, hop)
    if config.head != "gain_istft":
        return vocos.imdct_head(weights, width, hop, "cos" if config.head == "imdct_cos" else "symexp")
    log_gain = Chain(
        Linear(weights / "gain", width, config.gain_points, init=torch.zeros),
        FixedLinear(weights.constant(_GAIN_RANGE * _interpolation(config.gain_points, bins))),
    )
    parts = Linear(weights / "spectrum", width, 2 * bins)
    return Chain(Parallel(parts, log_gain, merge=_spectrum), Istft(window, hop, trim=hop // 2))


def _interpolation(points: int, bins: int) -> Tensor:
    """Return a matrix [bins, points] that is linear between points evenly spaced in log frequency.

    The points are no closer than bins.
    """
    check_table(bins, points)
    positions = (torch.arange(bins, dtype=torch.float64) / 12).log1p()
    positions *= (points - 1) / positions[-1]
    return (1 - (positions[:, None] - torch.arange(points)).abs()).clamp(min=0).float()


def _spectrum(parts: Tensor, log_gain: Tensor) -> Tensor:
    real, imaginary = parts.float().chunk(2, dim=-1)
    gain = (log_gain.float() - 2).clamp(max=_MAX_LOG_GAIN).exp()
    return torch.complex(real * gain, imaginary * gain)


_TINY = {"model_type": "compact", "hop": 16, "width": 16, "hidden": 24, "encoder_blocks": 2, "decoder_blocks": 2}
FAMILY = Family(
    "compact",
    build,
    {
        "compact-fsq": {**_TINY, "gain_points": 4, "codebooks": 4, "levels": [4, 3]},
        "compact-convnext": {**_TINY, "backbone": "convnext", "adaptive_norm": True, "head": "istft", "codebooks": 4},
        "compact-resnet": {**_TINY, "backbone": "resnet", "head": "imdct_cos", "codebooks": 4},
        "compact-symexp": {**_TINY, "head": "imdct_symexp", "codebooks": 4},
        "compact-rvq": {**_TINY, "quantizer": "rvq", "codebooks": 3, "codebook_size": 16, "codebook_width": 6},
    },
)
