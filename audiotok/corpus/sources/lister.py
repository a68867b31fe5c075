"""Listing a corpus: a folder, a manifest, or a file that holds many clips."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache, partial

from audiotok import limits
from audiotok.corpus import report
from audiotok.corpus.clip import Clip
from audiotok.corpus.shards.files import UNFINISHED_NAME, check_whole, read_shard
from audiotok.corpus.sources import sidecars
from audiotok.corpus.sources.columns import Columns
from audiotok.corpus.sources.find import Reading, kind_of
from audiotok.corpus.sources.forms.kaldi import KALDI_FILES
from audiotok.corpus.sources.id_tables import is_foreign_parquet, read_id_parquet
from audiotok.corpus.sources.listing import Listing
from audiotok.corpus.sources.manifest import Manifest, open_kaldi_folder, open_manifest
from audiotok.corpus.sources.paths import Locator
from audiotok.corpus.sources.source import Container, Source
from audiotok.corpus.sources.stored_rows import described, with_distinct_ids
from audiotok.corpus.sources.tar import read_audio_tar
from audiotok.corpus.sources.tokens import read_batch
from audiotok.errors import AudiotokError, blame, log
from audiotok.system.files import is_folder, open_input, stamp
from audiotok.system.folders import no_files, walk, with_suffix
from audiotok.system.formats import AUDIO_SUFFIXES, SHARD_FORMATS, unpacked_suffix
from audiotok.system.launcher import Rank

_CONTAINER_SUFFIXES = (*SHARD_FORMATS.values(), "tar.gz", "tgz")
_CONTAINER_ENDINGS = tuple(f".{suffix}" for suffix in _CONTAINER_SUFFIXES)
_TOKEN_SUFFIXES = ("tok", "safetensors", "npy")
_USUAL_MANIFEST = re.compile(r"(.*/)?(metadata\.(csv|jsonl|parquet)|validated\.tsv|wav\.scp)")


class Lister:
    """Finds the clips and the containers of a corpus."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._columns = Columns(reading.column)

    def open(self, path: str, output: str | None, rank: Rank) -> Source:
        source = Source(path, Listing(None if self._reading.is_audio else self._reading.lookup))
        if not is_folder(path):
            self._add_file(source)
        elif self._reading.is_audio and stamp(os.path.join(path, "wav.scp")):
            source.other_files += [os.path.join(path, name) for name in KALDI_FILES]
            self._add_manifest(source, open_kaldi_folder(path, self._reading.audio_root))
        else:
            self._add_folder(source, output, rank)
        return source

    def _add_file(self, source: Source) -> None:
        path = source.path
        kind = kind_of(path)
        if kind == "parquet" and self._reading.is_audio:
            from audiotok.corpus.sources import parquet

            if parquet.is_manifest(path, self._columns):
                locator = Locator(os.path.dirname(path), self._reading.audio_root)
                self._add_manifest(source, Manifest(path, parquet.read_parquet_manifest(path), locator, "row"))
                return
        if not kind and self._reading.is_manifest(path):
            with blame(path):
                self._add_manifest(source, open_manifest(path, self._columns, self._reading.audio_root))
            return
        source.folder, name = os.path.split(path)
        if kind or self._reading.clip_axes:
            source.containers.append(self._container(_stem(name), path, kind))
        else:
            source.listing.add_files([name])
            if self._reading.sidecars:
                self._use_sidecars(source, [f"{os.path.splitext(name)[0]}.{each}" for each in ("json", "txt")])

    def _add_manifest(self, source: Source, manifest: Manifest) -> None:
        def is_container(name: str, path: str) -> bool:
            is_shard = path.lower().endswith(_CONTAINER_ENDINGS)
            if not (is_shard or self._reading.clip_axes) or not manifest.locator.exists(path):
                return False
            found, _ = manifest.locator.find(path)
            name = _stem(os.path.basename(path)) if is_shard else name
            source.containers.append(self._container(name, found, unpacked_suffix(path) if is_shard else None))
            return True

        source.manifest = manifest
        source.listing.add_manifest(manifest, self._columns, is_container)
        if not source.listing.count and not source.containers:
            with blame(manifest.path):
                raise AudiotokError("lists no clips")

    def _add_folder(self, source: Source, output: str | None, rank: Rank) -> None:
        folder = source.folder = source.path
        names = sorted(walk(folder, output))
        suffixes = AUDIO_SUFFIXES if self._reading.is_audio else _TOKEN_SUFFIXES
        files = with_suffix(names, suffixes)
        held = with_suffix(names, _CONTAINER_SUFFIXES)
        if self._reading.is_audio and files and held:
            log.warning("%s: reading its audio files; for the clips in %s, give that as the input", folder, held[0])
            held = []
        if not self._reading.is_audio:
            check_whole(folder, names, held if rank.total == 1 else [])  # a rank reads only its own shards
            for suffix in (
                "npz",
                "json",
                *(["txt"] if self._reading.lookup.template else []),
            ):  # these may hold anything
                files = files or ([] if held else with_suffix(names, [suffix]))
        if not files and not held:
            no_files(folder, (*suffixes, *SHARD_FORMATS.values()))
        used = {*files, *held}
        rest = [name for name in names if name not in used and not _is_our_own(name)]
        if self._reading.sidecars and files:
            self._use_sidecars(source, rest)
            rest = [name for name in rest if not sidecars.is_sidecar(name)]
        _mention(folder, rest, files if self._reading.is_audio else [])
        if not self._reading.is_audio:
            files = report.without_stale(folder, names, files)
        for name in held + (files if self._reading.clip_axes else []):
            kind = unpacked_suffix(name) if name.lower().endswith(_CONTAINER_ENDINGS) else None
            source.containers.append(self._container(_stem(name), os.path.join(folder, name), kind))
        source.listing.add_files([] if self._reading.clip_axes else files)

    def _use_sidecars(self, source: Source, names: list[str]) -> None:
        endings: dict[str, list[str]] = {}
        for name in filter(sidecars.is_sidecar, names):
            key, ending = sidecars.split_key(name)
            endings.setdefault(key, []).append(ending)
            source.other_files.append(os.path.join(source.folder, name))

        @lru_cache(4)
        def read(key: str) -> sidecars.Sidecars:
            paths = {ending: os.path.join(source.folder, f"{key}.{ending}") for ending in endings.get(key, ())}
            return {ending: _read_sidecar(path) for ending, path in paths.items() if stamp(path)}

        source.describe = lambda clip: described(
            clip, partial(sidecars.sidecar_fields, clip.listed_as or "", read), self._columns, keeps_id=True
        )

    def _container(self, name: str, path: str, kind: str | None) -> Container:
        def read() -> Iterator[Clip]:
            if not kind:
                return read_batch(Clip(name, path), self._reading.clip_axes or 0, self._reading.lookup)
            if (
                kind == "parquet"
                and not self._reading.is_audio
                and (self._reading.lookup.key or is_foreign_parquet(path))
            ):
                return with_distinct_ids(read_id_parquet(path, name, self._reading.lookup))
            if not self._reading.is_audio:
                return read_shard(path, kind)
            if kind == "tar":
                return with_distinct_ids(read_audio_tar(path, self._columns))
            from audiotok.corpus.sources.parquet import read_audio_parquet

            return with_distinct_ids(read_audio_parquet(path, name, self._columns, self._reading.audio_root))

        return Container(name.replace("/", "-").removeprefix("shard-"), path, read)


def _stem(name: str) -> str:
    return os.path.splitext(name.removesuffix(".gz"))[0]


def _is_our_own(name: str) -> bool:
    return os.path.basename(name).startswith((report.REPORT_NAME, UNFINISHED_NAME))


def _read_sidecar(path: str) -> bytes:
    with open_input(path) as file:
        data = file.read(limits.MAX_HEADER_BYTES + 1)
    limits.check_bytes(len(data), limits.MAX_HEADER_BYTES, "a sidecar")
    return data


def _mention(folder: str, unused: list[str], audio: list[str]) -> None:
    """Say how many files are left out, and how to use those that hold transcripts."""
    if unused:
        log.info("%s: leaving out %d of its files, which have other suffixes", folder, len(unused))
    if not audio:
        return
    keys = {sidecars.split_key(name)[0] for name in unused if sidecars.is_sidecar(name)}
    if manifest := next(filter(_USUAL_MANIFEST.fullmatch, unused), None):
        instead = os.path.join(folder, manifest.removesuffix("wav.scp"))
        log.warning("%s: its clips get no text; for that, give %s as the input", folder, instead)
    elif with_suffix(unused, ["trans.txt"]) or (keys and any(sidecars.split_key(name)[0] in keys for name in audio)):
        log.warning("%s: its clips get no text; to take it from the files beside them, pass `sidecars=True`", folder)
