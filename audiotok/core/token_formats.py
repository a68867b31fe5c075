"""The bytes of token files: safetensors with our header, and bare .npy."""

import hashlib
import io
import json
import math
import re
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy

from audiotok.core import limits
from audiotok.core.blocks import Array
from audiotok.core.errors import AudiotokError
from audiotok.core.header import FORMAT_VERSION, Header

METADATA_KEY = "audiotok"
_NPY_MAGIC = b"\x93NUMPY"
_DAMAGED = "is cut short or damaged; copy or encode it again"

Tensors = dict[str, Array]


def dump_npy(codes: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(codes), allow_pickle=False)
    return buffer.getvalue()


def dump_safetensors(tensors: Tensors, header: Header | None) -> bytes:
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    fields = header.to_json() if header else {"format": FORMAT_VERSION}
    # One key, because safetensors writes several in random order.
    text = json.dumps({**fields, "checksum": _checksum(fields, tensors)}, sort_keys=True)
    return safetensors.numpy.save(tensors, metadata={METADATA_KEY: text})


def load(file: BinaryIO, *, needs_metadata: bool) -> tuple[Tensors, Header | None]:
    """Read either format, told apart by content."""
    start = file.read(9)
    is_npy = start.startswith(_NPY_MAGIC)
    header_size = int.from_bytes(start[:8], "little")
    if not is_npy and (start[8:] != b"{" or header_size > limits.MAX_HEADER_BYTES):
        raise AudiotokError("is not a token file; expected .tok, .safetensors or .npy (a pickle is never read)")
    data = bytearray(start)
    while chunk := file.read(1 << 22):
        data += chunk
        if len(data) > limits.MAX_TOKEN_FILE_BYTES:
            raise AudiotokError(f"is larger than the limit for a token file, {limits.MAX_TOKEN_FILE_BYTES >> 30} GiB")
    if is_npy:
        return {"codes": _load_npy(data)}, None
    try:
        tensors = safetensors.numpy.load(bytes(data))
        metadata = json.loads(data[8 : 8 + header_size]).get("__metadata__") or {}
        fields = dict(json.loads(metadata[METADATA_KEY])) if METADATA_KEY in metadata else None
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise AudiotokError(_DAMAGED) from error
    if fields and re.search(rb"[\t\n\r]", data[8 : 8 + header_size]):  # the checksum does not cover the padding
        raise AudiotokError(_DAMAGED)
    if fields is None and (needs_metadata or any('"checksum"' in text for text in metadata.values())):
        raise AudiotokError(f"has no audiotok header, so it {_DAMAGED}")
    header = None if fields is None else _verified_header(fields, tensors)
    if "codes" not in tensors:
        raise AudiotokError("has no tensor named 'codes'")
    return tensors, header


def _load_npy(data: bytearray) -> Array:
    # np.load would allocate whatever size the header claims.
    file = io.BytesIO(data[: limits.MAX_HEADER_BYTES])
    try:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
    except Exception as error:  # numpy evaluates the header as Python, which fails in many ways
        raise AudiotokError(_DAMAGED) from error
    if dtype.kind not in "iuf":
        raise AudiotokError(f"holds {dtype} values, not token ids; save an integer array (a pickle is never read)")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data) - file.tell():
        raise AudiotokError(_DAMAGED)
    return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if fortran_order else "C")


def _verified_header(fields: dict[str, Any], tensors: Tensors) -> Header | None:
    version = fields.get("format")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise AudiotokError(f"has format version {version}, and this audiotok reads {FORMAT_VERSION}; upgrade audiotok")
    if fields.pop("checksum", None) != _checksum(fields, tensors):
        raise AudiotokError(f"fails its checksum, so it {_DAMAGED}")
    return Header.from_json(fields) if "model" in fields else None


def _checksum(fields: dict[str, Any], tensors: Tensors) -> str:
    shapes = {name: [tensor.dtype.name, *tensor.shape] for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([fields, shapes], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].data)
    return digest.hexdigest()
