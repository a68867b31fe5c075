"""Reading any audio or video file, or a pipe, block by block."""

import hashlib
import os
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import av
from av.audio.frame import AudioFrame
from av.container import InputContainer

from audiotok.core.audio import Audio, check_finite
from audiotok.core.blocks import Array
from audiotok.core.errors import AudiotokError, blame, log
from audiotok.core.files import PathLike, copy_pipe, file_digest, input_name, is_device, is_regular, open_input
from audiotok.core.limits import check_channels

# No protocols: a playlist must not open other files or hosts. One probe packet saves 30 ms on a WAV.
_OPTIONS = {"protocol_whitelist": "none", "max_probe_packets": "1"}
# WAV and FLAC are read from a pipe as they come. Other formats need seeking, if only to trim an MP3's last frame.
_STREAMED = (b"RIFF", b"RF64", b"fLaC")
_BLOCK_SAMPLES = 1 << 15
_LENGTH_SLACK_SECONDS = 0.05


class _Pipe:
    """An input that can be read only once, so it is hashed on the way. Its `head` has been read already.

    PyAV drops a KeyboardInterrupt that `read` raises, and takes it for the end of the audio. So `check` raises it.
    """

    def __init__(self, file: BinaryIO, head: bytes) -> None:
        self._hash = hashlib.sha256()
        self._error: BaseException | None = None
        reads = self._reads(file, head)
        next(reads)
        self.read = reads.send  # a method could be interrupted on entry, ahead of its `try`

    def _reads(self, file: Any, head: bytes) -> Generator[bytes, int]:
        try:
            size = yield b""
            while True:
                data, head = head[:size] or file.read1(size), head[size:]
                self._hash.update(data)
                size = yield data
        except (KeyboardInterrupt, SystemExit, Exception) as error:
            self._error = error
        while True:
            yield b""

    def check(self) -> None:
        if self._error:
            raise self._error

    def digest(self) -> str:
        while self.read(1 << 16):  # tags may follow the audio
            pass
        self.check()
        return self._hash.hexdigest()


@contextmanager
def read_audio(path: PathLike, *, name: str | None = None, warn: bool = True) -> Iterator[Audio]:
    """Open the first audio track. A file that seems cut short is read as far as it goes, with a warning."""
    name = name or input_name(path)
    with open_input(path, name) as given, ExitStack() as stack:
        file, head, pipe = given, given.read(4), None
        if not head:
            raise AudiotokError("the file is empty")
        if head == b"RIFX":  # FFmpeg would read it as noise
            raise AudiotokError("big-endian WAV (RIFX) is not supported; convert it first: sox IN -L OUT.wav")
        if is_regular(given):
            given.seek(-len(head), os.SEEK_CUR)
        elif head in _STREAMED or is_device(given):
            pipe = _Pipe(given, head)
        else:
            file = stack.enter_context(tempfile.TemporaryFile())
            copy_pipe(given, file, head)
        with _explained(name, pipe):
            container = av.open(pipe or file, "r", container_options=_OPTIONS)
        with container:
            if not container.streams.audio:
                raise AudiotokError("has no audio track")
            track = _Track(container, name, pipe, warn)
            blocks = track.blocks()
            first = next(blocks)
            digest = pipe.digest if pipe else partial(file_digest, file)
            stated = None if pipe else round(track.stated_seconds * track.rate) or None
            yield Audio(track.rate, len(first), chain([first], blocks), stated, digest)


class _Track:
    def __init__(self, container: InputContainer, name: str, pipe: _Pipe | None, warn: bool) -> None:
        self._container, self._name, self._pipe, self._warn = container, name, pipe, warn
        self._stream = container.streams.audio[0]
        self._damaged = False
        self.rate = 0

    @property
    def stated_seconds(self) -> float:
        if self._stream.duration and self._stream.time_base:
            return float(self._stream.duration * self._stream.time_base)
        return (self._container.duration or 0) / av.time_base

    def blocks(self) -> Iterator[Array]:
        # Its threads would last until the garbage collector came, which in a forked child waits on them for ever.
        to_float = av.AudioResampler(format="flt", frame_size=_BLOCK_SAMPLES, threads=1)
        samples = 0
        with _explained(self._name, self._pipe):
            for frame in chain(self._frames(), [None]):
                for ready in to_float.resample(frame):
                    samples += ready.samples
                    yield check_finite(ready.to_ndarray().reshape(ready.samples, -1)).T
            if not samples:
                raise AudiotokError("holds no audio that can be decoded")
        seconds = samples / self.rate
        if self._warn and (self._damaged or seconds < self.stated_seconds - _LENGTH_SLACK_SECONDS):
            log.warning("%s: may be cut short or damaged; read %.1f s", self._name, seconds)

    def _frames(self) -> Iterator[AudioFrame]:
        first_form = None
        for packet in self._container.demux(self._stream):
            # A pipe's last packet is short whenever the header gave no length.
            self._damaged |= packet.is_corrupt and not self._pipe
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                frames, self._damaged = [], True
            for frame in frames:
                form = (frame.sample_rate, frame.layout.nb_channels)
                if not first_form:
                    check_channels(form[1])  # FFmpeg's own refusal does not say why
                    first_form = form
                if form != first_form:
                    raise AudiotokError(
                        "changes its sample rate or channels part of the way through; "
                        "convert it first: ffmpeg -i IN OUT.wav"
                    )
                self.rate = frame.sample_rate
                frame.pts = None  # joined files restart their clocks
                yield frame


@contextmanager
def _explained(name: str, pipe: _Pipe | None) -> Iterator[None]:
    with blame(name):
        try:
            yield
        except (av.FFmpegError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise AudiotokError(f"cannot be read as audio ({cause}); check that it is a whole audio file") from error
        finally:
            if pipe:
                pipe.check()
