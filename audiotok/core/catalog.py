"""The models that have short names."""

import os
from dataclasses import dataclass

from audiotok.core.files import PathLike
from audiotok.core.spec import CodecSpec

DEFAULT_MODEL = "mimi"
MODEL_VARIABLE = "AUDIOTOK_MODEL"


@dataclass(frozen=True)
class NamedModel:
    name: str
    repository: str | None  # None for a model inside the package
    revision: str | None
    spec: CodecSpec
    default_codebooks: int
    licence: str
    checked: str  # what its tokens were compared with
    # Of the vocabulary and the config. Known ones spare each run from hashing the weights.
    fingerprints: tuple[str, str] | None = None


CATALOG = {
    model.name: model
    for model in [
        NamedModel(
            "mimi",
            "kyutai/mimi",
            "89091b3e466eb6a9d11e537bf26b144f194978f7",
            CodecSpec(24000, 1920, (2048,) * 32),
            default_codebooks=8,
            licence="CC-BY-4.0",
            checked="published weights",
            fingerprints=("b3473e706de2527d8b8072f10c527599", "66f9ebab8babddc7842f923c2fafce00"),
        ),
    ]
}


def chosen_model(model: PathLike | None) -> str | None:
    """The model that the user asked for, if any."""
    return os.fspath(model) if model else os.environ.get(MODEL_VARIABLE) or None


def named_model(model: str) -> NamedModel | None:
    """A short name always wins over a path, so `./mimi` is the way to a folder of that name."""
    if model in CATALOG or os.path.exists(model):
        return CATALOG.get(model)
    return next((entry for entry in CATALOG.values() if entry.repository == model), None)
