"""Muon for the matrices and Adam for the rest, or Adam for all."""

from collections import defaultdict

import torch
from torch import Tensor

from audiotok.train.config import OptimiserConfig

_MOMENTUM = 0.9
_UPDATE_RMS = 0.2  # about AdamW's, so that one learning rate serves both
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # with _ITERATIONS, from Jordan et al., "Muon", 2024
_ITERATIONS = 5
_MIN_MATRIX_SIDE = 16


class Optimiser:
    """Updates matrices by Muon and other parameters by Adam, or all by Adam.

    Muon is written out because torch's always iterates in bfloat16, which is very slow on a CPU that lacks it.
    """

    def __init__(self, parameters: dict[str, Tensor], config: OptimiserConfig, dtype: torch.dtype) -> None:
        self._parameters = parameters
        self._config = config
        self._dtype = dtype
        self._matrices = {
            key: tensor for key, tensor in parameters.items() if config.kind == "muon" and _is_matrix(tensor)
        }
        self._others = {key: tensor for key, tensor in parameters.items() if key not in self._matrices}
        self._momenta = {key: torch.zeros_like(tensor) for key, tensor in self._matrices.items()}
        self._adam = torch.optim.AdamW(self._others.values(), betas=config.betas, weight_decay=0, fused=True)

    @torch.no_grad()
    def step(self, learning_rate: float) -> bool:
        """Apply and clear the gradients. Returns False, with nothing changed, if they were not finite."""
        finite = bool(torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._config.clip_norm).isfinite())
        if finite:
            self._adam.param_groups[0]["lr"] = learning_rate
            self._adam.step()
            by_shape = defaultdict(list)
            for key, matrix in self._matrices.items():
                if matrix.grad is not None:
                    by_shape[matrix.shape].append(key)
            for keys in by_shape.values():
                self._muon(keys, learning_rate)
        for parameter in self._parameters.values():
            parameter.grad = None
        return finite

    def _muon(self, keys: list[str], learning_rate: float) -> None:
        """Update matrices of one shape together, since a GPU would spend its time on starting small kernels."""
        matrices = [self._matrices[key] for key in keys]
        momenta = [self._momenta[key] for key in keys]
        gradients = [matrix.grad for matrix in matrices if matrix.grad is not None]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)
        directions = torch.stack(gradients).flatten(2)
        updates = _orthogonalised(directions.to(self._dtype)).float().contiguous().view(-1, *matrices[0].shape)
        torch._foreach_mul_(matrices, 1 - learning_rate * self._config.weight_decay)
        size = -learning_rate * _UPDATE_RMS * max(directions.shape[1:]) ** 0.5
        torch._foreach_add_(matrices, updates.unbind(), alpha=size)

    def state(self) -> dict[str, Tensor]:
        """Return the parameters and their moments, which is all that `restore` needs."""
        tensors = {f"weights/{key}": tensor for key, tensor in self._parameters.items()}
        tensors |= {f"momentum/{key}": tensor for key, tensor in self._momenta.items()}
        for key, parameter in self._others.items():
            tensors |= {f"adam/{key}/{name}": value for name, value in self._adam.state[parameter].items()}
        return tensors

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor]) -> None:
        for key, parameter in self._parameters.items():
            parameter.copy_(tensors[f"weights/{key}"])
        for key, momentum in self._momenta.items():
            momentum.copy_(tensors[f"momentum/{key}"])
        for name, value in tensors.items():
            if name.startswith("adam/"):
                _, key, part = name.split("/")
                self._adam.state[self._others[key]][part] = value.to(self._others[key].device, copy=True)


def _is_matrix(tensor: Tensor) -> bool:
    return tensor.ndim > 1 and min(len(tensor), tensor[0].numel()) >= _MIN_MATRIX_SIDE


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Return a batch of matrices with their singular values pushed towards 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT.contiguous()).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / (matrices.float().norm(dim=(1, 2), keepdim=True) + 1e-12).to(matrices.dtype)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        polynomial.diagonal(dim1=1, dim2=2).add_(linear)
        matrices = polynomial @ matrices
    return matrices
