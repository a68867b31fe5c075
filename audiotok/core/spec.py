"""What a codec takes in and gives out, without its weights."""

import math
from dataclasses import dataclass

from audiotok.core import limits
from audiotok.core.errors import AudiotokError, UsageError
from audiotok.core.fsq import Layout


@dataclass(frozen=True)
class Segments:
    """Independently coded windows, in samples at the model's input rate. One starts at every stride."""

    length: int
    stride: int

    def __post_init__(self) -> None:
        if self.stride > self.length:
            raise AudiotokError("the segments leave gaps between them")


@dataclass(frozen=True)
class CodecSpec:
    sample_rate: int
    hop: int  # samples of input for each frame of codes
    codebook_sizes: tuple[int, ...]
    fsq: Layout | None = None
    channels: int = 1
    prefixes_decode: bool = True  # whether the model was made to decode its leading codebooks alone

    def __post_init__(self) -> None:
        limits.check_sample_rate(self.sample_rate)
        limits.check_channels(self.channels)

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.hop

    def frames(self, samples: int) -> int:
        return -(-samples // self.hop)

    def bitrate(self, codebooks: int) -> float:
        return self.frame_rate * sum(map(math.log2, self.codebook_sizes[:codebooks]))

    def can_decode(self, codebooks: int) -> bool:
        total = len(self.codebook_sizes)
        return codebooks == total or (self.prefixes_decode and 1 <= codebooks < total)

    def check_codebooks(self, codebooks: int) -> None:
        total = len(self.codebook_sizes)
        if not self.can_decode(codebooks):
            allowed = f"1 to {total}" if self.prefixes_decode else f"all {total}, as it was not trained to drop any"
            raise UsageError(f"cannot use {codebooks} codebooks; the model takes {allowed}")

    def segments(self, seconds: float | None, overlap: float | None) -> Segments | None:
        """The user's segments, rounded to whole frames so that no segment but the last is padded."""
        if seconds is None:
            if overlap is not None:
                raise UsageError("--overlap needs --segment")
            return None
        if not 0 < seconds <= limits.MAX_SEGMENT_SECONDS:
            raise UsageError(f"--segment must be above 0 and at most {limits.MAX_SEGMENT_SECONDS} seconds")
        overlap = min(seconds / 10, 1.0) if overlap is None else overlap
        if not 0 <= overlap <= seconds * 0.9:
            raise UsageError("--overlap must be from 0 to nine tenths of --segment, in seconds")
        length = max(1, round(seconds * self.frame_rate))
        shared = min(length - 1, max(round(overlap * self.frame_rate), 1 if overlap else 0))
        return Segments(length * self.hop, (length - shared) * self.hop)
