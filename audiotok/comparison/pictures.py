"""The page's pictures: quality against rate, and spectrograms."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from audiotok.audio.blocks import Array
from audiotok.comparison.rows import Row
from audiotok.quality.metrics import log_mel

_RANGE_DB = 80
_SCORES = {
    "pesq": ("PESQ, higher is better", 1),
    "stoi": ("STOI, higher is better", 1),
    "wer": ("word error in %, lower is better", 100),
}
_LAST_RESORT = {"mel_distance": ("mel distance, lower is better", 1)}
_RATES = {"tokens_per_second": ("tokens a second", 1.0), "bitrate": ("kbit/s", 1e-3)}
_MARKERS = "osD^vPX"
# Text stays text, for the browser's fonts, and a name with $ in it is no formula.
_STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "text.usetex": False, "font.size": 11}


def spectrograms(waveforms: Sequence[Array], sample_rate: int) -> list[bytes]:
    """Return a PNG for each version of a clip, all on the colour scale of the first."""
    from matplotlib.image import imsave

    pictures = [20 * log_mel(waveform, sample_rate).T for waveform in waveforms]
    top = max(float(pictures[0].max()), -20)  # so that silence is black
    files = [io.BytesIO() for _ in pictures]
    for file, picture in zip(files, pictures, strict=True):
        imsave(file, picture, vmin=top - _RANGE_DB, vmax=top, cmap="magma", origin="lower")
    return [file.getvalue() for file in files]


def quality_plot(rows: Sequence[Row], name: Callable[[str], str]) -> bytes:
    """Return an SVG of each score against tokens a second, and against bitrate, with the intervals as bars."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    scores = {key: value for key, value in _SCORES.items() if _any_has(rows, key)} or _LAST_RESORT
    rates = {key: value for key, value in _RATES.items() if _any_has(rows, key)}
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(12, 3.1 * len(rates) + 0.3 * (1 + len(rows) // 4)), layout="constrained")
        grid = figure.subplots(len(rates), len(scores), squeeze=False, gridspec_kw={"hspace": 0.1})
        for line, (rate, (x_title, x_scale)) in zip(grid, rates.items(), strict=True):
            for axes, (score, (y_title, y_scale)) in zip(line, scores.items(), strict=True):
                marks = [_mark(axes, row, index, (rate, x_scale), (score, y_scale)) for index, row in enumerate(rows)]
                _label(axes, x_title, y_title, [x_scale * getattr(row, rate) for row in rows if getattr(row, rate)])
        labels = [name(row.model) for row in rows]
        figure.legend(marks, labels, loc="outside upper center", ncols=min(len(rows), 5), frameon=False)
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def _any_has(rows: Sequence[Row], name: str) -> bool:
    return any(getattr(row, name) is not None for row in rows)


def _mark(axes: Any, row: Row, index: int, rate: tuple[str, float], score: tuple[str, float]) -> Any:
    """Draw one setting, and return its sign for the legend. Opus has no tokens, so against those it is a level line."""
    colour = f"C{index % 10}"
    marker = _MARKERS[index % len(_MARKERS)]
    (sign,) = axes.plot([], [], marker, color=colour, fillstyle="none", markersize=9, markeredgewidth=2)
    x = getattr(row, rate[0])
    y = getattr(row, score[0])
    if y is not None and x is None:
        axes.axhline(score[1] * y, color=colour, linestyle="--", linewidth=1)
    elif y is not None:
        sign.set_data([rate[1] * x], [score[1] * y])
        axes.vlines(rate[1] * x, *np.multiply(score[1], row.intervals.get(score[0]) or (y, y)), color=colour)
    return sign


def _label(axes: Any, x_title: str, y_title: str, rates: list[float]) -> None:
    from matplotlib.ticker import LogLocator, NullLocator

    axes.set(xscale="log", xlabel=x_title, title=y_title, xlim=(min(rates) / 1.7, max(rates) * 1.7))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.25)
