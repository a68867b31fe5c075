"""What a worker does with one clip: listen to the source, or take it through one setting."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple
from weakref import WeakSet

import numpy as np

from audiotok.audio.blocks import Array, remix
from audiotok.audio.channels import CancellationCheck, pick_channel
from audiotok.audio.progress import Progress
from audiotok.audio.stream import Audio
from audiotok.comparison.codecs import Codec, NeuralCodec, Opus, round_trip
from audiotok.comparison.settings import OpusSetting, Setting
from audiotok.comparison.whisper import Whisper, load_whisper
from audiotok.comparison.words import Transcript, word_errors
from audiotok.corpus.clip import Clip
from audiotok.corpus.jobs.job import Job, Opened, Product
from audiotok.corpus.sources.audio import open_audio
from audiotok.corpus.workers.model_cache import ModelCache
from audiotok.quality.scoring import Observer

_WARM: WeakSet[object] = WeakSet()
_NO_AUDIO = Audio(16000, 1, iter(()))  # the product of a job that has only facts


class Known(NamedTuple):
    """What is known of a clip before a job takes it. It travels as the clip's fields."""

    reference: str | None = None
    language: str | None = None
    is_example: bool = False


class Excerpt:
    """Keeps the first piece of a recording and of its decoded version, for the page."""

    def __init__(self, sample_rate: int) -> None:
        self.sample_rate = sample_rate
        self.source = self.decoded = np.zeros(0, np.float32)

    def add(self, source: Array, decoded: Array) -> None:
        if not self.source.size:
            self.source = source.mean(axis=0)
            self.decoded = decoded.mean(axis=0)


@dataclass(frozen=True, kw_only=True)
class _ListeningJob(Job):
    resumes: ClassVar[bool] = False
    whisper: str | None
    channel: int | None

    def batches_on(self, device: str) -> bool:
        return False  # each clip is timed alone

    def open(self, clip: Clip, stack: ExitStack) -> Opened:
        """Return a function that opens the audio as one channel, since it is read more than once."""
        channel = self.channel if clip.channel is None else clip.channel

        def read() -> Audio:
            audio = pick_channel(stack.enter_context(open_audio(clip)), channel)
            blocks = CancellationCheck(audio.sample_rate).run(audio.blocks) if audio.channels > 1 else audio.blocks
            return replace(audio, channels=1, blocks=(remix(block, 1) for block in blocks), digest=None)

        return Opened(clip, read)

    def run(self, opened: Opened, models: ModelCache, progress: Progress) -> Product:
        clip, read, _ = opened
        known = Known(**clip.fields or {})
        facts = self.measure(lambda: progress.follow(clip.name, read()), known, models)
        return Product(_NO_AUDIO, lambda: facts)

    @abstractmethod
    def measure(self, read: Callable[[], Audio], known: Known, models: ModelCache) -> dict[str, Any]: ...

    def _recogniser(self, models: ModelCache) -> Whisper | None:
        if self.whisper is None:
            return None
        if models.threads:  # a worker's share of the cores, also where no model of ours has set it
            import torch

            torch.set_num_threads(models.threads)
        return load_whisper(self.whisper, models.device)


@dataclass(frozen=True, kw_only=True)
class SourceJob(_ListeningJob):
    """Reads a clip to its end and transcribes it, once for all settings."""

    def measure(self, read: Callable[[], Audio], known: Known, models: ModelCache) -> dict[str, Any]:
        audio = read()
        whisper = self._recogniser(models)
        transcript = Transcript(whisper, audio.sample_rate, known.language) if whisper else None
        samples = 0
        for block in audio.blocks:
            samples += block.shape[-1]
            if transcript:
                transcript.add(block, block)
        return {"seconds": samples / audio.sample_rate} | _heard(whisper, transcript, known)


@dataclass(frozen=True, kw_only=True)
class SettingJob(_ListeningJob):
    """Encodes and decodes a clip, and scores and transcribes the result."""

    setting: Setting

    def warm_up(self, clip: Clip, models: ModelCache) -> None:
        self._codec(models)

    def _codec(self, models: ModelCache) -> Codec:
        """Return the codec after a first run, whose arranging of the weights must not count in a clip's time."""
        if isinstance(self.setting, OpusSetting):
            return Opus(self.setting.kbps)
        models.identity(self.setting.model).spec.codebooks(self.setting.codebooks, None)  # before any download
        tokenizer = models.load(self.setting.model)
        if tokenizer not in _WARM:
            silence = np.zeros(tokenizer.spec.hop)
            tokenizer.decode(tokenizer.encode(silence, tokenizer.sample_rate, codebooks=self.setting.codebooks))
            _WARM.add(tokenizer)
        return NeuralCodec(tokenizer, self.setting.codebooks)

    def measure(self, read: Callable[[], Audio], known: Known, models: ModelCache) -> dict[str, Any]:
        codec = self._codec(models)
        rate = read().sample_rate
        whisper = self._recogniser(models)
        transcript = Transcript(whisper, rate, known.language) if whisper else None
        excerpt = Excerpt(rate) if known.is_example else None
        observers: list[Observer] = [each for each in (transcript, excerpt) if each]
        return round_trip(codec, read, observers) | _heard(whisper, transcript, known) | {"excerpt": excerpt}


def _heard(whisper: Whisper | None, transcript: Transcript | None, known: Known) -> dict[str, Any]:
    if not whisper or not transcript:
        return {}
    facts: dict[str, Any] = {"heard": transcript.finish(), "language": transcript.language}
    if known.reference is not None:
        facts["errors"], facts["words"] = word_errors(whisper, known.reference, facts["heard"], transcript.language)
    return facts
