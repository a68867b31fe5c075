"""Draw the leads on 60 s from a Markdown page that holds the table of loaded models."""

import argparse
import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

_ROW = re.compile(r"^\| (\S+) \| 60 s \| ([^|]+) \|[^|]*\|[^|]*\| ([\d.]+)x, ([\d.]+)x \| ([\d.]+)% \|", re.MULTILINE)
_SAME_TOKENS = 99  # percent; a peer that gives other tokens does another job


def fastest_peers(page: str) -> dict[str, tuple[float, float]]:
    """For each model, the smallest lead in each direction."""
    leads: dict[str, list[tuple[float, float]]] = {}
    for model, _, encode, decode, same in _ROW.findall(page):
        if float(same) >= _SAME_TOKENS:
            leads.setdefault(model, []).append((float(encode), float(decode)))
    return {model: tuple(np.min(pairs, axis=0)) for model, pairs in leads.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    leads = fastest_peers(options.page.read_text())
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(leads))
    for shift, label, values in zip((-0.2, 0.2), ("encode", "decode"), zip(*leads.values(), strict=True), strict=True):
        axes.bar_label(axes.bar(places + shift, values, 0.4, label=label), fmt="%.1f", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8, label="the peer")
    axes.set_xticks(places, [name.replace("-", "\n", 1) for name in leads], fontsize=8)
    axes.set_title("Times as fast as the fastest peer with the same tokens: 60 s of speech, two CPU cores", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.01, y=0.25)
    axes.legend(ncols=3, frameon=False, loc="upper right", fontsize=9)
    figure.savefig(options.picture, dpi=130)


if __name__ == "__main__":
    main()
