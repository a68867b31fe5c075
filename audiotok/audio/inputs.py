"""The forms in which Python callers hand over audio."""

import io
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from audiotok import limits
from audiotok.audio.blocks import Block, as_float32, namespace, split, to_numpy
from audiotok.audio.stream import Audio, check_samples
from audiotok.errors import AudiotokError, UsageError
from audiotok.system.files import PathLike

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK_SAMPLES = 1 << 18


class _Samples(Protocol):
    data: "Tensor"
    sample_rate: int


@runtime_checkable
class AudioDecoder(Protocol):
    """torchcodec's decoder, which Hugging Face datasets gives for an audio column from its release 4."""

    def get_all_samples(self) -> _Samples: ...


Waveform: TypeAlias = (
    "NDArray[np.floating | np.int16 | np.int32] | Tensor | Sequence[float] | Sequence[Sequence[float]]"
)
AudioInput: TypeAlias = (
    "PathLike | bytes | bytearray | memoryview | BinaryIO | Waveform | tuple[Waveform, int] "
    "| Mapping[str, object] | AudioDecoder | Audio"
)


@contextmanager
def open_audio(given: AudioInput, sample_rate: int | None) -> Iterator[Audio]:
    """Open audio in any form. Only a bare waveform needs `sample_rate`; any other form must agree with it."""
    with _opened(_unwrapped(given), sample_rate) as audio:
        if sample_rate not in (None, audio.sample_rate):
            raise UsageError(f"the audio states its own sample rate, {audio.sample_rate} Hz; leave out `sample_rate`")
        yield audio


def _unwrapped(given: Any) -> Any:
    """Turn a value of Hugging Face datasets into a path, bytes, or a waveform with its rate."""
    if isinstance(given, Mapping):
        if given.get("array") is not None:
            return given["array"], given.get("sampling_rate")
        if given.get("bytes") is not None:
            return given["bytes"]
        if isinstance(given.get("path"), str):
            return Path(given["path"])
        raise AudiotokError("a mapping must hold an array with its sampling_rate, or bytes, or a path")
    if hasattr(given, "get_all_samples"):
        samples = given.get_all_samples()
        return samples.data, samples.sample_rate
    return io.BytesIO(given) if isinstance(given, bytearray | memoryview) else given


@contextmanager
def _opened(given: Any, sample_rate: int | None) -> Iterator[Audio]:
    if isinstance(given, Audio):
        yield given
    elif isinstance(given, io.TextIOBase):
        raise UsageError("the file is open as text; open it with 'rb'")
    elif isinstance(given, str | os.PathLike | bytes) or hasattr(given, "read"):
        from audiotok.audio.reader import read_audio

        with read_audio(io.BytesIO(given) if isinstance(given, bytes) else given) as audio:
            yield audio
    else:
        is_pair = isinstance(given, tuple) and len(given) == 2
        waveform, rate = given if is_pair else (given, None)
        yield from_waveform(to_numpy(waveform), sample_rate if rate is None else rate)


def from_waveform(waveform: Block, sample_rate: int | None) -> Audio:
    """Return a whole recording, [N] or [C, N], as blocks of its own kind."""
    rate = whole_rate(sample_rate)
    waveform = with_channels(waveform)
    if not len(waveform) or not waveform.shape[1]:
        raise AudiotokError("the audio is empty")
    _check_integer_scale(waveform)
    return Audio(rate, len(waveform), map(float_samples, split(waveform, _BLOCK_SAMPLES)), waveform.shape[1])


def whole_rate(sample_rate: Any) -> int:
    """Return a sample rate as an int."""
    if isinstance(sample_rate, float) and sample_rate.is_integer():
        sample_rate = int(sample_rate)
    try:
        rate = operator.index(sample_rate)
    except TypeError:
        raise UsageError(f"pass the waveform's sample rate in Hz, as a whole number, not {sample_rate!r}") from None
    limits.check_sample_rate(rate)
    return rate


def with_channels(waveform: Block) -> Block:
    """Check a waveform's shape and type, and return it as [C, N]."""
    if waveform.ndim not in (1, 2) or (waveform.ndim == 2 and len(waveform) > limits.MAX_CHANNELS):
        raise AudiotokError(
            f"a waveform is [samples] or [channels, samples], not {list(waveform.shape)}; "
            "transpose [samples, channels], and give a batch to encode_batch"
        )
    if not _pcm_bits(waveform) and "float" not in _type_name(waveform):
        raise AudiotokError(f"a waveform holds floats, int16 or int32, not {waveform.dtype}")
    return waveform[None] if waveform.ndim == 1 else waveform


def float_samples(block: Block) -> Block:
    """Return checked float32 samples. An array is copied, since the caller may reuse its buffer."""
    with np.errstate(over="ignore"):
        samples = as_float32(block)
    return check_samples(samples / 2 ** (bits - 1) if (bits := _pcm_bits(block)) else samples)


def _type_name(block: Block) -> str:
    return block.dtype.name if namespace(block) is np else str(block.dtype).removeprefix("torch.")


def _pcm_bits(block: Block) -> int | None:
    return {"int16": 16, "int32": 32}.get(_type_name(block))


def _check_integer_scale(waveform: Block) -> None:
    """Refuse a whole recording of 16-bit values in int32, which would be encoded as silence."""
    fits_16_bits = _pcm_bits(waveform) == 32 and waveform.min() >= -(2**15) and waveform.max() < 2**15
    if fits_16_bits and (waveform % 256).any():  # very quiet 24-bit audio has empty low bytes
        raise AudiotokError("the int32 waveform holds only 16-bit values, and would be silent; convert it to int16")
