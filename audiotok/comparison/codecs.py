"""One face for a neural codec and for Opus, and a timed and scored round trip through either."""

import io
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import av
import numpy as np

from audiotok.audio.blocks import Array
from audiotok.audio.reader import read_audio
from audiotok.audio.steps import Count, Fit, resample
from audiotok.audio.stream import Audio
from audiotok.errors import AudiotokError
from audiotok.quality.scoring import Observer, Scoring
from audiotok.tokens.settings import EncodeOptions

if TYPE_CHECKING:
    from audiotok.tokenizer import Tokenizer

_OPUS_RATES = (24000, 48000)
_OPUS_PACKETS_A_SECOND = 50


class Coded(NamedTuple):
    """An encoded recording. Its audio is decoded as it is read, at the source's rate and length."""

    audio: Audio
    bitrate: float | None
    codebooks: int | None = None
    tokens_per_second: float | None = None


@dataclass(frozen=True)
class NeuralCodec:
    """A loaded model, and how many of its codebooks to use."""

    tokenizer: "Tokenizer"
    codebooks: int | None

    def encode(self, audio: Audio) -> Coded:
        tokenizer = self.tokenizer
        settings = tokenizer.identity.settings(EncodeOptions(codebooks=self.codebooks), tokenizer.precision)
        (tokens,) = tokenizer.encode_many([(audio, settings)])
        assert tokens.header and tokens.bitrate is not None
        codebooks = len(settings.codebook_sizes)
        frames_a_second = tokens.bitrate / tokens.header.frame_bits  # with those that overlapping segments repeat
        return Coded(tokenizer.decode_audio(tokens), tokens.bitrate, codebooks, codebooks * frames_a_second)


@dataclass(frozen=True)
class Opus:
    """libopus on one channel at a constant bitrate, with FFmpeg's other defaults."""

    kbps: float

    def encode(self, audio: Audio) -> Coded:
        """Encode to Ogg, whose header states the encoder's delay, so that the decoder removes it."""
        rate = next((each for each in _OPUS_RATES if each >= audio.sample_rate), _OPUS_RATES[-1])
        file = io.BytesIO()
        count = Count()
        with av.open(file, "w", format="ogg") as container:
            options = {"b": str(round(1000 * self.kbps)), "vbr": "off"}
            stream = container.add_stream("libopus", rate=rate, layout="mono", options=options)
            assert isinstance(stream, av.AudioStream)
            for frame in _frames(resample(count.run(audio.blocks), audio.sample_rate, rate), rate):
                container.mux(stream.encode(frame))
            last = stream.encode(None)
            bitrate = 8.0 * last[-1].size * _OPUS_PACKETS_A_SECOND  # a packet is whole bytes
            container.mux(last)

        def blocks() -> Iterator[Array]:
            file.seek(0)
            with read_audio(file, name="its Opus version", warn=False) as decoded:
                resampled = resample(decoded.blocks, decoded.sample_rate, audio.sample_rate)
                yield from Fit(lambda: count.length).run(resampled)

        return Coded(Audio(audio.sample_rate, 1, blocks(), count.length), bitrate)

    def __post_init__(self) -> None:
        if "libopus" not in av.codecs_available:
            raise AudiotokError("this build of PyAV has no libopus; install its wheel: pip install --only-binary av av")


def _frames(blocks: Iterator[Array], rate: int) -> Iterator[av.AudioFrame]:
    position = 0
    for block in blocks:
        if block.size:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block), format="flt", layout="mono")
            frame.sample_rate = rate
            frame.pts = position
            position += frame.samples
            yield frame


Codec = NeuralCodec | Opus


def round_trip(
    codec: Codec, read: Callable[[], Audio], observers: Sequence[Observer] = (), *, speech: bool = True
) -> dict[str, Any]:
    """Return a mono recording's rates, times and scores. `read` opens it, once to encode and once to score."""
    started = time.perf_counter()
    coded = codec.encode(read())
    encode_seconds = time.perf_counter() - started
    scoring = Scoring(read(), coded.audio, observers, speech=speech)
    return {
        **scoring.finish(),
        "seconds": (coded.audio.samples or 0) / coded.audio.sample_rate,
        "encode_seconds": encode_seconds,
        "decode_seconds": scoring.decode_seconds,
        "bitrate": coded.bitrate,
        "codebooks": coded.codebooks,
        "tokens_per_second": coded.tokens_per_second,
    }
