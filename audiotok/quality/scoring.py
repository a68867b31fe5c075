"""Scoring decoded audio against its source while it is being decoded."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from audiotok.audio.blocks import Array, remix
from audiotok.audio.steps import rechunk
from audiotok.audio.stream import Audio
from audiotok.quality.metrics import PIECE_SECONDS, Scores


class Observer(Protocol):
    """Is shown a recording and its decoded version, piece by piece."""

    def add(self, source: Array, decoded: Array) -> None: ...


class Scoring:
    """Scores and times decoded audio as it is read through `audio`. Both recordings have one rate and length."""

    def __init__(
        self, source: Audio, decoded: Audio, observers: Sequence[Observer] = (), *, speech: bool = True
    ) -> None:
        self.scores = Scores(decoded.sample_rate, speech=speech)
        self.decode_seconds = 0.0
        self.audio = replace(decoded, blocks=self._pieces(source, decoded, [self.scores, *observers]))

    def finish(self) -> dict[str, float | None]:
        """Read what is left of the audio, and return the scores."""
        for _ in self.audio.blocks:
            pass
        return self.scores.result()

    def _pieces(self, original: Audio, decoded: Audio, observers: Sequence[Observer]) -> Iterator[Array]:
        size = PIECE_SECONDS * decoded.sample_rate
        pieces = rechunk(decoded.blocks, size)
        for source in rechunk((remix(block, decoded.channels) for block in original.blocks), size):
            started = time.perf_counter()
            piece = next(pieces)
            self.decode_seconds += time.perf_counter() - started
            for observer in observers:
                observer.add(source, piece)
            yield piece
