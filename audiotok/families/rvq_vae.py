"""NVIDIA's RVQ-VAE: a very short STFT, causal ConvNeXt stages, an RVQ, and their mirror image."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from audiotok.errors import AudiotokError
from audiotok.families.family import Family, Settings
from audiotok.families.marks import RVQ_VAE_ENDING, rvq_vae_field
from audiotok.nn.blocks.vocos import convnext_block
from audiotok.nn.codec import Codec
from audiotok.nn.layers.conv import Conv, ConvTranspose
from audiotok.nn.layers.framing import WholeFrames
from audiotok.nn.layers.padding import causal, symmetric
from audiotok.nn.layers.spectral import Istft, Stft, from_polar, hann
from audiotok.nn.layers.tiles import Stage, Tiled
from audiotok.nn.quantizers import Rvq, stored_codebook
from audiotok.nn.stream import Chain, Layer, Map, side_by_side
from audiotok.nn.weights import Weights
from audiotok.schema import parse
from audiotok.tokens.spec import CodecSpec

_MAX_MAGNITUDE = 100.0


@dataclass(frozen=True)
class Config:
    """All that the upstream reads. The defaults are the published model."""

    latent_size: int = 512
    n_fft: int = 16
    hop_length: int = 4
    base_hidden_size: int = 384
    channel_mult: tuple[int, ...] = (1, 2, 4)
    rates: tuple[int, ...] = (7, 7, 9)
    num_blocks: int = 3
    kernel_size: int = 7
    groups: int = 1
    codebook_size: int = 1024
    num_quantizers: int = 31
    wav_to_token_ratio: int = 1764

    def __post_init__(self) -> None:
        if self.wav_to_token_ratio != self.hop_length * math.prod(self.rates):
            raise AudiotokError("the field wav_to_token_ratio must be hop_length times the product of rates")
        if not self.rates or len(self.rates) != len(self.channel_mult):
            raise AudiotokError("the fields rates and channel_mult must be lists of one length")
        if self.n_fft % 2 or self.hop_length % 2 or self.hop_length >= self.n_fft:
            raise AudiotokError("the fields n_fft and hop_length must be even, and n_fft the larger")


def codec_config(settings: Settings) -> Settings:
    """Return the codec's own fields, wherever a larger model's config holds them."""
    return rvq_vae_field(settings, "model.codec_config") or {}


def build(settings: Settings, weights: Weights) -> Codec:
    """Build the codec from its host model's config, or at the published size without one."""
    config = parse(Config, codec_config(settings), "codec_config", ignore_unknown=True)
    sample_rate = parse(int, rvq_vae_field(settings, "data.target_sample_rate") or 22050, "target_sample_rate")
    weights.ignore("prvq._variance_list")
    books = weights / "prvq.mus_list"
    quantizer = Rvq(
        [stored_codebook(books, str(i), config.codebook_size, config.latent_size) for i in range(config.num_quantizers)]
    )
    window = hann(weights, config.n_fft)
    hop = config.hop_length
    edge = (config.n_fft - config.hop_length) // 2
    encoder = Chain(
        WholeFrames(config.wav_to_token_ratio),
        Stft(window, hop, symmetric(edge)),
        Map(lambda x: side_by_side(x.real, x.imag)),
        _encoder(config, weights / "encoder.layers"),
    )
    decoder = Chain(
        _decoder(config, weights / "decoder.layers"), Map(_spectrum), Istft(window, hop, edge, bounded=True)
    )
    spec = CodecSpec(sample_rate, config.wav_to_token_ratio, quantizer.sizes)
    return Codec(spec, encoder, quantizer, decoder, config.latent_size, decoder_keys=("decoder.",))


def _block(config: Config, weights: Weights, width: int) -> Layer:
    return convnext_block(weights, width, 4 * width, causal(config.kernel_size), Conv)


def _widths(config: Config) -> list[int]:
    return [*(config.base_hidden_size * each for each in config.channel_mult), config.latent_size]


def _encoder(config: Config, weights: Weights) -> Layer:
    keys = weights.numbered()
    widths = _widths(config)
    stages = []
    layers: list[Layer] = [Conv(next(keys), config.n_fft + 2, widths[0], bias=False)]
    for width, outputs, rate in zip(widths, widths[1:], config.rates, strict=False):
        layers += [_block(config, next(keys), width) for _ in range(config.num_blocks)]
        stages.append(
            Stage(width, *layers, Conv(next(keys), width, outputs, rate, stride=rate, groups=config.groups, bias=False))
        )
        layers = []
    return Tiled(*stages)


def _decoder(config: Config, weights: Weights) -> Layer:
    keys = weights.numbered()
    widths = _widths(config)[::-1]
    stages = []
    layers: list[Layer] = []
    for inputs, width, rate in zip(widths, widths[1:], config.rates[::-1], strict=False):
        up = ConvTranspose(next(keys), inputs, width, rate, rate, (0, 0), groups=config.groups, bias=False)
        stages.append(Stage(inputs, *layers, up))
        layers = [_block(config, next(keys), width) for _ in range(config.num_blocks)]
    return Tiled(*stages, Stage(widths[-1], *layers, Conv(next(keys), widths[-1], config.n_fft + 2, bias=False)))


def _spectrum(x: Tensor) -> Tensor:
    log_magnitude, phase = x.float().chunk(2, dim=-1)
    return from_polar(_MAX_MAGNITUDE * torch.sigmoid(log_magnitude - math.log(_MAX_MAGNITUDE)), phase)


def select(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Pick out the codec's tensors. It ships inside far larger models, whose other tensors are never touched."""
    prefixes = [key.removesuffix(RVQ_VAE_ENDING) for key in tensors if key.endswith(RVQ_VAE_ENDING)]
    if len(prefixes) != 1:
        raise AudiotokError(f"must hold exactly one codec, but has {len(prefixes)} weights named {RVQ_VAE_ENDING}")
    return {key.removeprefix(prefixes[0]): tensors[key] for key in tensors if key.startswith(prefixes[0])}


_TINY = {
    "latent_size": 8,
    "base_hidden_size": 6,
    "channel_mult": [1, 2],
    "rates": [3, 2],
    "num_blocks": 2,
    "groups": 2,
    "codebook_size": 32,
    "num_quantizers": 3,
    "wav_to_token_ratio": 24,
}
FAMILY = Family("rvq-vae", build, {"rvq-vae": {"model": {"codec_config": _TINY}}}, select)
