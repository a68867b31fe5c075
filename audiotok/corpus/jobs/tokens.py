"""Tokens to audio, and tokens to other tokens."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from audiotok.audio.progress import Progress
from audiotok.audio.stream import Audio, limited
from audiotok.checkpoints.catalog import named_model
from audiotok.corpus.clip import Clip
from audiotok.corpus.jobs.job import SHORT_SECONDS, Job, Opened, Product
from audiotok.corpus.sources.tokens import is_codecs_line, read_tokens
from audiotok.corpus.workers.model_cache import ModelCache
from audiotok.errors import AudiotokError, DeviceError, ModelError, UsageError, log
from audiotok.system.formats import BARE_FORMATS, SHARD_FORMATS
from audiotok.tokens.arrangement import Arrangement
from audiotok.tokens.header import Entry
from audiotok.tokens.lookup import Lookup
from audiotok.tokens.storage import Stored
from audiotok.tokens.tokens import Tokens, check_bare

if TYPE_CHECKING:
    from audiotok.tokenizer import Tokenizer

Axes = Literal["kt", "tk"]

_MAX_SHORT_IDS = 1 << 12  # of a bare array, whose length in seconds only the model knows
_CUT_SECONDS = 0.1  # more than a frame


def warm_decoder(tokenizer: "Tokenizer") -> None:
    tokenizer.decode(np.zeros((len(tokenizer.spec.codebook_sizes), 1), int), axes="kt")


@dataclass(frozen=True, kw_only=True)
class TokensJob(Job):
    """A job on tokens, with the options that say how to read bare ids, and which stretch to take."""

    axes: Axes | None = None
    arrangement: Arrangement | None = None
    lookup: Lookup | None = None
    repair: bool = False
    start: float = 0
    duration: float | None = None

    def open(self, clip: Clip, stack: ExitStack) -> Opened:
        stored = read_tokens(clip, self.lookup)
        if stored.header:
            return Opened(clip, stored, stored.header.source.seconds <= SHORT_SECONDS)
        size = len(stored.ids) if isinstance(stored.ids, str) else stored.array.size
        return Opened(clip, stored, size <= _MAX_SHORT_IDS)

    def oriented(self, opened: Opened, sizes: Sequence[int] | None = None) -> tuple[Tokens, Axes | None]:
        """Return the tokens, and the order of their axes where it is known. `sizes` are the model's codebooks'."""
        stored: Stored = opened.content
        if self.arrangement and not stored.header:
            ids = stored.ids if isinstance(stored.ids, str) else stored.array
            return Tokens(self.arrangement.undo(ids, sizes, repair=self.repair), None, stored.scales), "kt"
        return Tokens.of(stored), self.axes or ("kt" if is_codecs_line(opened.clip) else None)

    def stretch(self, clip: Clip, tokens: Tokens, seconds: Callable[[], float]) -> tuple[float, float | None]:
        """Return the start and the duration to take, given how to learn the tokens' length.

        Tokens that are no longer than their line's stretch have been cut to it already.
        """
        if not clip.stretch:
            return self.start, self.duration
        if self.start or self.duration:
            raise AudiotokError("has times of its own; drop `start` and `duration`")
        start, duration, in_samples, _ = clip.stretch
        if in_samples and not tokens.header:
            raise AudiotokError("its times count samples, and a bare array does not know their rate")
        if in_samples and tokens.header:
            start /= tokens.header.source.sample_rate
            duration = duration and duration / tokens.header.source.sample_rate
        is_cut = start > _CUT_SECONDS and duration and abs(seconds() - duration) <= _CUT_SECONDS
        return (0, None) if is_cut else (start, duration)


@dataclass(frozen=True, kw_only=True)
class DecodeJob(TokensJob):
    """Decodes a clip with the given model, or else with the one that its header names."""

    model: str | None = None
    codebooks: int | None = None
    kbps: float | None = None
    sample_rate: int | Literal["model"] | None = None
    can_clip: bool = True  # the output holds integers

    @property
    def given_model(self) -> str | None:
        return self.model

    def warm_up(self, clip: Clip, models: ModelCache) -> None:
        if self.model:
            warm_decoder(models.load(self.model))
            return
        with suppress(AudiotokError):  # it is reported when its turn comes
            if header := read_tokens(clip).header:
                warm_decoder(models.load(header.model))

    def run(self, opened: Opened, models: ModelCache, progress: Progress) -> Product:
        tokenizer, audio = self._decoding(opened, models)
        return _decoded(tokenizer, progress.follow(f"decoding {opened.clip.name}", audio))

    def run_batch(self, batch: Sequence[Opened], models: ModelCache) -> list[Product]:
        if not self.model and len({each.content.header and each.content.header.model for each in batch}) > 1:
            raise AudiotokError("names another model than the rest of its batch")
        tokenizers, decodings = zip(*(self._decoding(opened, models) for opened in batch), strict=True)
        return [_decoded(tokenizers[0], audio) for audio in tokenizers[0].decode_many(decodings)]

    def _decoding(self, opened: Opened, models: ModelCache) -> tuple["Tokenizer", Audio]:
        tokenizer = self._tokenizer(opened.content, models)
        tokens, axes = self.oriented(opened, tokenizer.spec.codebook_sizes)
        if not tokens.header and tokens.ids.ndim == 3 and len(tokens.ids) > 1:
            log.warning(
                "taking a bare array's first axis as channels; `batch=True` takes it as clips", extra={"once": True}
            )
        codebooks = tokenizer.spec.codebooks(self.codebooks, self.kbps)
        decode = partial(
            tokenizer.decode_audio,
            tokens,
            codebooks=codebooks,
            sample_rate=self.sample_rate,
            axes=axes,
            repair=self.repair,
        )
        start, duration = self.stretch(opened.clip, tokens, lambda: _seconds(decode()))
        audio = decode(start=start, duration=duration)
        if tokenizer.spec.normalises and tokens.scales is None and self.can_clip:
            name = opened.clip.name
            log.warning("%s: has no scales, so its level is unknown; setting its peak to 0.99 at most", name)
            audio = limited(audio, 0.99)
        return tokenizer, audio

    def _tokenizer(self, tokens: Stored, models: ModelCache) -> "Tokenizer":
        if self.model:
            return models.load(self.model)
        if not tokens.header:
            raise UsageError("a bare array does not say which model made it; pass `model`")
        try:
            return models.load(tokens.header.model)
        except DeviceError:
            raise
        except ModelError as error:  # other files may name other models
            raise AudiotokError(f"needs the {error}. If the model has moved, pass `model`") from error


def _seconds(audio: Audio) -> float:
    return (audio.samples or 0) / audio.sample_rate


def _decoded(tokenizer: "Tokenizer", audio: Audio) -> Product:
    facts = {"model": tokenizer.name, "seconds": _seconds(audio)}
    return Product(audio, lambda: facts | {"sample_rate": audio.sample_rate, "channels": audio.channels})


@dataclass(frozen=True, kw_only=True)
class ConvertJob(TokensJob):
    """Regroups, cuts or arranges tokens. An arrangement is undone in bare ids, unless `arrange`, and else applied."""

    uses_model: ClassVar[bool] = False
    source_layout: str | None = None
    target_layout: str | None = None
    arrange: bool = False
    codes_only: bool = False
    codebooks: int | None = None
    format: str = "tok"

    def run(self, opened: Opened, models: ModelCache, progress: Progress) -> Product:
        tokens = self._part(_with_fields(self._regrouped(opened), opened.clip), opened)
        arrangement = self.arrangement or (Arrangement(axes="tk") if self.axes == "tk" else None)
        is_text = self.format == "txt" and bool(arrangement and arrangement.template)
        if not arrangement or self.format in SHARD_FORMATS or not (opened.content.header or self.arrange or is_text):
            return Product.of(tokens)
        if not is_text and self.format not in ("safetensors", *BARE_FORMATS):
            raise UsageError(
                "this format holds codes as they are; write arranged ids as .npy, .safetensors or .json, "
                "or with a `template` as .txt"
            )
        check_bare(tokens.needs_header, self.codes_only)
        if is_text:
            return Product(Stored(arrangement.to_text(tokens.ids)), lambda: {"shape": list(tokens.ids.shape)})
        ids = arrangement.apply(tokens.ids)
        return Product(Stored(ids), lambda: {"shape": list(ids.shape)})

    def _part(self, tokens: Tokens, opened: Opened) -> Tokens:
        """Return the stretch and the codebooks that are asked for."""
        header = tokens.header
        start, duration = self.stretch(opened.clip, tokens, lambda: header.source.seconds if header else 0)
        if start or duration is not None:
            tokens = tokens.cut(start, duration)
        if self.codebooks is None or (header and self.codebooks == tokens.ids.shape[-2]):
            return tokens
        if not header and not (self.axes or self.arrangement or self.arrange or self.source_layout):
            raise UsageError("a bare array does not say which axis has its codebooks; pass `axes`")
        if header and (entry := named_model(header.model)) and entry.fingerprints and not entry.spec.prefixes_decode:
            raise UsageError(f"{header.model} was not trained to drop codebooks, so it could not decode the result")
        return tokens.leading(self.codebooks)

    def _regrouped(self, opened: Opened) -> Tokens:
        tokens, axes = (Tokens.of(opened.content), "kt") if self.arrange else self.oriented(opened)
        if layout := self.target_layout or self.source_layout:
            return tokens.regroup(layout, source=self.source_layout, axes=axes)
        if axes == "tk" and not tokens.header:
            return Tokens(tokens.ids.swapaxes(-1, -2), None, tokens.scales)
        return tokens


def _with_fields(tokens: Tokens, clip: Clip) -> Tokens:
    """Add the fields of a manifest of token files to those that a file has."""
    if not clip.fields or not tokens.header:
        return tokens
    entry = tokens.header.entry or Entry(clip.id, None, {})
    header = replace(tokens.header, entry=replace(entry, fields=entry.fields | clip.fields))
    return Tokens(tokens.ids, header, tokens.scales)
