"""Where a model runs, in blocks of what length, and in what precision."""

import os
import platform
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, get_args

import torch

from audiotok.errors import DeviceError, UsageError
from audiotok.nn.kernels.backend import has_avx512_bfloat16
from audiotok.tokens.header import Precision

# Longer blocks read the weights less often. A decoder gains nothing by them, since its tensors grow as it goes.
_CPU_ENCODING_SECONDS = 30
_CPU_DECODING_SECONDS = 10
_MPS_SECONDS = 30
# DAC's decoder, the widest, holds about 85 MB for each second, and two workers share a card.
_GPU_SECONDS_A_GIB = 3
_GPU_SECONDS = (240, 120, 60, 30, 15, 8, 4, 2)  # few steps, so that a little more or less memory changes nothing
_FIRST_USABLE_MACOS = (15, 1)  # before it, MPS refuses a convolution's output of over 65,536 rows


def choose_device(name: str | torch.device, local_rank: int | None = None) -> torch.device:
    """Return the device of this name. With `local_rank`, the ranks of one machine take its GPUs in turn."""
    available: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if name == "auto":
        name = "cuda" if available["cuda"]() else "mps" if available["mps"]() and _mps_takes_long_audio() else "cpu"
    if name == "cuda" and local_rank is not None and available["cuda"]():
        name = f"cuda:{local_rank % torch.cuda.device_count()}"
    kind, colon, index = str(name).partition(":")
    if kind not in available or (colon and not index.isdecimal()):
        raise UsageError(f"the device must be auto, cpu, cuda, cuda:N or mps, not {name!r}")
    if not available[kind]() or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise DeviceError(f"torch finds no {name} device here; use `device='cpu'`, or install a torch built for it")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def _mps_takes_long_audio() -> bool:
    return tuple(int(part) for part in platform.mac_ver()[0].split(".") if part) >= _FIRST_USABLE_MACOS


def block_seconds(device: torch.device, *, encoding: bool) -> float:
    """Return how much audio one call of a model takes, over all the clips of a batch."""
    if device.type == "cuda":
        free_gibibytes = torch.cuda.mem_get_info(device)[0] / 2**30
        return next((each for each in _GPU_SECONDS if each <= _GPU_SECONDS_A_GIB * free_gibibytes), _GPU_SECONDS[-1])
    if device.type == "mps":
        return _MPS_SECONDS
    return _CPU_ENCODING_SECONDS if encoding else _CPU_DECODING_SECONDS


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and has_avx512_bfloat16()


def check_precision(precision: str, device: torch.device, *, tuned: bool) -> None:
    if precision not in get_args(Precision):
        raise UsageError(f"the precision must be one of {', '.join(get_args(Precision))}, not {precision!r}")
    if precision == "int8" and not tuned:
        raise UsageError(
            f"int8 would be no faster on this {device.type}; it needs `device='cpu'` and an x86 CPU with AVX2, "
            "so leave out `precision`"
        )
    if precision == "bfloat16" and not (has_fast_bfloat16(device) and (tuned or device.type == "cuda")):
        raise UsageError(
            f"bfloat16 would be no faster on this {device.type}; it needs a CPU with AVX-512 BF16 or a CUDA card "
            "from 2020 on, so leave out `precision`"
        )


@contextmanager
def using(device: torch.device) -> Iterator[None]:
    """Make the device safe to use in this process, and report a GPU's failure as its own and not the audio's."""
    if device.type == "cpu":
        if _process.forked_from_threads and torch.get_num_threads() > 1:
            torch.set_num_threads(1)  # a fork copies OpenMP's pool but not its threads, and would wait for ever
        yield
        return
    if device.type == "mps" and _process.is_fork:
        raise _forked(device)
    try:
        yield
    except RuntimeError as error:  # torch raises no narrower kind for a card that is busy, too old or broken
        cause = str(error).strip().partition("\n")[0][:160]
        if "forked subprocess" in cause:
            raise _forked(device) from error
        raise DeviceError(
            f"the device {device} cannot run the model ({cause}); "
            "use `device='cpu'`, or `jobs=1` if the GPU is full or takes only one process"
        ) from error


def _forked(device: torch.device) -> DeviceError:
    return DeviceError(
        f"the device {device} cannot be used after a fork; start workers with 'spawn', or load the model on the CPU"
    )


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Keep float32 exact inside. cuDNN convolves in TF32 by default, and a training script may have lowered the rest.

    The switches belong to the process, so they are put back only when the last thread leaves.
    """
    backends: Any = torch.backends
    on_gpu = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn
    operators = on_gpu if device.type == "cuda" else (backends.mkldnn.matmul,)
    with _process.lock:
        _process.users[device.type] += 1
        lowered = _process.lowered.setdefault(device.type, [])
        for operator in operators:
            if operator.fp32_precision in ("tf32", "bf16"):
                lowered.append((operator, operator.fp32_precision))
                operator.fp32_precision = "ieee"
    try:
        with torch.autocast(device.type, enabled=False) if torch.is_autocast_enabled(device.type) else nullcontext():
            yield
    finally:
        with _process.lock:
            _process.users[device.type] -= 1
            if not _process.users[device.type]:
                for operator, precision in _process.lowered.pop(device.type):
                    operator.fp32_precision = precision


class _Process:
    """What torch keeps for the whole process, and so must be tracked across threads and forks."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users: Counter[str] = Counter()  # threads inside `full_precision`, by the kind of device
        self.lowered: dict[str, list[tuple[Any, str]]] = {}
        self.is_fork = False
        self.forked_from_threads = False

    def note_fork(self) -> None:
        self.lock = threading.Lock()
        self.users.clear()
        self.is_fork = True
        self.forked_from_threads |= torch.get_num_threads() > 1


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.note_fork)
