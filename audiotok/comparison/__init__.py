"""Comparing codecs on one corpus: their bitrates, speeds, scores and word errors, and a page to listen to."""

from audiotok.comparison.rows import Comparison, Row
from audiotok.comparison.run import compare

__all__ = ["Comparison", "Row", "compare"]
