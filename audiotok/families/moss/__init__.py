"""OpenMOSS's MOSS-Audio-Tokenizer: causal transformers between reshapes, and DAC's quantizer."""

from collections.abc import Mapping

from torch import Tensor

from audiotok.errors import AudiotokError
from audiotok.families.family import Family, Settings, renamed
from audiotok.families.moss.config import Config, StackConfig, patch_entry, stack_entry
from audiotok.limits import check_window as check_window
from audiotok.nn.blocks.dac import projected_codebook
from audiotok.nn.blocks.transformer import Attention, Keys, Mlp, Transformer, check_heads
from audiotok.nn.codec import Codec
from audiotok.nn.layers.attention import Rotary
from audiotok.nn.layers.conv import Conv
from audiotok.nn.layers.framing import WholeFrames
from audiotok.nn.layers.linear import Linear
from audiotok.nn.layers.patches import Patch, Unpatch
from audiotok.nn.layers.tiles import Stage, Tiled
from audiotok.nn.quantizers import Projected, Quantizer, Rvq, stored_codebook
from audiotok.nn.stream import Chain, Layer, resized
from audiotok.nn.weights import Weights
from audiotok.schema import parse
from audiotok.tokens.spec import CodecSpec


def build(settings: Settings, weights: Weights) -> Codec:
    """Build any of the family's models from its `config.json`."""
    config = parse(Config, settings, ignore_unknown=True)
    sample_width = config.channels // config.interleaved
    input_width = config.quantizer_kwargs.input_dim
    output_width = config.quantizer_kwargs.output_dim or input_width
    width = max(input_width, output_width)
    hop = config.hop
    down = _network(config, weights, "encoder", config.rate * config.interleaved, sample_width, input_width)
    quantizer = _quantizer(config, weights / "quantizer")
    up = _network(config, weights, "decoder", config.rate / hop, output_width, sample_width)
    return Codec(
        CodecSpec(config.rate, hop, quantizer.sizes, channels=config.channels),
        Chain(WholeFrames(hop), Unpatch(config.interleaved), down, resized(input_width, width)),
        Projected(resized(width, input_width), quantizer, resized(output_width, width)),
        Chain(resized(width, output_width), up, Patch(config.interleaved)),
        width,
        ("decoder.",),
    )


def _network(config: Config, weights: Weights, role: str, rows_per_second: float, width: int, outputs: int) -> Layer:
    """Return the encoder or the decoder, from rows of this rate and `width` to rows of `outputs` channels."""
    stages = []
    patches: list[Layer] = []
    for index, entry in enumerate(config.entries(role)):
        where = f"{role}_kwargs.{index}"
        if isinstance(entry, StackConfig):
            if entry.input_dimension != width:
                raise AudiotokError(f"the field {where}.input_dimension must be {width}, the width that reaches it")
            stack = _stack(entry, weights / role / index, config.window(entry, rows_per_second))
            stages += [Stage(width, *patches), Stage(entry.dim_feedforward, stack)]
            patches = []
            width = entry.output_dimension
        elif role == "encoder":
            patches.append(Patch(entry.patch_size, by_channel=True))
            width *= entry.patch_size
            rows_per_second /= entry.patch_size
        elif width % entry.patch_size:
            raise AudiotokError(f"the field {where}.patch_size must divide {width}, the width that reaches it")
        else:
            patches.append(Unpatch(entry.patch_size, by_channel=True))
            width //= entry.patch_size
            rows_per_second *= entry.patch_size
    if width != outputs:
        raise AudiotokError(f"the field {role}_kwargs ends with {width} channels, where {outputs} are needed")
    return Chain(Tiled(*stages) if stages else Chain(), *patches)


def _stack(config: StackConfig, weights: Weights, window: int) -> Layer:
    width = config.d_model
    check_heads(weights, width, config.num_heads)
    transformer = Transformer(
        attention=Attention(
            width=width, heads=config.num_heads, window=window, rotary=Rotary(config.max_period, moshi=True)
        ),
        mlp=Mlp(hidden=config.dim_feedforward),
        keys=_keys(weights / "transformer.layers.0"),
        layer_scale=config.layer_scale,
    )

    def projection(name: str, inputs: int, outputs: int) -> Layer:
        # Between equal widths the first model has none, and the newer ones do.
        is_stored = inputs != outputs or weights.has(f"{name}.weight")
        return Linear(weights / name, inputs, outputs, bias=False) if is_stored else Chain()

    return Chain(
        projection("input_proj", config.input_dimension, width),
        transformer.blocks(weights / "transformer.layers", config.num_layers),
        projection("output_proj", width, config.output_dimension),
    )


def _keys(block: Weights) -> Keys:
    def spelt(first: str, newer: str) -> str:
        return newer if block.has(f"{newer}.weight") else first

    return Keys(
        attention_norm="norm1",
        projections=spelt("self_attn.in_projs.0", "self_attn.in_proj"),
        output=spelt("self_attn.out_projs.0", "self_attn.out_proj"),
        attention_scale="layer_scale_1",
        mlp_norm="norm2",
        up=spelt("linear1", "ffn.0"),
        down=spelt("linear2", "ffn.2"),
        mlp_scale="layer_scale_2",
    )


def _quantizer(config: Config, weights: Weights) -> Quantizer:
    own = config.quantizer_kwargs
    cosine = (own.quantizer_type or config.quantizer_type).endswith("rlfq")
    inner = own.rvq_dim or own.input_dim

    def stage(keys: Weights) -> Quantizer:
        if inner == own.codebook_dim:
            return stored_codebook(keys, "codebook.weight", own.codebook_size, inner, cosine=cosine)
        return projected_codebook(keys, inner, own.codebook_size, own.codebook_dim, cosine=cosine)

    def projection(name: str, inputs: int, outputs: int) -> Layer:
        return Conv(weights / name, inputs, outputs) if inputs != outputs else Chain()

    return Projected(
        projection("input_proj", own.input_dim, inner),
        Rvq([stage(weights / "quantizers" / index) for index in range(own.num_quantizers)]),
        projection("output_proj", inner, own.output_dim or own.input_dim),
    )


def select(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the oldest spelling of the attention's input projection."""
    return renamed(tensors, {r"\.in_proj_weight$": ".in_proj.weight"})


_TINY = {
    "sampling_rate": 24000,
    "number_channels": 2,
    "downsample_rate": 24,
    "causal_transformer_context_duration": 0.004,
    "encoder_kwargs": [patch_entry(16), stack_entry(16, 4, 8, 2, 1), patch_entry(3), stack_entry(12, 8, 8, 1, 1)],
    "decoder_kwargs": [stack_entry(8, 12, 8, 1, 1), patch_entry(3), stack_entry(4, 16, 8, 2, 1), patch_entry(16)],
    "quantizer_kwargs": {"input_dim": 8, "rvq_dim": 6, "num_quantizers": 3, "codebook_size": 32, "codebook_dim": 4},
}
FAMILY = Family("moss", build, {"moss": _TINY}, select)
