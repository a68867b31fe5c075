"""Models for jobs, loaded only when a file needs one."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from audiotok.core.catalog import named_model
from audiotok.core.errors import AudiotokError, UsageError
from audiotok.core.spec import CodecSpec

if TYPE_CHECKING:
    from audiotok.tokenizer import Tokenizer


class ModelError(AudiotokError):
    """A model did not load, so there is no point in trying it on the next file."""


@dataclass(frozen=True)
class Identity:
    """All that decides a model's tokens."""

    spec: CodecSpec
    default_codebooks: int
    fingerprints: tuple[str, str]


class Models:
    """Keeps the model that was last used."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._loaded: dict[str, Tokenizer] = {}

    def load(self, model: str) -> "Tokenizer":
        if model not in self._loaded:
            from audiotok.tokenizer import Tokenizer

            self._loaded.clear()
            try:
                self._loaded[model] = Tokenizer.load(model, self._device)
            except UsageError:
                raise
            except AudiotokError as error:
                failure = ModelError(*error.args)
                failure.subject = error.subject or f"model {model}"
                raise failure from error
        return self._loaded[model]

    def identity(self, model: str) -> Identity:
        entry = named_model(model)
        if entry and entry.fingerprints:
            return Identity(entry.spec, entry.default_codebooks, entry.fingerprints)
        tokenizer = self.load(model)
        return Identity(tokenizer.spec, tokenizer.default_codebooks, tokenizer.fingerprints)


def model_files(model: str | None) -> list[str]:
    """The files of a local checkpoint, which are inputs too."""
    if not model or named_model(model):
        return []
    return [os.path.join(model, name) for name in os.listdir(model)] if os.path.isdir(model) else [model]
