"""Each part's results as a Markdown table. Rows are compared only within a run, since a machine's speed drifts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from benchmarks.results import DIRECTIONS, OURS, Row, as_range, processor

Cells = Iterator[Sequence[str]]  # the first are the headings

HEADLINE_SECONDS = 10
_RUNTIMES = ("ONNX Runtime", "OpenVINO")


def table(part: str, rows: list[Row]) -> str:
    """Return a table for each CPU that has rows."""
    if not rows:
        return "Not measured yet."
    processors = sorted(set(map(processor, rows)))
    if len(processors) > 1:
        each = (f"On {name}:\n\n{table(part, [row for row in rows if processor(row) == name])}" for name in processors)
        return "\n\n".join(each)
    return _markdown(*_LAYOUTS.get(part, _as_recorded)(rows))


def _markdown(headings: Sequence[str], *body: Sequence[str]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *body)]
    return "\n".join([lines[0], "|" + "---|" * len(headings), *lines[1:]])


def fastest_peers(ours: Row, rows: list[Row]) -> list[Row]:
    """Return, for each direction, the peer over which our lead was smallest. There may have been none."""
    peers = [row for row in _beside(ours, rows, "model", "length") if "lead" in row]
    return [min(peers, key=lambda row: row["lead"][way]) for way in range(len(DIRECTIONS)) if peers]


def _beside(row: Row, rows: list[Row], *fields: str) -> list[Row]:
    return [other for other in rows if all(other[name] == row[name] for name in ("run", *fields))]


def _listed(values: Iterable[float], form: str) -> str:
    return ", ".join(map(form.format, values))


def _optional(row: Row, field: str, form: str) -> str:
    return form.format(row[field]) if field in row else ""


def _speeds(rows: Sequence[Row]) -> str:
    """Spell the first row's speed of encoding, and the second's of decoding."""
    return ", ".join(as_range(row[way][:1]) for row, way in zip(rows, DIRECTIONS, strict=False) if way in row)


def _warm(rows: list[Row]) -> Cells:
    yield "model", "audio", OURS, "fastest peer", "its speed", "lead", "share of peak", "same tokens", "peak MB"
    models = list(dict.fromkeys(row["model"] for row in rows))
    our_rows = (row for row in rows if row["contender"] == OURS)
    for ours in sorted(our_rows, key=lambda row: (models.index(row["model"]), row["length"])):
        peers = fastest_peers(ours, rows)
        distinct = list({peer["contender"]: peer for peer in peers}.values())
        yield (
            ours["model"],
            f"{ours['length']:g} s",
            _speeds([ours, ours]),
            ", ".join(peer["contender"] for peer in distinct),
            _speeds(peers),
            _listed((peer["lead"][way] for way, peer in enumerate(peers)), "{:.1f}x"),
            f"{_listed(ours['share_of_peak'], '{:.0%}')} of {ours['peak_gflops']:.0f}",
            _optional(peers[0], "same_tokens", "{:.2%}") if peers else "",
            " / ".join(f"{row['megabytes']:.0f}" for row in (ours, *distinct)),
        )


def beside_runtimes(rows: list[Row]) -> list[Row]:
    """Return our rows for the headline length beside ONNX Runtime or OpenVINO, on the CPU that has the most of them."""
    ours = (row for row in rows if row["contender"] == OURS and row["length"] == HEADLINE_SECONDS)
    by_processor = defaultdict(list)
    for row in ours:
        if any(peer["contender"] in _RUNTIMES for peer in _beside(row, rows, "model", "length")):
            by_processor[processor(row)].append(row)
    return max(by_processor.values(), key=len, default=[])


def summary(rows: list[Row]) -> str:
    """Return the leads over each kind of peer, from the results of the part `warm`."""
    kinds = [[row for row in rows if (row["contender"] in _RUNTIMES) == compiled] for compiled in (False, True)]
    body = []
    for ours in beside_runtimes(rows):
        leads = (
            _listed((peer["lead"][way] for way, peer in enumerate(fastest_peers(ours, kind))), "{:.1f}x")
            for kind in kinds
        )
        body.append((ours["model"], _speeds([ours, ours]), *leads))
    return _markdown(("model", "times real time", "lead over torch", "over ONNX Runtime and OpenVINO"), *body)


def _streams(rows: list[Row]) -> Cells:
    yield "model", "frame", "contender", *DIRECTIONS, "lead"
    for row in rows:
        times = (_listed(row.get(way, ()), "{:.1f}") for way in DIRECTIONS)
        yield row["model"], f"{row['frame']:.1f}", row["contender"], *times, _listed(row.get("lead", ()), "{:.1f}x")


def _many_streams(rows: list[Row]) -> Cells:
    yield "model", "precision", "contender", "streams", *DIRECTIONS, "most in real time"
    for row in rows:
        times = (_listed(row[way], "{:.1f}") for way in DIRECTIONS)
        yield row["model"], row["precision"], row["contender"], str(row["streams"]), *times, _listed(row["most"], "{}")


def _precision(rows: list[Row]) -> Cells:
    effects = {"same_tokens": "{:.2%}", "same_first_codebook": "{:.2%}", "noise_db": "{:.0f}"}
    yield "model", "contender", "speed", "gain", "same tokens", "in the first codebook", "decoder's noise, dB"
    for row in rows:
        measured = (_optional(row, field, form) for field, form in effects.items())
        yield row["model"], row["contender"], _speeds([row, row]), _listed(row["gain"], "{:.1f}x"), *measured


def _commands(rows: list[Row]) -> Cells:
    yield "model", "command", "seconds", "peak MB"
    for row in rows:
        yield row["model"], row["command"], as_range(row["seconds"]), f"{row['megabytes']:.0f}"


def _as_recorded(rows: list[Row]) -> Cells:
    """Lay out a part whose rows are cells of text already."""
    headings = [name for name in rows[0] if name != "run"]
    yield headings
    yield from ([row.get(name, "") for name in headings] for row in rows)


_LAYOUTS: dict[str, Callable[[list[Row]], Cells]] = {
    "warm": _warm,
    "streams": _streams,
    "many-streams": _many_streams,
    "precision": _precision,
    "commands": _commands,
}
