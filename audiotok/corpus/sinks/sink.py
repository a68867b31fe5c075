"""What all sinks have in common."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from audiotok.corpus.clip import Clip, Result
from audiotok.corpus.workers.task import Store, Task
from audiotok.errors import AudiotokError
from audiotok.system.files import PIPE, input_name, is_stream
from audiotok.system.launcher import Rank
from audiotok.system.remote import is_url
from audiotok.system.scratch import DiskDict

if TYPE_CHECKING:
    from audiotok.corpus.report import Report
    from audiotok.corpus.sources.source import Partition

_FAILURES_KEPT = 1000


@dataclass
class Summary:
    """What a run did. Clips that were already up to date count as `skipped`."""

    done: int = 0
    skipped: int = 0
    failed: int = 0
    seconds: float = 0.0  # of audio, in the done and the skipped clips
    failures: list[Result] = field(default_factory=list)  # the first thousand
    rank: Rank = field(default_factory=Rank)
    single: Result | None = None  # where one clip's own file was given, or one clip's file was asked for
    shards: list[str] = field(default_factory=list)  # this rank's
    is_unfinished: bool = False  # the set of shards lacks other ranks' shards, or an input's that could not be read
    orphans: int = 0  # outputs that no input accounts for
    pruned: int = 0

    def add(self, result: Result) -> None:
        setattr(self, result.status, getattr(self, result.status) + 1)
        self.seconds += result.facts.get("seconds", 0)
        if result.error and len(self.failures) < _FAILURES_KEPT:
            self.failures.append(result)


class Writer:
    """Commits one partition. This one has nothing to commit."""

    def steps(self, clips: Iterable[Clip]) -> Iterator[Task | Result]:
        """Yield for each clip the task to do, or its result if that is known already."""
        return (known_failure(clip) or Task(clip) for clip in clips)

    def finished(self, summary: Summary) -> list[Result] | None:
        """If the whole partition is done already, count it, and return the results that have warnings."""
        return None

    def add(self, result: Result) -> Result:
        """Take a clip's result, and return it as it is to be reported."""
        return result

    def commit(self, *, is_whole: bool) -> None:
        """End the partition. It is not whole if its container could not be read to the end."""


class Sink:
    """The outputs of a run. This one keeps nothing."""

    in_order: ClassVar[bool] = False  # whether writers must get results in the order of their clips
    run_length: int | None = None  # of a partition of listed clips, if ranks must take them whole
    store = Store()
    report: "Report | None" = None

    def begin(self) -> None:
        """Refuse what can be refused before any work."""

    def open(self, partition: "Partition") -> Writer:
        return Writer()

    def finish(self, summary: Summary) -> None:
        """End a run that went through all of its partitions."""

    def close(self) -> None:
        """Let go of what is open, however the run ended."""


def known_failure(clip: Clip, target: str | None = None) -> Result | None:
    return Task(clip, target).failed(clip.problem) if clip.problem else None


def check_inputs_are_safe(sources: Iterable[str], targets: Iterable[str | None]) -> None:
    """Refuse an output that is also an input, under any name."""
    existing: DiskDict[str] = DiskDict()
    for path in targets:
        if path and path != PIPE and (identity := _identity(path)):
            existing[identity] = path
    for source in sources if existing else ():
        if (target := existing.get(_identity(source) or "")) and not is_stream(target):
            raise AudiotokError(
                f"{target}: is also an input ({input_name(source)}), which is never replaced; choose another output"
            )


def _identity(path: str) -> str | None:
    if is_url(path):
        return path.rstrip("/")
    try:
        status = os.stat(sys.stdin.fileno() if path == PIPE else path)
    except (OSError, ValueError):
        return None
    return f"{status.st_dev}:{status.st_ino}"
