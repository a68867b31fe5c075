"""Means over clips with their 95% confidence intervals, in constant memory."""

import math
from statistics import NormalDist

import numpy as np

Interval = tuple[float, float]

_CONFIDENCE = 0.95
_MAX_DEGREES = 10_000  # beyond it, Student's distribution is the normal one to four digits


class Mean:
    """A sum of amounts over a sum of weights, such as errors over words. With weights of 1 it is the plain mean."""

    def __init__(self, lowest: float = -math.inf, highest: float = math.inf) -> None:
        self._bounds = lowest, highest
        self._moments = np.zeros((3, 3))

    def add(self, amount: float, weight: float = 1) -> None:
        terms = np.array([1, amount, weight], float)
        self._moments += np.outer(terms, terms)

    @property
    def value(self) -> float | None:
        _, amount, weight = self._moments[0]
        return float(amount / weight) if weight else None

    @property
    def interval(self) -> Interval | None:
        """Student's interval, with each clip as one draw. A single clip has none."""
        clips, _, weight = self._moments[0]
        if (mean := self.value) is None or clips < 2:
            return None
        residual = np.array([0, 1, -mean])
        squares = max(0, residual @ self._moments @ residual)
        margin = float(_student_quantile(int(clips) - 1) * math.sqrt(squares * clips / (clips - 1)) / weight)
        lowest, highest = self._bounds
        return max(mean - margin, min(mean, lowest)), min(mean + margin, max(mean, highest))


class ErrorRate(Mean):
    """Errors over words. Insertions can take it above 1."""

    def __init__(self) -> None:
        super().__init__(lowest=0)

    @property
    def interval(self) -> Interval | None:
        """At least Wilson's interval for as many words, since a few clips with no error show no spread."""
        if (over_clips := super().interval) is None:
            return None
        _, errors, words = self._moments[0]
        if errors > words:
            return over_clips
        z = NormalDist().inv_cdf((1 + _CONFIDENCE) / 2)
        centre = (errors + z**2 / 2) / (words + z**2)
        margin = z * math.sqrt(errors * (1 - errors / words) + z**2 / 4) / (words + z**2)
        return min(over_clips[0], max(0.0, float(centre - margin))), max(over_clips[1], float(centre + margin))


def _student_quantile(degrees: int) -> float:
    """Integrate the density, which for t = sqrt(degrees) tan(angle) is a power of the angle's cosine."""
    degrees = min(degrees, _MAX_DEGREES)
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(_CONFIDENCE * mass[-1], mass, edges[1:]))
