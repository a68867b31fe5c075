"""The processes that train together under torchrun, or one by itself."""

import os
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn

from audiotok.core.cores import local_rank
from audiotok.devices import choose_device

_PATIENCE = timedelta(hours=24)  # the others wait while the leader decodes the corpus


class Team:
    def __init__(self, device: str) -> None:
        self.is_shared = "MASTER_ADDR" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
        self.device = choose_device(device, local_rank() if self.is_shared else None)
        if self.is_shared:
            if self.device.type == "cuda":
                torch.cuda.set_device(self.device)
            distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo", timeout=_PATIENCE)
        self.rank = distributed.get_rank() if self.is_shared else 0
        self.leads = self.rank == 0

    def synchronised(self, module: nn.Module) -> nn.Module:
        """Calls through the result average the gradients over all processes."""
        if not self.is_shared:
            return module
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def add_up(self, tensor: Tensor) -> Tensor:
        if self.is_shared:
            distributed.all_reduce(tensor)
        return tensor

    def follow_leader(self, tensor: Tensor) -> Tensor:
        if self.is_shared:
            distributed.broadcast(tensor, 0)
        return tensor

    def meet(self) -> None:
        if self.is_shared:
            distributed.barrier()

    def close(self) -> None:
        if self.is_shared:
            distributed.destroy_process_group()
