"""XCodec2 and NeuCodec: w2v-BERT beside a convolutional encoder, one FSQ codebook, and a transformer to an ISTFT."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from audiotok.audio.blocks import Array
from audiotok.errors import AudiotokError
from audiotok.families.activation_names import ACTIVATIONS, ActivationName
from audiotok.families.attention_config import RopeConfig
from audiotok.families.family import Family, Settings, renamed
from audiotok.families.marks import XCODEC2_MAKERS_KEY
from audiotok.families.w2v_bert import HOP, W2vBertConfig, w2v_bert
from audiotok.nn.blocks.dac import Dac
from audiotok.nn.blocks.transformer import Attention, Mlp, Transformer
from audiotok.nn.blocks.vocos import istft_head
from audiotok.nn.codec import Codec
from audiotok.nn.layers.activations import LeakyRelu, Silu, SnakeBeta
from audiotok.nn.layers.anti_aliasing import anti_aliased
from audiotok.nn.layers.conv import Conv
from audiotok.nn.layers.linear import Linear
from audiotok.nn.layers.norms import LayerNorm, RmsNorm
from audiotok.nn.layers.padding import symmetric
from audiotok.nn.layers.whole_clip import ClipGroupNorm, PadClip, WholeClip
from audiotok.nn.quantizers import Fsq, Projected
from audiotok.nn.stream import Chain, Layer, Parallel, Residual, side_by_side
from audiotok.nn.weights import Weights, fan_in_uniform
from audiotok.schema import parse
from audiotok.tokens.fsq import Layout
from audiotok.tokens.spec import CodecSpec, Segments

_NORM_EPS = 1e-6
_NORM_GROUPS = 32
_FSQ_MARGIN = 1e-3
_LATENT_GAIN = 6  # of a new model. With less, every digit starts at 0, where the decoder's norms overflow the gradient.
_ENCODER_KEYS = ("semantic_encoder.", "semantic_adapter.", "acoustic_encoder.", "fc_encoder.")


@dataclass(frozen=True)
class Config:
    """The fields of transformers' two configs, with their defaults, which are the published sizes."""

    sampling_rate: int = 16000  # XCodec2's
    input_sampling_rate: int = 16000  # NeuCodec's two
    output_sampling_rate: int = 24000
    semantic_model_config: W2vBertConfig = field(default_factory=partial(W2vBertConfig, num_hidden_layers=16))
    encoder_hidden_size: int = 48
    downsampling_ratios: tuple[int, ...] = (2, 2, 4, 4, 5)
    quantization_dim: int = 2048
    quantization_levels: tuple[int, ...] = (4,) * 8
    hidden_size: int = 1024
    intermediate_size: int = 4096
    num_hidden_layers: int = 12
    num_attention_heads: int = 16
    num_key_value_heads: int = 16
    head_dim: int = 64
    attention_bias: bool = False
    hidden_act: ActivationName = "silu"
    rms_norm_eps: float = 1e-6
    # The upstreams turn queries and keys by their head's number, not by time. That cancels, unless it also scales.
    rope_parameters: RopeConfig | None = None
    rope_scaling: None = None

    def __post_init__(self) -> None:
        if math.prod(self.downsampling_ratios) != HOP or min(self.downsampling_ratios) < 2:
            raise AudiotokError(f"downsampling_ratios must be at least 2 and multiply to {HOP}, w2v-BERT's hop")
        if self.quantization_dim != self.hidden_size + self.semantic_model_config.hidden_size:
            raise AudiotokError("quantization_dim must be the sum of hidden_size and the semantic model's hidden_size")
        if self.hidden_size % _NORM_GROUPS:
            raise AudiotokError(f"hidden_size must be a multiple of {_NORM_GROUPS}")


def build(settings: Settings, weights: Weights) -> Codec:
    """Build XCodec2 or NeuCodec. The makers' config states no sizes, so their file has the published ones."""
    config = parse(Config, settings, ignore_unknown=True)
    is_neucodec = settings.get("model_type") == "neucodec"
    rate = config.input_sampling_rate if is_neucodec else config.sampling_rate
    output_rate = config.output_sampling_rate if is_neucodec else rate
    if HOP * output_rate % rate:
        raise AudiotokError("output_sampling_rate must give a whole number of samples for each frame")
    width = config.quantization_dim
    layout = (config.quantization_levels,)
    digits = len(config.quantization_levels)
    fsq = _TwiceBoundedFsq(weights, layout)
    spec = CodecSpec(
        rate,
        HOP,
        fsq.sizes,
        layout,
        decoder_rate=output_rate,
        last_frame="dropped" if is_neucodec else "extra",
        long_segments=Segments.for_long_recordings(rate, HOP),
    )
    encoder = _encoder(config, weights, rate, is_neucodec=is_neucodec)
    quantizer = Projected(
        Linear(weights / "quantizer.project_in", width, digits),
        fsq,
        Linear(weights / "quantizer.project_out", digits, width),
    )
    decoder = _decoder(config, weights / "acoustic_decoder", spec.output_samples(HOP))
    stated = settings | {"model_type": "neucodec" if is_neucodec else "xcodec2"}
    return Codec(spec, encoder, quantizer, decoder, width, ("acoustic_decoder.",), stated, _ENCODER_KEYS)


def _encoder(config: Config, weights: Weights, rate: int, *, is_neucodec: bool) -> Layer:
    """NeuCodec does not pad w2v-BERT's input, which then gives one frame fewer and needs two frames of samples."""
    least = 2 * HOP if is_neucodec else HOP
    margin = 0 if is_neucodec else HOP // 2

    def to_next_frame(samples: Array) -> Array:
        return ((samples // HOP + 1) * HOP).clip(min=least) - samples

    semantic = Chain(
        PadClip(margin, lambda samples: margin),
        w2v_bert(config.semantic_model_config, weights / "semantic_encoder", rate),
        _adapter(weights / "semantic_adapter", config.semantic_model_config.hidden_size),
    )
    dac = Dac(activation=lambda weights, width: anti_aliased(weights, width, SnakeBeta(weights / "act", width)))
    acoustic = dac.whole_encoder(
        weights / "acoustic_encoder", config.encoder_hidden_size, config.downsampling_ratios, config.hidden_size
    )
    width = config.quantization_dim
    return WholeClip(
        width,
        PadClip(0, to_next_frame),
        Parallel(semantic, acoustic, merge=side_by_side),
        Linear(weights / "fc_encoder", width, width, init=lambda shape: _LATENT_GAIN * fan_in_uniform(shape)),
    )


def _adapter(weights: Weights, width: int) -> Layer:
    conv = partial(Conv, inputs=width, outputs=width, kernel=3, padding=symmetric(1))
    return Chain(
        conv(weights / "conv1", bias=False),
        LeakyRelu(0.0),
        Residual(conv(weights / "conv2"), conv(weights / "conv3", pre_activation=LeakyRelu(0.0))),
        conv(weights / "conv4", bias=False),
    )


class _TwiceBoundedFsq(Fsq):
    """The FSQ of vector-quantize-pytorch's `ResidualFSQ`, which squashes each channel twice before it rounds."""

    def __init__(self, weights: Weights, layout: Layout) -> None:
        super().__init__(weights, layout, centred=False, eps=-_FSQ_MARGIN)
        self._shift = (self._offset / self._amplitude).atanh()

    def compress(self, latents: Tensor) -> Tensor:
        return super().compress(super().compress(latents))


def _decoder(config: Config, weights: Weights, hop: int) -> Layer:
    width = config.hidden_size
    attention = Attention(
        width=width,
        heads=config.num_attention_heads,
        key_heads=config.num_key_value_heads,
        head_size=config.head_dim,
        bias=config.attention_bias,
        whole_clip=True,
    )
    mlp = Mlp(hidden=config.intermediate_size, activation=ACTIVATIONS[config.hidden_act])
    transformer = Transformer(attention=attention, mlp=mlp, norm=RmsNorm, eps=config.rms_norm_eps)
    return WholeClip(
        1,
        Linear(weights / "fc", config.quantization_dim, width),
        Conv(weights / "embed", width, width, 7, symmetric(3)),
        *(_residual_block(weights / "prior_net" / index, width) for index in range(2)),
        transformer.blocks(weights / "layers", config.num_hidden_layers),
        *(_residual_block(weights / "post_net" / index, width) for index in range(2)),
        LayerNorm(weights / "norm", width, _NORM_EPS),
        istft_head(weights / "head", width, 4 * hop, hop, key="linear"),
    )


def _residual_block(weights: Weights, width: int) -> Layer:
    def half(number: int) -> Layer:
        norm = ClipGroupNorm(weights / f"norm{number}", width, _NORM_GROUPS, _NORM_EPS)
        return Chain(norm, Silu(), Conv(weights / f"conv{number}", width, width, 3, symmetric(1)))

    return Residual(half(1), half(2))


# The makers keep all 24 blocks of w2v-BERT and use 16. They also store the fixed filters, and heads for training.
_MAKERS_UNUSED = re.compile(
    r"semantic_model\.encoder\.layers\.(1[6-9]|2\d)\.|fc_post_s\.|SemanticDecoder|.*\.(filter|istft\.window)$"
)
_UNIT_PARTS = ("snake1", "conv1", "snake2", "conv2")
_MAKERS_NAMES = {
    r"^semantic_model\.": "semantic_encoder.",
    r"^SemanticEncoder_module\.initial_conv\.": "semantic_adapter.conv1.",
    r"^SemanticEncoder_module\.residual_blocks\.1\.": "semantic_adapter.conv2.",
    r"^SemanticEncoder_module\.residual_blocks\.3\.": "semantic_adapter.conv3.",
    r"^SemanticEncoder_module\.final_conv\.": "semantic_adapter.conv4.",
    r"^CodecEnc\.conv_blocks\.0\.": "acoustic_encoder.conv1.",
    r"^CodecEnc\.conv_final_block\.0\.": "acoustic_encoder.snake1.",
    r"^CodecEnc\.conv_final_block\.1\.": "acoustic_encoder.conv2.",
    **{
        rf"^CodecEnc\.conv_blocks\.{block + 1}\.block\.{index}\.": f"acoustic_encoder.block.{block}.{name}."
        for block in range(len(Config.downsampling_ratios))
        for index, name in enumerate(["res_unit1", "res_unit2", "res_unit3", "snake1", "conv1"])
    },
    **{rf"(res_unit\d)\.block\.{index}\.": rf"\1.{name}." for index, name in enumerate(_UNIT_PARTS)},
    r"\.act\.bias$": ".act.beta",
    r"^fc_prior\.": "fc_encoder.",
    r"^generator\.quantizer\.": "quantizer.",
    r"^fc_post_a\.": "acoustic_decoder.fc.",
    r"^generator\.head\.out\.": "acoustic_decoder.head.linear.",
    r"^generator\.backbone\.final_layer_norm\.": "acoustic_decoder.norm.",
    r"^generator\.backbone\.transformers\.": "acoustic_decoder.layers.",
    r"^generator\.backbone\.": "acoustic_decoder.",
    r"\.att_norm\.": ".input_layernorm.",
    r"\.ffn_norm\.": ".post_attention_layernorm.",
    r"\.att\.c_proj\.": ".self_attn.o_proj.",
}
_STACKED = "att.c_attn.weight"


def select(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Give the tensors of XCodec2's makers the keys of transformers."""
    if XCODEC2_MAKERS_KEY not in tensors:
        return dict(tensors)
    if not any(key.startswith("semantic_model.") for key in tensors):
        raise AudiotokError(
            "is in the layout of NeuCodec's makers, which lacks w2v-BERT or has the distilled encoder; "
            "audiotok reads transformers' layout: config.json and model.safetensors, as in neuphonic/neucodec"
        )
    selected = renamed({key: tensors[key] for key in tensors if not _MAKERS_UNUSED.match(key)}, _MAKERS_NAMES)
    for key in [key for key in selected if key.endswith(_STACKED) and selected[key].ndim == 2]:
        names = (f"{key.removesuffix(_STACKED)}self_attn.{letter}_proj.weight" for letter in "qkv")
        selected.update(zip(names, torch.tensor_split(selected.pop(key), 3), strict=True))
    return selected


_TINY = {
    "semantic_model_config": {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 12,
        "left_max_position_embeddings": 5,
        "right_max_position_embeddings": 2,
        "conv_depthwise_kernel_size": 5,
    },
    "encoder_hidden_size": 2,
    "downsampling_ratios": [16, 20],
    "quantization_dim": 72,
    "quantization_levels": [4, 5, 4],
    "hidden_size": 64,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
}
FAMILY = Family("xcodec2", build, {name: {"model_type": name, **_TINY} for name in ("xcodec2", "neucodec")}, select)
