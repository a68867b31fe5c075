"""Turn audio into discrete tokens and back."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from audiotok.core.errors import AudiotokError, UsageError

if TYPE_CHECKING:
    from audiotok.core.arrangement import Arrangement
    from audiotok.core.tokens import Tokens
    from audiotok.tokenizer import Tokenizer

__version__ = "0.1.0"
__all__ = ["Arrangement", "AudiotokError", "Tokenizer", "Tokens", "UsageError"]

# Imported on first use, so that `audiotok --help` pays for neither numpy nor torch.
_LAZY = {
    "Arrangement": "audiotok.core.arrangement",
    "Tokenizer": "audiotok.tokenizer",
    "Tokens": "audiotok.core.tokens",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'audiotok' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
