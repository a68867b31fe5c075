"""XCodec2, NeuCodec and Higgs Audio's tokenizer in transformers."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from audiotok.audio.blocks import Array
from audiotok.families.family import Settings
from benchmarks.contender import Case, TorchPeer, batched, whole_frames
from benchmarks.frameworks import import_torchaudio
from benchmarks.random_weights import load_into, random_checkpoint, stored_settings


def _hub_config(settings: Settings) -> Any:
    import_torchaudio()
    from transformers import AutoConfig

    return AutoConfig.for_model(**json.loads(json.dumps(settings)))


def hub_model(settings: Settings) -> torch.nn.Module:
    """Build transformers' model, with whatever weights it starts with."""
    config = _hub_config(settings)
    from transformers import AutoModel

    return AutoModel.from_config(config)


def _features(config: Any, waveform: Array) -> Sequence[Array]:
    """Return the inputs of XCodec2 or NeuCodec, from the feature extractor that pads for each."""
    from transformers import NeuCodecFeatureExtractor, Xcodec2FeatureExtractor

    if config.model_type == "neucodec":
        extractor = NeuCodecFeatureExtractor(sampling_rate=config.input_sampling_rate)
    else:
        extractor = Xcodec2FeatureExtractor(sampling_rate=config.sampling_rate)
    inputs = extractor(waveform, sampling_rate=extractor.sampling_rate, return_tensors="pt")
    return inputs["input_values"].numpy(), inputs["input_features"].numpy()


def xcodec2_codes(model: torch.nn.Module, waveform: Array) -> Tensor:
    """Return [1, frames] from XCodec2 or NeuCodec."""
    return model.encode(*map(torch.from_numpy, _features(model.config, waveform))).audio_codes[0]


class _HubCodec(TorchPeer):
    def __init__(self, model: str, codebooks: int) -> None:
        self.model = load_into(hub_model(stored_settings(model)), model)

    def to_audio(self, codes: Tensor) -> Tensor:
        return self.model.decode(codes[None]).audio_values[0]


class Higgs(_HubCodec):
    def to_codes(self, waveform: Tensor) -> tuple[Tensor, ...]:
        return (self.model.encode(whole_frames(batched(waveform, 3), self.model.config.hop_length)).audio_codes[0],)


class Xcodec2(_HubCodec):
    fails_in = ("OpenVINO",)  # with a segmentation fault

    @staticmethod
    def front_end(model: str) -> Callable[[Array], Sequence[Array]]:
        return partial(_features, _hub_config(stored_settings(model)))

    def to_codes(self, values: Tensor, features: Tensor) -> tuple[Tensor, ...]:
        return (self.model.encode(values, features).audio_codes[0],)

    def encode(self, waveform: Array) -> Array:
        return xcodec2_codes(self.model, waveform).numpy()


HIGGS = {
    "model_type": "higgs_audio_v2_tokenizer",
    "target_bandwidths": [0.5, 1, 1.5, 2],
    "acoustic_model_config": {
        "model_type": "dac",
        "downsampling_ratios": [8, 5, 4, 2, 3],
        "upsampling_ratios": [8, 5, 4, 2, 3],
    },
}
# Past 64 s audiotok cuts segments and transformers does not, so the two would no longer do the same work.
CASES = {
    "xcodec2": Case(
        random_checkpoint({"model_type": "xcodec2"}), 1, {"transformers": Xcodec2}, longest_seconds=60, exported=Xcodec2
    ),
    "neucodec": Case(
        random_checkpoint({"model_type": "neucodec"}),
        1,
        {"transformers": Xcodec2},
        longest_seconds=60,
        exported=Xcodec2,
    ),
    "higgs": Case(random_checkpoint(HIGGS), 8, {"transformers": Higgs}, longest_seconds=60, exported=Higgs),
}
