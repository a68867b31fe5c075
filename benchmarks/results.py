"""The measured figures, as a file of JSON lines for each part. A rerun on the same CPU replaces its rows."""

import json
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]

FOLDER = Path(__file__).parents[1] / "docs" / "results"
OURS = "audiotok"
DIRECTIONS = ("encode", "decode")
_KEY_FIELDS = ("model", "length", "contender", "precision", "streams", "command", "job", "lines")


def read(folder: Path, part: str) -> list[Row]:
    path = folder / f"{part}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def record(folder: Path, part: str, row: Row) -> None:
    """Put the row in the place of the one that measured the same thing, or else after its model's others."""
    rows = read(folder, part)
    keys = [_key(each) for each in rows]
    if _key(row) in keys:
        rows[keys.index(_key(row))] = row
    else:
        ends = [place for place, each in enumerate(rows, 1) if each.get("model") == row.get("model")]
        rows.insert(ends[-1] if ends else len(rows), row)
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{part}.draft"
    draft.write_text("".join(json.dumps(each) + "\n" for each in rows))
    draft.replace(folder / f"{part}.jsonl")


def _key(row: Row) -> list[object]:
    return [processor(row), *(row.get(name) for name in _KEY_FIELDS)]


def processor(row: Row) -> str:
    """Return the CPU that a row was measured on. Each keeps rows of its own."""
    return next((part for part in row["run"].split(", ") if "(" in part), "")


def figures(values: Iterable[float]) -> list[float]:
    """Round to four digits, which is more than any timing holds."""
    return [float(f"{value:.4g}") for value in values]


def summary(values: Sequence[float]) -> list[float]:
    """Return the median, and for several values the lowest and the highest."""
    return figures([statistics.median(values), min(values), max(values)] if len(values) > 1 else values)


def as_range(summarised: Sequence[float]) -> str:
    """Spell what `summary` returned."""
    digits = 0 if min(summarised) >= 30 else 1 if min(summarised) >= 3 else 2
    middle, *ends = (f"{each:.{digits}f}" for each in summarised)
    return f"{middle} ({'-'.join(ends)})" if ends else middle
