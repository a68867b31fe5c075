"""Finding the ids among the entries of a file, an object or a row that another program wrote."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from audiotok.errors import AudiotokError
from audiotok.tokens.template import TextReader

if TYPE_CHECKING:
    from audiotok.tokens.arrangement import Arrangement

# What other programs call their ids, in order of precedence.
ID_NAMES = ("codes", "audio_codes", "tokens", "ids", "input_ids", "sequences", "token_ids", "output_ids")
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Lookup:
    """Says where ids are: under `key` or a usual name, or as text in the form of `template`."""

    key: str | None = None
    template: str | None = None

    @classmethod
    def under(cls, arrangement: "Arrangement | None", key: str | None) -> "Lookup":
        return cls(key, arrangement.template if arrangement else None)

    def has_tokens(self, text: str) -> bool:
        if self.template is None:
            return False
        return TextReader(self.template).finds_any(text)

    def name_in(self, entries: Mapping[str, Any]) -> str | None:
        """Return the name of the entry that holds the ids, if there is one."""
        if self.key is not None:
            return self.key if self.key in entries else None
        usual = [name for name in ID_NAMES if not isinstance(entries.get(name), str | int | float | dict | None)]
        if usual:
            return usual[0]
        texts = [name for name, value in entries.items() if any(map(self.has_tokens, _strings(value)))]
        if len(texts) > 1:
            raise AudiotokError(f"has tokens in {' and in '.join(texts[:_NAMES_SHOWN])}; choose one with `key`")
        return texts[0] if texts else None

    def ids_in(self, entries: Mapping[str, Any]) -> Any:
        """Return the ids or the text. A lone entry needs no usual name."""
        name = self.name_in(entries)
        if name is None and self.key is None and len(entries) == 1:
            (name,) = entries
        if name is None:
            found = ", ".join(list(entries)[:_NAMES_SHOWN]) or "none"
            wanted = self.key or " or ".join(ID_NAMES[:5])
            raise AudiotokError(f"has no entry named {wanted}; choose one with `key` (it has {found})")
        return self.unwrapped(entries[name])

    def unwrapped(self, value: Any) -> Any:
        """Return the text in a server's nested reply, a list of them for several, or any other value as it is."""
        texts = [] if isinstance(value, str) else list(filter(self.has_tokens, _strings(value)))
        return value if not texts else texts[0] if len(texts) == 1 else texts


def _strings(value: Any) -> Iterator[str]:
    """Yield the strings at any depth. A list of numbers is not searched."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            pending += reversed(value.values())
        elif isinstance(value, list) and value and not isinstance(value[0], int | float):
            pending += reversed(value)
