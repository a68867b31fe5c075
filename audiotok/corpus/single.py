"""Carrying out a plan for one clip, which needs no pool and no sink."""

import os
from dataclasses import replace
from itertools import islice
from pathlib import Path

from audiotok.corpus.clip import Clip
from audiotok.corpus.jobs.job import Job
from audiotok.corpus.plan import Plan
from audiotok.corpus.sinks.file_store import FileStore
from audiotok.corpus.sinks.sink import Summary, check_inputs_are_safe, known_failure
from audiotok.corpus.workers.model_cache import ModelCache
from audiotok.corpus.workers.task import Task
from audiotok.corpus.workers.worker import Worker
from audiotok.errors import UsageError
from audiotok.system.files import is_folder, output_name, stamp
from audiotok.system.scratch import packed_text

_CLIPS_COUNTED = 100  # for a message


def run_single(plan: Plan, job: Job, store: FileStore, inputs: list[str], also_written: str | None) -> Summary:
    """Do one clip in this process, with all of its cores."""
    clip = _only_clip(plan)
    target = plan.target
    if target and not plan.names_a_file:
        target = os.path.join(target, f"{clip.id}.{plan.format}")
    check_inputs_are_safe([*inputs, clip.source], [target, also_written])
    summary = Summary(rank=plan.rank)
    if not plan.rank.owns_id(packed_text(clip.id)):
        return summary
    # With `overwrite` one named file is always made again. In a corpus that would defeat resuming.
    task = Task(clip, target, has_output=bool(target and stamp(target)) and not plan.overwrite)
    worker = Worker(job, store, ModelCache(plan.arguments.get("device", "auto"), job.precision))
    result = known_failure(clip) or worker.run_alone(task, plan.listener.progress)
    summary.single = plan.listener.tell(replace(result, facts={}) if result.error else result)
    summary.add(summary.single)
    return summary


def _only_clip(plan: Plan) -> Clip:
    source = plan.source
    if plan.is_one_clip and not (plan.reading.sidecars and stamp(source)):
        return Clip(Path(source).stem, source)
    held = "is a folder"
    if not is_folder(source):
        clips = [
            clip._replace(content=None) if index else clip
            for index, clip in enumerate(islice(plan.open().clips(), _CLIPS_COUNTED))
        ]
        is_damaged = clips and clips[0].is_inside and clips[-1].problem and not clips[-1].is_inside
        if len(clips) == 1 or is_damaged:
            return clips[-1]
        held = f"holds {len(clips)} clips" if len(clips) < _CLIPS_COUNTED else "holds many clips"
    raise UsageError(f"{source} {held}, so the output must be a folder; {output_name(plan.target or '')} names a file")
