"""What one run of the benchmarks measures, and on what."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cases import CASES
from benchmarks.contender import Case, Peer


@dataclass(frozen=True, kw_only=True)
class Setting:
    folder: Path  # for scratch files
    audio: Path
    models: list[str]
    peers: list[str] | None  # how their names start; None takes them all
    streams: list[int]
    seconds: list[float]
    minutes: list[int]
    clips: int
    files: int
    lines: int
    repeats: int

    def takes(self, peer: str) -> bool:
        return self.peers is None or any(peer.lower().startswith(name.lower()) for name in self.peers)

    def chosen(self, peers: dict[str, Peer]) -> dict[str, Peer]:
        return {who: peer for who, peer in peers.items() if self.takes(who)}

    def cases(self, wanted: Callable[[Case], object] = bool) -> Iterator[tuple[str, Case, str]]:
        """Each with its name, and what `--model` takes for it."""
        for name in self.models:
            if wanted(case := CASES[name]):
                folder = self.folder / name
                yield name, case, str(folder) if folder.exists() else case.checkpoint(folder)
