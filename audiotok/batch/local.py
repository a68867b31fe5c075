"""Running a job over a plan on this machine."""

from collections.abc import Iterator

from audiotok.batch.jobs import Job, Result
from audiotok.batch.models import ModelError, Models
from audiotok.batch.plan import Plan
from audiotok.core.errors import AudiotokError, UsageError, blame
from audiotok.core.files import input_name
from audiotok.core.progress import Progress


def run_local(job: Job, plan: Plan, device: str, progress: Progress) -> Iterator[Result]:
    """A bad file costs only that file. Wrong options and a model that does not load end the run."""
    models = Models(device)
    if not plan.is_single:
        progress.start("all files", len(plan.items), "files")
    for item in plan.items:
        try:
            with blame(input_name(item.source)):
                result = job.run(item, models, progress)
        except (UsageError, ModelError):
            raise
        except AudiotokError as error:
            result = Result(item, "failed", error=str(error))
        progress.advance(1, "files")
        yield result
