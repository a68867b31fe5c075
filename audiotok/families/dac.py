"""The Descript Audio Codec: non-causal convolutions with Snake activations, and an RVQ that searches by angle."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from audiotok.errors import AudiotokError
from audiotok.families.family import Family, Settings, renamed
from audiotok.families.marks import DESCRIPT_KEY
from audiotok.nn.blocks.dac import Dac, projected_codebook
from audiotok.nn.codec import Codec
from audiotok.nn.layers.framing import WholeFrames
from audiotok.nn.quantizers import Rvq
from audiotok.nn.stream import Chain, Map
from audiotok.nn.weights import Weights
from audiotok.schema import parse
from audiotok.tokens.spec import CodecSpec


@dataclass(frozen=True)
class Config:
    """The fields of transformers' config, with its defaults. The hop is derived, as some files misstate it."""

    sampling_rate: int = 16000
    encoder_hidden_size: int = 64
    downsampling_ratios: tuple[int, ...] = (2, 4, 8, 8)
    decoder_hidden_size: int = 1536
    n_codebooks: int = 9
    codebook_size: int = 1024
    codebook_dim: int = 8
    # transformers derives these two, unless a file states them.
    hidden_size: int | None = None
    upsampling_ratios: tuple[int, ...] | None = None
    # Descript's names for them.
    latent_dim: int | None = None
    decoder_rates: tuple[int, ...] | None = None


_DESCRIPT_DEFAULTS = {"sampling_rate": 44100, "decoder_rates": (8, 8, 4, 2)}
_DESCRIPT_FIELDS = {
    "sample_rate": "sampling_rate",
    "encoder_dim": "encoder_hidden_size",
    "encoder_rates": "downsampling_ratios",
    "decoder_dim": "decoder_hidden_size",
}


@dataclass(frozen=True)
class _DescriptMetadata:
    kwargs: Settings


def _config(settings: Settings) -> Config:
    if settings.get("model_type") != "dac":
        arguments = parse(_DescriptMetadata, settings.get("metadata"), "metadata", ignore_unknown=True).kwargs
        settings = _DESCRIPT_DEFAULTS | {_DESCRIPT_FIELDS.get(name, name): value for name, value in arguments.items()}
    return parse(Config, settings, ignore_unknown=True)


def _latent_width(config: Config, weights: Weights) -> int:
    """Return the latents' width. Some files misstate `hidden_size`, so it counts only where the weights agree."""
    bias = "encoder.conv2.bias"
    misstated = weights.has(bias) and weights.length(bias) != config.hidden_size
    derived = config.encoder_hidden_size * 2 ** len(config.downsampling_ratios)
    return config.latent_dim or (None if misstated else config.hidden_size) or derived


def _up_ratios(config: Config) -> tuple[int, ...]:
    """Return the decoder's ratios. Some files misstate `upsampling_ratios`, so it counts only if it gives the hop."""
    misstated = math.prod(config.upsampling_ratios or ()) != math.prod(config.downsampling_ratios)
    return config.decoder_rates or (None if misstated else config.upsampling_ratios) or config.downsampling_ratios[::-1]


def build(settings: Settings, weights: Weights) -> Codec:
    """Build DAC from transformers' config, or from the metadata in Descript's file."""
    config = _config(settings)
    ratios = config.downsampling_ratios
    hop = math.prod(config.downsampling_ratios)
    up_ratios = _up_ratios(config)
    if min(ratios + up_ratios, default=0) < 2 or math.prod(up_ratios) != hop:
        raise AudiotokError("its ratios must be at least 2, with the same product in the encoder and the decoder")
    latent_width = _latent_width(config, weights)
    encoder = Dac().whole_encoder(weights / "encoder", config.encoder_hidden_size, ratios, latent_width)
    stages = (weights / "quantizer.quantizers" / index for index in range(config.n_codebooks))
    quantizer = Rvq(
        [projected_codebook(each, latent_width, config.codebook_size, config.codebook_dim) for each in stages]
    )
    decoder = Dac().whole_decoder(
        weights / "decoder", config.decoder_hidden_size, up_ratios, latent_width, Map(torch.tanh)
    )
    spec = CodecSpec(config.sampling_rate, hop, quantizer.sizes)
    stated = {"model_type": "dac", **asdict(config), "hidden_size": latent_width, "upsampling_ratios": up_ratios}
    return Codec(
        spec, Chain(WholeFrames(hop), encoder), quantizer, decoder, latent_width, ("decoder.",), settings=stated
    )


def select(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the keys of a file in Descript's layout to those of transformers."""
    if DESCRIPT_KEY not in tensors:
        return dict(tensors)
    units = ["res_unit1", "res_unit2", "res_unit3"]
    names = {}
    for old, new, parts in (
        ("encoder.block", "encoder", [*units, "snake1", "conv1"]),
        ("decoder.model", "decoder", ["snake1", "conv_t1", *units]),
    ):
        blocks = len({key.split(".")[2] for key in tensors if key.startswith(old)}) - 3
        for index, name in ((0, "conv1"), (blocks + 1, "snake1"), (blocks + 2, "conv2")):
            names[rf"^{old}\.{index}\."] = f"{new}.{name}."
        for block in range(blocks):
            for index, name in enumerate(parts):
                names[rf"^{old}\.{block + 1}\.block\.{index}\."] = f"{new}.block.{block}.{name}."
    for index, name in enumerate(["snake1", "conv1", "snake2", "conv2"]):
        names[rf"(res_unit\d)\.block\.{index}\."] = rf"\1.{name}."
    return renamed(tensors, names)


_TINY = {
    "model_type": "dac",
    "encoder_hidden_size": 3,
    "downsampling_ratios": [2, 5, 3],
    "decoder_hidden_size": 32,
    "n_codebooks": 3,
    "codebook_size": 32,
    "codebook_dim": 4,
}
FAMILY = Family("dac", build, {"dac": _TINY}, select)
