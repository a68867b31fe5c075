"""One file for each family of codecs: its config, and its networks as lists of shared layers."""

from audiotok.families import compact, mimi

FAMILIES = (compact.FAMILY, mimi.FAMILY)
