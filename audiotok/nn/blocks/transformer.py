"""The transformer block, and its two halves for networks that arrange them in another way."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from audiotok.errors import AudiotokError
from audiotok.nn.kernels.backend import WeightAndBias
from audiotok.nn.layers.activations import Gelu
from audiotok.nn.layers.attention import FullAttention, Heads, Rotary, SlidingAttention, as_half_split
from audiotok.nn.layers.clip_attention import ClipAttention, RelativeAttention
from audiotok.nn.layers.linear import Linear, MatrixProduct
from audiotok.nn.layers.norms import ChannelScale, LayerNorm
from audiotok.nn.stream import Chain, Layer, Parallel, Residual
from audiotok.nn.weights import Weights


@dataclass(frozen=True, kw_only=True)
class Keys:
    """The names of a block's weights. The defaults are those of Mimi in transformers."""

    attention_norm: str = "input_layernorm"
    # Of the queries, the keys and the values, or one name for a matrix that stacks all three.
    projections: tuple[str, str, str] | str = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    output: str = "self_attn.o_proj"
    distances: str = "distance_embedding"  # only attention with relative positions has them
    attention_scale: str = "self_attn_layer_scale"
    mlp_norm: str = "post_attention_layernorm"
    gate: str | None = None  # only a gated MLP has one
    up: str = "mlp.fc1"
    down: str = "mlp.fc2"
    mlp_scale: str = "mlp_layer_scale"


@dataclass(frozen=True, kw_only=True)
class Attention:
    """Self-attention with its projections: over a `window` of the past, or else over the whole of one call."""

    width: int
    heads: int
    key_heads: int | None = None  # where several heads share their keys and values
    head_size: int | None = None  # where the heads together are not `width` wide
    window: int | None = None
    causal: bool = False  # without a window
    rotary: Rotary | None = None
    whole_clip: bool = False  # over thousands of rows in both directions, with no window and no `rotary`
    relative_reach: tuple[int, int] | None = None  # over a whole clip: the rows before and after that have learned keys
    bias: bool = False
    key_bias: bool = True  # Whisper's keys have none

    def build(self, weights: Weights, keys: Keys) -> Layer:
        """Return the layers from a normalised input to the output projection."""
        size = self.head_size or self.width // self.heads
        if not size or (self.rotary and size % 2) or self.heads % (self.key_heads or self.heads):
            raise AudiotokError("its heads must have an even size, and num_key_value_heads must divide their number")
        heads = Heads(self.heads, self.key_heads or self.heads, size)
        projection = self._projection(weights, keys, heads)
        if self.window:
            attention: Layer = SlidingAttention(projection, heads, self.window, self.rotary)
        elif self.relative_reach:
            attention = RelativeAttention(projection, heads, weights / keys.distances, self.relative_reach)
        elif self.whole_clip:
            attention = ClipAttention(projection, heads)
        else:
            attention = FullAttention(projection, heads, self.rotary, causal=self.causal)
        return Chain(attention, Linear(weights / keys.output, size * self.heads, self.width, bias=self.bias))

    def _projection(self, weights: Weights, keys: Keys, heads: Heads) -> Layer:
        """Return one product for the queries, keys and values, whether one matrix or three hold them."""
        widths = [heads.size * count for count in (heads.queries, heads.keys, heads.keys)]
        if isinstance(keys.projections, str):
            own_name = (weights / keys.projections).name
            parts = [(keys.projections, sum(widths), self.bias)]
        else:
            own_name = (weights / keys.projections[0]).name.rpartition(".")[0]  # the module that holds all three
            have_biases = self.bias, self.bias and self.key_bias, self.bias
            parts = list(zip(keys.projections, widths, have_biases, strict=True))
        operands = [
            (weights / name).weight_and_bias((outputs, self.width), outputs if bias else None)
            for name, outputs, bias in parts
        ]

        def stacked(tensors: list[Tensor]) -> Tensor:
            rows = torch.cat(tensors) if len(tensors) > 1 else tensors[0]
            if not (self.rotary and self.rotary.moshi):
                return rows
            rotated, values = rows.split([sum(widths[:2]), widths[2]])
            return torch.cat([as_half_split(rotated, heads.size), values])

        def arrange() -> WeightAndBias:
            pairs = [each() for each in operands]
            biases = [weight.new_zeros(len(weight)) if bias is None else bias for weight, bias in pairs]
            return stacked([weight for weight, _ in pairs]), stacked(biases) if self.bias else None

        return MatrixProduct(arrange, self.width, sum(widths), own_name)


@dataclass(frozen=True, kw_only=True)
class Mlp:
    """Two products with an activation between them. It is gated if its `Keys` name a gate."""

    hidden: int
    activation: Callable[[], Layer] = Gelu
    bias: bool = False

    def build(self, weights: Weights, keys: Keys, width: int) -> Layer:
        """Return the layers from a normalised input, `width` wide, to an output of that width."""

        def widening(name: str) -> Layer:
            return Linear(weights / name, width, self.hidden, bias=self.bias)

        if keys.gate:
            first: Layer = gated(widening(keys.gate), self.activation(), widening(keys.up))
        else:
            first = Chain(widening(keys.up), self.activation())
        return Chain(first, Linear(weights / keys.down, self.hidden, width, bias=self.bias))


def gated(gate: Layer, activation: Layer, up: Layer) -> Layer:
    """Return a layer that multiplies the output of `up` by the activated output of `gate`."""
    return Parallel(Chain(gate, activation), up, merge=torch.mul)


@dataclass(frozen=True, kw_only=True)
class Transformer:
    """Blocks of attention and then an MLP, each added to its input. A norm starts each branch, or follows each sum."""

    attention: Attention
    mlp: Mlp
    keys: Keys = Keys()
    norm: Callable[[Weights, int, float], Layer] = LayerNorm
    eps: float = 1e-5
    layer_scale: float | None = None  # if each branch has a learned scale, its value in a new model
    post_norm: bool = False

    def blocks(self, weights: Weights, count: int) -> Layer:
        """Return `count` blocks, whose keys are numbered from 0."""
        return Chain(*(self.block(weights / index) for index in range(count)))

    def block(self, weights: Weights) -> Layer:
        """Return one block."""
        keys = self.keys
        width = self.attention.width

        def residual(norm: str, branch: Layer, scale: str) -> Layer:
            initial = self.layer_scale
            scaling = Chain() if initial is None else ChannelScale(weights / scale, "scale", (width,), initial)
            normalise = self.norm(weights / norm, width, self.eps)
            if self.post_norm:
                return Chain(Residual(branch, scaling), normalise)
            return Residual(normalise, branch, scaling)

        return Chain(
            residual(keys.attention_norm, self.attention.build(weights, keys), keys.attention_scale),
            residual(keys.mlp_norm, self.mlp.build(weights, keys, width), keys.mlp_scale),
        )


def check_heads(weights: Weights, width: int, heads: int) -> None:
    """Refuse heads that do not divide the width, for an upstream that states no size for them."""
    if width % heads:
        raise AudiotokError(f"{weights.prefix} cannot split {width} channels into {heads} heads")
