"""What `encode`, `decode` and `convert` do to one file."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

from audiotok.batch.models import ModelError, Models
from audiotok.batch.plan import Item
from audiotok.core import fsq
from audiotok.core.audio import limited
from audiotok.core.audio_reader import read_audio
from audiotok.core.audio_writer import write_audio
from audiotok.core.errors import AudiotokError, UsageError, log
from audiotok.core.files import Output, already_exists, file_digest, input_name, is_stream, open_input
from audiotok.core.progress import Progress
from audiotok.core.tokens import Tokens, check_bare

Status = Literal["done", "skipped", "failed"]


@dataclass(frozen=True)
class Result:
    item: Item
    status: Status
    facts: dict[str, Any] = field(default_factory=dict)
    error: str | None = None

    def to_json(self) -> dict[str, Any]:
        failure = {"error": self.error} if self.error else {}
        return {"input": self.item.source, "output": self.item.target, "status": self.status, **failure, **self.facts}


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    format: str
    overwrite: bool = False

    @abstractmethod
    def run(self, item: Item, models: Models, progress: Progress) -> Result: ...

    def _output(self, item: Item) -> Output:
        assert item.target
        return Output(item.target, overwrite=self.overwrite)


def _finished(item: Item, output: Output, facts: dict[str, Any]) -> Result:
    return Result(item, "skipped" if output.unchanged else "done", facts)


def token_facts(tokens: Tokens) -> dict[str, Any]:
    facts = tokens.describe()
    return {name: facts[name] for name in ("model", "codebooks", "frames", "seconds", "bitrate") if name in facts}


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """The options that decide the tokens."""

    model: str
    codebooks: int | None = None
    kbps: float | None = None
    channels: Literal["mix", "split"] = "mix"
    segment: float | None = None
    overlap: float | None = None

    def encode(self, source: str, models: Models, progress: Progress, name: str | None = None) -> Tokens:
        with read_audio(source, name=name) as audio:
            codebooks = self.check(models)
            return models.load(self.model).encode(
                progress.follow(f"encoding {name or input_name(source)}", audio),
                codebooks=codebooks,
                channels=self.channels,
                segment=self.segment,
                overlap=self.overlap,
            )

    def check(self, models: Models) -> int:
        """Refuse wrong options, for a pinned model before it is downloaded. Returns the number of codebooks."""
        model = models.identity(self.model)
        model.spec.segments(self.segment, self.overlap)
        return model.spec.codebooks(self.codebooks, self.kbps) or model.default_codebooks

    def made(self, tokens: Tokens, source: str, models: Models) -> bool:
        """Whether these options give `tokens` for the bytes that `source` holds now."""
        header, model, codebooks = tokens.header, models.identity(self.model), self.check(models)
        with open_input(source) as file:
            digest = file_digest(file)
        return (
            header is not None
            and (header.vocabulary, header.config) == model.fingerprints
            and header.codebook_sizes == model.spec.codebook_sizes[:codebooks]
            and header.fsq == (model.spec.fsq and fsq.format_layout(model.spec.fsq[:codebooks]))
            and header.segments == model.spec.segments(self.segment, self.overlap)
            and (tokens.codes.ndim == 3) == (self.channels == "split")
            and header.source.sha256 == digest
        )


@dataclass(frozen=True, kw_only=True)
class EncodeJob(Job):
    encoding: Encoding
    codes_only: bool = False

    def run(self, item: Item, models: Models, progress: Progress) -> Result:
        output = self._output(item)
        if self.format == "npy":
            spec = models.identity(self.encoding.model).spec
            check_bare(
                spec.normalises or bool(spec.segments(self.encoding.segment, self.encoding.overlap)), self.codes_only
            )
        # A header proves a result current at little cost. Without one, the result is made again and compared.
        elif output.is_protected and not is_stream(item.source):
            try:
                existing = Tokens.load(output.path)
            except AudiotokError:
                raise already_exists(output.path) from None
            if not self.encoding.made(existing, item.source, models):
                raise already_exists(output.path)
            return Result(item, "skipped", token_facts(existing))
        tokens = self.encoding.encode(item.source, models, progress)
        output.write(tokens.to_bytes(self.format, codes_only=self.codes_only))
        return _finished(item, output, token_facts(tokens))


@dataclass(frozen=True, kw_only=True)
class DecodeJob(Job):
    model: str | None = None
    codebooks: int | None = None
    kbps: float | None = None
    sample_rate: int | Literal["model"] | None = None
    axes: Literal["kt", "tk"] | None = None
    repair: bool = False
    bits: str = "16"

    def run(self, item: Item, models: Models, progress: Progress) -> Result:
        tokens, output = Tokens.load(item.source), self._output(item)
        if self.model:
            tokenizer = models.load(self.model)
        elif tokens.header:
            try:
                tokenizer = models.load(tokens.header.model)
            except ModelError as error:  # other files may name other models
                raise AudiotokError(f"needs the {error}. If the model has moved, pass --model") from error
        else:
            raise UsageError("a bare array does not say which model made it; pass --model")
        codebooks = tokenizer.spec.codebooks(self.codebooks, self.kbps)
        audio = tokenizer.decode_audio(
            tokens, codebooks=codebooks, sample_rate=self.sample_rate, axes=self.axes, repair=self.repair
        )
        if tokenizer.spec.normalises and tokens.scales is None and self.bits != "float":
            log.warning(
                "%s: has no scales, so its level is unknown; setting its peak to 0.99 at most", input_name(item.source)
            )
            audio = limited(audio, 0.99)
        write_audio(output, progress.follow(f"decoding {input_name(item.source)}", audio), self.format, self.bits)
        facts = {"seconds": (audio.samples or 0) / audio.sample_rate, "sample_rate": audio.sample_rate}
        return _finished(item, output, {"model": tokenizer.name, **facts, "channels": audio.channels})


@dataclass(frozen=True, kw_only=True)
class ConvertJob(Job):
    source_layout: str | None = None
    target_layout: str | None = None
    axes: Literal["kt", "tk"] | None = None
    codes_only: bool = False

    def run(self, item: Item, models: Models, progress: Progress) -> Result:
        tokens, output = Tokens.load(item.source), self._output(item)
        if layout := self.target_layout or self.source_layout:
            tokens = tokens.regroup(layout, source=self.source_layout, axes=self.axes)
        elif self.axes == "tk" and not tokens.header:
            tokens = Tokens(tokens.codes.swapaxes(-1, -2))
        output.write(tokens.to_bytes(self.format, codes_only=self.codes_only))
        return _finished(item, output, {"shape": list(tokens.codes.shape), **token_facts(tokens)})
