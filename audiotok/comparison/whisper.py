"""Whisper through transformers: the language and the words of up to 30 s of speech."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from audiotok.audio.blocks import Array
from audiotok.errors import ModelError, UsageError, needs_extra
from audiotok.system.signals import unwinding

DEFAULT_WHISPER = "openai/whisper-base"
WHISPER_RATE = 16000
WINDOW_SECONDS = 30

# Several times what speech needs. It cuts short the phrase that Whisper may repeat without end on noise.
_TOKENS_A_SECOND = {"en": 10}
_TOKENS_A_SECOND_ELSEWHERE = 40
_SPARE_TOKENS = 16
_PROMPT_TOKENS = 4


class Whisper:
    """A speech recogniser, by hub id or folder. It decodes greedily, so the same audio gives the same words."""

    def __init__(self, name: str, device: str) -> None:
        with needs_extra("compare", "word error"):
            import jiwer  # noqa: F401
            from transformers import AutoConfig, WhisperForConditionalGeneration, WhisperProcessor
            from transformers.models.whisper.english_normalizer import EnglishTextNormalizer
        import torch

        try:
            with _quietly(), unwinding():
                if (kind := AutoConfig.from_pretrained(name, trust_remote_code=False).model_type) != "whisper":
                    raise ValueError(f"it is a {kind} model")
                self._processor = WhisperProcessor.from_pretrained(name)
                self._model = WhisperForConditionalGeneration.from_pretrained(name).to(device, torch.float32)
        except Exception as error:  # transformers lets those of the hub, HTTP and safetensors through
            cause = str(error).strip().partition("\n")[0][:160]
            advice = "check its files" if os.path.exists(name) else "check the name and the network"
            raise ModelError(f"{name} did not load as Whisper ({cause}); {advice}") from error
        self.normalise_english = EnglishTextNormalizer(self._processor.tokenizer.english_spelling_normalizer or {})
        config = self._model.generation_config
        known = getattr(config, "lang_to_id", {}) if getattr(config, "is_multilingual", False) else {}
        self._languages = {number: token.strip("<|>") for token, number in known.items()}

    def check_language(self, language: str) -> None:
        known = sorted(self._languages.values()) or ["en"]
        if language not in known:
            raise UsageError(f"`language` must be a code that this Whisper knows: {', '.join(known)}")

    def language_of(self, samples: Array) -> str:
        if not self._languages:
            return "en"
        with self._running():
            return self._languages[int(self._model.detect_language(self._features(samples))[0])]

    def transcribe(self, samples: Array, language: str) -> str:
        rate = _TOKENS_A_SECOND.get(language, _TOKENS_A_SECOND_ELSEWHERE)
        room = self._model.config.max_target_positions - _PROMPT_TOKENS
        limit = min(room, _SPARE_TOKENS + rate * len(samples) // WHISPER_RATE)
        prompt = {"language": language, "task": "transcribe"} if self._languages else {}
        with self._running():
            ids = self._model.generate(self._features(samples), max_new_tokens=limit, num_beams=1, **prompt)
            return self._processor.batch_decode(ids, skip_special_tokens=True)[0].strip()

    def _features(self, samples: Array) -> Any:
        features = self._processor.feature_extractor(samples, sampling_rate=WHISPER_RATE, return_tensors="pt")
        return features.input_features.to(self._model.device)

    @contextmanager
    def _running(self) -> Iterator[None]:
        import torch

        from audiotok.runtime.devices import using

        with using(self._model.device), torch.inference_mode(), _quietly():
            yield


@lru_cache(1)
def load_whisper(name: str, device: str) -> Whisper:
    """Return this process's copy, which forked workers share."""
    return Whisper(name, device)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hold back transformers' advice to programmers, which it would repeat for each clip."""
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
