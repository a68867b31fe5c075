"""Work on corpora from Python, with the commands' protections. torch is imported only with a model."""

from audiotok.corpus.clip import Clip, Result
from audiotok.corpus.commands import convert, decode, encode, info, pack, roundtrip
from audiotok.corpus.listener import Listener
from audiotok.corpus.sinks.sink import Summary
from audiotok.tokens.settings import EncodeOptions

__all__ = [
    "Clip",
    "EncodeOptions",
    "Listener",
    "Result",
    "Summary",
    "convert",
    "decode",
    "encode",
    "info",
    "pack",
    "roundtrip",
]
