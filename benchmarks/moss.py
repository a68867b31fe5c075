"""MOSS-Audio-Tokenizer. Its makers have no package, but vllm-omni carries their code."""

import copy
import math
from collections.abc import Mapping

import torch
from torch import Tensor

from audiotok.families.family import Settings, renamed
from audiotok.families.moss.config import patch_entry, stack_entry
from benchmarks.contender import Case, StreamsAsMoshi, TorchPeer, batched, whole_frames
from benchmarks.frameworks import import_alone
from benchmarks.random_weights import load_into, random_checkpoint, stored_settings, stored_tensors

NEWER_NAMES = {r"(in|out)_projs\.0": r"\1_proj", r"\.linear1\.": ".ffn.0.", r"\.linear2\.": ".ffn.2."}


def moss_model(settings: Settings) -> torch.nn.Module:
    """Build the makers' newer model. It would take a config that states no channels for stereo."""
    module = import_alone("vllm_omni.model_executor.models.moss_tts.audio_tokenizer_v2")
    config = module.MossAudioTokenizerConfig(**{"number_channels": 1, **copy.deepcopy(settings)})
    return module.MossAudioTokenizerModel(config)


def _in_both_spellings(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {**tensors, **renamed(tensors, NEWER_NAMES)}


class Moss(TorchPeer, StreamsAsMoshi):
    traced = True

    def __init__(self, model: str, codebooks: int) -> None:
        self.model = load_into(moss_model(stored_settings(model)), model, _in_both_spellings)
        self.codebooks = codebooks
        stored = stored_tensors(model).keys()
        for name, module in list(self.model.named_modules()):
            if name.endswith("put_proj") and isinstance(module, torch.nn.Linear) and f"{name}.weight" not in stored:
                self.model.set_submodule(name, torch.nn.Identity())  # as in the first model's code

    def to_codes(self, waveform: Tensor) -> tuple[Tensor, ...]:
        audio = batched(waveform, 2).expand(self.model.number_channels, -1)
        padded = whole_frames(audio, self.model.downsample_rate)
        return (self.model.batch_encode([padded], self.codebooks).audio_codes[:, 0],)

    def to_audio(self, codes: Tensor) -> Tensor:
        return self.model.batch_decode([codes]).audio[0]


def mirrored(
    rate: int, channels: int, codebooks: int, stacks: list[tuple[int, int, int, int, float]], last_patch: int = 1
) -> Settings:
    """Return a config whose decoder mirrors its encoder.

    Each stack is the size of the patch before it, its width, its layers, its output's width and its context in seconds.
    """
    encoder = []
    decoder = []
    inputs = 1
    for patch, width, layers, outputs, seconds in stacks:
        sizes = width, width // 64, layers
        encoder += [patch_entry(patch), stack_entry(patch * inputs, outputs, *sizes, context_duration=seconds)]
        decoder += [patch_entry(patch), stack_entry(outputs, patch * inputs, *sizes, context_duration=seconds)]
        inputs = outputs
    last = [patch_entry(last_patch)] if last_patch > 1 else []
    return {
        "sampling_rate": rate,
        "number_channels": channels,
        "downsample_rate": math.prod(stack[0] for stack in stacks) * last_patch // channels,
        "encoder_kwargs": encoder + last,
        "decoder_kwargs": last + decoder[::-1],
        "quantizer_kwargs": {"input_dim": inputs * last_patch, "rvq_dim": 512, "num_quantizers": codebooks},
    }


_FIRST = [(240, 768, 12, 384, 10), (2, 768, 12, 384, 10), (2, 768, 12, 640, 10), (2, 1280, 32, 768, 10)]
_NANO = [(240, 256, 4, 384, 4), (2, 256, 2, 384, 6), (2, 256, 2, 384, 8), (2, 256, 4, 192, 10)]
_PEERS = {"vllm-omni": Moss}
CASES = {
    "moss": Case(
        random_checkpoint(mirrored(24000, 1, 32, _FIRST)), 32, _PEERS, longest_seconds=60, streaming_peers=_PEERS
    ),
    "moss-nano": Case(
        random_checkpoint(mirrored(48000, 2, 16, _NANO, 4)),
        16,
        _PEERS,
        longest_seconds=60,
        streaming_peers=_PEERS,
        exported=Moss,
    ),
}
