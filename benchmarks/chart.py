"""The picture of the leads over the fastest peer, for the models that have met ONNX Runtime or OpenVINO."""

import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.results import DIRECTIONS, Row
from benchmarks.tables import HEADLINE_SECONDS, beside_runtimes, fastest_peers

_BEHIND_LABELS = {"facecolor": "white", "linewidth": 0, "pad": 0.5}  # or the peer's line would cross them


def leads(rows: list[Row]) -> dict[str, list[float]]:
    """Return each model's lead in each direction."""
    return {
        ours["model"]: [peer["lead"][way] for way, peer in enumerate(fastest_peers(ours, rows))]
        for ours in beside_runtimes(rows)
    }


def draw(rows: list[Row], picture: Path) -> None:
    """Save the chart. Its description holds its figures, so that a stale one can be told."""
    bars = leads(rows)
    figure = Figure(figsize=(max(9, 0.65 * len(bars)), 3.2), layout="constrained")
    axes = figure.subplots()
    places = np.arange(len(bars))
    for shift, label, values in zip((-0.2, 0.2), DIRECTIONS, zip(*bars.values(), strict=True), strict=True):
        axes.bar_label(
            axes.bar(places + shift, values, 0.4, label=label), fmt="%.1f", fontsize=8, padding=2, bbox=_BEHIND_LABELS
        )
    axes.axhline(1, color="black", linewidth=0.8, label="the peer")
    axes.set_xticks(places, [name.replace("-", "\n", 1) for name in bars], fontsize=8)
    axes.set_title(
        f"Lead over the fastest of torch, ONNX Runtime and OpenVINO: {HEADLINE_SECONDS} s of speech, two cores",
        fontsize=10,
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.01, y=0.25)
    axes.legend(ncols=3, frameon=False, loc="upper right", fontsize=9)
    figure.savefig(picture, dpi=130, metadata={"Description": json.dumps(bars)})
