"""The one loop that feeds blocks through a codec: the grid, the state, the flush and the device."""

import os
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from audiotok.core.blocks import Array, regroup, split
from audiotok.core.errors import AudiotokError, UsageError
from audiotok.core.spool import spooled
from audiotok.nn import kernels
from audiotok.nn.codec import Codec
from audiotok.nn.stream import State

BLOCK_SECONDS = 10
HELD_SECONDS = 64  # up to here, a model that sees the whole recording holds it in memory instead of reading it again
KERNELS_VARIABLE = "AUDIOTOK_KERNELS"
# For Toom-Cook convolutions, whose rounding is inaudible but flips near ties. Live blocks are too short to gain.
_ENCODING_POINTS, _DECODING_POINTS = 7, 10

Step = Callable[[Tensor, State, bool], Tensor]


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


class Runner:
    """Arrays here are [lanes, features, time]. A lane is a recording of its own, such as one of the split channels.

    Float kernels add in an order that depends on their shapes, which can flip a near tie between two codes. So input
    is cut again on a grid counted from its start, and the caller's block sizes never reach a kernel. With `live`,
    blocks run as they come instead.
    """

    def __init__(self, codec: Codec, device: torch.device) -> None:
        self.codec, self.device = codec, device
        self.tuned = (
            device.type == "cpu" and os.environ.get(KERNELS_VARIABLE) != "plain" and kernels.tuned_kernels_work()
        )
        self._block_frames = max(1, round(BLOCK_SECONDS * codec.spec.frame_rate))

    def encode(self, audio: Iterable[Array], codebooks: int, *, live: bool = False) -> Iterator[Array]:
        def step(x: Tensor, state: State, final: bool) -> Tensor:
            return self.codec.quantizer.encode(_finite(self.codec.encoder(x, state, final)), codebooks, state)

        return self._run(step, audio, self.codec.spec.hop, _ENCODING_POINTS, live)

    def decode(self, codes: Iterable[Array], *, live: bool = False) -> Iterator[Array]:
        def step(x: Tensor, state: State, final: bool) -> Tensor:
            state.condition = x.shape[2] - 1
            return self.codec.decoder(self.codec.quantizer.decode(x.long(), state), state, final)

        return self._run(step, codes, 1, _DECODING_POINTS, live)

    def embed(self, audio: Iterable[Array]) -> Iterator[Array]:
        return self._run(self.codec.encoder, audio, self.codec.spec.hop, _ENCODING_POINTS)

    def quantize(self, latents: Iterable[Array], codebooks: int) -> Iterator[Array]:
        return self._run(lambda x, state, _: self.codec.quantizer.encode(x, codebooks, state), latents, 1)

    def dequantize(self, codes: Iterable[Array]) -> Iterator[Array]:
        return self._run(lambda x, state, _: self.codec.quantizer.decode(x.long(), state), codes, 1)

    def synthesize(self, latents: Iterable[Array]) -> Iterator[Array]:
        return self._run(self.codec.decoder, latents, 1, _DECODING_POINTS)

    def _run(
        self, step: Step, blocks: Iterable[Array], frame_size: int, points: int = 0, live: bool = False
    ) -> Iterator[Array]:
        size = self._block_frames * frame_size
        if not self.codec.sees_whole:
            blocks = (part for block in blocks for part in split(block, size)) if live else regroup(blocks, size)
            yield from self._one_pass(
                step, blocks, 0 if live else size, lambda _: State(self.tuned, 0 if live else points)
            )
            return
        with spooled(blocks) as spool:
            if spool.length <= (held := round(HELD_SECONDS * self.codec.spec.frame_rate) * frame_size):
                yield from self._one_pass(step, regroup(spool, held), held + 1, lambda _: State(self.tuned, points))
                return
            summaries: defaultdict[int, dict[object, object]] = defaultdict(dict)
            withheld = True
            while withheld:
                withheld = yield from self._one_pass(
                    step, regroup(spool, size), size, lambda lane: State(self.tuned, points, summaries=summaries[lane])
                )

    def _one_pass(
        self, step: Step, blocks: Iterable[Array], full: int, new_state: Callable[[int], State]
    ) -> Generator[Array, None, bool]:
        """A block shorter than `full` is the last. Returns whether a layer withheld its rows."""
        states: list[State] = []
        final = False
        for block in blocks:
            states = states or [new_state(lane) for lane in range(len(block))]
            final = block.shape[-1] < full
            yield from self._call(step, block, states, final)
        if states and not final:
            yield from self._call(step, block[..., :0], states, True)
        return any(state.withheld for state in states)

    def _call(self, step: Step, block: Array, states: list[State], final: bool) -> Iterator[Array]:
        outputs = []
        with torch.inference_mode(), _full_precision(self.device):
            for lane, state in zip(block, states, strict=True):
                x = torch.from_numpy(lane.T.copy())[None].to(self.device)
                outputs.append(_finite(step(x, state, final))[0].cpu().numpy().T)
        if outputs[0].size:
            yield np.stack(outputs)


@contextmanager
def _full_precision(device: torch.device) -> Iterator[None]:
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


def _finite(x: Tensor) -> Tensor:
    if x.is_floating_point() and not x.sum().isfinite():
        raise AudiotokError("the model's output is not finite; its weights are damaged or the input is far too loud")
    return x
