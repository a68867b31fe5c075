"""Spectral reconstruction losses."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from audiotok.core.mel import mel_filters
from audiotok.nn.quantizers import Assignment
from audiotok.train.config import LossConfig

_EXPONENT = 0.3  # of magnitudes: near the ear's own compression of loudness
_POWER_FLOOR = 1e-8
_MEL_FLOOR = 1e-3


class _Spectrum(torch.autograd.Function):
    """From frames to their spectrum's real and imaginary planes, its magnitudes m, and m ** 0.3.

    The backward pass is written out because autograd's makes several times as many passes over the largest tensors in
    the step, and goes through a complex FFT of twice the size.
    """

    @staticmethod
    def forward(ctx: Any, frames: Tensor) -> tuple[Tensor, ...]:
        real, imaginary = (plane.contiguous() for plane in torch.view_as_real(torch.fft.rfft(frames)).unbind(-1))
        power = (real * real).addcmul_(imaginary, imaginary).add_(_POWER_FLOOR)
        magnitude, compressed = power.rsqrt().mul_(power), power.log().mul_(_EXPONENT / 2 / math.log(2)).exp2_()
        ctx.save_for_backward(real, imaginary, power, magnitude, compressed)
        ctx.set_materialize_grads(False)
        return real, imaginary, magnitude, compressed

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Tensor:
        real, imaginary, power, magnitude, compressed = ctx.saved_tensors
        by_real, by_imaginary, by_magnitude, by_compressed = gradients
        slope = (by_magnitude * magnitude).addcmul_(by_compressed, compressed, value=_EXPONENT).div_(power)
        if by_real is None:
            spectra = torch.complex(real * slope, imaginary * slope)
        else:
            spectra = torch.complex(by_real.addcmul(real, slope), by_imaginary.addcmul(imaginary, slope))
        # The adjoint of a real FFT is its inverse, which counts every bin twice but the first and the last.
        spectra[..., :: spectra.shape[-1] - 1] *= 2
        return torch.fft.irfft(spectra, norm="forward").mul_(0.5)


@dataclass(frozen=True)
class _Resolution:
    window: Tensor
    hop: int
    filters: Tensor
    with_phase: bool

    def views(self, audio: Tensor) -> list[Tensor]:
        """Compressed magnitudes, log mel magnitudes and, with phase, the two planes of the compressed spectrum."""
        size = len(self.window)
        padded = functional.pad(audio, (size // 2, size // 2 + -audio.shape[-1] % self.hop))
        *planes, magnitude, compressed = _Spectrum.apply(padded.unfold(-1, size, self.hop) * self.window)
        views = [compressed, (magnitude @ self.filters + _MEL_FLOOR).log()]
        if self.with_phase:
            scale = compressed / magnitude
            views += [plane * scale for plane in planes]
        return views


class SpectralLoss:
    def __init__(self, config: LossConfig, sample_rate: int, device: torch.device) -> None:
        self._config = config
        self._resolutions = [
            _Resolution(
                torch.hann_window(size, device=device),
                hop,
                torch.from_numpy(mel_filters(sample_rate, size, bands).T.copy()).to(device),
                size == config.complex_fft_size,
            )
            for size, hop, bands in config.resolutions
        ]

    def __call__(self, decoded: Tensor, source: Tensor) -> dict[str, Tensor]:
        """Weighted terms for two batches [clips, samples]."""
        config = self._config
        terms = dict.fromkeys(("magnitude", "mel", "complex"), decoded.new_zeros(()))
        for resolution in self._resolutions:
            ours, theirs = resolution.views(decoded), resolution.views(source)
            terms["magnitude"] = terms["magnitude"] + config.magnitude * functional.mse_loss(ours[0], theirs[0])
            terms["mel"] = terms["mel"] + config.mel * functional.l1_loss(ours[1], theirs[1])
            for our_plane, their_plane in zip(ours[2:], theirs[2:], strict=True):
                terms["complex"] = terms["complex"] + config.complex / 2 * functional.mse_loss(our_plane, their_plane)
        return terms


def commitment(assignments: list[Assignment]) -> Tensor:
    """Pulls each vector towards the row that was chosen for it."""
    distances = [
        functional.mse_loss(each.vectors, each.codebook.rows().detach()[each.codes])
        for each in assignments
        if len(each.codes)
    ]
    return torch.stack(distances).mean()
