"""What `roundtrip` does to one file: encode, decode, and score the result against the source."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar
from weakref import WeakSet

import numpy as np

from audiotok.audio.channels import pick_channel
from audiotok.audio.progress import Progress
from audiotok.corpus.clip import Clip, Result, token_facts
from audiotok.corpus.jobs.encode import EncodeJob
from audiotok.corpus.jobs.job import Opened, Product
from audiotok.corpus.jobs.tokens import warm_decoder
from audiotok.corpus.sources.audio import open_audio
from audiotok.corpus.workers.model_cache import ModelCache
from audiotok.quality.metrics import codebook_use
from audiotok.quality.plot import Picture
from audiotok.quality.scoring import Scoring
from audiotok.system.files import Output, copy_pipe, is_stream, open_input
from audiotok.system.signals import cleanup

AVERAGED = ("bitrate", "encode_speed", "decode_speed", "mel_distance", "si_sdr", "pesq", "stoi", "codebook_use")

_WARM: WeakSet[object] = WeakSet()


@dataclass(frozen=True, kw_only=True)
class RoundtripJob(EncodeJob):
    """Encodes and decodes a clip, timing both, and scores the result against the source."""

    resumes: ClassVar[bool] = False
    proves_by_header: ClassVar[bool] = False
    plot: Output | None = None
    unquantized: bool = False

    def batches_on(self, device: str) -> bool:
        return False  # each file is timed alone

    def warm_up(self, clip: Clip, models: ModelCache) -> None:
        """Run both halves once, also before a single file, whose speeds would otherwise count arranging the weights."""
        if (tokenizer := models.load(self.model)) not in _WARM:
            super().warm_up(clip, models)
            warm_decoder(tokenizer)
            _WARM.add(tokenizer)

    def open(self, clip: Clip, stack: ExitStack) -> Opened:
        """Return a function that opens the audio, which is read more than once, and while the clock runs."""
        source = clip._replace(source=stack.enter_context(rereadable(clip.source)))
        return Opened(clip, lambda warn: stack.enter_context(open_audio(source, clip.name, warn=warn)))

    def run(self, opened: Opened, models: ModelCache, progress: Progress) -> Product:
        clip, read, _ = opened
        channel = self.options_for(clip).channel
        original = pick_channel(read(warn=False), channel)
        self.settings(models)
        self.warm_up(clip, models)
        tokenizer = models.load(self.model)
        started = time.perf_counter()
        (tokens,) = self.encode([(clip, progress.follow(f"encoding {clip.name}", read(warn=True)))], models)
        encode_seconds = time.perf_counter() - started
        if unquantized := self.unquantized or tokenizer.spec.bypasses_quantizer:
            decoded = tokenizer.bypass_quantizer(pick_channel(read(warn=False), channel), tokens)
        else:
            decoded = tokenizer.decode_audio(tokens)
        picture = Picture(decoded.sample_rate, decoded.samples or 1) if self.plot else None
        scoring = Scoring(original, decoded, [picture] if picture else [])
        setup = {
            "device": str(tokenizer.device),
            "kernels": tokenizer.kernels,
            "precision": self.precision,
            "unquantized": unquantized,
        }

        def facts() -> dict[str, Any]:
            if self.plot and picture:
                self.plot.write(picture.png(tokens))
            assert tokens.header
            seconds = tokens.header.source.seconds
            use = codebook_use(tokens.ids, tokens.header.codebook_sizes)
            speeds = {"encode_speed": seconds / encode_seconds, "decode_speed": seconds / scoring.decode_seconds}
            quality = {**scoring.scores.result(), "codebook_use": float(np.mean(use)), "use_by_codebook": use}
            return token_facts(tokens) | setup | speeds | quality

        return Product(progress.follow(f"decoding {clip.name}", scoring.audio), facts)


@contextmanager
def rereadable(source: str) -> Iterator[str]:
    """Return a path that can be read twice. A pipe goes to a temporary file first."""
    if not is_stream(source):
        yield source
        return
    folder = tempfile.mkdtemp(prefix="audiotok-")
    with cleanup(lambda: shutil.rmtree(folder)):
        with open_input(source) as pipe, open(f"{folder}/input", "wb") as copy:
            copy_pipe(pipe, copy)
        yield copy.name


def means(results: list[Result]) -> dict[str, Any]:
    """Average each score over the files that have it."""
    facts = [result.facts for result in results if result.facts]
    columns = {name: [each[name] for each in facts if each[name] is not None] for name in AVERAGED}
    averages = {name: float(np.mean(values)) if values else None for name, values in columns.items()}
    return {"files": len(facts), "seconds": sum(each["seconds"] for each in facts), **averages}
