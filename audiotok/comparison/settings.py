"""The settings that are compared, as the user writes them: `mimi`, `mimi:8`, `mimi:8:bfloat16` or `opus:12`."""

import math
import os
from dataclasses import dataclass
from pathlib import PurePath
from typing import cast, get_args

from audiotok.errors import AudiotokError
from audiotok.tokens.header import Precision

_OPUS_KBPS = (1, 256)


@dataclass(frozen=True)
class ModelSetting:
    """A neural codec, with its default number of codebooks unless one is given."""

    model: str
    codebooks: int | None = None
    precision: Precision = "float32"


@dataclass(frozen=True)
class OpusSetting:
    """Opus at a constant bitrate."""

    kbps: float


Setting = ModelSetting | OpusSetting


def parse_setting(text: str) -> Setting:
    """Read a setting from its end, since a model's own name may hold a colon."""
    name, _, number = text.partition(":")
    if name == "opus":
        return _opus(number)
    model, precision = text, "float32"
    head, _, tail = model.rpartition(":")
    if head and tail in get_args(Precision) and not os.path.exists(model):
        model, precision = head, tail
    codebooks = None
    head, _, tail = model.rpartition(":")
    if head and tail.isdecimal() and len(tail) < 10 and not os.path.exists(model):
        model, codebooks = head, int(tail)
    if not model:
        raise AudiotokError("names no model; give one such as mimi:8")
    return ModelSetting(model, codebooks, cast(Precision, precision))


def _opus(number: str) -> OpusSetting:
    try:
        kbps = float(number)
    except ValueError:
        kbps = math.nan
    lowest, highest = _OPUS_KBPS
    if not lowest <= kbps <= highest:
        raise AudiotokError(f"Opus needs a bitrate from {lowest} to {highest} kbit/s, as in opus:12")
    return OpusSetting(kbps)


def public_name(text: str) -> str:
    """Return a model's name for other people's eyes: a hub id as it is, and of a path only the last part."""
    owner, slash, _ = text.partition("/")
    is_hub_id = slash and owner[:1].isalnum() and ":" not in owner and not os.path.exists(owner)
    return text if is_hub_id else PurePath(text.replace("/:", ":")).name or text
