"""Passes over a corpus on all cores: one for the sources, and then one for each setting."""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from audiotok.comparison.jobs import Known, SettingJob, SourceJob
from audiotok.comparison.rows import Row, Tally
from audiotok.comparison.settings import ModelSetting, parse_setting
from audiotok.corpus import Listener
from audiotok.corpus.clip import Clip, Result
from audiotok.corpus.jobs.job import Job
from audiotok.corpus.sinks.sink import known_failure
from audiotok.corpus.sources.source import Source
from audiotok.corpus.workers.model_cache import ModelCache
from audiotok.corpus.workers.pools import Pools
from audiotok.corpus.workers.scheduler import Step
from audiotok.corpus.workers.task import Store, Task
from audiotok.corpus.workers.worker import Worker
from audiotok.errors import AudiotokError, UsageError, log
from audiotok.system.scratch import DiskDict, packed_text

_TEXT_FIELDS = ("text", "transcript", "transcription", "sentence", "normalized_text", "text_normalized", "wrd", "words")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What is the same in every pass. `text` names the transcripts' field, and an empty name leaves them out."""

    whisper: str | None
    language: str | None
    text: str | None
    channel: int | None
    limit: int | None
    examples: int
    device: str
    jobs: int | None


class Original(NamedTuple):
    """What the first pass found out about a clip."""

    id: str
    text: str | None  # the corpus's transcript
    facts: dict[str, Any]
    warnings: tuple[str, ...]


class Passes:
    """Keeps what it learns of each clip on disk, so that memory does not grow with the corpus."""

    def __init__(self, source: Source, options: Options, listener: Listener) -> None:
        self.transcripts = 0
        self.examples: list[str] = []  # the keys of the clips for the page
        self.originals: DiskDict[Original] = DiskDict()
        self.versions: DiskDict[dict[str, Any]] = DiskDict()  # the examples' facts, by `version_key`
        self._source = source
        self._options = options
        self._listener = listener
        self._sources = Tally()

    def hear_sources(self) -> Row:
        """Read and transcribe each clip. One that fails here is told once, and left out of every setting."""
        options = self._options
        source = self._source
        clips = (clip._replace(fields=Known(self._text(clip), options.language)._asdict()) for clip in self._clips())
        total = None if source.containers else min(source.listing.count, options.limit or source.listing.count)
        job = SourceJob(whisper=options.whisper, channel=options.channel)
        for result in self._results("sources", total, job, clips):
            if self._listener.tell(result).error:
                self._sources.failed += 1
                continue
            key = _key(result.clip)
            text = Known(**result.clip.fields or {}).reference
            self.originals[key] = Original(result.clip.id, text, result.facts, result.warnings)
            self.examples = sorted({*self.examples, key}, key=self._draw)[: options.examples]
            self.transcripts += text is not None
            self._sources.add(result.facts)
        if options.text and self._sources.clips and not self.transcripts:
            raise UsageError(f"no clip has text in a field {options.text!r}, which `column` names")
        return self._sources.row("source")

    def try_setting(self, text: str, label: str) -> Row:
        """Take every readable clip through a setting. One that cannot be used gives a row that says why."""
        try:
            return self._measure(text, label)
        except AudiotokError as error:
            if error.subject and text.startswith(error.subject.removeprefix("model ")):
                error.subject = None
            cause = self._listener.spell(Result(Clip(text, text), "failed", error=str(error))).error
            log.error("%s: %s", text, cause)
            return Row(model=text, error=cause)

    def _measure(self, text: str, label: str) -> Row:
        setting = parse_setting(text)
        job = SettingJob(
            setting=setting,
            precision=setting.precision if isinstance(setting, ModelSetting) else "float32",
            whisper=self._options.whisper,
            channel=self._options.channel,
        )
        tally = Tally()
        for result in self._results(label, self._sources.clips, job, self._readable_clips()):
            key = _key(result.clip)
            original = self.originals.get(key)
            assert original
            warnings = tuple(each for each in result.warnings if each not in original.warnings)
            self._listener.tell(replace(result, error=result.error and f"{text}: {result.error}", warnings=warnings))
            if not result.error:
                tally.add(result.facts)
                if key in self.examples:
                    self.versions[version_key(key, text)] = result.facts
        if not tally.clips:
            raise AudiotokError("failed on every clip")
        tally.failed = self._sources.clips + self._sources.failed - tally.clips
        return tally.row(text)

    def _clips(self) -> Iterator[Clip]:
        return islice(self._source.clips(), self._options.limit)

    def _readable_clips(self) -> Iterator[Clip]:
        for clip in self._clips():
            if original := self.originals.get(key := _key(clip)):
                reference = original.text or original.facts.get("heard")
                known = Known(reference, original.facts.get("language"), key in self.examples)
                yield clip._replace(fields=known._asdict())

    def _text(self, clip: Clip) -> str | None:
        fields = clip.fields or {}
        named = self._options.text
        if named is None:
            folded = {name.lower(): value for name, value in fields.items()}
            values = [folded.get(name) for name in _TEXT_FIELDS]
        else:
            values = [fields.get(named)] if named else []
        return next((value for value in values if isinstance(value, str) and value.strip()), None)

    def _draw(self, key: str) -> tuple[bytes, str]:
        """Order clips as if by lot, but alike on every machine. A corpus's first clips are often one speaker's."""
        original = self.originals.get(key)
        assert original
        return hashlib.sha256(packed_text(original.id)).digest(), key

    def _results(self, label: str, total: int | None, job: Job, clips: Iterator[Clip]) -> Iterator[Result]:
        progress = self._listener.progress
        progress.start(label, total, "clips")
        for result in self._alone(job, clips) if total == 1 else self._in_workers(job, clips):
            yield result
            progress.advance(1, "clips")

    def _alone(self, job: Job, clips: Iterator[Clip]) -> Iterator[Result]:
        """Work in this process, with all of its cores, and with a bar for the seconds of a long recording."""
        worker = Worker(job, Store(), ModelCache(self._options.device, job.precision))
        return (known_failure(clip) or worker.run_alone(Task(clip), self._listener.progress) for clip in clips)

    def _in_workers(self, job: Job, clips: Iterator[Clip]) -> Iterator[Result]:
        pools = Pools(job, device=self._options.device, jobs=self._options.jobs, ray=None, from_launcher=False)
        steps = (Step(result=known_failure(clip)) if clip.problem else Step(Task(clip)) for clip in clips)
        with closing(pools.models), closing(pools.run(steps, Store())) as finished:
            yield from (step.result for step in finished if step.result)


def _key(clip: Clip) -> str:
    """Tell clips apart, also where two share an id, as x.wav and x.flac do."""
    return repr((clip.source, clip.id, clip.stretch, clip.channel))


def version_key(clip_key: str, setting: str) -> str:
    return repr((clip_key, setting))
