"""One module for each family of codecs: its config, and its networks as lists of shared layers."""

from importlib import import_module

from audiotok.families.family import Family
from audiotok.families.marks import MARKS

FAMILIES: tuple[Family, ...]  # asking for it imports them all


def family_named(name: str) -> Family:
    """Import one family, and no other."""
    return import_module(f"audiotok.families.{name.replace('-', '_')}").FAMILY


def __getattr__(name: str) -> tuple[Family, ...]:
    if name != "FAMILIES":
        raise AttributeError(f"module 'audiotok.families' has no attribute {name!r}")
    return tuple(map(family_named, MARKS))
