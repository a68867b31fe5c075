"""What each family gives the loader."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from audiotok.families.marks import MARKS
from audiotok.nn.codec import Codec
from audiotok.nn.weights import Weights

Settings = dict[str, Any]  # a checkpoint's config as its file has it; empty where there is none


@dataclass(frozen=True)
class Family:
    """How to recognise and build the checkpoints of one family of codecs."""

    name: str
    build: Callable[[Settings, Weights], Codec]
    tiny: Mapping[str, Settings]  # small configs, each of which runs through the tests that all families share
    # Picks out the codec's tensors and gives them the keys that `build` asks for, with no arithmetic.
    select: Callable[[Mapping[str, Tensor]], dict[str, Tensor]] = dict
    # From a new config, a trained model's tensors and the new model's, to those that its training starts from.
    inherit: Callable[[Settings, Mapping[str, Tensor], Mapping[str, Tensor]], dict[str, Tensor]] | None = None

    def recognises(self, settings: Settings, keys: Collection[str]) -> bool:
        return MARKS[self.name](settings, keys)


def renamed(tensors: Mapping[str, Tensor], substitutions: Mapping[str, str]) -> dict[str, Tensor]:
    """Return the tensors with each regular expression replaced in each key, in order."""
    result = {}
    for key, tensor in tensors.items():
        for pattern, replacement in substitutions.items():
            key = re.sub(pattern, replacement, key)
        result[key] = tensor
    return result
