"""How much a corpus of tokens holds, and how it uses each codebook."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from audiotok.corpus.clip import Result, token_space
from audiotok.corpus.listener import Listener
from audiotok.corpus.sinks.sink import known_failure
from audiotok.corpus.sources.source import Source
from audiotok.corpus.sources.tokens import read_tokens
from audiotok.corpus.workers.task import Attempt, Task
from audiotok.tokens.tokens import Tokens

_DENSE_CODES = 1 << 20  # larger codebooks are counted sparsely


class CodebookStats:
    """Counts the codes of tokens with one header's vocabulary and layout."""

    def __init__(self, first: Tokens) -> None:
        assert first.header
        self._header = first.header
        sizes = first.header.codebook_sizes
        self._dense = np.zeros(sum(sizes), np.int64) if sum(sizes) <= _DENSE_CODES else None
        self._starts = np.cumsum([0, *sizes[:-1]]) if self._dense is not None else np.zeros(0, int)
        self._sparse: list[Counter[int]] = [Counter() for _ in sizes]
        self._clips = self._frames = self._tokens = 0
        self._seconds = 0.0

    def add(self, tokens: Tokens) -> None:
        assert tokens.header
        codes = tokens.ids
        self._clips += 1
        self._seconds += tokens.header.source.seconds
        self._frames += codes.shape[-1]
        self._tokens += codes.size
        if self._dense is not None:
            np.add.at(self._dense, (codes + self._starts[:, None]).ravel(), 1)
        else:
            for row, counter in enumerate(self._sparse):
                counter.update(codes[..., row, :].ravel().tolist())

    def facts(self) -> dict[str, Any]:
        header = self._header
        if self._dense is not None:
            counts = [each[each > 0] for each in np.split(self._dense, self._starts[1:])]
        else:
            counts = [np.array(list(counter.values())) for counter in self._sparse]
        codebooks = [
            {
                "size": size,
                "used": len(seen),
                "use": len(seen) / size,
                "entropy": float((seen * np.log2(seen.sum() / seen)).sum() / seen.sum()),
            }
            for size, seen in zip(header.codebook_sizes, counts, strict=True)
        ]
        totals = {"clips": self._clips, "seconds": self._seconds, "hours": self._seconds / 3600}
        identity = {"model": header.model, "vocabulary": header.vocabulary, "fsq": header.fsq}
        return {**identity, **totals, "frames": self._frames, "tokens": self._tokens, "codebooks": codebooks}


def _readable(source: Source, listener: Listener, failures: list[Result]) -> Iterator[Tokens]:
    """Yield the tokens of each clip that can be read, and add the others to `failures`."""
    listener.progress.start("counting", None if source.containers else source.listing.count, "files")
    for clip in source.clips():
        attempt = Attempt(Task(clip))
        attempt.result = known_failure(clip)
        if not attempt.result:
            with attempt.step():
                tokens = Tokens.of(Tokens.of(read_tokens(clip)).stored())
        if attempt.result:
            failures.append(listener.tell(attempt.result))
        else:
            yield tokens
        listener.progress.advance(1, "files")


def corpus_stats(source: Source, listener: Listener) -> dict[str, Any]:
    """Return a corpus's totals, and a group for each vocabulary and layout."""
    failures: list[Result] = []
    groups: dict[str, CodebookStats] = {}
    bare_arrays = bare_tokens = 0
    for tokens in _readable(source, listener, failures):
        if tokens.header:
            space = token_space(tokens)
            (groups.get(space) or groups.setdefault(space, CodebookStats(tokens))).add(tokens)
        else:
            bare_arrays += 1
            bare_tokens += tokens.ids.size
    facts = [group.facts() for group in groups.values()]
    totals = {name: sum(each[name] for each in facts) for name in ("clips", "tokens", "seconds", "hours")}
    totals |= {"clips": totals["clips"] + bare_arrays, "tokens": totals["tokens"] + bare_tokens}
    return {**totals, "bare_arrays": bare_arrays, "groups": facts, "failures": [each.to_json() for each in failures]}
