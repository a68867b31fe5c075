"""One run: a source's partitions go through the workers into a sink."""

import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass

from audiotok.corpus.listener import Listener
from audiotok.corpus.sinks.sink import Sink, Summary, Writer, known_failure
from audiotok.corpus.sources.source import Source, broken
from audiotok.corpus.workers.pools import Pools
from audiotok.corpus.workers.scheduler import Step
from audiotok.corpus.workers.task import Task
from audiotok.errors import AudiotokError, UsageError
from audiotok.system.launcher import Rank
from audiotok.system.remote import is_url
from audiotok.system.threads import read_ahead

_CLIPS_READ_AHEAD = 4


@dataclass
class _Step(Step):
    writer: Writer | None = None  # None for a result that is only reported
    commits_as_whole: bool | None = None  # on a partition's last step, which has no clip


class Run:
    """Reads a rank's partitions in order, and commits each when its clips have come back."""

    def __init__(self, source: Source, sink: Sink, pools: Pools, rank: Rank, listener: Listener) -> None:
        self._source = source
        self._sink = sink
        self._pools = pools
        self._rank = rank
        self._listener = listener
        self._summary = Summary(rank=rank)
        self._in_order: deque[_Step] = deque()
        self._started = time.monotonic()
        self._new_seconds = 0.0

    def execute(self, label: str = "all clips") -> Summary:
        sink = self._sink
        source = self._source
        with closing(sink):
            sink.begin()
            total = None if source.containers else source.listing.count / self._rank.total
            self._listener.progress.start(label, total, "files")
            with closing(self._steps()) as steps, closing(self._pools.run(self._noted(steps), sink.store)) as finished:
                for step in finished:
                    if not sink.in_order:
                        self._deliver(step)
                    while self._in_order and not self._in_order[0].task:
                        self._deliver(self._in_order.popleft())
            sink.finish(self._summary)
            if sink.report:
                sink.report.write(source.path)
        return self._summary

    def _noted(self, steps: Iterator[_Step]) -> Iterator[_Step]:
        for step in steps:
            if self._sink.in_order:
                self._in_order.append(step)
            yield step

    def _steps(self) -> Generator[_Step]:
        for partition in self._source.partitions(self._rank, self._sink.run_length):
            writer = self._sink.open(partition)
            if (warned := writer.finished(self._summary)) is not None:
                yield from (_Step(result=result) for result in warned)
                continue
            is_whole = True
            try:
                # A remote container is fetched while the workers are served.
                is_remote = is_url(partition.container)
                clips = read_ahead(partition.clips(), _CLIPS_READ_AHEAD) if is_remote else partition.clips()
                for each in writer.steps(clips):
                    yield _Step(each, None, writer) if isinstance(each, Task) else _Step(None, each, writer)
            except AudiotokError as error:
                if not partition.container or isinstance(error, UsageError):
                    raise
                is_whole = False
                yield _Step(result=known_failure(broken(partition, error)))
            yield _Step(writer=writer, commits_as_whole=is_whole)

    def _deliver(self, step: _Step) -> None:
        if step.writer and step.commits_as_whole is not None:
            step.writer.commit(is_whole=step.commits_as_whole)
        if not step.result:
            return
        result = self._listener.tell(step.writer.add(step.result) if step.writer else step.result)
        self._summary.add(result)
        if self._sink.report:
            self._sink.report.add(result)
        note = f"{self._summary.done + self._summary.skipped + self._summary.failed} clips"
        if result.status == "done":
            self._new_seconds += result.facts.get("seconds", 0)
        if self._new_seconds:
            speed = self._new_seconds / max(1e-3, time.monotonic() - self._started)
            note += f", {self._new_seconds / 3600:.2f} h, {speed:.0f}x real time"
        self._listener.progress.advance(1, "files", note)
