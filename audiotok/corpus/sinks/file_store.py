"""Writing one clip's product to a file of its own."""

from dataclasses import dataclass, field, replace

from audiotok.audio.stream import Audio
from audiotok.corpus.clip import Result, Status, token_facts
from audiotok.corpus.jobs.job import Job, Product
from audiotok.corpus.workers.model_cache import ModelCache
from audiotok.corpus.workers.task import Store, Task
from audiotok.errors import AudiotokError
from audiotok.system.files import Output, already_exists, is_stream, stamp
from audiotok.system.formats import BARE_FORMATS, TOKEN_FORMATS
from audiotok.tokens.tokens import Tokens

SAME_INPUT = "output_has_other_settings"


@dataclass(frozen=True)
class FileStore(Store):
    """Writes a product to its task's target."""

    format: str
    bits: str = "16"
    codes_only: bool = False
    overwrite: bool = field(default=False, repr=False)  # it decides no file's content

    @property
    def keeps_header(self) -> bool:
        return self.format in TOKEN_FORMATS and self.format not in BARE_FORMATS

    def put(self, task: Task, product: Product, device: str) -> Result:
        if not task.target:
            return super().put(task, product, device)
        content = product.content
        output = Output(task.target, overwrite=self.overwrite)
        if isinstance(content, Audio):
            from audiotok.audio.writer import same_but_for_rounding, write_audio

            if device != "cpu":  # a GPU's last bits depend on the batch, and a resumed run forms other batches
                output = Output(task.target, overwrite=self.overwrite, same=same_but_for_rounding)
            write_audio(output, content, self.format, self.bits)
        elif isinstance(content, Tokens):
            output.write(*content.parts(self.format, codes_only=self.codes_only))
        else:
            output.write(*content.parts(self.format))
        status: Status = "skipped" if output.unchanged else "done"
        return Result(task.clip, status, task.target, product.facts(), stamp=output.stamp)

    def check(self, task: Task, job: Job, models: ModelCache) -> Result | None:
        """Prove a token file current by its header. Any other output is made again and compared."""
        if not task.target or not self.keeps_header or not job.proves_by_header or is_stream(task.clip.source):
            return None
        version = stamp(task.target)
        try:
            existing = Tokens.load(task.target)
        except AudiotokError:
            existing = None
        has_same_input = bool(existing and job.made_from(existing, task.clip))
        if existing and has_same_input and job.made_with(existing, task.clip, models):
            return Result(task.clip, "skipped", task.target, token_facts(existing), stamp=version)
        if self.overwrite:
            return None
        return replace(task.failed(str(already_exists(task.target))), facts={SAME_INPUT: has_same_input})
