"""A stream of blocks that can be read again, for models that must see a whole recording before they answer."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from audiotok.core.blocks import Array
from audiotok.core.errors import blame

_IN_MEMORY_BYTES = 1 << 23


class Spool:
    def __init__(self, file: IO[bytes], blocks: Iterable[Array]) -> None:
        self._file = file
        self._shapes: list[tuple[int, ...]] = []
        for block in blocks:
            self._dtype = block.dtype
            self._shapes.append(block.shape)
            with blame(f"the temporary folder {tempfile.gettempdir()}"):
                file.write(block.tobytes())
        self.length = sum(shape[-1] for shape in self._shapes)

    def __iter__(self) -> Iterator[Array]:
        self._file.seek(0)
        for shape in self._shapes:
            yield np.frombuffer(self._file.read(math.prod(shape) * self._dtype.itemsize), self._dtype).reshape(shape)


@contextmanager
def spooled(blocks: Iterable[Array]) -> Iterator[Spool]:
    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
        yield Spool(file, blocks)
