"""Word error: what Whisper hears in a recording of any length, against a reference."""

import unicodedata

import numpy as np

from audiotok.audio.blocks import Array
from audiotok.audio.steps import Held, Resample
from audiotok.comparison.whisper import WHISPER_RATE, WINDOW_SECONDS, Whisper

_WINDOW = WINDOW_SECONDS * WHISPER_RATE
_EARLIEST_CUT = 20 * WHISPER_RATE
_SHORTEST_REST = 5 * WHISPER_RATE  # or the last window might hold only the room's noise
_PAUSE = WHISPER_RATE // 5
_SILENCE = 1e-4  # Whisper makes up words for a window that is silent throughout
_WITHOUT_SPACES = ("bo", "ja", "km", "lo", "my", "th", "yue", "zh")


class Transcript:
    """Transcribes decoded audio as it comes, in windows that end where the source is quietest.

    Every version of a clip is thus cut at the same places. Without a `language`, the source's first sound tells it.
    """

    def __init__(self, whisper: Whisper, sample_rate: int, language: str | None = None) -> None:
        self.language = language
        self._whisper = whisper
        self._resample = Resample(sample_rate, WHISPER_RATE)
        self._held = Held()
        self._texts: list[str] = []

    def add(self, source: Array, decoded: Array) -> None:
        for block in self._resample.push(np.stack([source.mean(axis=0), decoded.mean(axis=0)])):
            self._hold(block)

    def finish(self) -> str:
        for block in self._resample.flush():
            self._hold(block)
        if self._held.length > _WINDOW:
            self._cut()
        if self._held.length:
            self._hear(self._held.take(self._held.length))
        return " ".join(filter(None, self._texts))

    def _hold(self, block: Array) -> None:
        self._held.add(block)
        while self._held.length >= _WINDOW + _SHORTEST_REST:
            self._cut()

    def _cut(self) -> None:
        latest = min(_WINDOW, self._held.length - _SHORTEST_REST) // _PAUSE * _PAUSE
        end = self._held.take(latest, advance=0)[0, _EARLIEST_CUT:]
        quietest = int(np.square(end).reshape(-1, _PAUSE).sum(axis=1).argmin())
        self._hear(self._held.take(_EARLIEST_CUT + quietest * _PAUSE + _PAUSE // 2))

    def _hear(self, window: Array) -> None:
        source, decoded = window
        if np.abs(source).max() > _SILENCE:
            self.language = self.language or self._whisper.language_of(source)
            self._texts.append(self._whisper.transcribe(decoded, self.language))


def word_errors(whisper: Whisper, reference: str, heard: str, language: str | None) -> tuple[int, int]:
    """Return the words that were changed, dropped or added, and the number of words in the reference."""
    import jiwer

    expected, found = (_words(whisper, text, language) for text in (reference, heard))
    if not expected:
        return len(found), 0
    edits = jiwer.process_words(" ".join(expected), " ".join(found))
    return edits.substitutions + edits.deletions + edits.insertions, len(expected)


def _words(whisper: Whisper, text: str, language: str | None) -> list[str]:
    """Drop case and punctuation. Beyond English, Whisper's own rule would cut Indic words at each vowel."""
    if language == "en":
        return whisper.normalise_english(text).split()
    folded = unicodedata.normalize("NFKC", text).casefold()
    words = "".join(" " if unicodedata.category(char)[0] in "PS" else char for char in folded).split()
    return list("".join(words)) if language in _WITHOUT_SPACES else words
