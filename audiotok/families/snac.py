"""SNAC: a small DAC whose codebooks run at different rates, with noise in its decoder and optional local attention."""

import math
from dataclasses import dataclass

import torch

from audiotok.errors import AudiotokError
from audiotok.families.family import Family, Settings
from audiotok.limits import MAX_CODEBOOKS
from audiotok.nn.blocks import dac, transformer
from audiotok.nn.codec import Codec
from audiotok.nn.layers.attention import Rotary
from audiotok.nn.layers.conv import Conv
from audiotok.nn.layers.framing import WholeFrames
from audiotok.nn.layers.noise import AddNoise
from audiotok.nn.layers.norms import LayerNorm
from audiotok.nn.layers.patches import Patch, PerBlock, Unpatch
from audiotok.nn.multirate import MultirateRvq
from audiotok.nn.stream import Chain, Layer, Map, Residual
from audiotok.nn.weights import Weights
from audiotok.schema import parse
from audiotok.tokens.levels import Levels
from audiotok.tokens.spec import MAX_PADDED_FRAMES, CodecSpec

_HEAD_SIZE = 64
_ATTENTION_KEYS = transformer.Keys(projections="to_qkv", output="to_out")


@dataclass(frozen=True)
class Config:
    """The arguments of the upstream's class, with its defaults."""

    sampling_rate: int = 44100
    encoder_dim: int = 64
    encoder_rates: tuple[int, ...] = (3, 3, 7, 7)
    latent_dim: int | None = None
    decoder_dim: int = 1536
    decoder_rates: tuple[int, ...] = (7, 7, 3, 3)
    attn_window_size: int | None = 32
    codebook_size: int = 4096
    codebook_dim: int = 8
    vq_strides: tuple[int, ...] = (8, 4, 2, 1)
    noise: bool = True
    depthwise: bool = True

    def __post_init__(self) -> None:
        rates = self.encoder_rates + self.decoder_rates
        if min(rates, default=0) < 2 or math.prod(self.encoder_rates) != math.prod(self.decoder_rates):
            raise AudiotokError("the fields encoder_rates and decoder_rates must be at least 2, with the same product")
        if self.latent_dim not in (None, self.width):
            raise AudiotokError(f"the field latent_dim must be its encoder's width, {self.width}")
        if not self.vq_strides or any(self.steps % stride for stride in self.vq_strides):
            raise AudiotokError("each entry of the field vq_strides must divide the first")
        if sum(self.levels.counts) > MAX_CODEBOOKS:
            raise AudiotokError(f"the field vq_strides gives more than {MAX_CODEBOOKS} codes in a frame")
        if self.attn_window_size and (self.width % _HEAD_SIZE or self.decoder_dim % _HEAD_SIZE):
            raise AudiotokError(f"with attn_window_size, the latents and decoder_dim must be multiples of {_HEAD_SIZE}")
        if self.frame_multiple > MAX_PADDED_FRAMES:
            raise AudiotokError(f"the field attn_window_size must not pad to more than {MAX_PADDED_FRAMES} frames")

    @property
    def width(self) -> int:
        """The channels of one latent step."""
        return self.encoder_dim * 2 ** len(self.encoder_rates)

    @property
    def steps(self) -> int:
        """The latent steps in a frame, which is one step of the coarsest codebook."""
        return self.vq_strides[0]

    @property
    def levels(self) -> Levels:
        return Levels(tuple(self.steps // stride for stride in self.vq_strides))

    @property
    def frame_multiple(self) -> int:
        """The fewest frames that are whole blocks of attention."""
        return math.lcm(self.steps, self.attn_window_size or 1) // self.steps


def build(settings: Settings, weights: Weights) -> Codec:
    """Build SNAC from its `config.json`."""
    if not settings:
        raise AudiotokError("is a SNAC checkpoint without its config.json; put that beside it")
    config = parse(Config, settings)
    hop = config.steps * math.prod(config.encoder_rates)
    encoder = Chain(
        WholeFrames(hop * config.frame_multiple), _encoder(config, weights / "encoder.block"), Patch(config.steps)
    )
    stages = [
        dac.projected_codebook(
            weights / "quantizer.quantizers" / index, config.width, config.codebook_size, config.codebook_dim
        )
        for index in range(len(config.vq_strides))
    ]
    quantizer = MultirateRvq(stages, config.levels, config.steps)
    decoder = Chain(Unpatch(config.steps), _decoder(config, weights / "decoder.model"))
    spec = CodecSpec(
        config.sampling_rate,
        hop,
        quantizer.sizes,
        prefixes_decode=False,
        frame_multiple=config.frame_multiple,
        levels=config.levels,
    )
    return Codec(spec, encoder, quantizer, decoder, config.steps * config.width, ("decoder.",))


def _numbered(first: int, count: int) -> tuple[str, ...]:
    return tuple(f"block.{index}" for index in range(first, first + count))


def _encoder(config: Config, weights: Weights) -> Layer:
    names = dac.Keys(units=_numbered(0, 3), activation="block.3", down="block.4", unit_parts=_numbered(0, 4))
    blocks = dac.Dac(keys=names, depthwise=config.depthwise)
    keys = weights.numbered()
    width = config.width
    first = blocks.conv(next(keys), 1, config.encoder_dim, 7)
    return Chain(
        blocks.encoder(first, keys, config.encoder_dim, config.encoder_rates),
        _attention(next(keys), width, config.attn_window_size) if config.attn_window_size else Chain(),
        blocks.conv(next(keys), width, width, 7, groups=width if config.depthwise else 1),
    )


def _decoder(config: Config, weights: Weights) -> Layer:
    units = _numbered(3 if config.noise else 2, 3)
    names = dac.Keys(activation="block.0", up="block.1", units=units, unit_parts=_numbered(0, 4))
    blocks = dac.Dac(keys=names, depthwise=config.depthwise, exact_lengths=True)
    keys = weights.numbered()
    if config.depthwise:
        first = [
            blocks.conv(next(keys), config.width, config.width, 7, groups=config.width),
            Conv(next(keys), config.width, config.decoder_dim),
        ]
    else:
        first = [blocks.conv(next(keys), config.width, config.decoder_dim, 7)]
    if config.attn_window_size:
        first.append(_attention(next(keys), config.decoder_dim, config.attn_window_size))

    def noise(block: Weights, width: int, index: int) -> Layer:
        rows_per_frame = config.steps * math.prod(config.decoder_rates[: index + 1])
        return AddNoise(Conv(block / "block.2.linear", width, width, bias=False), index, rows_per_frame)

    def last(width: int) -> Layer:
        snake = next(keys)
        return Chain(blocks.conv(next(keys), width, 1, 7, activation=snake), Map(torch.tanh))

    rates = config.decoder_rates
    return blocks.decoder(Chain(*first), keys, config.decoder_dim, rates, last, noise if config.noise else None)


def _attention(weights: Weights, width: int, window: int) -> Layer:
    weights.ignore("rel_pos.inv_freq")
    attention = transformer.Attention(width=width, heads=width // _HEAD_SIZE, rotary=Rotary(10000.0))
    return PerBlock(
        Residual(LayerNorm(weights / "norm", width, 1e-5), attention.build(weights, _ATTENTION_KEYS)), window
    )


_TINY = {
    "sampling_rate": 24000,
    "encoder_dim": 16,
    "encoder_rates": [2, 3],
    "decoder_dim": 64,
    "decoder_rates": [3, 2],
    "attn_window_size": 8,
    "codebook_size": 32,
    "codebook_dim": 4,
    "vq_strides": [4, 2, 1],
}
FAMILY = Family("snac", build, {"snac": _TINY})
