"""audiotok's own family: an STFT, gated ConvNeXt blocks on both sides of FSQ or RVQ, and an inverse STFT."""

from collections.abc import Mapping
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
from audiotok.nn.layers.linear import FixedLinear, Linear, SpectralLinear
from audiotok.nn.layers.norms import LayerNorm
from audiotok.nn.layers.padding import Padding, symmetric
from audiotok.nn.layers.patches import Patch, Unpatch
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
    pad_mode: Literal["zeros", "reflect"] = "zeros"  # at the waveform's ends, where zeros turn a DC offset into a step
    # So many frames are joined into one before the quantizer, with further blocks on each side of it.
    joined_frames: int = 1
    joined_blocks: Count = 0
    joined_hidden: int = 512
    joined_lookahead: Count = 1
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
        lookahead = max(self.lookahead, self.joined_lookahead if self.joined_blocks else 0)
        if self.hop % 2 or lookahead >= self.kernel or min(self.levels, default=0) < 2 or self.gain_points < 2:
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
    joined = config.joined_frames
    latent_width = joined * width
    encoder = Chain(
        WholeFrames(joined * hop, config.pad_mode),
        Stft(window, hop, symmetric(hop // 2, config.pad_mode)),
        without_offset(weights, exact_window, _OFFSET_DOUBLINGS),
        Map(_features),
        SpectralLinear(weights / "encoder.input", 3 * bins, width),
        _blocks(config, weights / "encoder", config.encoder_blocks),
        Patch(joined) if joined > 1 else Chain(),
        _joined_blocks(config, weights / "encoder"),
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
        Linear(weights / "quantizer.input", latent_width, inner_width),
        inner,
        Linear(weights / "quantizer.output", inner_width, latent_width),
    )
    decoder = Chain(
        _joined_blocks(config, weights / "decoder"),
        Unpatch(joined) if joined > 1 else Chain(),
        _backbone(config, weights / "decoder"),
        _head(config, weights / "decoder", window),
    )
    spec = CodecSpec(config.sample_rate, joined * hop, quantizer.sizes, layout)
    return Codec(spec, encoder, quantizer, decoder, latent_width, decoder_keys=("decoder.",), settings=asdict(config))


def _features(spectra: Tensor) -> Tensor:
    """Return real and imaginary parts with the magnitude's square root, at one level, and the log magnitude."""
    powers = power(spectra) + _POWER_FLOOR
    magnitudes = powers.sqrt()
    scale = (magnitudes * magnitudes.mean(dim=-1, keepdim=True)).rsqrt()
    return torch.cat([spectra.real * scale, spectra.imag * scale, powers.log() / 8 + 0.75], dim=-1)


def _blocks(config: Config, weights: Weights, count: int) -> Layer:
    shape = config.width, config.hidden, config.kernel, config.lookahead
    blocks = (_block(weights / "blocks" / index, *shape) for index in range(count))
    return Chain(*blocks, LayerNorm(weights / "norm", config.width, _NORM_EPS))


def _joined_blocks(config: Config, weights: Weights) -> Layer:
    shape = config.joined_frames * config.width, config.joined_hidden, config.kernel, config.joined_lookahead
    return Chain(*(_block(weights / "joined" / index, *shape) for index in range(config.joined_blocks)))


def _block(weights: Weights, width: int, hidden: int, kernel: int, lookahead: int) -> Layer:
    """Return a gated ConvNeXt block. A new one passes its input on unchanged."""
    past = kernel - 1 - lookahead

    def near_identity(shape: Shape) -> Tensor:
        return fan_in_uniform(shape) / 2 + torch.eye(kernel)[past]

    padding = Padding(past, lookahead)
    return Residual(
        LayerNorm(weights / "norm", width, _NORM_EPS),
        Conv(weights / "mix", width, width, kernel, padding, groups=width, bias=False, init=near_identity),
        gated(
            Linear(weights / "gate", width, hidden, bias=False),
            Gelu(),
            Linear(weights / "up", width, hidden, bias=False),
        ),
        Linear(weights / "down", hidden, width, bias=False, init=torch.zeros),
    )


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
    parts = SpectralLinear(weights / "spectrum", width, 2 * bins)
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


def inherit(settings: Settings, trained: Mapping[str, Tensor], fresh: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the starting weights of a model of another shape: the trained ones wherever they fit.

    A model that joins frames starts by giving each of them the trained model's leading digits. From random projections
    it would lose the waveform's phase, and not find it again.
    """
    tensors = {
        key: trained[key] if key in trained and trained[key].shape == new.shape else new for key, new in fresh.items()
    }
    config = parse(Config, settings)
    joined = config.joined_frames
    digits, spare = divmod(len(fresh["quantizer.input.bias"]), joined)
    into, out_of = (trained[f"quantizer.{side}.weight"].float() for side in ("input", "output"))
    if spare or digits > len(into) or into.shape[1] != config.width:
        return tensors
    order = torch.arange(joined * digits).view(joined, digits).T.flatten()  # every codebook covers all the frames
    return tensors | {
        "quantizer.input.weight": torch.block_diag(*[into[:digits]] * joined)[order],
        "quantizer.input.bias": trained["quantizer.input.bias"][:digits].repeat(joined)[order],
        "quantizer.output.weight": torch.block_diag(*[out_of[:, :digits]] * joined)[:, order].contiguous(),
        "quantizer.output.bias": trained["quantizer.output.bias"].repeat(joined),
    }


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
        "compact-joined": {**_TINY, "codebooks": 4, "joined_frames": 3, "joined_blocks": 1, "pad_mode": "reflect"},
    },
    inherit=inherit,
)
