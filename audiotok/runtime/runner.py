"""Making the calls of a model that streams ask for, one by one or in batches."""

import math
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from audiotok.audio.blocks import Block, like
from audiotok.audio.steps import Request
from audiotok.checkpoints.loading import Model
from audiotok.errors import AudiotokError, log
from audiotok.limits import MAX_FRAMES
from audiotok.nn.codec import Codec
from audiotok.nn.kernels.backend import Backend
from audiotok.nn.kernels.cuda import CudaBackend
from audiotok.nn.kernels.int8 import Int8Backend
from audiotok.nn.kernels.onednn import tuned_kernels_work
from audiotok.nn.kernels.tuned import TunedBackend
from audiotok.nn.state import State, UnequalClips, batch_key, stack_states, unstack_states
from audiotok.nn.stream import Layer
from audiotok.runtime.devices import block_seconds, check_precision, full_precision, using
from audiotok.tokens.header import Precision

KERNELS_VARIABLE = "AUDIOTOK_KERNELS"
# For Toom-Cook convolutions, whose rounding is inaudible but flips near ties. bfloat16 is too coarse for any.
_ENCODING_POINTS = 7
_DECODING_POINTS = 10
_LARGEST_HEAP_BLOCK = 31 << 20

Form = Literal["audio", "latents", "codes"]


@dataclass(frozen=True)
class Task:
    """A way through the model, from one form to another. Codes come from the first `codebooks` codebooks."""

    source: Form
    target: Form
    codebooks: int = 0

    @property
    def encodes(self) -> bool:
        return self.source == "audio" or self.target == "codes"


@dataclass(eq=False)
class Call(Request):
    """One call of the model, on [batch, features, time]. The runner fills in `output`, unless it overflowed."""

    task: Task
    block: Block
    state: State
    final: bool
    output: Block = None

    def result(self) -> Block:
        if self.output is None:
            raise AudiotokError(
                "the model's output is not finite; its weights are damaged or the input is far too loud"
            )
        return self.output


class Runner:
    """A model on its device, with its backends. A `differentiable` one runs whole clips with autograd."""

    def __init__(
        self, model: Model, device: torch.device, precision: Precision = "float32", *, differentiable: bool = False
    ) -> None:
        self.model = model
        self.codec = model.rebuild(device) if differentiable else model.codec
        self.spec = self.codec.spec
        self.device = device
        self._differentiable = differentiable
        may_tune = not differentiable and os.environ.get(KERNELS_VARIABLE) != "plain"
        self.tuned = may_tune and device.type == "cpu" and tuned_kernels_work()
        check_precision(precision, device, tuned=self.tuned)
        _choose_backends(self.codec, precision, tuned=self.tuned, cuda=may_tune and device.type == "cuda")
        self._block_frames = {
            encoding: MAX_FRAMES if differentiable else self._frames_in(block_seconds(device, encoding=encoding))
            for encoding in (True, False)
        }
        self._takes_unequal_clips = cache(lambda network: bool(network and network.takes_unequal_clips()))
        self._told: set[str] = set()
        # glibc gives back freed memory beyond twice the largest block that it has mapped, and each fresh page faults.
        torch.empty(_LARGEST_HEAP_BLOCK, dtype=torch.uint8)

    def _frames_in(self, seconds: float) -> int:
        return max(1, round(seconds * self.spec.frame_rate))

    def frame_size(self, task: Task) -> int:
        """Return the length of one frame of the task's input."""
        return self.spec.hop if task.source == "audio" else 1

    def block_frames(self, task: Task) -> int:
        """Return how many frames one call takes at most, over its whole batch."""
        return self._block_frames[task.encodes]

    def network(self, task: Task) -> Layer | None:
        return self.codec.encoder if task.source == "audio" else self.codec.decoder if task.target == "audio" else None

    def warn_once(self, message: str, *arguments: object) -> None:
        if message not in self._told:
            self._told.add(message)
            log.warning(message, *arguments, extra={"once": True})

    def drive(self, work: Iterator[Block]) -> Iterator[Block]:
        """Yield the blocks of a running pipeline, and make each call that it asks for."""
        for item in work:
            if isinstance(item, Call):
                self._run([item])
            else:
                yield item

    def drive_together(self, works: Sequence[Iterator[Block]]) -> list[list[Block] | AudiotokError]:
        """Run pipelines side by side, so that their calls go in batches. Return each one's blocks, or its error."""
        blocks: list[list[Block]] = [[] for _ in works]
        errors: dict[int, AudiotokError] = {}
        running = dict(enumerate(works))
        while running:
            calls = []
            for index, work in list(running.items()):
                try:
                    call = _next_call(work, blocks[index])
                except AudiotokError as error:
                    errors[index] = error
                    call = None
                if call:
                    calls.append(call)
                else:
                    del running[index]
            for batch in self._batches(calls):
                self._run(batch)
        return [errors.get(index, each) for index, each in enumerate(blocks)]

    def _batches(self, calls: list[Call]) -> Iterator[list[Call]]:
        """Group calls that can be made as one, the longest first, in batches that fill a block."""
        groups: defaultdict[Hashable, list[Call]] = defaultdict(list)
        for call in calls:
            groups[self._batch_key(call) if len(calls) > 1 else None].append(call)
        for group in groups.values():
            waiting = sorted(group, key=lambda call: -call.block.shape[-1])
            task = waiting[0].task
            while waiting:
                count = max(1, self.block_frames(task) * self.frame_size(task) // max(1, waiting[0].block.shape[-1]))
                yield waiting[:count]
                waiting = waiting[count:]

    def _batch_key(self, call: Call) -> Hashable:
        _, features, length = call.block.shape
        if len(call.block) > 1 or call.state.reads_again:
            return call
        if call.state.live:
            return call.task, features, length, call.final, batch_key(call.state)
        # The tuned kernels gain nothing from whole clips in a batch, and alone each gives the same bits every time.
        if self.tuned or not call.final or call.state.slots:
            return call
        any_length = self._takes_unequal_clips(self.network(call.task))
        return call.task, features, call.state.first_frame, None if any_length else length

    def _run(self, calls: list[Call]) -> None:
        first = calls[0]
        states = [call.state for call in calls]
        lengths = [call.block.shape[-1] for call in calls]
        mode = nullcontext() if self._differentiable else torch.inference_mode()
        with using(self.device), mode, full_precision(self.device):
            if len(set(lengths)) > 1:
                state: State = UnequalClips(lengths=np.array(lengths), first_frame=first.state.first_frame)
            else:
                state = stack_states(states) if len(calls) > 1 else first.state
            self.model.check_unchanged()
            y, is_finite = self._compute(first.task, _rows(calls).to(self.device), state, first.final)
            self.model.check_unchanged()
            if len(calls) > 1 and not first.final:
                unstack_states(state, states)
            y = like(first.block, y.mT)
            if len(calls) == 1:
                first.output = y if all(is_finite) else None
                return
            ends = state.lengths if isinstance(state, UnequalClips) else [None] * len(calls)
            for index, (call, end, finite) in enumerate(zip(calls, ends, is_finite, strict=True)):
                call.output = y[index : index + 1, :, :end] if finite else None

    def _compute(self, task: Task, x: Tensor, state: State, final: bool) -> tuple[Tensor, list[bool]]:
        """Return the output [batch, time, features], and for each of the batch whether it stayed finite."""
        if task.source == "audio":
            x = self.codec.encoder(x, state, final).float()
        elif task.source == "codes":
            state.condition = x.shape[2] - 1
            x = self.codec.quantizer.decode(x.long(), state)
        if task.target == "audio":
            x = self.codec.decoder(x, state, final).float()
        is_finite = _is_finite(x.detach(), state)
        return self.codec.quantizer.encode(x, task.codebooks, state) if task.target == "codes" else x, is_finite


def all_or_error(outcomes: Iterable[list[Block] | AudiotokError]) -> list[list[Block]]:
    """Return the results of `drive_together`, or raise the first of its errors."""
    results = []
    for outcome in outcomes:
        if isinstance(outcome, AudiotokError):
            raise outcome
        results.append(outcome)
    return results


def _choose_backends(codec: Codec, precision: Precision, *, tuned: bool, cuda: bool) -> None:
    """Give each part its backend. Only the networks take a reduced precision: the search for codes never does."""

    def in_float(dtype: torch.dtype, points: int, *, decodes: bool = False) -> Backend:
        if tuned:
            return TunedBackend(dtype, points if dtype == torch.float32 else 0, decodes=decodes)
        return CudaBackend(dtype) if cuda else Backend(dtype)

    codec.quantizer.use(in_float(torch.float32, 0))
    for network, points in ((codec.encoder, _ENCODING_POINTS), (codec.decoder, _DECODING_POINTS)):
        if precision == "int8":
            network.use(Int8Backend(points, convolutions=network is codec.encoder))
        else:
            network.use(in_float(getattr(torch, precision), points, decodes=network is codec.decoder))


def _is_finite(x: Tensor, state: State) -> list[bool]:
    if isinstance(state, UnequalClips):
        is_padding = torch.arange(x.shape[1]) >= torch.from_numpy(state.lengths)[:, None]
        x = x.sum(dim=2, keepdim=True).masked_fill(is_padding[..., None].to(x.device), 0)
    return list(map(math.isfinite, x.sum(dim=(1, 2)).tolist()))


def _next_call(work: Iterator[Block], blocks: list[Block]) -> Call | None:
    for item in work:
        if isinstance(item, Call):
            return item
        blocks.append(item)
    return None


def to_tensor(values: object) -> Tensor:
    """Return a tensor for anything array-like, with no copy where torch can share its memory."""
    if isinstance(values, Tensor):
        return values
    array = np.asarray(values)
    is_sharable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if is_sharable else array.copy())


def _rows(calls: list[Call]) -> Tensor:
    """Return the calls' blocks as one tensor [batch, time, features], with zeros after the shorter ones."""
    blocks = [call.block.swapaxes(1, 2) for call in calls]
    tensors = list(map(to_tensor, blocks))
    if len(tensors) == 1:
        return tensors[0].contiguous()
    return torch.nn.utils.rnn.pad_sequence([each[0] for each in tensors], batch_first=True)
