"""A comparison's results: one row for each setting, and how a table shows them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from audiotok.quality.means import ErrorRate, Interval, Mean

_ABSENT = "-"


@dataclass(frozen=True, kw_only=True)
class Row:
    """One setting's means over the clips that it coded. What was not measured is None."""

    model: str  # the setting, as it was given
    codebooks: int | None = None
    bitrate: float | None = None  # bit/s
    tokens_per_second: float | None = None
    encode_speed: float | None = None  # times real time
    decode_speed: float | None = None
    pesq: float | None = None
    stoi: float | None = None
    wer: float | None = None  # a share, not a percentage
    mel_distance: float | None = None
    si_sdr: float | None = None
    intervals: dict[str, Interval | None] = field(default_factory=dict)  # 95%, by the name of the mean
    clips: int = 0
    seconds: float = 0.0
    failed: int = 0  # clips, those that could not be read included
    error: str | None = None  # why the setting has no figures


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """What `compare` found. `source` counts the clips, and has Whisper's error on those that have transcripts."""

    rows: list[Row]
    source: Row
    whisper: str | None  # None where word error was not measured
    transcripts: int  # the clips whose reference is the corpus's own text
    page: str | None = None

    @property
    def is_complete(self) -> bool:
        """Whether every setting coded every clip."""
        return not any(row.error or row.failed for row in self.rows)

    def to_json(self) -> list[dict[str, Any]]:
        shared = {"whisper": self.whisper, "transcripts": self.transcripts, "source_wer": self.source.wer}
        return [asdict(row) | shared for row in self.rows]

    def table(self, name: Callable[[str], str] = str) -> list[list[tuple[str, str]]]:
        """Return a heading and the rows. Each cell is a figure, and its interval or nothing."""
        rows = [self.source, *self.rows] if self.source.wer is not None else self.rows
        heading = [(title, "") for title in ("setting", *_COLUMNS, "clips")]
        return [heading, *([(name(row.model), ""), *_cells(row)] for row in rows)]

    def notes(self, name: Callable[[str], str] = str) -> list[str]:
        """Return what a reader must know of the table, in sentences."""
        clips = self.source.clips
        notes = ["Ranges are 95% confidence intervals over clips." if clips > 1 else "One clip gives no interval."]
        if self.whisper:
            reference = "the corpus's transcripts" if self.transcripts else "what it hears in the source"
            if 0 < self.transcripts < clips:
                reference += f" for {self.transcripts} of {clips} clips, and otherwise what it hears in the source"
            notes.append(f"WER is the word error rate of {name(self.whisper)}, against {reference}.")
        return notes


# Each heading, with its field, that field's scale and format, and whether its interval is shown.
_COLUMNS = {
    "kbit/s": ("bitrate", 1e-3, ".3g", False),
    "tokens/s": ("tokens_per_second", 1, ".5g", False),
    "encode": ("encode_speed", 1, ".1f", False),
    "decode": ("decode_speed", 1, ".1f", False),
    "PESQ": ("pesq", 1, ".2f", True),
    "STOI": ("stoi", 1, ".3f", True),
    "WER %": ("wer", 100, ".1f", True),
}


def _cells(row: Row) -> list[tuple[str, str]]:
    cells = []
    for name, scale, form, has_interval in _COLUMNS.values():
        value = getattr(row, name)
        unit = "x" if name.endswith("speed") else ""
        interval = row.intervals.get(name) if has_interval else None
        figure = _ABSENT if value is None else f"{scale * value:{form}}{unit}"
        cells.append((figure, "-".join(format(scale * end, form) for end in interval or ())))
    clips = f"{row.clips} of {row.clips + row.failed}" if row.failed else str(row.clips)
    return [*cells, ("failed" if row.error else clips, "")]


class Tally:
    """Gathers the facts of a setting's clips into its row."""

    def __init__(self) -> None:
        self.clips = 0
        self.failed = 0
        self._seconds = 0.0
        self._codebooks: int | None = None
        self._rates: defaultdict[str, Mean] = defaultdict(Mean)
        self._means = {
            "encode_speed": Mean(0),
            "decode_speed": Mean(0),
            "pesq": Mean(1, 4.644),
            "stoi": Mean(0, 1),
            "wer": ErrorRate(),
            "mel_distance": Mean(0),
            "si_sdr": Mean(),
        }

    def add(self, facts: dict[str, Any]) -> None:
        self.clips += 1
        self._seconds += facts["seconds"]
        self._codebooks = facts.get("codebooks")
        for name in ("bitrate", "tokens_per_second"):
            if facts.get(name) is not None:
                self._rates[name].add(facts[name])
        for name in ("pesq", "stoi", "mel_distance", "si_sdr"):
            if facts.get(name) is not None:
                self._means[name].add(facts[name])
        for half in ("encode", "decode"):
            if f"{half}_seconds" in facts:
                self._means[f"{half}_speed"].add(facts["seconds"], facts[f"{half}_seconds"])
        if facts.get("words"):
            self._means["wer"].add(facts["errors"], facts["words"])

    def row(self, model: str) -> Row:
        values: dict[str, Any] = {name: mean.value for name, mean in (self._rates | self._means).items()}
        return Row(
            model=model,
            codebooks=self._codebooks,
            intervals={name: mean.interval for name, mean in self._means.items()},
            clips=self.clips,
            seconds=self._seconds,
            failed=self.failed,
            **values,
        )
