"""Qwen3-TTS's tokenizer in its makers' package."""

import copy
from collections.abc import Callable, Mapping
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from audiotok.families.family import Settings, renamed
from benchmarks.contender import Case, TorchPeer, batched, whole_frames
from benchmarks.frameworks import import_alone, pad_by_plain_numbers
from benchmarks.random_weights import load_into, random_checkpoint, stored_settings


@cache
def _module() -> ModuleType:
    """Import the makers' code, which is written for transformers 4, under transformers 5.

    Its encoder is then transformers 5's Mimi, which applies the window of attention.
    """
    from transformers.models.mimi.modeling_mimi import MimiRotaryEmbedding

    def default_rope(config: Any, device: torch.device | None = None) -> tuple[torch.Tensor, float]:
        parameters = getattr(config, "rope_parameters", None) or {"rope_theta": config.rope_theta}
        stated = SimpleNamespace(**vars(config) | {"rope_parameters": parameters})
        return MimiRotaryEmbedding.compute_default_rope_parameters(stated)

    def renaming(create_mask: Callable) -> Callable:
        return lambda input_embeds, cache_position, **others: create_mask(inputs_embeds=input_embeds, **others)

    with patch("transformers.utils.generic.check_model_inputs", lambda: lambda method: method, create=True):
        module = import_alone("qwen_tts.core.tokenizer_12hz.modeling_qwen3_tts_tokenizer_v2")
    module.ROPE_INIT_FUNCTIONS = {"default": default_rope}
    module.Qwen3TTSTokenizerV2DecoderRotatoryEmbedding.compute_default_rope_parameters = staticmethod(default_rope)
    module.create_causal_mask = renaming(module.create_causal_mask)
    module.create_sliding_window_causal_mask = renaming(module.create_sliding_window_causal_mask)
    module.Qwen3TTSTokenizerV2Encoder.upsample = None  # properties now, which the makers' class assigns to
    module.Qwen3TTSTokenizerV2Encoder.decoder_transformer = None
    return module


def with_published_keys(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Undo the deeper nesting of Mimi's encoder in transformers 5."""
    return renamed(tensors, {r"^encoder\.encoder\.": "encoder.", r"\.encoder_seanet\.": ".encoder."})


def qwen_model(settings: Settings) -> torch.nn.Module:
    """Build the makers' model, with the weights that they start it with."""
    module = _module()
    return module.Qwen3TTSTokenizerV2Model(module.Qwen3TTSTokenizerV2Config(**copy.deepcopy(settings)))


class Qwen(TorchPeer):
    def __init__(self, model: str, codebooks: int) -> None:
        self.model = load_into(qwen_model(stored_settings(model)), model, with_published_keys)

    def to_codes(self, waveform: Tensor) -> tuple[Tensor, ...]:
        audio = whole_frames(batched(waveform, 2), self.model.encode_downsample_rate)
        return (self.model.encode(audio, torch.ones_like(audio, dtype=torch.int64)).audio_codes[0].T,)

    def to_audio(self, codes: Tensor) -> Tensor:
        return self.model.decode(codes.T[None]).audio_values[0][None]

    def make_exportable(self) -> None:
        pad_by_plain_numbers(self.model)


PUBLISHED = {
    "model_type": "qwen3_tts_tokenizer_12hz",
    "decoder_config": {"codebook_dim": 512, "hidden_size": 512, "intermediate_size": 1024, "head_dim": 64},
}
CASES = {
    "qwen3-tts": Case(
        random_checkpoint(PUBLISHED), 16, {"qwen-tts": Qwen}, longest_seconds=60, streaming_peers={}, exported=Qwen
    )
}
