"""Reading ids that other programs saved: .npy, .npz, JSON and plain text. A pickle is never read."""

import io
import json
import math
import zipfile
import zlib
from typing import Any

import numpy as np

from audiotok import limits
from audiotok.audio.blocks import Array
from audiotok.errors import AudiotokError
from audiotok.tokens.id_lines import is_numbers, lines_or_text
from audiotok.tokens.lookup import Lookup

DAMAGED = "is cut short or damaged; copy or encode it again"
NO_TOKEN_FILE = (
    "is not a token file; expected .tok, .safetensors, .npy, .npz, UTF-8 JSON, lines of ids, "
    "or text with a `template` (a pickle is never read)"
)


def load_npy(data: bytes | bytearray) -> Array:
    # np.load would allocate whatever size the header claims.
    file = io.BytesIO(data[: limits.MAX_HEADER_BYTES])
    try:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
    except Exception as error:  # numpy evaluates the header as Python, which fails in many ways
        raise AudiotokError(DAMAGED) from error
    if dtype.kind not in "iuf":
        raise AudiotokError(f"holds {dtype} values, not token ids; save an integer array (a pickle is never read)")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data) - file.tell():
        raise AudiotokError(DAMAGED)
    return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if fortran_order else "C")


def load_npz(data: bytes | bytearray, lookup: Lookup) -> tuple[Array, Array | None]:
    """Return the ids, and the scales if there are any. No other entry is unpacked."""

    def unpacked(member: zipfile.ZipInfo) -> Array:
        limits.check_bytes(member.file_size, limits.MAX_TOKEN_FILE_BYTES, "a token file")
        with archive.open(member) as file:
            return load_npy(file.read(member.file_size))

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if not all(name.endswith(".npy") for name in archive.namelist()):  # as in what torch.save writes
                raise AudiotokError(NO_TOKEN_FILE)
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            return unpacked(lookup.ids_in(members)), unpacked(members["scales"]) if "scales" in members else None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise AudiotokError(DAMAGED) from error


def load_json(text: str | bytearray, lookup: Lookup) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AudiotokError(f"is not valid JSON: {error}") from error
    return lookup.ids_in(value) if isinstance(value, dict) else lookup.unwrapped(value)


def load_text(data: bytearray, lookup: Lookup) -> Any:
    """Return the ids of JSON or of lines of numbers, or else the text, if it is to be read with a template."""
    try:
        text = data.decode("utf-8-sig").strip()
    except UnicodeDecodeError as error:
        raise AudiotokError(NO_TOKEN_FILE) from error
    has_tokens = lookup.has_tokens(text)
    is_lines = bool(text) and is_numbers(text) and not has_tokens
    if text.startswith(("[", "{")):
        try:
            return load_json(text, lookup)
        except AudiotokError as error:
            may_be_other_text = error.__cause__ and (has_tokens or (is_lines and "]\n" in text.replace("\r", "")))
            if not may_be_other_text:
                raise
    if is_lines:
        rows = [row for lines in lines_or_text([text.encode()], may_be_text=False) for row in lines]
        return rows[0] if len(rows) == 1 else [row[0] for row in rows] if {*map(len, rows)} == {1} else rows
    if lookup.template is None:
        raise AudiotokError(NO_TOKEN_FILE)
    return text
