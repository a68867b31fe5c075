"""Learning codebooks, which get no gradient: a k-means start, moving averages, and a restart for unused rows."""

import torch
from torch import Tensor

from audiotok.nn.quantizers import Assignment
from audiotok.nn.stream import State

_DECAY = 0.99
_KMEANS_ITERATIONS = 10
_DEAD_SHARE = 0.2  # of the average row's use


class CodebookLearner:
    def __init__(self, *, fresh: bool) -> None:
        self._fresh = fresh
        self._counts: dict[str, Tensor] = {}  # by the codebook's place in the quantizer: each row's recent use

    @torch.no_grad()
    def update(self, assignments: list[Assignment]) -> None:
        for place, assignment in enumerate(assignments):
            if not len(assignment.codes):
                continue
            key, rows, vectors = f"use/{place}", assignment.codebook.rows(), assignment.vectors.detach()
            if key not in self._counts:
                self._counts[key] = torch.full_like(rows[:, 0], len(vectors) / len(rows))
                if self._fresh:
                    _kmeans(assignment)
                    if place + 1 < len(assignments):
                        return  # later stages start on later batches, from what this one really leaves
                    continue
            counts = self._counts[key] = self._counts[key].to(rows.device)
            chosen, totals = _tally(assignment.codes, vectors, rows)
            sums = (rows * counts[:, None]).lerp_(totals, 1 - _DECAY)
            rows.copy_(sums / counts.lerp_(chosen, 1 - _DECAY)[:, None])
            # The count restarts too, or the next average would undo the move.
            dead = counts < _DEAD_SHARE * counts.mean()
            rows[dead], counts[dead] = _sample(vectors, int(dead.sum())), counts.mean() / 2

    def state(self) -> dict[str, Tensor]:
        return self._counts

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self._counts = {key: tensor.clone() for key, tensor in tensors.items() if key.startswith("use/")}


def _kmeans(assignment: Assignment) -> None:
    rows, vectors = assignment.codebook.rows(), assignment.vectors.detach()
    rows.copy_(_sample(vectors, len(rows)))
    for _ in range(_KMEANS_ITERATIONS):
        chosen, totals = _tally(assignment.codebook.encode(vectors, 1, State()).flatten(), vectors, rows)
        rows.copy_(torch.where(chosen[:, None] > 0, totals / chosen[:, None], rows))


def _tally(codes: Tensor, vectors: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    return codes.bincount(minlength=len(rows)).float(), torch.zeros_like(rows).index_add_(0, codes, vectors)


def _sample(vectors: Tensor, count: int) -> Tensor:
    """Distinct vectors, as far as there are enough."""
    return vectors[torch.randperm(len(vectors))[torch.arange(count) % len(vectors)]]
