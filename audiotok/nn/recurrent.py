"""LSTMs and GRUs, which carry their hidden state from block to block."""

from typing import Literal

import torch
from torch import Tensor

from audiotok.nn.kernels import Derived, PackedProduct
from audiotok.nn.stream import Layer, State
from audiotok.nn.weights import Weights, fan_in_uniform


class Recurrent(Layer):
    def __init__(self, weights: Weights, width: int, layers: int, kind: Literal["lstm", "gru"] = "lstm") -> None:
        gates = width * {"lstm": 4, "gru": 3}[kind]
        self._kind, self._layers = kind, layers
        self._tensors = tensors = [
            weights.take(f"{name}_{source}_l{layer}", shape, init)
            for layer in range(layers)
            for name, shape, init in (("weight", (gates, width), fan_in_uniform), ("bias", (gates,), torch.zeros))
            for source in ("ih", "hh")
        ]
        # For each layer, the product of its input and that of its hidden state.
        self._products = Derived(
            lambda: [[PackedProduct(tensors[at], tensors[at + 2]) for at in (4 * i, 4 * i + 1)] for i in range(layers)]
        )

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        if not x.shape[1]:
            return x
        carried = state.slots.get(self) or [x.new_zeros(self._layers, len(x), x.shape[2])] * 2
        options = self._tensors, True, self._layers, 0.0, torch.is_grad_enabled(), False, True
        if self._kind == "lstm":
            x, *carried = torch.lstm(x, carried, *options)
        else:
            x, *carried = self._tuned_gru(x, carried[0]) if state.tuned else torch.gru(x, carried[0], *options)
        state.slots[self] = carried
        return x

    def _tuned_gru(self, x: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
        """torch's own rounds differently on different numbers of threads."""
        last = []
        for (from_input, from_hidden), hidden in zip(self._products(), carried, strict=True):
            rows = []
            for gates in from_input(x.transpose(0, 1)):
                given, recalled = gates.chunk(3, dim=1), from_hidden(hidden).chunk(3, dim=1)
                reset, keep = (given[0] + recalled[0]).sigmoid_(), (given[1] + recalled[1]).sigmoid_()
                hidden = torch.addcmul(given[2], reset, recalled[2]).tanh_().lerp_(hidden, keep)
                rows.append(hidden)
            x = torch.stack(rows, dim=1)
            last.append(hidden)
        return x, torch.stack(last)
