"""Alibaba's FunCodec: SEANet on the waveform or on its STFT, and an RVQ."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from audiotok.errors import AudiotokError
from audiotok.families.family import Family, Settings, renamed
from audiotok.families.seanet_config import META_NAMES, TorchPadMode, pad_mode
from audiotok.nn.blocks.seanet import Seanet
from audiotok.nn.codec import Codec
from audiotok.nn.layers.linear import Linear
from audiotok.nn.layers.padding import symmetric
from audiotok.nn.layers.spectral import Istft, Phase, Stft, from_polar, hann, magnitude
from audiotok.nn.quantizers import Projected, Quantizer, Rvq, stored_codebook
from audiotok.nn.stream import Chain, Layer, Map, Parallel, side_by_side
from audiotok.nn.weights import Weights
from audiotok.schema import Signed, parse
from audiotok.tokens.spec import CodecSpec, Segments

_PLANES = {"stft": 2, "mag_angle": 2, "mag_phase": 3}
_MIN_MAGNITUDE = 1e-6


@dataclass(frozen=True)
class ActivationParams:
    """`activation_params` of an encoder or a decoder."""

    alpha: Literal[1] = 1
    inplace: bool = False


@dataclass(frozen=True)
class NormParams:
    """`norm_params` of an encoder or a decoder."""

    num_groups: int = 1
    eps: float = 1e-5

    def __post_init__(self) -> None:
        if self.eps != 1e-5:
            raise AudiotokError("the field norm_params.eps must be 1e-5")


@dataclass(frozen=True)
class NetworkConfig:
    """`encoder_conf` or `decoder_conf`."""

    dimension: int = 128
    channels: int | None = None  # of the decoder's output
    n_filters: int = 32
    ratios: tuple[Any, ...] | None = None
    n_residual_layers: int = 1
    dilation_base: int = 2
    kernel_size: int = 7
    last_kernel_size: int = 7
    residual_kernel_size: int = 3
    compress: int = 2
    true_skip: bool = False
    causal: bool = False
    norm: Literal["weight_norm", "time_group_norm", "none"] = "weight_norm"
    norm_params: NormParams = field(default_factory=NormParams)
    pad_mode: TorchPadMode = "reflect"
    activation: Literal["elu", "snake"] = "elu"
    activation_params: ActivationParams | None = None
    seq_model: Literal["lstm", "none"] | None = "lstm"
    seq_layer_num: int = 2
    res_seq: bool = True
    trim_right_ratio: float = 1.0
    conv_group_ratio: Signed = -1
    tr_conv_group_ratio: Signed = -1
    add_snake_activation: Literal[False] = False
    double_filters: Literal[True] = True
    half_filters: Literal[True] = True
    final_activation: None = None
    last_out_padding: tuple[tuple[Literal[0], Literal[1]], tuple[Literal[0], Literal[0]]] | None = None

    def __post_init__(self) -> None:
        # Upstream, an ELU in place also changes what the skip connection adds.
        if self.true_skip and self.activation == "elu" and self.activation_params and self.activation_params.inplace:
            raise AudiotokError("the field activation_params.inplace must be false with true_skip")

    def seanet(self, two_axes: bool) -> Seanet:
        """Return the SEANet that these fields describe, over time or with `two_axes` over frequency too."""
        if two_axes:
            pairs = parse(tuple[tuple[int, int], ...], self.ratios or [(4, 1), (4, 1), (4, 2), (4, 1)], "ratios")
            bin_ratios, ratios = zip(*pairs, strict=True)
        else:
            bin_ratios = None
            ratios = parse(tuple[int, ...], self.ratios or [8, 5, 4, 2], "ratios")
        return Seanet(
            filters=self.n_filters,
            ratios=ratios,
            first_kernel=self.kernel_size,
            last_kernel=self.last_kernel_size,
            residual_kernel=self.residual_kernel_size,
            residual_layers=self.n_residual_layers,
            dilation_base=self.dilation_base,
            compress=self.compress,
            conv_shortcut=not self.true_skip,
            causal=self.causal,
            pad_mode=pad_mode(self.pad_mode),
            trim_right_ratio=self.trim_right_ratio,
            lstm_layers=self.seq_layer_num if self.seq_model == "lstm" else 0,
            lstm_skip=self.res_seq,
            norm_groups=self.norm_params.num_groups if self.norm == "time_group_norm" else 0,
            activation=self.activation,
            bin_ratios=bin_ratios,
            group_ratio=self.conv_group_ratio,
            up_group_ratio=self.tr_conv_group_ratio,
        )


@dataclass(frozen=True)
class QuantizerConfig:
    """`quantizer_conf`."""

    codebook_size: int = 1024
    num_quantizers: int = 8
    codec_dim: int | None = None
    codec_range: float | None = None
    q0_ds_ratio: Literal[1] = 1


@dataclass(frozen=True)
class DomainConfig:
    """`domain_conf`: the STFT of a model that works on spectra."""

    n_fft: int = 512
    hop_length: int = 160


@dataclass(frozen=True)
class ModelConfig:
    """`model_conf`: the rate, the levelling, the segments and the domain."""

    target_sample_hz: int = 24000
    audio_normalize: bool | None = None
    segment_dur: float | None = 1.0
    overlap_ratio: float | None = 0.01
    codec_domain: Any = "time"
    domain_conf: DomainConfig | None = None
    bypass_quantizer: bool = False


@dataclass(frozen=True)
class Config:
    """The top level of `config.yaml`. It is a dump of all training options, so unknown fields are passed over."""

    model: Literal["encodec", "freq_codec"] = "encodec"
    encoder: Literal["encodec_seanet_encoder", "encodec_seanet_encoder_2d"] = "encodec_seanet_encoder"
    decoder: Literal["encodec_seanet_decoder", "encodec_seanet_decoder_2d"] = "encodec_seanet_decoder"
    quantizer: Literal["costume_quantizer"] = "costume_quantizer"
    frontend: None = None
    input_size: int | None = None
    encoder_conf: NetworkConfig = field(default_factory=NetworkConfig)
    decoder_conf: NetworkConfig = field(default_factory=NetworkConfig)
    quantizer_conf: QuantizerConfig = field(default_factory=QuantizerConfig)
    model_conf: ModelConfig = field(default_factory=ModelConfig)

    @property
    def domain(self) -> str:
        stated = self.model_conf.codec_domain
        into, back = stated if isinstance(stated, list | tuple) and len(stated) == 2 else (stated, stated)
        if into != back or into not in ("time", *_PLANES):
            raise AudiotokError(
                f"the field model_conf.codec_domain must be time, {', '.join(_PLANES)}, the same both ways"
            )
        return str(into)


def build(settings: Settings, weights: Weights) -> Codec:
    """Build a FunCodec model from its `config.yaml`."""
    config = parse(Config, settings, ignore_unknown=True)
    model = config.model_conf
    width = config.encoder_conf.dimension
    domain = config.domain
    down = config.encoder_conf.seanet(config.encoder.endswith("2d"))
    up = config.decoder_conf.seanet(config.decoder.endswith("2d"))
    hop = math.prod(down.ratios)
    channels = config.input_size or 1
    if math.prod(up.ratios) != hop or (domain == "time" and (down.bin_ratios or up.bin_ratios)):
        raise AudiotokError("its encoder and decoder must have the same hop, and 2-D ones need an STFT domain")
    if domain == "time":
        if config.decoder_conf.channels not in (None, channels):
            raise AudiotokError(f"the field decoder_conf.channels must equal input_size, {channels}")
        encoder = down.encoder(weights / "encoder.layers", channels, width)
        decoder = up.decoder(weights / "decoder.layers", width, channels)
    else:
        stft = model.domain_conf or DomainConfig()
        encoder = _spectral_encoder(down, weights / "encoder.layers", domain, stft, width)
        decoder = _spectral_decoder(up, weights / "decoder.layers", domain, stft, width)
        hop = hop * stft.hop_length
        channels = 1
    quantizer = _quantizer(config.quantizer_conf, weights / "quantizer", width)
    spec = CodecSpec(
        model.target_sample_hz,
        hop,
        quantizer.sizes,
        channels=channels,
        last_frame="padded" if domain == "time" else "extra",
        own_segments=Segments.of(model.segment_dur, model.overlap_ratio, model.target_sample_hz),
        normalises=config.model == "encodec" if model.audio_normalize is None else model.audio_normalize,
        bypasses_quantizer=model.bypass_quantizer,
    )
    return Codec(spec, encoder, quantizer, decoder, width, ("decoder.",))


def _spectral_encoder(seanet: Seanet, weights: Weights, domain: str, stft: DomainConfig, width: int) -> Layer:
    def floored(spectra: Tensor) -> Tensor:
        return magnitude(spectra).clamp(min=_MIN_MAGNITUDE)

    log_magnitude = Map(lambda x: floored(x).log())
    by_domain: dict[str, list[Layer]] = {
        "stft": [Map(torch.real), Map(torch.imag)],
        "mag_angle": [log_magnitude, Phase()],
        "mag_phase": [log_magnitude, Map(lambda x: x.real / floored(x)), Map(lambda x: x.imag / floored(x))],
    }
    planes = by_domain[domain]
    bins = stft.n_fft // 2 + 1
    analysis = Stft(hann(weights, stft.n_fft), stft.hop_length, symmetric(stft.n_fft // 2, "reflect"))
    if seanet.bin_ratios:
        by_bin = Parallel(*planes, merge=lambda *parts: torch.stack(parts, dim=-1).flatten(2))
        return Chain(analysis, by_bin, seanet.encoder(weights, len(planes), width, bins))
    return Chain(analysis, Parallel(*planes, merge=side_by_side), seanet.encoder(weights, len(planes) * bins, width))


def _spectral_decoder(seanet: Seanet, weights: Weights, domain: str, stft: DomainConfig, width: int) -> Layer:
    count = _PLANES[domain]
    bins = stft.n_fft // 2 + 1
    other_bins = seanet.bin_ratios and math.prod(seanet.bin_ratios) + 1 != bins
    if stft.n_fft % 2 or 2 * stft.hop_length > stft.n_fft or other_bins:
        raise AudiotokError("its n_fft must be even, at least twice hop_length, and agree with the frequency ratios")
    if seanet.bin_ratios and seanet.bin_ratios[-1] == 1:
        raise AudiotokError("the last frequency ratio in the field decoder_conf.ratios must be at least 2")

    def spectrum(x: Tensor) -> Tensor:
        x = x.float()
        first, *others = x.unflatten(2, (bins, count)).unbind(-1) if seanet.bin_ratios else x.chunk(count, dim=-1)
        if domain == "stft":
            return torch.complex(first, *others)
        size = functional.softplus(first.contiguous())
        return size * torch.complex(*others) if domain == "mag_phase" else from_polar(size, math.pi * others[0].sin())

    network = seanet.decoder(weights, width, count if seanet.bin_ratios else count * bins)
    return Chain(network, Map(spectrum), Istft(hann(weights, stft.n_fft), stft.hop_length, stft.n_fft // 2))


def _quantizer(config: QuantizerConfig, weights: Weights, width: int) -> Quantizer:
    inner = config.codec_dim or width
    bound = config.codec_range
    rvq = Rvq(
        [stored_codebook(weights / i, "embed", config.codebook_size, inner) for i in range(config.num_quantizers)]
    )
    into = Linear(weights / "input_proj", width, inner) if inner != width else Chain()
    back = Linear(weights / "output_proj", inner, width) if inner != width else Chain()
    squash = Chain() if bound is None else Map(lambda x: x.tanh() * bound)
    return Projected(Chain(into, squash), rvq, back)


def select(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Leave out the training parts, and give each codebook a key of its own."""
    unused = ("discriminator.", "mel_spec_transforms.", "context_model.")
    state = (".window", ".inited", ".cluster_size", ".embed_avg")
    kept = {key: tensors[key] for key in tensors if not key.startswith(unused) and not key.endswith(state)}
    stacked = kept.pop("quantizer.rq.model.embed", ())
    codebooks = {f"quantizer.{index}.embed": rows for index, rows in enumerate(stacked)}
    return codebooks | renamed(kept, META_NAMES | {r"^quantizer\.rq\.model\.layers\.(\d+)\._codebook": r"quantizer.\1"})


def _tiny(network: Settings, model: Settings, /, **fields: object) -> Settings:
    network = {"n_filters": 4, "ratios": [3, 2], "dimension": 8, **network}
    quantizer = {"codebook_size": 32, "num_quantizers": 3, "codec_dim": 6, "codec_range": 3}
    return {
        "encoder_conf": network,
        "decoder_conf": {**network, "norm_params": {}},
        "quantizer_conf": quantizer,
        "model_conf": model,
        **fields,
    }


_STFT = {"segment_dur": None, "domain_conf": {"n_fft": 32, "hop_length": 8}}
_PLANAR = {"model": "freq_codec", "encoder": "encodec_seanet_encoder_2d", "decoder": "encodec_seanet_decoder_2d"}
_NORMED = {"norm": "time_group_norm", "norm_params": {"num_groups": 2}}
FAMILY = Family(
    "funcodec",
    build,
    {
        "funcodec-time": _tiny({**_NORMED, "true_skip": True, "activation": "snake"}, {"segment_dur": None}),
        "funcodec-stft": _tiny({"seq_model": "none", "causal": True}, {**_STFT, "codec_domain": "stft"}),
        "funcodec-planes": _tiny(
            {**_NORMED, "ratios": [[4, 1], [4, 2]], "conv_group_ratio": 1, "tr_conv_group_ratio": 2},
            {**_STFT, "codec_domain": ["mag_phase", "mag_phase"]},
            **_PLANAR,
        ),
    },
    select,
)
