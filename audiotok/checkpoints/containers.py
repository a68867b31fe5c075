"""The settings and tensors in a checkpoint's files, whatever they mean."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import safetensors
from torch import Tensor

from audiotok.core import limits
from audiotok.core.errors import AudiotokError
from audiotok.core.locate import Location
from audiotok.families.family import Settings


class _MappedTensors(Mapping[str, Tensor]):
    """A safetensors file. Its tensors are views of the mapped file, so those never used cost nothing."""

    def __init__(self, path: Path) -> None:
        try:
            self._file = safetensors.safe_open(path, framework="pt")
        except safetensors.SafetensorError as error:
            raise AudiotokError(f"{path.name} is not a whole safetensors file ({error}); download it again") from error
        self._keys = dict.fromkeys(self._file.keys())

    def __getitem__(self, key: str) -> Tensor:
        if key not in self._keys:
            raise KeyError(key)
        return self._file.get_tensor(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def read_checkpoint(location: Location) -> tuple[Settings, Mapping[str, Tensor]]:
    return read_settings(location.config) if location.config else {}, _MappedTensors(location.weights)


def read_settings(path: Path) -> Settings:
    if path.stat().st_size > limits.MAX_CONFIG_BYTES:
        raise AudiotokError(f"{path.name} is larger than the limit for a config, {limits.MAX_CONFIG_BYTES >> 20} MiB")
    try:
        settings = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise AudiotokError(f"{path.name} is not valid JSON: {error}") from error
    if not isinstance(settings, dict):
        raise AudiotokError(f"{path.name} must hold a mapping of fields")
    return settings
