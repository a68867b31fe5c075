"""Where a model runs, in blocks of what length, and in what precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, get_args

import torch

from audiotok.core.errors import AudiotokError, UsageError
from audiotok.core.header import Precision

# Longer blocks read the weights less often. A decoder gains nothing by them, since its tensors grow as it goes.
_CPU_ENCODING_SECONDS, _CPU_DECODING_SECONDS = 30, 10
# DAC's decoder, the widest, holds about 85 MB for each second, and two workers share a card.
_GPU_SECONDS_A_GIB, _MAX_GPU_SECONDS, _MPS_SECONDS = 3, 240, 30


def choose_device(name: str | torch.device, local_rank: int | None = None) -> torch.device:
    """With `local_rank`, the ranks of one machine take its GPUs in turn."""
    available: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if name == "auto":
        name = next(kind for kind, check in available.items() if check())
    if name == "cuda" and local_rank is not None and available["cuda"]():
        name = f"cuda:{local_rank % torch.cuda.device_count()}"
    kind, colon, index = str(name).partition(":")
    if kind not in available or (colon and not index.isdecimal()):
        raise UsageError(f"the device must be auto, cpu, cuda, cuda:N or mps, not {name!r}")
    if not available[kind]() or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise AudiotokError(f"torch finds no {name} device here; use --device cpu, or install a torch built for it")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def block_seconds(device: torch.device, *, encoding: bool) -> float:
    """The audio in one call of a model, over all the clips of a batch."""
    if device.type == "cuda":
        gibibytes = torch.cuda.get_device_properties(device).total_memory >> 30
        return min(_MAX_GPU_SECONDS, max(_CPU_DECODING_SECONDS, _GPU_SECONDS_A_GIB * gibibytes))
    if device.type == "mps":
        return _MPS_SECONDS
    return _CPU_ENCODING_SECONDS if encoding else _CPU_DECODING_SECONDS


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def check_precision(precision: str, device: torch.device, *, tuned: bool) -> None:
    if precision not in get_args(Precision):
        raise UsageError(f"the precision must be {' or '.join(get_args(Precision))}, not {precision!r}")
    if precision == "bfloat16" and not (has_fast_bfloat16(device) and (tuned or device.type == "cuda")):
        raise UsageError(
            f"bfloat16 would be no faster on this {device.type}; it needs a CPU with AVX-512 BF16 or a CUDA card "
            "from 2020 on, so leave out --precision"
        )


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """cuDNN convolves in TF32 by default, and a training script may have lowered the rest. Either changes codes."""
    backends: Any = torch.backends
    on_gpu = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn
    operators = on_gpu if device.type == "cuda" else (backends.mkldnn.matmul,)
    lowered = [(each, each.fp32_precision) for each in operators if each.fp32_precision in ("tf32", "bf16")]
    for each, _ in lowered:
        each.fp32_precision = "ieee"
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for each, precision in lowered:
            each.fp32_precision = precision
