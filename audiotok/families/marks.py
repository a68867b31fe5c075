"""How each family's checkpoints are told apart, without importing any family."""

import re
from collections.abc import Callable, Collection
from typing import Any, Literal

Keys = Collection[str]

DESCRIPT_KEY = "encoder.block.1.block.0.block.0.alpha"
HIGGS_TYPE = "higgs_audio_v2_tokenizer"
HIGGS_MAKERS_KEY = "fc_post2.weight"
HIGGS_HOST_PREFIX = "tied.embedding.modality_embeddings.0.model."  # in Higgs Audio v3's language model
HIGGS_HOST_KEY = f"{HIGGS_HOST_PREFIX}fc2.weight"
MOSHI_PREFIX = "quantizer.rvq_first."
MOSS_PATCH = "PatchedPretransform"
RVQ_VAE_ENDING = "prvq.mus_list.0"
XCODEC2_MAKERS_KEY = "generator.backbone.embed.weight"
_META_KEY = "quantizer.vq.layers.0._codebook.embed"
_XY_KEY = "semantic_encoder_adapter.positional_embedding"


def _descript_layout(keys: Keys) -> Literal["dac", "snac"] | None:
    """Return whose keys these are, if they are in Descript's layout. Only DAC's encoder ends with a Snake."""
    if DESCRIPT_KEY not in keys:
        return None
    return "dac" if any(re.fullmatch(r"encoder\.block\.\d+\.alpha", key) for key in keys) else "snac"


def _has_patch(settings: dict[str, Any]) -> bool:
    """Whether the encoder has one of MOSS's patches. That family's files do not agree on a `model_type`."""
    entries = settings.get("encoder_kwargs")
    return isinstance(entries, list) and any(
        isinstance(e, dict) and e.get("module_type") == MOSS_PATCH for e in entries
    )


def _lookup(settings: Any, path: str) -> Any:
    for name in path.split("."):
        settings = settings.get(name) if isinstance(settings, dict) else None
    return settings


def rvq_vae_field(settings: dict[str, Any], path: str) -> Any:
    """Return a field of the model that hosts an RVQ-VAE, which may itself be part of a larger one."""
    return _lookup(_lookup(settings, "model.speech_generation") or settings, path)


# Each family's test of a config and the weights' keys. The first that passes builds the checkpoint.
# Higgs's makers use DAC's keys for their encoder.
MARKS: dict[str, Callable[[dict[str, Any], Keys], bool]] = {
    "compact": lambda settings, keys: settings.get("model_type") == "compact",
    "higgs": lambda settings, keys: (
        settings.get("model_type") == HIGGS_TYPE or HIGGS_MAKERS_KEY in keys or HIGGS_HOST_KEY in keys
    ),
    "dac": lambda settings, keys: settings.get("model_type") == "dac" or _descript_layout(keys) == "dac",
    "encodec": lambda settings, keys: settings.get("model_type") == "encodec" or _META_KEY in keys,
    "funcodec": lambda settings, keys: "encoder_conf" in settings or "seanet" in str(settings.get("encoder"))[:100],
    "mimi": lambda settings, keys: (
        settings.get("model_type") == "mimi" or any(key.startswith(MOSHI_PREFIX) for key in keys)
    ),
    "moss": lambda settings, keys: _has_patch(settings),
    "nemo": lambda settings, keys: "audio_encoder" in settings and "audio_decoder" in settings,
    # The 25 Hz tokenizer is another design, which `build` refuses.
    "qwen3-tts": lambda settings, keys: str(settings.get("model_type")).startswith("qwen3_tts_tokenizer"),
    "rvq-vae": lambda settings, keys: (
        any(key.endswith(RVQ_VAE_ENDING) for key in keys) or bool(rvq_vae_field(settings, "model.codec_config"))
    ),
    "snac": lambda settings, keys: "vq_strides" in settings or _descript_layout(keys) == "snac",
    "xcodec2": lambda settings, keys: (
        settings.get("model_type") in ("xcodec2", "neucodec") or XCODEC2_MAKERS_KEY in keys
    ),
    "xy-tokenizer": lambda settings, keys: _XY_KEY in keys or "generator_params" in settings,
}
