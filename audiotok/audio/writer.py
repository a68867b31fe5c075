"""Writing WAV and FLAC, block by block, to a file or a pipe."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import BinaryIO

import numpy as np
import soundfile

from audiotok.audio.blocks import Array
from audiotok.audio.stream import Audio
from audiotok.errors import AudiotokError, log
from audiotok.system.files import Output, already_exists, open_input, output_name

MAX_WAV_DATA_BYTES = 2**32 - 4096  # RIFF sizes have 32 bits
_MAX_FLAC_CHANNELS = 8
RAW_FORMAT = "s16le"  # 16-bit PCM with no header
_ROUNDING = 5e-4  # of full scale: above what a GPU changes from one batch to another


@dataclass(frozen=True)
class _Depth:
    subtype: str
    wav_codec: str
    frame_format: str
    dtype: type
    bits: int


_DEPTHS = {
    "16": _Depth("PCM_16", "pcm_s16le", "s16", np.int16, 16),
    "24": _Depth("PCM_24", "pcm_s24le", "s32", np.int32, 24),
    "float": _Depth("FLOAT", "pcm_f32le", "flt", np.float32, 32),
}


class _Sink:
    """Keeps a failed write, such as a full disk, for later: raised inside either library, it is hidden or garbled."""

    def __init__(self, file: BinaryIO) -> None:
        self._descriptor, self.seekable = file.fileno(), file.seekable
        self._error: OSError | None = None

    def write(self, data: bytes) -> int:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except OSError as error:
            self._error = error
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return os.lseek(self._descriptor, offset, whence)

    def tell(self) -> int:
        return self.seek(0, os.SEEK_CUR)

    def check(self) -> None:
        if self._error:
            raise self._error


def write_audio(output: Output, audio: Audio, file_format: str = "wav", bits: str = "16") -> None:
    depth = _DEPTHS[bits]
    if output.is_protected and not _could_be(output, audio):
        raise already_exists(output.path)
    samples = _quantized(audio.blocks, depth, output_name(output.path))
    with output.open() as file:
        if file_format == "flac" and (audio.channels > _MAX_FLAC_CHANNELS or bits == "float"):
            raise AudiotokError(f"FLAC holds integers in at most {_MAX_FLAC_CHANNELS} channels; write a WAV")
        sink = _Sink(file)
        # libsndfile cannot write either format without seeking.
        (_write_stream if output.is_stream or file_format == RAW_FORMAT else _write_file)(
            sink, audio, samples, file_format, depth
        )
        sink.check()


def same_but_for_rounding(first: BinaryIO, second: BinaryIO) -> bool:
    """Whether two audio files have the same form, and samples that differ by no more than a GPU's rounding."""
    try:
        with soundfile.SoundFile(first) as one, soundfile.SoundFile(second) as other:
            form = attrgetter("format", "subtype", "samplerate", "channels", "frames")
            pairs = zip(one.blocks(1 << 16), other.blocks(1 << 16), strict=True)
            return form(one) == form(other) and all(np.abs(a - b).max() <= _ROUNDING for a, b in pairs)
    except (soundfile.SoundFileError, ValueError):
        return False


def _could_be(output: Output, audio: Audio) -> bool:
    """Whether the existing file is worth comparing with the result, which takes a whole decode."""
    try:
        with open_input(output.path) as file:
            found = soundfile.info(file)
    except (AudiotokError, soundfile.SoundFileError):
        return False
    return (found.samplerate, found.channels, found.frames) == (audio.sample_rate, audio.channels, audio.samples)


def _quantized(blocks: Iterator[Array], depth: _Depth, name: str) -> Iterator[Array]:
    """Interleaved samples. Rounding here gives every format and library the same values."""
    scale, clipped = 2 ** (depth.bits - 1), 0
    for block in blocks:
        if depth.dtype is np.float32:
            yield np.ascontiguousarray(block.T)
        elif block.size:
            clipped += int(np.count_nonzero(np.abs(block) > 1))
            samples: Array = np.rint(block.T * scale).clip(-scale, scale - 1).astype(depth.dtype, order="C")
            yield samples << 8 if depth.bits == 24 else samples
    if clipped:
        log.warning("%s: %d samples were beyond full scale and were clipped; `bits='float'` keeps them", name, clipped)


def _write_file(sink: _Sink, audio: Audio, samples: Iterator[Array], file_format: str, depth: _Depth) -> None:
    size = (audio.samples or 0) * audio.channels * depth.bits // 8
    container = "RF64" if file_format == "wav" and size > MAX_WAV_DATA_BYTES else file_format.upper()
    try:
        with soundfile.SoundFile(sink, "w", audio.sample_rate, audio.channels, depth.subtype, format=container) as out:
            # The PEAK chunk of a float WAV holds the time of writing, and the same input must give the same bytes.
            soundfile._snd.sf_command(out._file, 0x1050, soundfile._ffi.NULL, 0)  # SFC_SET_ADD_PEAK_CHUNK
            for block in samples:
                out.write(block)
                sink.check()
    except soundfile.LibsndfileError as error:
        sink.check()
        raise AudiotokError(f"cannot be written as {container}: {error.error_string}") from error


def _write_stream(sink: _Sink, audio: Audio, samples: Iterator[Array], file_format: str, depth: _Depth) -> None:
    import av

    layout = {1: "mono", 2: "stereo"}.get(audio.channels, f"{audio.channels} channels")
    with av.open(sink, "w", format=file_format, container_options={"flush_packets": "1"}) as container:
        codec = "flac" if file_format == "flac" else depth.wav_codec
        stream = container.add_stream(codec, rate=audio.sample_rate, layout=layout, format=depth.frame_format)
        assert isinstance(stream, av.AudioStream)
        for block in filter(len, samples):
            frame = av.AudioFrame.from_ndarray(block.reshape(1, -1), format=depth.frame_format, layout=layout)
            frame.sample_rate = audio.sample_rate
            container.mux(stream.encode(frame))
            sink.check()
        container.mux(stream.encode(None))
