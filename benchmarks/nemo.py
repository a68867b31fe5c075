"""NeMo's own codec modules, from the nemo-toolkit package."""

import sys
from collections.abc import Iterable
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch
from torch import Tensor

from audiotok.audio.blocks import Array
from audiotok.families.family import Settings
from audiotok.families.nemo.tiny import section
from audiotok.families.rvq_vae import codec_config
from benchmarks.contender import Case, TorchPeer, batched, whole_frames
from benchmarks.frameworks import import_alone
from benchmarks.random_weights import load_into, random_checkpoint, stored_settings


@cache
def nemo_modules() -> dict[str, ModuleType]:
    """With NeMo's run-time type checks left out, which only makes it faster."""
    core = MagicMock(NeuralModule=torch.nn.Module, Exportable=type("Exportable", (), {}))
    core.typecheck = lambda *_, **__: lambda function: function
    for name in ("classes", "classes.common", "classes.module"):
        sys.modules[f"nemo.core.{name}"] = core
    sys.modules["nemo.core.utils.optional_libs"] = SimpleNamespace(NUMBA_CUDA_AVAILABLE=False)
    unused = [
        *("utils", "core.neural_types", "core.neural_types.elements", "core.neural_types.neural_type"),
        *("collections.asr.parts.preprocessing.perturb", "collections.asr.parts.preprocessing.segment"),
        *("collections.asr.parts.submodules.spectr_augment", "collections.tts.losses.audio_codec_loss"),
    ]
    names = [
        *("common.parts.utils", "audio.parts.utils.transforms", "tts.parts.utils.distributed"),
        *("asr.parts.preprocessing.features", "asr.modules.audio_preprocessing", "speechlm2.modules.ear_tts_vae_codec"),
        *("tts.modules.audio_codec_modules", "tts.modules.encodec_modules"),
    ]
    modules = {}
    for name in names:
        modules[name.rpartition(".")[2]] = module = import_alone(
            f"nemo.collections.{name}", (f"nemo.{n}" for n in unused)
        )
        if preprocessor := getattr(module, "AudioToMelSpectrogramPreprocessor", None):
            sys.modules["nemo.collections.asr.modules"].AudioToMelSpectrogramPreprocessor = preprocessor
    return modules


def nemo_instance(fields: Settings) -> torch.nn.Module:
    classes = vars(nemo_modules()["encodec_modules"]) | vars(nemo_modules()["audio_codec_modules"])
    arguments = {key: nemo_instance(value) if isinstance(value, dict) else value for key, value in fields.items()}
    return classes[arguments.pop("_target_").rpartition(".")[2]](**arguments)


class Nemo(TorchPeer):
    def __init__(self, model: str, codebooks: int) -> None:
        self.settings = settings = stored_settings(model)
        # The newer exporter takes minutes on these networks, but the older one has no STFT.
        self.traced = settings["audio_encoder"]["_target_"].endswith("HiFiGANEncoder")
        parts = {name: nemo_instance(settings[name]) for name in ("audio_encoder", "vector_quantizer", "audio_decoder")}
        if semantic := settings.get("semantic_codec"):
            parts["semantic_codec"] = torch.nn.ModuleDict({"audio_encoder": nemo_instance(semantic["audio_encoder"])})
        self.model = load_into(torch.nn.ModuleDict(parts), model)
        for name, buffer in self.model.named_buffers():
            if name.endswith("initialized"):
                buffer.fill_(1)

    def embed(self, waveform: Array | Tensor) -> Tensor:
        audio, rate, latents = batched(waveform, 2), self.settings["sample_rate"], []
        semantic = self.settings.get("semantic_codec")
        for settings, model in [
            *([(semantic, self.model.semantic_codec)] if semantic else []),
            (self.settings, self.model),
        ]:
            own = nemo_modules()["transforms"].resample(audio, rate, settings["sample_rate"])
            own = whole_frames(own, settings["samples_per_frame"])
            latents.append(model.audio_encoder(audio=own, audio_len=torch.tensor([own.shape[1]]))[0])
        return torch.cat(latents, dim=1)

    def to_codes(self, waveform: Tensor) -> tuple[Tensor, ...]:
        latents = self.embed(waveform)
        codes = self.model.vector_quantizer.encode(inputs=latents, input_len=torch.tensor([latents.shape[2]]))
        return (codes[:, 0],)

    def to_audio(self, codes: Tensor) -> Tensor:
        frames = torch.tensor([codes.shape[1]])
        latents = self.model.vector_quantizer.decode(indices=codes[:, None], input_len=frames)
        return self.model.audio_decoder(inputs=latents, input_len=frames)[0]


class RvqVae(TorchPeer):
    def __init__(self, model: str, codebooks: int) -> None:
        from omegaconf import DictConfig

        config = DictConfig(codec_config(stored_settings(model)) or _RVQ_VAE)
        self.model, self.hop = (
            load_into(nemo_modules()["ear_tts_vae_codec"].RVQVAEModel(config), model),
            config.wav_to_token_ratio,
        )

    def to_codes(self, waveform: Tensor) -> tuple[Tensor, ...]:
        audio = whole_frames(batched(waveform, 3), self.hop)
        return (self.model.encode(audio, torch.tensor([audio.shape[2]]))[0][0].T,)

    def to_audio(self, codes: Tensor) -> Tensor:
        return self.model.decode(codes.T[None], torch.tensor([codes.shape[1]]))[0][0]

    def decode_frames(self, frames: Iterable[Array]) -> None:
        cache = nemo_modules()["ear_tts_vae_codec"].CausalConv1dCache()
        for codes in frames:
            self.model.decode(batched(codes.T, 3), torch.tensor([1]), cache=cache)


def _case(hop: int, encoder: Settings, levels: list[int], decoder: Settings, **fields: Any) -> Case:
    quantizer = section("GroupFiniteScalarQuantizer", num_groups=8, num_levels_per_group=levels)
    networks = {"audio_encoder": encoder, "vector_quantizer": quantizer, "audio_decoder": {**decoder, "input_dim": 32}}
    settings = {"sample_rate": 22050, "samples_per_frame": hop, **networks}
    return Case(random_checkpoint(settings), 8, {"NeMo": Nemo}, exported=Nemo, **fields)


_SNAKE = {"activation": "half_snake", "output_activation": "clamp"}
_RVQ_VAE = {
    "latent_size": 512,
    "n_fft": 16,
    "hop_length": 4,
    "base_hidden_size": 384,
    "channel_mult": [1, 2, 4],
    "rates": [7, 7, 9],
    "num_blocks": 3,
    "kernel_size": 7,
    "groups": 1,
    "codebook_size": 1024,
    "num_quantizers": 31,
    "wav_to_token_ratio": 1764,
}
CASES = {
    "nemo-nano": _case(
        1024,
        section(
            "HiFiGANEncoder", down_sample_rates=[2, 2, 4, 8, 8], encoded_dim=32, base_channels=24, pad_mode="replicate"
        ),
        [8, 7, 6, 6],
        section("CausalHiFiGANDecoder", up_sample_rates=[8, 8, 4, 2, 2], base_channels=864, **_SNAKE),
        streaming_peers={},
    ),
    "nemo-audio-22khz": _case(
        256,
        section("HiFiGANEncoder", encoded_dim=32, base_channels=48),
        [8, 5, 5, 5],
        section("HiFiGANDecoder", base_channels=768, **_SNAKE),
        longest_seconds=60,
    ),
    "nemo-mel-22khz": _case(
        256,
        section(
            "MultiBandMelEncoder",
            mel_processor=section("MelSpectrogramProcessor", sample_rate=22050, win_length=1024, hop_length=256),
            mel_bands=[[start, start + 10] for start in range(0, 80, 10)],
            hidden_channels=128,
            filters=256,
            out_channels=4,
        ),
        [8, 5, 5, 5],
        section("HiFiGANDecoder", base_channels=1024),
        longest_seconds=60,
    ),
    "rvq-vae": Case(
        random_checkpoint({"model": {"codec_config": _RVQ_VAE}}), 31, {"NeMo": RvqVae}, streaming_peers={"NeMo": RvqVae}
    ),
}
