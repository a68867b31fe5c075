"""Ids in text: a frame on each line, or tokens under a template."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from audiotok.errors import AudiotokError
from audiotok.limits import MAX_LINE_CHARACTERS

_NOT_NUMBERS = re.compile(r"[^0-9\s,\[\]-]")
_SEPARATORS = re.compile(r"[\s,]+")


def parse_line(line: str) -> Any:
    """Return the JSON value of a line, or the list of the numbers on it."""
    line = line.strip().removesuffix(",")
    try:
        return json.loads(line if line.startswith(("[", "{")) else f"[{_SEPARATORS.sub(',', line)}]")
    except (ValueError, RecursionError) as error:
        raise AudiotokError(f"is not a list of ids, such as [12, 7, 301]: {line[:40]!r}") from error


def is_numbers(text: str) -> bool:
    """Whether the text holds nothing but numbers and what may stand between them."""
    return not _NOT_NUMBERS.search(text)


def lines_or_text(parts: Iterable[bytes], *, may_be_text: bool) -> Iterator[list[Any]]:
    """Yield for each part the values of the lines that it ends or, if the first line is not numbers, its text."""
    texts = codecs.iterdecode(parts, "utf-8-sig", errors="replace")
    held = ""
    number = 0
    for text in chain(texts, ["\n"]):
        held += text
        if may_be_text and not is_numbers(held.lstrip().partition("\n")[0]):
            yield from ([each] for each in chain([held], texts))
            return
        if len(held) > MAX_LINE_CHARACTERS:
            raise AudiotokError(f"line {number + 1} is longer than the limit, {MAX_LINE_CHARACTERS} characters")
        if "\n" not in text:
            continue
        *lines, held = held.split("\n")
        values = []
        for line in lines:
            number += 1
            if line.strip():
                may_be_text = False
                try:
                    values.append(parse_line(line))
                except AudiotokError as error:
                    yield values
                    raise AudiotokError(f"line {number} {error}") from error
        yield values
