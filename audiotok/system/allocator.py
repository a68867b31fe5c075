"""Settings for a whole process, so only for those that audiotok owns. Call them before importing torch."""

import ctypes
import gc
import os
import platform
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_STACK_SLOTS = 1 << 15  # CPython maps twice this for the frame, and later calls use the other half


def tune_process() -> None:
    # Importing torch makes a million lasting objects, which the collector would scan again and again.
    # So its first pass comes only after that, and for a short command never.
    gc.set_threshold(1_300_000, 50, 50)
    gc.callbacks.append(lambda phase, facts: gc.set_threshold(100_000, 50, 50))
    # Every fresh page costs a fault. So keep freed memory for the next block, and ask for huge pages.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # oneDNN and its wrapper each keep 1,024 compiled kernels, about 0.5 GB, and clips of every length would fill them.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "192")
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def with_ample_stack(function: Callable[[], T]) -> T:
    """Call `function` with room for its deepest calls in one chunk of Python's stack.

    CPython maps a small chunk when a call needs one, and unmaps it on return. Where a loop in torch's import makes its
    calls across such an edge, the import takes a fifth longer.
    """

    def call() -> T:
        return function()

    call.__code__ = call.__code__.replace(co_stacksize=_STACK_SLOTS)
    return call()
