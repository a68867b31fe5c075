"""A file for each clip. Workers write them, and each is committed by itself."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from audiotok.audio.spans import source_digest
from audiotok.corpus.clip import Clip, Result, safe_id
from audiotok.corpus.jobs.job import Job
from audiotok.corpus.report import STALE, Report
from audiotok.corpus.sinks.file_store import SAME_INPUT, FileStore
from audiotok.corpus.sinks.journal import Journal
from audiotok.corpus.sinks.sink import Sink, Summary, Writer, check_inputs_are_safe, known_failure
from audiotok.corpus.sources.source import Partition, Source
from audiotok.corpus.workers.task import Task
from audiotok.errors import AudiotokError, UsageError, log
from audiotok.system.files import is_folder, remove, stamp
from audiotok.system.folders import walk
from audiotok.system.formats import TOKEN_FORMATS, suffix_of
from audiotok.system.launcher import Rank
from audiotok.system.scratch import DiskDict
from audiotok.tokens.tokens import Tokens


class FolderSink(Sink, Writer):
    """Mirrors a corpus's ids as files below a folder."""

    store: FileStore

    def __init__(
        self, folder: str, store: FileStore, job: Job, source: Source, rank: Rank, *, inputs: list[str], prune: bool
    ) -> None:
        self.store = store
        self._folder = folder
        self._job = job
        self._source = source
        self._rank = rank
        self._inputs = inputs
        self._prune = prune
        self._journal: Journal | None = None
        self._contained_ids: DiskDict[str] = DiskDict()  # each with its container
        self._knows_all_ids = not source.listing.faulty and (rank.total == 1 or not source.containers)

    def _target(self, name: str) -> str:
        return os.path.join(self._folder, f"{name}.{self.store.format}")

    def begin(self) -> None:
        if self._prune and self._rank.total > 1 and self._source.containers:
            raise UsageError("a rank does not know the clips in other ranks' inputs; use `prune` without `shard`")
        self._source.check_ids(self._target)
        if self.store.overwrite:
            targets = (self._target(name) for name, _ in self._source.listing.lines(self._rank))
            check_inputs_are_safe(self._replaceable_inputs(), targets)
        self.report = Report(self._folder, self._rank, with_fields=not self.store.keeps_header)
        if self._job.resumes:
            self._journal = Journal((self._job, self.store), self._job.given_model, self._folder, self._rank)

    def _replaceable_inputs(self) -> Iterator[str]:
        """Yield this rank's inputs, and the others' that have the outputs' suffix."""
        source = self._source
        alike = (each for each in source.listing.lines() if suffix_of(each[1].path or "") == self.store.format)
        lines = chain(source.listing.lines(self._rank), alike if self._rank.total > 1 else ())
        return chain(self._inputs, (source.clip(name, line).source for name, line in lines))

    def open(self, partition: Partition) -> Writer:
        return self

    def steps(self, clips: Iterable[Clip]) -> Iterator[Task | Result]:
        if isinstance(clips, list):
            # The largest first, so that no worker is left alone with one at the end. Stretches keep their order.
            clips.sort(key=lambda clip: 0 if clip.stretch else -clip.size)
            return map(self._step, clips)
        return (self._step(self._claimed(clip)) for clip in clips)

    def _claimed(self, clip: Clip) -> Clip:
        """Fail a container's clip whose id is taken. The listed ids were checked before any work."""
        if rival := self._contained_ids.get(clip.id) or (clip.id in self._source.listing and self._source.path):
            return clip.failing(f"{rival} has a clip of this id too; give each its own output folder, or write shards")
        self._contained_ids[clip.id] = clip.source
        return clip

    def _step(self, clip: Clip) -> Task | Result:
        if failure := known_failure(clip):
            return failure
        target = self._target(clip.id)
        if not (version := stamp(target)):
            return Task(clip, target)
        if version == clip.stamp and self.store.overwrite:
            return Task(clip).failed(f"{target}: is also an input, which is never replaced; choose another output")
        recalled = self._journal and self._journal.recall(clip, target, version)
        return recalled or Task(clip, target, has_output=self._job.proves_by_header and self.store.keeps_header)

    def add(self, result: Result) -> Result:
        if result.error:
            return self._marked_stale(result)
        if result.status == "skipped" and not result.warnings and self.report:
            result = replace(result, warnings=self.report.earlier_warnings(result.clip.id))
        if self._journal:
            self._journal.record(result)
        return result

    def _marked_stale(self, result: Result) -> Result:
        """Note an old output of an input that has changed or now fails, so that nothing takes it for current."""
        clip = result.clip
        is_rival = self._contained_ids.get(clip.id) not in (None, clip.source)
        may_be_stale = self._job.proves_by_header and not is_rival and not result.facts.get(SAME_INPUT)
        with suppress(AudiotokError):
            if may_be_stale and stamp(target := self._target(safe_id(clip.id))):
                return replace(result, facts={STALE: source_digest(target)})
        return replace(result, facts={})

    def commit(self, *, is_whole: bool) -> None:
        self._knows_all_ids &= is_whole

    def finish(self, summary: Summary) -> None:
        if self._journal:
            self._journal.drop_if_outdated()
        if not self._knows_all_ids and self._prune:
            log.warning("%s: nothing was pruned, since part of the input could not be read", self._folder)
        if self._knows_all_ids and self.store.format in TOKEN_FORMATS and is_folder(self._folder):
            self._count_orphans(summary)

    def _count_orphans(self, summary: Summary) -> None:
        ending = f".{self.store.format}"
        orphans: DiskDict[str] = DiskDict()
        for name in walk(self._folder, follow_links=False):
            stem = name.removesuffix(ending)
            if name != stem and stem not in self._source.listing and not self._contained_ids.get(stem):
                orphans[name] = os.path.join(self._folder, name)
                summary.orphans += 1
        if self._prune and orphans:
            check_inputs_are_safe(self._replaceable_inputs(), orphans.values())
            for path in filter(self._is_token_file, orphans.values()):
                remove(path)
                summary.pruned += 1
            summary.orphans -= summary.pruned

    def _is_token_file(self, path: str) -> bool:
        """Whether a file holds tokens, and is not a model's weights or a transcript under the same suffix."""
        with suppress(AudiotokError):
            if stamp(path):
                tokens = Tokens.load(path)
                return bool(tokens.header) or (not self.store.keeps_header and tokens.ids.dtype.kind in "iu")
        return False

    def close(self) -> None:
        if self._journal:
            self._journal.close()
