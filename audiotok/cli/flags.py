"""Turning the Python arguments that the library's messages name into the command line's flags.

A message writes an argument in backquotes, as in `axes`, `axes='kt'`, `column={'id': 'name'}` or `overwrite=True`.
"""

import re
import shlex
from collections.abc import Iterable

_RENAMED = {"source": "from", "kbps": "bitrate"}
_ARGUMENTS = (
    *("arrange", "axes", "batch", "bits", "channel", "channels", "codebooks", "codes_only", "delays", "device"),
    *("end_id", "format", "init", "jobs", "minutes", "model", "offsets", "overlap", "overwrite", "pad_id", "plot"),
    *("precision", "ray", "repair", "segment", "shard", "start_id", "steps", *_RENAMED),
    *("audio_root", "clips", "column", "prune", "sidecars", "duration", "key", "live", "preset", "raw", "start"),
    *("end_text", "sample_rate", "start_text", "template", "template_offset", "text_column"),
    *("examples", "language", "limit", "whisper"),
)
_ARGUMENT = rf"`(?P<name>{'|'.join(_ARGUMENTS)})(?:=(?P<value>[^`]+))?`"


def as_flags(message: str, verbatim: Iterable[str | None] = ()) -> str:
    """Spell each argument as its flag. The user's own text in `verbatim`, such as a file's name, stays as it is."""
    kept = [re.escape(text) for text in verbatim if text and "`" in text]
    return re.sub("|".join([*kept, _ARGUMENT]), _flag, message)


def _flag(match: re.Match[str]) -> str:
    name = match["name"]
    value = match["value"]
    if not name:
        return match[0]
    flag = "--" + _RENAMED.get(name, name).replace("_", "-")
    if pair := re.fullmatch(r"\{'(\w+)': '(.*)'\}", value or ""):
        return f"{flag} {shlex.quote('='.join(pair.groups()))}"
    return flag if value in (None, "True") else f"{flag} {value.strip(chr(39))}"
