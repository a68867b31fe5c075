"""From IN and OUT to a list of files, with every clash refused before any work."""

import os
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from audiotok.core.errors import AudiotokError, UsageError, blame
from audiotok.core.files import PIPE, input_name, is_stream, output_name
from audiotok.core.folders import find_files
from audiotok.core.formats import choose_format


@dataclass(frozen=True, slots=True)
class Item:
    source: str
    target: str | None


@dataclass(frozen=True)
class Plan:
    items: list[Item]
    format: str
    is_single: bool


def make_plan(
    source: str, target: str | None, suffixes: Collection[str], formats: tuple[str, ...], asked_format: str | None
) -> Plan:
    """`suffixes` pick a folder's inputs; `formats` are those that the output may have."""
    if "" in (source, target):
        raise UsageError("a path is empty; give a file, a folder or -")
    if source != PIPE:
        with blame(source):
            os.stat(source)
    if target == PIPE and sys.stdout.isatty():
        raise UsageError("standard output is a terminal; redirect it, or name an output file")
    is_folder = source != PIPE and os.path.isdir(source)
    into_folder = target not in (None, PIPE) and (is_folder or os.path.isdir(target) or target.endswith(("/", os.sep)))
    file_format = choose_format("" if into_folder or target is None else target, asked_format, formats)
    if not is_folder:
        if target and into_folder:
            if source == PIPE:
                raise UsageError(f"{target} is a folder, and standard input has no name; give an output file")
            target = _mirrored(target, os.path.basename(source), file_format)
        return Plan([Item(source, target)], file_format, is_single=True)
    if target and (is_stream(target) or os.path.isfile(target)):
        raise UsageError(f"{source} is a folder, so the output must be one too; {output_name(target)} is not")
    names = find_files(Path(source), suffixes, skip=Path(target) if target else None)
    items = [Item(os.path.join(source, name), target and _mirrored(target, name, file_format)) for name in names]
    return Plan(items, file_format, is_single=False)


def _mirrored(folder: str, name: str, file_format: str) -> str:
    return os.path.join(folder, f"{os.path.splitext(name)[0]}.{file_format}")


def check_outputs(items: Iterable[Item], other_inputs: Iterable[str] = ()) -> None:
    """No two items may share an output, and no output may be an input under any name."""
    claims: dict[str, Item] = {}
    inputs = {_identity(path): path for path in other_inputs}
    for item in items:
        inputs[_identity(item.source)] = item.source
        if item.target and not is_stream(item.target):
            key = os.path.abspath(item.target)
            rival = claims.setdefault(key if sys.platform == "linux" else key.casefold(), item)
            if rival is not item:
                raise AudiotokError(
                    f"{rival.source} and {item.source} would both be written to {item.target}; rename one of them"
                )
    for item in claims.values():
        if (identity := _identity(item.target or "")) and identity in inputs:
            raise AudiotokError(
                f"{item.target}: is also an input ({input_name(inputs[identity])}), "
                "and an input is never replaced; choose another output"
            )


def _identity(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(sys.stdin.fileno() if path == PIPE else path)
        return status.st_dev, status.st_ino
    return None
