"""LSTMs and GRUs, which carry their hidden state from block to block."""

from typing import Literal

import torch
from torch import Tensor

from audiotok.nn.stream import Layer, State
from audiotok.nn.weights import Weights, fan_in_uniform


class Recurrent(Layer):
    def __init__(self, weights: Weights, width: int, layers: int, kind: Literal["lstm", "gru"] = "lstm") -> None:
        gates = width * {"lstm": 4, "gru": 3}[kind]
        self._kind, self._layers = kind, layers
        self._tensors = [
            weights.take(f"{name}_{source}_l{layer}", shape, init)
            for layer in range(layers)
            for name, shape, init in (("weight", (gates, width), fan_in_uniform), ("bias", (gates,), torch.zeros))
            for source in ("ih", "hh")
        ]

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        if not x.shape[1]:
            return x
        hidden = state.slots.get(self) or [x.new_zeros(self._layers, len(x), x.shape[2])] * 2
        options = self._tensors, True, self._layers, 0.0, torch.is_grad_enabled(), False, True
        result, *hidden = torch.lstm(x, hidden, *options) if self._kind == "lstm" else torch.gru(x, hidden[0], *options)
        state.slots[self] = hidden
        return result
