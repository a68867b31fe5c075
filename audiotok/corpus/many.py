"""Carrying out a plan for many clips: a source, pools of workers and a sink."""

import os
from contextlib import closing

from audiotok import limits
from audiotok.corpus.jobs.job import Job
from audiotok.corpus.listener import Silent
from audiotok.corpus.plan import Plan
from audiotok.corpus.run import Run
from audiotok.corpus.sinks.file_store import FileStore
from audiotok.corpus.sinks.files import FolderSink
from audiotok.corpus.sinks.gathered import CodecsSink, CodecsStore, OneShardSink, OneSpace, RowStore
from audiotok.corpus.sinks.shard_set import ShardSet
from audiotok.corpus.sinks.shards import ShardSink
from audiotok.corpus.sinks.sink import Sink, Summary
from audiotok.corpus.sources.source import Source
from audiotok.corpus.workers.pools import Pools
from audiotok.errors import UsageError
from audiotok.system.formats import SHARD_FORMATS
from audiotok.system.user_records import record_name

DEFAULT_SHARD_CLIPS = 1000


def run_many(plan: Plan, job: Job, store: FileStore, inputs: list[str]) -> Summary:
    """Do this rank's clips. `inputs` are the files, beside the corpus's own, that no output may replace."""
    source = plan.open()
    inputs = [*inputs, *source.other_files, *(each.path for each in source.own_containers(plan.rank))]
    pools = _pools(plan, job, plan.arguments.get("ray"))
    with closing(pools.models):
        sink = _sink(plan, job, store, source, pools, inputs)
        if plan.format in SHARD_FORMATS and not job.uses_model:  # refuse a mixture before anything is written
            survey = OneSpace()
            survey.run_length = sink.run_length
            Run(source, survey, _pools(plan, job, None), plan.rank, Silent(plan.listener.progress)).execute("checking")
        return Run(source, sink, pools, plan.rank, plan.listener).execute()


def _pools(plan: Plan, job: Job, ray: str | None) -> Pools:
    given = plan.arguments
    from_launcher = given.get("shard") == "auto"
    return Pools(job, device=given.get("device", "auto"), jobs=given.get("jobs"), ray=ray, from_launcher=from_launcher)


def _sink(plan: Plan, job: Job, store: FileStore, source: Source, pools: Pools, inputs: list[str]) -> Sink:
    target = plan.target
    rank = plan.rank
    prune = plan.arguments.get("prune", False)
    if target is None:
        return Sink()
    if not plan.gathers:
        return FolderSink(target, store, job, source, rank, inputs=inputs, prune=prune)
    if plan.format == "txt":
        path = target if plan.names_a_file else os.path.join(target, "codecs.txt")
        sink = CodecsSink(path, source, rank, inputs=inputs, overwrite=plan.overwrite)
        sink.store = CodecsStore(codes_only=store.codes_only)
        return sink
    suffix = SHARD_FORMATS[plan.format]
    if plan.names_a_file:
        shard = OneShardSink(suffix, target, source, rank, inputs=inputs, overwrite=plan.overwrite)
        shard.store = RowStore(plan.arrangement)
        return shard
    clips = plan.arguments.get("clips") or DEFAULT_SHARD_CLIPS
    if not 1 <= clips <= limits.MAX_SHARD_CLIPS:
        raise UsageError(f"`clips` must be from 1 to {limits.MAX_SHARD_CLIPS:,}")
    reading = sorted(plan.reading.column.items()), plan.reading.sidecars
    settings = record_name((job.settings(pools.models), reading, clips, plan.arrangement))
    shards = ShardSet(target, suffix, source.plan(clips), settings, plan.arrangement)
    if not source.containers:  # shards may lie beside the files that they were made from
        inputs = [path for path in inputs if path != source.folder]
    return ShardSink(shards, source, rank, clips=clips, inputs=inputs, overwrite=plan.overwrite, prune=prune)
