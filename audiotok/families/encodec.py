"""Meta's EnCodec: SEANet with an LSTM, and an RVQ. The 48 kHz model codes levelled, overlapping segments."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from audiotok.errors import AudiotokError
from audiotok.families.family import Family, Settings, renamed
from audiotok.families.seanet_config import META_NAMES, HubSeanetConfig
from audiotok.nn.codec import Codec
from audiotok.nn.quantizers import Rvq, stored_codebook
from audiotok.nn.weights import Weights
from audiotok.schema import parse
from audiotok.tokens.spec import CodecSpec, Segments


@dataclass(frozen=True)
class Config(HubSeanetConfig):
    """The fields of transformers' config. The defaults are the 24 kHz model."""

    target_bandwidths: tuple[float, ...] = (1.5, 3.0, 6.0, 12.0, 24.0)
    norm_type: Literal["weight_norm", "time_group_norm"] = "weight_norm"
    normalize: bool = False
    chunk_length_s: float | None = None
    overlap: float | None = None
    num_lstm_layers: int = 2
    codebook_size: int = 1024


_META_48KHZ = {
    "sampling_rate": 48000,
    "audio_channels": 2,
    "use_causal_conv": False,
    "norm_type": "time_group_norm",
    "normalize": True,
    "chunk_length_s": 1.0,
    "overlap": 0.01,
}


def build(settings: Settings, weights: Weights) -> Codec:
    """Build EnCodec from transformers' config, or at a published size from Meta's file."""
    if settings.get("model_type") != "encodec":  # Meta's own two files have no config
        settings = {"model_type": "encodec", **(_META_48KHZ if weights.has("encoder.layers.0.norm.weight") else {})}
    config = parse(Config, settings, ignore_unknown=True)
    norm_groups = 1 if config.norm_type == "time_group_norm" else 0
    seanet = config.seanet(lstm_layers=config.num_lstm_layers, norm_groups=norm_groups)
    width = config.hidden_size
    hop = math.prod(config.upsampling_ratios)
    stages = []
    for index in range(_codebook_count(config, weights, hop)):
        codebook = weights / f"quantizer.layers.{index}.codebook"
        codebook.ignore("embed_avg", "cluster_size", "inited")
        stages.append(stored_codebook(codebook, "embed", config.codebook_size, width))
    quantizer = Rvq(stages)
    spec = CodecSpec(
        config.sampling_rate,
        hop,
        quantizer.sizes,
        channels=config.audio_channels,
        own_segments=Segments.of(config.chunk_length_s, config.overlap, config.sampling_rate),
        normalises=config.normalize,
    )
    encoder = seanet.encoder(weights / "encoder.layers", config.audio_channels, width)
    decoder = seanet.decoder(weights / "decoder.layers", width, config.audio_channels)
    return Codec(spec, encoder, quantizer, decoder, width, ("decoder.",), settings=settings)


def _codebook_count(config: Config, weights: Weights, hop: int) -> int:
    """Count the stored codebooks, since no field states it. A new model takes it from the last bandwidth."""
    stored = 0
    while weights.has(f"quantizer.layers.{stored}.codebook.embed"):
        stored += 1
    if stored:
        return stored
    if not config.target_bandwidths or config.codebook_size < 2:
        raise AudiotokError("its config needs target_bandwidths and a codebook_size of at least 2")
    frame_bits = math.ceil(config.sampling_rate / hop) * math.log2(config.codebook_size)
    return max(1, int(1000 * config.target_bandwidths[-1] // frame_bits))


def select(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename Meta's keys to those of transformers."""
    return renamed(tensors, META_NAMES | {r"^quantizer\.vq\.(layers\.\d+)\._": r"quantizer.\1."})


_TINY = {"model_type": "encodec", "hidden_size": 8, "num_filters": 4, "upsampling_ratios": [5, 4], "codebook_size": 32}
FAMILY = Family(
    "encodec",
    build,
    {
        "encodec-causal": _TINY,
        "encodec-segments": {
            **_TINY,
            **_META_48KHZ,
            "chunk_length_s": 0.02,
            "overlap": 0.05,
            "target_bandwidths": [36],
        },
    },
    select,
)
