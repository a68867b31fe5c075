"""Codes together with what is needed to decode them."""

import os
from dataclasses import dataclass, replace
from typing import Any

from audiotok.core import fsq, token_formats
from audiotok.core.audio import to_numpy
from audiotok.core.blocks import Array
from audiotok.core.codes import check_shape, orient, validated
from audiotok.core.errors import AudiotokError, UsageError, blame
from audiotok.core.files import Output, PathLike, input_name, open_input, output_name
from audiotok.core.formats import BARE_FORMATS, TOKEN_FORMATS, choose_format
from audiotok.core.header import Header
from audiotok.core.token_formats import Stored


@dataclass(frozen=True, eq=False)
class Tokens:
    """`codes` is [K, T], or [C, K, T] for channels encoded one by one. A bare array has no `header`."""

    codes: Array
    header: Header | None = None
    scales: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "codes", to_numpy(self.codes))
        object.__setattr__(self, "scales", None if self.scales is None else to_numpy(self.scales))
        check_shape(self.codes)
        if self.header and self.codes.shape[-2] != len(self.header.codebook_sizes):
            raise AudiotokError(f"the codes have {self.codes.shape[-2]} codebooks, which the header does not describe")
        if self.header and self.codes.ndim == 3 and len(self.codes) != self.header.source.channels:
            raise AudiotokError(f"the codes have {len(self.codes)} channels, which the header does not describe")

    @classmethod
    def load(cls, path: PathLike) -> "Tokens":
        with blame(input_name(path)):
            return cls.of(load_stored(path))

    @classmethod
    def of(cls, stored: Stored) -> "Tokens":
        return cls(stored.array, stored.header, stored.scales)

    def save(
        self, path: PathLike, *, format: str | None = None, overwrite: bool = False, codes_only: bool = False
    ) -> None:
        """Write the file whole or not at all. A different file in its place is an error without `overwrite`."""
        with blame(output_name(path)):
            parts = self.parts(choose_format(path, format, TOKEN_FORMATS), codes_only=codes_only)
        Output(path, overwrite=overwrite).write(*parts)

    def parts(self, format: str = "tok", *, codes_only: bool = False) -> list[bytes | memoryview]:
        """The bytes of its file, in order."""
        if format in BARE_FORMATS:
            check_bare(self.needs_header, codes_only)
        return self.stored().parts(format)

    def stored(self) -> Stored:
        codes = validated(self.codes, self.header.codebook_sizes) if self.header else self.codes
        return Stored(codes, self.header, self.scales)

    @property
    def needs_header(self) -> bool:
        """Whether the codes alone would decode to something else."""
        return self.scales is not None or bool(self.header and self.header.segments)

    def regroup(self, to: str, *, source: str | None = None, axes: str | None = None) -> "Tokens":
        """The same FSQ digits in the layout `to`. A bare array needs its present layout as `source`."""
        target, header = fsq.parse_layout(to), self.header
        if header and not header.fsq:
            raise AudiotokError(
                f"holds RVQ tokens, from {header.model}: their ids name learned vectors and have no digits to regroup; "
                "keep fewer with --codebooks when encoding, or use an FSQ model such as compact (16x4^5, 20x4^4, ...)"
            )
        stated = header.fsq if header else source
        if not stated:
            raise UsageError("a bare array does not know its FSQ layout; pass it as --from, such as --from 16x4^5")
        layout = fsq.parse_layout(stated)
        if source and fsq.parse_layout(source) != layout:
            raise AudiotokError(f"has the layout {stated}, not {source}; leave out --from")
        fsq.check_lossless(layout, target)
        codes = self.codes if header else orient(self.codes, range(len(layout), len(layout) + 1), axes)
        codes = fsq.regroup(validated(codes, fsq.sizes(layout)), layout, target)
        header = header and replace(header, codebook_sizes=fsq.sizes(target), fsq=fsq.format_layout(target))
        return Tokens(codes, header, self.scales)

    @property
    def bitrate(self) -> float | None:
        """Bits a second over all channels, overlapping segments included."""
        if not self.header:
            return None
        segments = self.header.segments
        channels = len(self.codes) if self.codes.ndim == 3 else 1
        repeats = segments.length / segments.stride if segments else 1
        return self.header.frame_rate * self.header.frame_bits * channels * repeats

    def describe(self) -> dict[str, Any]:
        """The facts that `audiotok info --json` prints."""
        facts: dict[str, Any] = {"shape": list(self.codes.shape), "dtype": self.codes.dtype.name}
        if self.header:
            codebooks, frames = self.codes.shape[-2:]
            facts |= {"codebooks": codebooks, "frames": frames, "seconds": self.header.source.seconds}
            facts |= {"bitrate": self.bitrate, **self.header.to_json()}
        return facts


def load_stored(path: PathLike) -> Stored:
    with open_input(path) as file:
        return token_formats.load(file, needs_metadata=os.fspath(path).lower().endswith(".tok"))


def check_bare(has_extras: bool, codes_only: bool) -> None:
    if has_extras and not codes_only:
        raise UsageError(
            "a bare array would lose scales or segment borders that decoding needs; write a .tok, or pass --codes-only"
        )
