"""Functions with exponentials and sines that give the same bits on any number of threads.

torch computes a thread's last few values with scalar code, whose exponentials round differently. So these run on
buffers that every thread covers in whole vectors.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

_ZERO = torch.zeros(())
_LOG2_E = math.log2(math.e)
_FEW_VALUES = 1 << 15  # so few stay in the cache with a buffer of their own
_VECTOR_LOOP = 32  # floats in one turn of torch's vector loop
# For |r| < 1, z = _SINE_START * r^2 and then z -= k * z^2 for each k gives sin(pi * r)^2, within 4e-9 by least squares.
# Each step about doubles the angle, as sin(2y)^2 = 4 sin(y)^2 (1 - sin(y)^2) does.
_SINE_START = 9.86960436435114
_SINE_STEPS = (
    0.0014598144598318243,
    0.0037440795380916767,
    0.015629417282613377,
    0.06250000010745842,
    0.2500000006608397,
)
_GRAIN = 32768  # floats in its smallest task for a thread


def _step(size: int) -> int:
    return _VECTOR_LOOP * max(1, min(torch.get_num_threads(), -(-size // _GRAIN)))


def is_whole_vectors(x: Tensor) -> bool:
    """Whether every thread covers its share of `x` in whole vectors, so that it needs no buffer."""
    return x.is_contiguous() and x.numel() % _step(x.numel()) == 0


def _whole_vectors(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return scratch space shaped like `x`, and a longer view of it that is whole vectors."""
    size = x.numel()
    step = _step(size)
    padded = x.new_empty(-(-size // step) * step)
    return padded[:size].view(x.shape), padded


def elu_by_exp(x: Tensor, out: Tensor | None) -> Tensor:
    """Compute ELU in three quick passes, which beat torch's one with its slow expm1. Its exp has no scalar code."""
    result = torch.exp(x, out=out if out is None or out.is_contiguous() else None)
    return torch.clamp(x, _ZERO, result.sub_(1), out=result if out is None else out)


def elu_by_exp2(x: Tensor, out: Tensor | None) -> Tensor:
    """Compute ELU with one pass more, which on AMD is faster."""
    if out is not None and out.numel() > _FEW_VALUES and out.is_contiguous():
        result = torch.mul(x, _LOG2_E, out=out)  # a third buffer would push the other two out of the cache
        _exp2_in_place(result.view(-1))
    else:
        result, padded = _whole_vectors(x)
        torch.mul(x, _LOG2_E, out=result)
        padded.exp2_()
    return torch.clamp(x, _ZERO, result.sub_(1), out=result if out is None else out)


def _exp2_in_place(values: Tensor) -> None:
    end = len(values)
    while spare := end % _step(end):
        end -= spare
    values[:end].exp2_()
    if end < len(values):
        values[end:] = on_whole_vectors(torch.exp2, values[end:])


def squared_sine(x: Tensor, frequencies: Tensor, out: Tensor | None) -> Tensor:
    """Compute `sin(x * frequencies) ** 2` from products in one buffer, which on AMD is faster than torch's sine."""
    half_turns = torch.mul(frequencies / math.pi, x, out=out).frac_()
    result = torch.addcmul(_ZERO, half_turns, half_turns, value=_SINE_START, out=half_turns)
    for step in _SINE_STEPS:
        result.addcmul_(result, result, value=-step)
    return result


def on_whole_vectors(function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """Apply an elementwise function to tensors of one shape."""
    buffers = [_whole_vectors(operand) for operand in operands]
    for (view, _), operand in zip(buffers, operands, strict=True):
        view.copy_(operand)
    return function(*(padded for _, padded in buffers))[: operands[0].numel()].view(operands[0].shape)
