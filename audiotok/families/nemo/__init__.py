"""NVIDIA NeMo's audio codecs: any of its encoders, quantizers and decoders, as a config combines them."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from audiotok.errors import AudiotokError
from audiotok.families.family import Family, Settings
from audiotok.families.nemo import quantizers, spectral, waveform
from audiotok.families.nemo.classes import Network, read_section
from audiotok.families.nemo.tiny import TINY
from audiotok.nn.codec import Codec
from audiotok.nn.layers.framing import WholeFrames
from audiotok.nn.layers.resampling import SincResample
from audiotok.nn.stream import Chain, Layer, Parallel, side_by_side
from audiotok.nn.weights import Weights
from audiotok.schema import parse
from audiotok.tokens.spec import CodecSpec

_ENCODERS: dict[str, type[Network]] = {
    "HiFiGANEncoder": waveform.HiFiGANEncoder,
    "CausalHiFiGANEncoder": waveform.CausalHiFiGANEncoder,
    "SEANetEncoder": waveform.SEANetEncoder,
    "FullBandMelEncoder": spectral.FullBandMelEncoder,
    "MultiBandMelEncoder": spectral.MultiBandMelEncoder,
    "MultiResolutionSTFTEncoder": spectral.MultiResolutionSTFTEncoder,
}
_DECODERS: dict[str, type[Network]] = {
    "HiFiGANDecoder": waveform.HiFiGANDecoder,
    "CausalHiFiGANDecoder": waveform.CausalHiFiGANDecoder,
    "SEANetDecoder": waveform.SEANetDecoder,
    "ResNetDecoder": waveform.ResNetDecoder,
}
_QUANTIZERS: dict[str, type[quantizers.QuantizerConfig]] = {
    "FiniteScalarQuantizer": quantizers.FiniteScalarQuantizer,
    "GroupFiniteScalarQuantizer": quantizers.GroupFiniteScalarQuantizer,
    "ResidualVectorQuantizer": quantizers.ResidualVectorQuantizer,
    "GroupResidualVectorQuantizer": quantizers.GroupResidualVectorQuantizer,
}
_NEEDED = ("audio_encoder.", "audio_decoder.", "vector_quantizer.", "semantic_codec.audio_encoder.")


@dataclass(frozen=True, kw_only=True)
class EncodingConfig:
    """The fields that describe an encoder, which are all that counts of a semantic codec."""

    sample_rate: int
    samples_per_frame: int
    audio_encoder: Settings

    @property
    def network(self) -> Network:
        network = read_section(self.audio_encoder, _ENCODERS, "audio_encoder")
        if network.hop != self.samples_per_frame:
            raise AudiotokError(f"the field samples_per_frame must be its encoder's hop, {network.hop}")
        return network

    def encoder(self, weights: Weights) -> Layer:
        """Return the layers from the waveform to the latents."""
        return Chain(WholeFrames(self.samples_per_frame), self.network.build(weights / "audio_encoder"))


@dataclass(frozen=True, kw_only=True)
class SemanticConfig(EncodingConfig):
    """`semantic_codec`: a second encoder, whose latents come before the main one's."""

    semantic_codec: None = None
    semantic_codec_path: None = None


@dataclass(frozen=True, kw_only=True)
class Config(EncodingConfig):
    """The top level of `model_config.yaml`. It also holds training options, which are passed over."""

    audio_decoder: Settings
    vector_quantizer: Settings | None = None
    output_sample_rate: int | None = None
    semantic_codec: SemanticConfig | None = None
    semantic_codec_path: str | None = None  # NeMo reads it only without `semantic_codec`


def build(settings: Settings, weights: Weights) -> Codec:
    """Build a NeMo codec from its `model_config.yaml`."""
    config = parse(Config, settings, ignore_unknown=True)
    if not config.vector_quantizer:
        raise AudiotokError("has no vector_quantizer, so it is an autoencoder that gives no tokens")
    if config.semantic_codec_path and not config.semantic_codec:
        raise AudiotokError("the field semantic_codec_path is not supported; the file must hold its semantic_codec")
    rate = config.sample_rate
    hop = config.samples_per_frame
    networks = [config.network]
    encoder = config.encoder(weights)
    if semantic := config.semantic_codec:
        if semantic.sample_rate * hop != rate * semantic.samples_per_frame:
            raise AudiotokError("its semantic_codec has another frame rate")
        resample = Chain() if semantic.sample_rate == rate else SincResample(weights, rate, semantic.sample_rate)
        encoder = Parallel(Chain(resample, semantic.encoder(weights / "semantic_codec")), encoder, merge=side_by_side)
        networks.append(semantic.network)
    width = sum(network.latent_width for network in networks)
    codes = read_section(config.vector_quantizer, _QUANTIZERS, "vector_quantizer")
    decoder = read_section(config.audio_decoder, _DECODERS, "audio_decoder")
    if not width == codes.width == decoder.latent_width:
        raise AudiotokError(
            f"its encoder, quantizer and decoder are {width}, {codes.width} and {decoder.latent_width} wide"
        )
    if decoder.hop * rate != hop * (config.output_sample_rate or rate):
        raise AudiotokError(f"its decoder's hop of {decoder.hop} does not agree with output_sample_rate")
    quantizer = codes.build(weights / "vector_quantizer")
    spec = CodecSpec(
        rate, hop, quantizer.sizes, codes.layout, prefixes_decode=False, decoder_rate=config.output_sample_rate
    )
    return Codec(spec, encoder, quantizer, decoder.build(weights / "audio_decoder"), width, ("audio_decoder.",))


def select(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Leave out the parts that only training uses."""
    return {key: tensors[key] for key in tensors if key.startswith(_NEEDED)}


FAMILY = Family("nemo", build, TINY, select)
