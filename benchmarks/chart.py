"""The picture of the leads on 60 s."""

import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.results import DIRECTIONS, OURS, Row
from benchmarks.tables import fastest_peers

_SECONDS = 60


def leads(rows: list[Row]) -> dict[str, list[float]]:
    """Return each model's lead in each direction, where its peers run that same model."""
    charted = (row for row in rows if row["contender"] == OURS and row["length"] == _SECONDS)
    peers = {ours["model"]: fastest_peers(ours, rows) for ours in charted}
    return {
        model: [peer["lead"][way] for way, peer in enumerate(pair)]
        for model, pair in peers.items()
        if pair and "same_tokens" in pair[0]
    }


def draw(rows: list[Row], picture: Path) -> None:
    """Save the chart. Its description holds its figures, so that a stale one can be told."""
    bars = leads(rows)
    figure = Figure(figsize=(max(9, 0.65 * len(bars)), 3.2), layout="constrained")
    axes = figure.subplots()
    places = np.arange(len(bars))
    for shift, label, values in zip((-0.2, 0.2), DIRECTIONS, zip(*bars.values(), strict=True), strict=True):
        axes.bar_label(axes.bar(places + shift, values, 0.4, label=label), fmt="%.1f", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8, label="the peer")
    axes.set_xticks(places, [name.replace("-", "\n", 1) for name in bars], fontsize=8)
    axes.set_title(f"Times as fast as the fastest peer: {_SECONDS} s of speech, two CPU cores", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.01, y=0.25)
    axes.legend(ncols=3, frameon=False, loc="upper right", fontsize=9)
    figure.savefig(picture, dpi=130, metadata={"Description": json.dumps(bars)})
