"""Telling what kind of corpus an input is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from audiotok.audio.signatures import SIGNATURE_BYTES, container_kind
from audiotok.corpus.clip import Clip
from audiotok.corpus.sources.tokens import read_batch
from audiotok.errors import UsageError
from audiotok.system.files import is_folder, stamp
from audiotok.system.formats import MANIFEST_SUFFIXES, SHARD_FORMATS, unpacked_suffix
from audiotok.system.launcher import Rank
from audiotok.tokens.lookup import Lookup

if TYPE_CHECKING:
    from audiotok.corpus.sources.source import Source


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a corpus of audio or of tokens."""

    is_audio: bool
    audio_root: str | None = None
    column: Mapping[str, str] = field(default_factory=dict)
    sidecars: bool = False
    clip_axes: int | None = None  # a file of bare ids with one axis more is a batch of clips
    lookup: Lookup = field(default_factory=Lookup)
    _manifests: dict[str, bool] = field(default_factory=dict, init=False, repr=False, compare=False)

    def is_one_clip(self, path: str, *, by_content: bool) -> bool:
        """Whether `path` is one clip's own file. With `by_content`, a misnamed Parquet file or tar is not."""
        suffix = unpacked_suffix(path)
        is_reply = suffix == "txt" and self.lookup.template and not by_content  # even one that has no token
        if is_folder(path) or suffix in SHARD_FORMATS.values() or (self.is_manifest(path) and not is_reply):
            return False
        if not stamp(path):
            return True
        if self.clip_axes and next(read_batch(Clip("", path), self.clip_axes, self.lookup)).is_inside:
            return False
        return not (by_content and kind_of(path))

    def is_manifest(self, path: str) -> bool:
        """Whether a file lists clips. Among tokens only a text file's head tells, and it is read once."""
        suffix = unpacked_suffix(path)
        if self.is_audio:
            return suffix in (*MANIFEST_SUFFIXES, "json")
        if suffix in MANIFEST_SUFFIXES and path not in self._manifests:
            from audiotok.corpus.sources.id_tables import holds_one_clip

            self._manifests[path] = not holds_one_clip(path, self.lookup)
        return self._manifests.get(path, False)

    def open(self, path: str, *, output: str | None = None, rank: Rank | None = None) -> "Source":
        """List a corpus. What lies in the folder `output` and might be an output is left out."""
        from audiotok.corpus.sources.lister import Lister

        return Lister(self).open(path, output, rank or Rank())

    def __post_init__(self) -> None:
        if self.column:
            from audiotok.corpus.sources.columns import Columns

            Columns(self.column)
        if self.audio_root is not None and not is_folder(self.audio_root):
            raise UsageError(f"`audio_root` must be a folder, and {self.audio_root!r} is none")


def kind_of(path: str) -> str | None:
    """Return parquet or tar for a file that is one, by its name or else by its first bytes."""
    if (suffix := unpacked_suffix(path)) in SHARD_FORMATS.values():
        return suffix
    if not stamp(path):
        return None
    from audiotok.system.archives import open_unpacked

    with open_unpacked(path) as file:
        return container_kind(file.read(SIGNATURE_BYTES))
