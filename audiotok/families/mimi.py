"""Kyutai's Mimi: SEANet, a windowed transformer, one more halving of the rate, and a split RVQ."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from audiotok.errors import AudiotokError
from audiotok.families.attention_config import HubAttentionConfig
from audiotok.families.family import Family, Settings, renamed
from audiotok.families.marks import MOSHI_PREFIX
from audiotok.families.seanet_config import META_NAMES, HubSeanetConfig, TorchPadMode
from audiotok.nn.blocks.transformer import Mlp, Transformer
from audiotok.nn.codec import Codec
from audiotok.nn.layers.attention import as_half_split
from audiotok.nn.layers.conv import Conv, ConvTranspose
from audiotok.nn.layers.framing import WholeFrames
from audiotok.nn.layers.padding import causal
from audiotok.nn.quantizers import Codebook, Projected, Quantizer, Rvq, Summed
from audiotok.nn.stream import Chain, Layer
from audiotok.nn.weights import Weights
from audiotok.schema import parse
from audiotok.tokens.spec import CodecSpec


@dataclass(frozen=True)
class Config(HubSeanetConfig, HubAttentionConfig):
    """The fields of transformers' config. The defaults are the published model."""

    frame_rate: float | None = None
    hidden_size: int = 512
    num_filters: int = 64
    upsampling_ratios: tuple[int, ...] = (8, 6, 5, 4)
    last_kernel_size: int = 3
    use_conv_shortcut: bool = False
    use_causal_conv: Literal[True] = True
    pad_mode: TorchPadMode = "constant"
    upsample_groups: int = 512
    num_hidden_layers: int = 8
    intermediate_size: int = 2048
    hidden_act: Literal["gelu"] = "gelu"
    norm_eps: float = 1e-5
    is_causal: Literal[True] = True
    num_quantizers: int = 32
    num_semantic_quantizers: int = 1
    codebook_size: int = 2048
    vector_quantization_hidden_dimension: int = 256

    @property
    def hop(self) -> int:
        return 2 * math.prod(self.upsampling_ratios)


def build(settings: Settings, weights: Weights) -> Codec:
    """Build Mimi from transformers' config, or at its published size from moshi's file, which has no config."""
    if settings.get("model_type") != "mimi":
        settings = {"model_type": "mimi"}
    config = parse(Config, settings, ignore_unknown=True)
    width = config.hidden_size
    encoder = build_encoder(config, weights)
    quantizer = build_quantizer(config, weights, config.num_quantizers)
    kept = math.ceil(2 * config.trim_right_ratio)
    decoder = Chain(
        ConvTranspose(
            weights / "upsample.conv", width, width, 4, 2, (2 - kept, kept), groups=config.upsample_groups, bias=False
        ),
        _transformer(config, weights / "decoder_transformer.layers"),
        config.seanet().decoder(weights / "decoder.layers", width, config.audio_channels),
    )
    spec = CodecSpec(config.sampling_rate, config.hop, quantizer.sizes, channels=config.audio_channels)
    return Codec(spec, encoder, quantizer, decoder, width, decoder_keys=("upsample.", "decoder"), settings=settings)


def build_encoder(config: Config, weights: Weights) -> Layer:
    """Return the layers from the waveform to the latents."""
    width = config.hidden_size
    frame_rate = config.sampling_rate / config.hop
    if config.frame_rate and not math.isclose(config.frame_rate, frame_rate, rel_tol=1e-3):
        raise AudiotokError(f"the field frame_rate must be {frame_rate:g} with these ratios")
    return Chain(
        WholeFrames(config.hop),
        config.seanet().encoder(weights / "encoder.layers", config.audio_channels, width),
        _transformer(config, weights / "encoder_transformer.layers"),
        Conv(weights / "downsample.conv", width, width, 4, causal(4, 2, mode="replicate"), stride=2, bias=False),
    )


def build_quantizer(config: Config, weights: Weights, codebooks: int) -> Quantizer:
    """Return the split RVQ with its first `codebooks`. The weights of any others are passed over."""
    semantic = config.num_semantic_quantizers
    acoustic = weights / "quantizer.acoustic_residual_vector_quantizer"
    acoustic.ignore(*(f"layers.{index - semantic}" for index in range(codebooks, config.num_quantizers)))
    first = _rvq(config, weights / "quantizer.semantic_residual_vector_quantizer", semantic)
    return Summed([first, _rvq(config, acoustic, codebooks - semantic)])


def _transformer(config: Config, weights: Weights) -> Layer:
    transformer = Transformer(
        attention=config.attention(), mlp=Mlp(hidden=config.intermediate_size), eps=config.norm_eps, layer_scale=1.0
    )
    return transformer.blocks(weights, config.num_hidden_layers)


def _rvq(config: Config, weights: Weights, stages: int) -> Quantizer:
    width = config.hidden_size
    inner = config.vector_quantization_hidden_dimension
    rvq = Rvq([_codebook(weights / f"layers.{i}.codebook", config.codebook_size, inner) for i in range(stages)])
    if inner == width and not weights.has("input_proj.weight"):
        return rvq
    return Projected(
        Conv(weights / "input_proj", width, inner, bias=False),
        rvq,
        Conv(weights / "output_proj", inner, width, bias=False),
    )


def _codebook(weights: Weights, size: int, width: int) -> Quantizer:
    weights.ignore("initialized")
    total = weights.take("embed_sum", (size, width), torch.randn)
    usage = weights.take("cluster_usage", (size,), torch.ones)
    return Codebook(weights.name, size, total, usage)


_MOSHI_NAMES = {
    **META_NAMES,
    r"\.transformer\.layers\.": ".layers.",
    r"\.norm1\.": ".input_layernorm.",
    r"\.norm2\.": ".post_attention_layernorm.",
    r"\.linear([12])\.": r".mlp.fc\1.",
    r"\.layer_scale_1\.": ".self_attn_layer_scale.",
    r"\.layer_scale_2\.": ".mlp_layer_scale.",
    r"\.out_proj(s\.0)?\.": ".o_proj.",
    r"\.in_proj(_|\.|s\.0\.)weight$": ".in_proj",
    r"\.rvq_first\.": ".semantic_residual_vector_quantizer.",
    r"\.rvq_rest\.": ".acoustic_residual_vector_quantizer.",
    r"\.vq\.(layers\.\d+)\._codebook\.": r".\1.codebook.",
    r"\.(embedding_sum|embed_avg)$": ".embed_sum",
    r"\.cluster_size$": ".cluster_usage",
    r"\.(_initialized|inited)$": ".initialized",
}
_MOSHI_HEAD_SIZE = 64


def select(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the keys of a file in moshi's layout to those of transformers, and split its fused projections."""
    if not any(key.startswith(MOSHI_PREFIX) for key in tensors):
        return dict(tensors)
    selected = {}
    for key, tensor in renamed(tensors, _MOSHI_NAMES).items():
        if key.endswith(".in_proj") and len(tensor) % (3 * _MOSHI_HEAD_SIZE) == 0:
            for name, rows in zip("qkv", tensor.chunk(3), strict=True):
                if name != "v":  # moshi rotates adjacent channels together
                    rows = as_half_split(rows, _MOSHI_HEAD_SIZE)
                selected[key.replace("in_proj", f"{name}_proj.weight")] = rows
        else:
            selected[key] = tensor
    return selected


_TINY = {
    "model_type": "mimi",
    "hidden_size": 16,
    "num_filters": 4,
    "upsampling_ratios": [4, 3],
    "num_residual_layers": 2,
    "upsample_groups": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 32,
    "sliding_window": 9,
    "num_quantizers": 4,
    "codebook_size": 32,
    "vector_quantization_hidden_dimension": 8,
}
FAMILY = Family("mimi", build, {"mimi": _TINY}, select)
