"""Qwen3-TTS's 12 Hz tokenizer: Mimi's encoder, and a causal decoder of a transformer, ConvNeXt and DAC's blocks."""

import math
from dataclasses import dataclass
from typing import Literal

import torch

from audiotok.errors import AudiotokError
from audiotok.families import mimi
from audiotok.families.activation_names import ACTIVATIONS
from audiotok.families.attention_config import HubAttentionConfig
from audiotok.families.family import Family, Settings
from audiotok.nn.blocks import dac, transformer
from audiotok.nn.blocks.vocos import convnext_block
from audiotok.nn.codec import Codec
from audiotok.nn.layers.activations import Clamp, SnakeBeta
from audiotok.nn.layers.conv import Conv, ConvTranspose
from audiotok.nn.layers.linear import Linear
from audiotok.nn.layers.norms import RmsNorm
from audiotok.nn.layers.padding import Padding
from audiotok.nn.quantizers import Codebook, Paired, Projected, Quantizer, Rvq, Summed
from audiotok.nn.stream import Chain, Layer, resized
from audiotok.nn.weights import Weights
from audiotok.schema import parse
from audiotok.tokens.spec import CodecSpec

_MODEL_TYPE = "qwen3_tts_tokenizer_12hz"
_TRANSFORMER_KEYS = transformer.Keys(gate="mlp.gate_proj", up="mlp.up_proj", down="mlp.down_proj")
_DAC = dac.Dac(
    keys=dac.Keys(
        activation="block.0",
        up="block.1.conv",
        units=("block.2", "block.3", "block.4"),
        unit_parts=("act1", "conv1.conv", "act2", "conv2.conv"),
    ),
    activation=SnakeBeta,
    causal=True,
)


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(HubAttentionConfig):
    """`decoder_config`, with the defaults of the upstream's class, which are not all the published values."""

    codebook_dim: int
    codebook_size: int = 2048
    num_quantizers: int = 16
    latent_dim: int = 1024
    hidden_size: int = 1024
    num_hidden_layers: int = 8
    num_attention_heads: int = 16
    num_key_value_heads: int = 16
    sliding_window: int = 72
    partial_rotary_factor: Literal[1] = 1
    intermediate_size: int = 3072
    hidden_act: Literal["silu", "gelu"] = "silu"
    rms_norm_eps: float = 1e-5
    upsampling_ratios: tuple[int, ...] = (2, 2)
    upsample_rates: tuple[int, ...] = (8, 5, 4, 3)
    decoder_dim: int = 1536


@dataclass(frozen=True, kw_only=True)
class Config:
    """The top level of `config.json`."""

    model_type: Literal["qwen3_tts_tokenizer_12hz"]
    encoder_config: Settings | None = None
    decoder_config: DecoderConfig
    encoder_valid_num_quantizers: int = 16
    input_sample_rate: int = 24000
    output_sample_rate: int = 24000
    encode_downsample_rate: int = 1920
    decode_upsample_rate: int = 1920

    def encoder(self) -> mimi.Config:
        """Return the encoder's config, checked against the other fields."""
        fields = self.encoder_config or {}
        fields = {"frame_rate": fields.get("_frame_rate"), **fields}
        encoder = parse(mimi.Config, fields, "encoder_config", ignore_unknown=True)
        decoder = self.decoder_config
        codebooks = min(self.encoder_valid_num_quantizers, encoder.num_quantizers)
        stated_and_needed = {
            "encoder_config.audio_channels": (encoder.audio_channels, 1),
            "encode_downsample_rate": (self.encode_downsample_rate, encoder.hop),
            "decode_upsample_rate": (
                self.decode_upsample_rate,
                math.prod(decoder.upsampling_ratios + decoder.upsample_rates),
            ),
            "output_sample_rate": (
                self.output_sample_rate,
                self.input_sample_rate * self.decode_upsample_rate / self.encode_downsample_rate,
            ),
            "decoder_config.num_quantizers": (decoder.num_quantizers, codebooks),
            "decoder_config.codebook_size": (decoder.codebook_size, encoder.codebook_size),
        }
        for name, (stated, needed) in stated_and_needed.items():
            if stated != needed:
                raise AudiotokError(f"the field {name} must be {needed:g} to agree with the others, not {stated}")
        if codebooks <= encoder.num_semantic_quantizers:
            raise AudiotokError("the field encoder_valid_num_quantizers must exceed num_semantic_quantizers")
        return encoder


def build(settings: Settings, weights: Weights) -> Codec:
    """Build the tokenizer from its `config.json`. Its decoder has codebooks of its own."""
    config = parse(Config, settings, ignore_unknown=True)
    encoding = config.encoder()
    decoding = config.decoder_config
    width = max(encoding.hidden_size, decoding.codebook_dim)
    encoder = Chain(mimi.build_encoder(encoding, weights / "encoder"), resized(encoding.hidden_size, width))
    searched = mimi.build_quantizer(encoding, weights / "encoder", decoding.num_quantizers)
    quantizer = Paired(
        _widened(searched, encoding.hidden_size, width),
        _widened(_decoder_codebooks(decoding, weights / "decoder.quantizer"), decoding.codebook_dim, width),
    )
    decoder = Chain(resized(width, decoding.codebook_dim), _decoder(decoding, weights / "decoder"))
    spec = CodecSpec(
        config.input_sample_rate,
        encoding.hop,
        quantizer.sizes,
        prefixes_decode=False,
        decoder_rate=config.output_sample_rate,
    )
    return Codec(spec, encoder, quantizer, decoder, width, ("decoder.",))


def _widened(quantizer: Quantizer, own_width: int, width: int) -> Quantizer:
    return Projected(resized(width, own_width), quantizer, resized(own_width, width))


def _decoder_codebooks(config: DecoderConfig, weights: Weights) -> Quantizer:
    size = config.codebook_size
    inner = config.codebook_dim // 2

    def codebook(own: Weights) -> Quantizer:
        total = own.take("embedding_sum", (size, inner), torch.randn)
        return Codebook(own.name, size, total, own.take("cluster_usage", (size,), torch.ones))

    def rvq(own: Weights, stages: int) -> Quantizer:
        own.ignore("input_proj.weight")  # nothing is ever searched here
        codebooks = Rvq([codebook(own / f"vq.layers.{index}._codebook") for index in range(stages)])
        return Projected(Chain(), codebooks, Conv(own / "output_proj", inner, config.codebook_dim, bias=False))

    return Summed([rvq(weights / "rvq_first", 1), rvq(weights / "rvq_rest", config.num_quantizers - 1)])


def _decoder(config: DecoderConfig, weights: Weights) -> Layer:
    width = config.latent_dim
    layers = [
        _DAC.conv(weights / "pre_conv.conv", config.codebook_dim, width, 3),
        _transformer(config, weights / "pre_transformer"),
    ]
    for index, ratio in enumerate(config.upsampling_ratios):
        own = weights / "upsample" / index
        layers.append(ConvTranspose(own / "0.conv", width, width, ratio, ratio, (0, 0)))
        layers.append(
            convnext_block(own / 1, width, 4 * width, Padding(6), Linear, layer_scale=1e-6, key="dwconv.conv")
        )
    keys = (weights / "decoder").numbered()

    def last(inputs: int) -> Layer:
        snake = next(keys)
        return Chain(_DAC.conv(next(keys) / "conv", inputs, 1, 7, activation=snake), Clamp())

    first = _DAC.conv(next(keys) / "conv", width, config.decoder_dim, 7)
    return Chain(*layers, _DAC.decoder(first, keys, config.decoder_dim, config.upsample_rates, last))


def _transformer(config: DecoderConfig, weights: Weights) -> Layer:
    blocks = transformer.Transformer(
        attention=config.attention(),
        mlp=transformer.Mlp(hidden=config.intermediate_size, activation=ACTIVATIONS[config.hidden_act]),
        keys=_TRANSFORMER_KEYS,
        norm=RmsNorm,
        eps=config.rms_norm_eps,
        layer_scale=1.0,
    )
    return Chain(
        Linear(weights / "input_proj", config.latent_dim, config.hidden_size),
        blocks.blocks(weights / "layers", config.num_hidden_layers),
        RmsNorm(weights / "norm", config.hidden_size, config.rms_norm_eps),
        Linear(weights / "output_proj", config.hidden_size, config.latent_dim),
    )


_TINY = {
    "model_type": _MODEL_TYPE,
    "encoder_config": {**mimi.FAMILY.tiny["mimi"], "num_residual_layers": 1, "num_hidden_layers": 1},
    "decoder_config": {
        "codebook_dim": 12,
        "codebook_size": 32,
        "num_quantizers": 3,
        "latent_dim": 12,
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "sliding_window": 5,
        "intermediate_size": 16,
        "upsampling_ratios": [2],
        "upsample_rates": [4, 3],
        "decoder_dim": 16,
    },
    "encoder_valid_num_quantizers": 3,
    "encode_downsample_rate": 24,
    "decode_upsample_rate": 24,
}
FAMILY = Family("qwen3-tts", build, {"qwen3-tts": _TINY})
