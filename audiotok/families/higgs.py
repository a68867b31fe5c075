"""Higgs Audio's tokenizer: HuBERT beside DAC's encoder, one RVQ for both, and DAC's decoder."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal

from torch import Tensor

from audiotok.errors import AudiotokError
from audiotok.families import dac
from audiotok.families.family import Family, Settings, renamed
from audiotok.families.hubert import HubertConfig, mean_hidden_state
from audiotok.families.marks import HIGGS_HOST_KEY, HIGGS_HOST_PREFIX, HIGGS_MAKERS_KEY, HIGGS_TYPE
from audiotok.limits import MAX_CODEBOOKS
from audiotok.nn.blocks.dac import Dac
from audiotok.nn.codec import Codec
from audiotok.nn.layers.activations import Elu
from audiotok.nn.layers.conv import Conv
from audiotok.nn.layers.framing import WholeFrames
from audiotok.nn.layers.linear import Linear
from audiotok.nn.layers.padding import symmetric
from audiotok.nn.layers.patches import Patch
from audiotok.nn.layers.resampling import SincResample
from audiotok.nn.layers.whole_clip import PadClip, WholeClip
from audiotok.nn.quantizers import Projected, Quantizer, Rvq, stored_codebook
from audiotok.nn.stream import Chain, Layer, Parallel, Residual, resized, side_by_side
from audiotok.nn.weights import Weights
from audiotok.schema import parse
from audiotok.tokens.spec import CodecSpec, Segments

_HUBERT_MARGIN = 160  # zeros at each end of its input
_ENCODER_KEYS = ("semantic_model.", "encoder_semantic.", "acoustic_encoder.", "fc.")


@dataclass(frozen=True)
class AcousticConfig:
    """The fields of DAC's config that are used here, with the defaults that transformers gives them."""

    model_type: Literal["dac"] = "dac"
    encoder_hidden_size: int = 64
    downsampling_ratios: tuple[int, ...] = (8, 5, 4, 2)
    hidden_size: int = 256
    decoder_hidden_size: int = 1024
    upsampling_ratios: tuple[int, ...] = (8, 5, 4, 2)


@dataclass(frozen=True)
class Config:
    """The fields of transformers' config, with its defaults, which are not the published ratios and bandwidths."""

    sample_rate: int = 24000
    acoustic_model_config: AcousticConfig = field(default_factory=AcousticConfig)
    semantic_sample_rate: int = 16000
    semantic_model_config: HubertConfig = field(default_factory=HubertConfig)
    downsample_factor: int = 320
    kernel_size: int = 3
    unit_kernel_size: int = 3
    block_dilations: tuple[int, ...] = (1, 1)
    strides: tuple[int, ...] = (1, 1)
    channel_ratios: tuple[float, ...] = (1, 1)
    codebook_size: int = 1024
    codebook_dim: int | None = 64
    target_bandwidths: tuple[float, ...] = (0.5, 1, 1.5, 2, 4)

    def __post_init__(self) -> None:
        acoustic = self.acoustic_model_config
        ratios = acoustic.downsampling_ratios + acoustic.upsampling_ratios
        if min(ratios, default=0) < 2 or math.prod(acoustic.upsampling_ratios) != self.hop:
            raise AudiotokError("downsampling_ratios and upsampling_ratios must be at least 2, with the same product")
        if not self.kernel_size % 2 or not self.unit_kernel_size % 2:
            raise AudiotokError("kernel_size and unit_kernel_size must be odd")
        if len(self.strides) != len(self.channel_ratios) or self.channel_ratios[-1:] not in ((), (1,)):
            raise AudiotokError("channel_ratios must have a number for each of strides, and end in 1")
        if self.codebook_size < 2 or not self.target_bandwidths or not 1 <= self.codebooks <= MAX_CODEBOOKS:
            raise AudiotokError(f"target_bandwidths and codebook_size must give from 1 to {MAX_CODEBOOKS} codebooks")

    @property
    def hop(self) -> int:
        return math.prod(self.acoustic_model_config.downsampling_ratios)

    @property
    def codebooks(self) -> int:
        """As many as fit the last bandwidth, with the frame rate and the bits of a code rounded up."""
        bitrate = -(-self.sample_rate // self.hop) * math.ceil(math.log2(self.codebook_size))
        return int(1000 * self.target_bandwidths[-1] // bitrate)

    @property
    def hubert_step(self) -> int:
        """One of every so many of HuBERT's rows is kept."""
        return max(1, self.hop * self.semantic_sample_rate // (self.sample_rate * self.downsample_factor))

    def semantic_frames(self, frames: int) -> int:
        """Return how many rows the semantic branch gives for the samples of this many frames."""
        samples = -(-frames * self.hop * self.semantic_sample_rate // self.sample_rate)
        rows = -(-self.semantic_model_config.rows(samples + 2 * _HUBERT_MARGIN) // self.hubert_step)
        for stride in self.strides:
            rows = rows if stride == 1 else (rows - 2) // stride + 1
        return rows


@dataclass(frozen=True)
class _MakersConfig:
    """The arguments of the makers' class that reach the output, with its defaults. It fixes all other sizes."""

    sample_rate: int = 16000
    ratios: tuple[int, ...] = (8, 5, 4, 2)
    D: int = 128
    bins: int = 1024
    n_q: int = 8
    codebook_dim: int | None = None
    semantic_techer: Literal["hubert_base", "hubert_base_general"] = "hubert_base_general"  # spelt so
    semantic_sample_rate: int | None = None
    downsample_mode: Literal["step_down"] = "step_down"
    vq_scale: Literal[1] = 1

    def converted(self) -> Config:
        """Return the same model's config in transformers' fields."""
        if not self.codebook_dim:
            raise AudiotokError("the field codebook_dim is missing; codebooks without projections are not supported")
        bitrate = -(-self.sample_rate // math.prod(self.ratios)) * math.ceil(math.log2(self.bins))
        return Config(
            sample_rate=self.sample_rate,
            acoustic_model_config=AcousticConfig(
                downsampling_ratios=self.ratios, hidden_size=self.D, upsampling_ratios=self.ratios
            ),
            semantic_sample_rate=self.semantic_sample_rate or Config.semantic_sample_rate,
            codebook_size=self.bins,
            codebook_dim=self.codebook_dim,
            target_bandwidths=((self.n_q * bitrate + 0.5) / 1000,),
        )


_PUBLISHED = _MakersConfig(sample_rate=24000, ratios=(8, 5, 4, 2, 3), D=256, codebook_dim=64)


def _config(settings: Settings) -> Config:
    """Inside a language model's checkpoint the codec has no config of its own, and is the published one."""
    if settings.get("model_type") == HIGGS_TYPE:
        return parse(Config, settings, ignore_unknown=True)
    return (parse(_MakersConfig, settings, ignore_unknown=True) if "ratios" in settings else _PUBLISHED).converted()


def build(settings: Settings, weights: Weights) -> Codec:
    """Build the tokenizer from transformers' config or the makers'."""
    config = _config(settings)
    if any(config.semantic_frames(frames) != frames for frames in (1, 2, 3, 10_000)):
        raise AudiotokError(
            "its two encoders give different numbers of frames; check downsampling_ratios, downsample_factor, "
            "strides, the sample rates, and the semantic model's conv_kernel and conv_stride"
        )
    weights.ignore("fc1", "decoder_semantic")
    acoustic = config.acoustic_model_config
    width = acoustic.hidden_size + config.semantic_model_config.hidden_size
    blocks = Dac(exact_lengths=True)
    acoustic_encoder = blocks.whole_encoder(
        weights / "acoustic_encoder", acoustic.encoder_hidden_size, acoustic.downsampling_ratios, acoustic.hidden_size
    )
    encoder = WholeClip(
        width,
        WholeFrames(config.hop),
        Parallel(acoustic_encoder, _semantic_encoder(config, weights), merge=side_by_side),
        Linear(weights / "fc", width, width),
    )
    quantizer = Rvq([_stage(config, weights / "quantizer.quantizers" / k, width) for k in range(config.codebooks)])
    decoder = Chain(
        Linear(weights / "fc2", width, acoustic.hidden_size),
        blocks.whole_decoder(
            weights / "acoustic_decoder", acoustic.decoder_hidden_size, acoustic.upsampling_ratios, acoustic.hidden_size
        ),
    )
    long_segments = Segments.for_long_recordings(config.sample_rate, config.hop)
    spec = CodecSpec(config.sample_rate, config.hop, quantizer.sizes, long_segments=long_segments)
    stated = {"model_type": HIGGS_TYPE, **asdict(config)}
    return Codec(spec, encoder, quantizer, decoder, width, ("fc2.", "acoustic_decoder."), stated, _ENCODER_KEYS)


def _semantic_encoder(config: Config, weights: Weights) -> Layer:
    width = config.semantic_model_config.hidden_size
    step = config.hubert_step
    resamples = config.sample_rate != config.semantic_sample_rate
    kernel = config.kernel_size
    layers = [
        SincResample(weights, config.sample_rate, config.semantic_sample_rate) if resamples else Chain(),
        PadClip(_HUBERT_MARGIN, lambda samples: _HUBERT_MARGIN),
        mean_hidden_state(config.semantic_model_config, weights / "semantic_model"),
        Chain(WholeFrames(step), Patch(step), resized(step * width, width)),  # the first of every `step` rows
        Conv(weights / "encoder_semantic.conv", width, width, kernel, symmetric(kernel // 2), bias=False),
    ]
    inputs = width
    for index, (stride, ratio) in enumerate(zip(config.strides, config.channel_ratios, strict=True)):
        block = weights / "encoder_semantic.conv_blocks" / index
        for number, dilation in enumerate(config.block_dilations):
            layers.append(_residual_unit(block / "res_units" / number, inputs, config.unit_kernel_size, dilation))
        outputs = int(width * ratio)
        kernel = 3 if stride == 1 else 2 * stride
        layers.append(Conv(block / "conv", inputs, outputs, kernel, symmetric((kernel - 1) // 2), stride=stride))
        inputs = outputs
    return Chain(*layers)


def _residual_unit(weights: Weights, width: int, kernel: int, dilation: int) -> Layer:
    padding = symmetric(kernel // 2 * dilation)
    return Residual(
        Conv(weights / "conv1", width, width, kernel, padding, dilation=dilation, bias=False, pre_activation=Elu()),
        Conv(weights / "conv2", width, width, bias=False, pre_activation=Elu()),
    )


def _stage(config: Config, weights: Weights, width: int) -> Quantizer:
    inner = config.codebook_dim or width
    (weights / "codebook").ignore("inited", "cluster_size", "embed_avg")
    return Projected(
        Linear(weights / "project_in", width, inner),
        stored_codebook(weights, "codebook.embed", config.codebook_size, inner),
        Linear(weights / "project_out", inner, width),
    )


_MAKERS_NAMES = {
    r"^(encoder|decoder)\.": r"acoustic_\1.",
    r"^fc_prior\.": "fc.",
    r"^fc_post(\d)\.": r"fc\1.",
    r"^quantizer\.vq\.layers\.": "quantizer.quantizers.",
    r"\._codebook\.": ".codebook.",
    r"^(encoder_semantic.*\.conv\d?)\.conv\.(weight|bias)$": r"\1.\2",
}


def select(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Pick the codec out of a language model's tensors, or give the makers' the keys of transformers."""
    if HIGGS_HOST_KEY in tensors:
        return {
            key.removeprefix(HIGGS_HOST_PREFIX): tensors[key] for key in tensors if key.startswith(HIGGS_HOST_PREFIX)
        }
    if HIGGS_MAKERS_KEY in tensors:
        return renamed(dac.select(renamed(tensors, {r"^decoder_2\.": "decoder."})), _MAKERS_NAMES)
    return dict(tensors)


_TINY = {
    "model_type": HIGGS_TYPE,
    "acoustic_model_config": {
        "encoder_hidden_size": 2,
        "downsampling_ratios": [15, 8, 8],
        "hidden_size": 6,
        "decoder_hidden_size": 24,
        "upsampling_ratios": [5, 8, 24],
    },
    "semantic_model_config": {
        "conv_dim": [4, 6, 8],
        "conv_kernel": [20, 9, 4],
        "conv_stride": [10, 8, 4],
        "num_conv_pos_embeddings": 6,
        "num_conv_pos_embedding_groups": 2,
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 12,
    },
    "block_dilations": [2],
    "codebook_size": 32,
    "codebook_dim": 4,
    "target_bandwidths": [0.375],
}
FAMILY = Family("higgs", build, {"higgs": _TINY}, select)
