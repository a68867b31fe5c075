"""OpenMOSS's XY-Tokenizer: two Whisper-like encoders, an RVQ, a transformer and Vocos, on 30 s windows every 20 s."""

from collections.abc import Mapping

import torch
from torch import Tensor

from audiotok.audio.mel import mel_filters
from audiotok.errors import AudiotokError
from audiotok.families.family import Family, Settings, renamed
from audiotok.families.xy_tokenizer.config import Config, QuantizerConfig, StackConfig, sized
from audiotok.nn.blocks import vocos
from audiotok.nn.blocks.transformer import Attention, Keys, Mlp, Transformer, check_heads, gated
from audiotok.nn.codec import Codec
from audiotok.nn.layers.activations import Gelu, Silu
from audiotok.nn.layers.conv import Conv, ConvTranspose
from audiotok.nn.layers.framing import AtLeast, PerWindow
from audiotok.nn.layers.linear import FixedLinear, Linear
from audiotok.nn.layers.norms import LayerNorm, WeightedMap
from audiotok.nn.layers.padding import pad_rows, symmetric
from audiotok.nn.layers.spectral import Stft, hann, power
from audiotok.nn.quantizers import Projected, Quantizer, Rvq, stored_codebook
from audiotok.nn.state import State
from audiotok.nn.stream import Chain, Layer, Map, Residual, side_by_side
from audiotok.nn.weights import Shape, Weights
from audiotok.schema import parse
from audiotok.tokens.spec import CodecSpec

_RATE = 16000
_HOP = 1280
_MEL_HOP = 160
_FFT_SIZE = 400
_WINDOW_FRAMES = 375
_KEPT_FRAMES = 250
_POOLED = 4
_COLUMNS = _HOP // _MEL_HOP  # of mel features, and of Vocos's input, in a frame
_NORM_EPS = 1e-5
_KEYS = Keys(
    attention_norm="self_attn_layer_norm",
    output="self_attn.out_proj",
    mlp_norm="final_layer_norm",
    up="fc1",
    down="fc2",
)


def build(settings: Settings, weights: Weights) -> Codec:
    """Build XY-Tokenizer from its YAML, or at a published size without one."""
    stated = settings.get("generator_params") or sized(weights.length("vocos.head.istft.window"))
    config = parse(Config, stated, "generator_params")
    width = config.quantizer_kwargs.input_dim
    if config.quantizer_kwargs.output_dim != width:
        raise AudiotokError("the fields quantizer_kwargs.input_dim and output_dim must be equal")
    encoder = PerWindow(_WindowEncoder(config, weights), _WINDOW_FRAMES * _HOP, _KEPT_FRAMES * _HOP, _HOP, width)
    quantizer = _quantizer(config.quantizer_kwargs, weights / "quantizer")
    decoder = PerWindow(_window_decoder(config, weights), _WINDOW_FRAMES, _KEPT_FRAMES, 1, 1)
    spec = CodecSpec(_RATE, _HOP, quantizer.sizes, decoder_rate=config.output_sample_rate, last_frame="dropped")
    decoder_keys = ("post_rvq_adapter.", "upsample.", "acoustic_decoder.", "vocos.")
    return Codec(
        spec,
        Chain(AtLeast(_HOP), encoder),
        quantizer,
        decoder,
        width,
        decoder_keys,
        settings={"generator_params": stated},
    )


def whisper_transformer(width: int, heads: int, hidden: int) -> Transformer:
    """Return Whisper's kind of transformer, whose keys have no bias."""
    attention = Attention(width=width, heads=heads, bias=True, key_bias=False)
    return Transformer(attention=attention, mlp=Mlp(hidden=hidden, bias=True), keys=_KEYS, eps=_NORM_EPS)


def _sinusoids(shape: Shape) -> Tensor:
    angles = torch.arange(shape[0])[:, None] * 10000 ** -torch.linspace(0, 1, shape[1] // 2)
    return side_by_side(angles.sin(), angles.cos())


def _stack(weights: Weights, config: StackConfig, role: str, least_positions: int = _WINDOW_FRAMES * _POOLED) -> Layer:
    width = config.d_model
    positions = config.max_source_positions
    if positions < least_positions:
        raise AudiotokError(f"{weights.prefix} needs max_source_positions of at least {least_positions}")
    table = weights.take("positional_embedding", (positions, width), _sinusoids)
    depth, heads, hidden = (getattr(config, f"{role}_{name}") for name in ("layers", "attention_heads", "ffn_dim"))
    check_heads(weights, width, heads)
    blocks = whisper_transformer(width, heads, hidden).blocks(weights / "layers", depth)
    positioned = WeightedMap(weights.name, lambda x, rows: x + rows[: x.shape[1]], table)
    return Chain(positioned, blocks, LayerNorm(weights / "layer_norm", width, _NORM_EPS))


def _adapter(weights: Weights, config: StackConfig, least_positions: int = _WINDOW_FRAMES * _POOLED) -> Layer:
    width = config.d_model
    return Chain(
        Linear(weights / "proj", config.input_dim, width) if config.input_dim != width else Chain(),
        _stack(weights, config, "encoder", least_positions),
        Linear(weights / "out_proj", width, config.output_dim) if config.output_dim != width else Chain(),
    )


def log_mel(weights: Weights, bands: int) -> Layer:
    """Return the layers for Whisper's features, which are levelled against the window's own loudest value."""

    def levelled(mel: Tensor) -> Tensor:
        logs = mel[:, :-1].clamp(min=1e-10).log10()
        return (torch.maximum(logs, logs.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4

    filters = weights.constant(mel_filters(_RATE, _FFT_SIZE, bands, equal_area=True))
    analysis = Stft(hann(weights, _FFT_SIZE), _MEL_HOP, symmetric(_FFT_SIZE // 2, "reflect"))
    return Chain(analysis, Map(power), FixedLinear(filters), Map(levelled))


class _WindowEncoder(Layer):
    """Encodes one window of up to 30 s.

    The upstream pads every window to 30 s and masks the rest. Four more columns of padding give the same codes.
    """

    def __init__(self, config: Config, weights: Weights) -> None:
        semantic = config.semantic_encoder_kwargs
        acoustic = config.acoustic_encoder_kwargs
        self._mel = log_mel(weights, config.feature_extractor_kwargs.feature_size)
        self._stems = _stem(weights / "semantic_encoder", semantic), _stem(weights / "acoustic_encoder", acoustic)
        self._stacks = (
            Chain(
                _stack(weights / "semantic_encoder", semantic, "encoder"),
                _adapter(weights / "semantic_encoder_adapter", config.semantic_encoder_adapter_kwargs),
            ),
            _stack(weights / "acoustic_encoder", acoustic, "encoder"),
        )
        self._adapter = _adapter(weights / "pre_rvq_adapter", config.pre_rvq_adapter_kwargs)
        self._pool = _gated_pooling(weights / "downsample", config.downsample_kwargs.d_model)

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        samples = x.shape[1]
        columns = -(-samples // _MEL_HOP)
        frames = min(_KEPT_FRAMES, samples // _HOP)
        padded = min(_WINDOW_FRAMES * _HOP, (columns + 4) * _MEL_HOP)
        mel = self._mel(pad_rows(x, 0, padded - samples, "zeros"), state, final)
        pairs = zip(self._stems, self._stacks, strict=True)
        both = (stack(stem(mel, state, final)[:, : columns // 2], state, final) for stem, stack in pairs)
        return self._pool(self._adapter(side_by_side(*both), state, final)[:, : frames * _POOLED], state, final)


def _stem(weights: Weights, config: StackConfig) -> Layer:
    width = config.d_model
    first = Conv(weights / "conv1", config.num_mel_bins, width, 3, symmetric(1))
    return Chain(first, Gelu(), Conv(weights / "conv2", width, width, 3, symmetric(1), stride=2), Gelu())


def _gated_pooling(weights: Weights, width: int) -> Layer:
    wide = _POOLED * width
    gate, up = (
        Conv(weights / name, width, wide, _POOLED, stride=_POOLED, bias=False) for name in ("gate_proj", "up_proj")
    )
    stacked = Map(lambda x: x.reshape(len(x), -1, wide))
    mixed = Residual(gated(gate, Silu(), up), Linear(weights / "down_proj", wide, wide, bias=False), shortcut=stacked)
    return Chain(mixed, LayerNorm(weights / "layer_norm", wide, _NORM_EPS))


def _quantizer(config: QuantizerConfig, weights: Weights) -> Quantizer:
    stages = [weights / "quantizers" / index for index in range(config.num_quantizers)]
    for stage in stages:
        stage.ignore("cluster_size", "embed_avg")
    rvq = Rvq([stored_codebook(stage, "codebook", config.codebook_size, config.rvq_dim) for stage in stages])
    if config.input_dim == config.rvq_dim:
        return rvq
    into = Conv(weights / "input_proj", config.input_dim, config.rvq_dim)
    return Projected(into, rvq, Conv(weights / "output_proj", config.rvq_dim, config.output_dim))


def _window_decoder(config: Config, weights: Weights) -> Layer:
    stack = config.acoustic_decoder_kwargs
    vocoder = config.vocos_kwargs
    own = weights / "acoustic_decoder"
    narrow = config.upsample_kwargs.d_model
    kept = _KEPT_FRAMES * _COLUMNS
    # Everything after the transformer is local, so it skips the last 10 s, which are only there to be looked at.
    needed = kept + 3 * (vocoder.num_layers + 1) + vocoder.n_fft // vocoder.hop_size
    backbone = (
        weights / "vocos.backbone",
        vocoder.input_channels,
        vocoder.dim,
        vocoder.intermediate_dim,
        vocoder.num_layers,
    )
    return Chain(
        _adapter(weights / "post_rvq_adapter", config.post_rvq_adapter_kwargs, _WINDOW_FRAMES),
        ConvTranspose(weights / "upsample.up_conv", _POOLED * narrow, narrow, _POOLED, _POOLED, (0, 0), bias=False),
        _stack(own, stack, "decoder"),
        Map(lambda x: x[:, : needed // 2 + 1]),
        ConvTranspose(own / "deconv1", stack.d_model, stack.d_model, 3, 2, (0, 1)),
        Gelu(),
        ConvTranspose(own / "deconv2", stack.d_model, stack.num_mel_bins, 3, 1, (0, 2)),
        Gelu(),
        vocos.convnext_backbone(*backbone),
        vocos.istft_head(weights / "vocos.head", vocoder.dim, vocoder.n_fft, vocoder.hop_size),
        Map(lambda x: x[:, : kept * vocoder.hop_size]),
    )


def select(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Drop the codebooks' flags, having checked that they are set, and give the vocoder one name."""
    flags = [key for key in tensors if key.endswith(".inited")]
    if not all(tensors[key].all() for key in flags):
        raise AudiotokError("has codebooks that were never initialised, so it is untrained")
    return renamed({key: tensors[key] for key in tensors if key not in flags}, {r"^enhanced_vocos\.": "vocos."})


_TINY = sized(80, width=8, layers=1, heads=2, rvq_width=6, codebooks=3, codebook_size=32, vocos=(8, 12, 2))
FAMILY = Family("xy-tokenizer", build, {"xy-tokenizer": {"generator_params": _TINY}}, select)
