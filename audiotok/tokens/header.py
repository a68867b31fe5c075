"""What a token file records beside its codes."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

from audiotok import limits
from audiotok.audio.stream import Span
from audiotok.errors import AudiotokError, UsageError
from audiotok.schema import Count, LargeSize, parse
from audiotok.tokens import fsq
from audiotok.tokens.spec import MAX_PADDED_FRAMES, Segments

FORMAT_VERSION = 2  # the newest that can be read; a file states the oldest that can express it

Precision = Literal["float32", "bfloat16", "int8"]


@dataclass(frozen=True)
class Entry:
    """What a manifest said of a clip."""

    id: str
    span: Span | None
    fields: dict[str, Any]


@dataclass(frozen=True)
class Source:
    sample_rate: int
    channels: int
    samples: LargeSize
    sha256: str | None = None  # of the file's bytes; audio from Python has none

    def __post_init__(self) -> None:
        limits.check_sample_rate(self.sample_rate)
        limits.check_channels(self.channels)

    @property
    def seconds(self) -> float:
        return self.samples / self.sample_rate


@dataclass(frozen=True)
class Header:
    model: str  # what `--model` takes to decode these tokens
    vocabulary: str  # fingerprint of the encoder's and the quantizer's weights
    config: str  # fingerprint of the checkpoint's settings
    frame_rate: float
    codebook_sizes: tuple[LargeSize, ...]
    source: Source
    fsq: str | None = None
    segments: Segments | None = None
    # Runs of (segments, frames in each). Empty where the segments' codes were spliced into one frame for each hop.
    segment_frames: tuple[tuple[LargeSize, LargeSize], ...] | None = None
    entry: Entry | None = None
    precision: Precision = "float32"  # of the encoder's products; int8 from format 2 on
    channel: Count | None = None  # the only one of the file that was encoded; from format 2 on

    def __post_init__(self) -> None:
        if not 1 <= len(self.codebook_sizes) <= limits.MAX_CODEBOOKS:
            raise AudiotokError(f"its header must describe from 1 to {limits.MAX_CODEBOOKS} codebooks")
        if not 0 < self.frame_rate <= limits.MAX_SAMPLE_RATE:
            raise AudiotokError(f"its header gives an impossible frame rate, {self.frame_rate:g}")
        if self.fsq and fsq.sizes(fsq.parse_layout(self.fsq)) != self.codebook_sizes:
            raise AudiotokError("its FSQ layout does not agree with its codebook sizes")

    @property
    def frame_bits(self) -> float:
        return sum(map(math.log2, self.codebook_sizes))

    @property
    def separate_segments(self) -> Segments | None:
        """The segments if the codes hold each in full, overlap included. Spliced ones decode like any other codes."""
        return None if self.segment_frames == () else self.segments

    def allows_frames(self, frames: int) -> bool:
        """Whether codes of this length can be the whole of the source."""
        if "_frames" in vars(self):
            return frames == vars(self)["_frames"]
        if self.segment_frames:
            return frames == sum(count * each for count, each in self.segment_frames)
        # A model may drop a last partial frame, or pad to a multiple of several frames.
        extra = frames - self.source.seconds * self.frame_rate
        return bool(self.separate_segments) or -1.5 <= extra <= MAX_PADDED_FRAMES

    def bind_frames(self, frames: int) -> None:
        """Refuse codes of another length than the source's, and remember the exact length for the next ones."""
        if not self.allows_frames(frames):
            raise AudiotokError(
                f"{frames} frames do not match the {self.source.seconds:.2f} s in the header; "
                "leave the header out to keep cut or joined codes as a bare array"
            )
        vars(self)["_frames"] = frames

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        if self.channel is None:
            del fields["channel"]
        return {"format": 2 if "channel" in fields or self.precision == "int8" else 1, **fields}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Header":
        try:
            return parse(cls, {name: value for name, value in fields.items() if name != "format"})
        except UsageError as error:  # a bad layout here is the file's fault, and must not end a run over many
            raise AudiotokError(*error.args) from error
