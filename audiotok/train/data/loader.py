"""Drawing batches in other processes while a GPU trains."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from audiotok.train.data.batches import Batch, Batches
from audiotok.train.distributed import ProcessGroup

_WORKERS = (2, 12)  # the fewest and the most


@dataclass
class _ByStep(Dataset[Batch]):
    batches: Batches
    seed: int
    rank: int

    def __getitem__(self, step: int) -> Batch:
        return self.batches.draw(np.random.default_rng([self.seed, step, self.rank + 1]))


def drawn_ahead(batches: Batches, seed: int, first_step: int, group: ProcessGroup) -> Iterator[Batch]:
    """Return this process's batches from `first_step` on. A CPU has no core to spare, and draws each as it is due."""
    on_cuda = group.device.type == "cuda"
    workers = int(np.clip(torch.get_num_threads() - 2, *_WORKERS)) if on_cuda else 0
    steps = _ByStep(batches, seed, group.rank)
    return iter(DataLoader(steps, batch_size=None, sampler=count(first_step), num_workers=workers, pin_memory=on_cuda))
