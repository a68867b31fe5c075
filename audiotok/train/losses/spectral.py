"""The built-in model's reconstruction losses, on compressed spectra."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from audiotok.audio.mel import mel_filters
from audiotok.train.config import LossConfig

_EXPONENT = 0.3  # of magnitudes: near the ear's own compression of loudness
_POWER_FLOOR = 1e-8
_MEL_FLOOR = 1e-3
_ENVELOPE_FRAMES = 32  # about a third of a second
_ENVELOPE_BANDS = 16  # third octaves from 133 Hz to 5.4 kHz
_ENVELOPE_FLOOR = 1e-3


class _Spectrum(torch.autograd.Function):
    """From frames to their spectrum's real and imaginary planes, its magnitudes m, and m ** 0.3.

    The backward pass is written out because autograd's makes several times as many passes over the largest tensors in
    the step, and goes through a complex FFT of twice the size.
    """

    @staticmethod
    def forward(ctx: Any, frames: Tensor) -> tuple[Tensor, ...]:
        real, imaginary = (plane.contiguous() for plane in torch.view_as_real(torch.fft.rfft(frames)).unbind(-1))
        power = (real * real).addcmul_(imaginary, imaginary).add_(_POWER_FLOOR)
        magnitude = power.rsqrt().mul_(power)
        compressed = power.log().mul_(_EXPONENT / 2 / math.log(2)).exp2_()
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
class _Spectrogram:
    real: Tensor
    imaginary: Tensor
    magnitude: Tensor
    compressed: Tensor

    @classmethod
    def of(cls, audio: Tensor, window: Tensor, hop: int) -> "_Spectrogram":
        size = len(window)
        padded = functional.pad(audio, (size // 2, size // 2 + -audio.shape[-1] % hop))
        return cls(*_Spectrum.apply(padded.unfold(-1, size, hop) * window))

    def log_mel(self, filters: Tensor) -> Tensor:
        return (self.magnitude @ filters + _MEL_FLOOR).log()

    def compressed_planes(self) -> list[Tensor]:
        scale = self.compressed / self.magnitude
        return [self.real * scale, self.imaginary * scale]

    def levels(self, bands: Tensor) -> Tensor:
        return (self.magnitude.square() @ bands + _POWER_FLOOR).sqrt()


def _envelopes(levels: Tensor) -> Tensor:
    """Each band's level over short stretches, less its mean, at a length of about 1."""
    stretches = levels.unfold(1, min(levels.shape[1], _ENVELOPE_FRAMES), _ENVELOPE_FRAMES // 4)
    centred = stretches - stretches.mean(dim=-1, keepdim=True)
    return centred * (centred.square().sum(dim=-1, keepdim=True) + _ENVELOPE_FRAMES * _ENVELOPE_FLOOR).rsqrt()


class SpectralLoss:
    """Compares compressed spectra at several resolutions, since the ear compresses loudness in much the same way."""

    def __init__(self, config: LossConfig, sample_rate: int, device: torch.device) -> None:
        self._config = config
        self._resolutions = [
            (
                torch.hann_window(size, device=device),
                hop,
                torch.tensor(mel_filters(sample_rate, size, bands).T, device=device),
            )
            for size, hop, bands in config.resolutions
        ]
        frequencies = torch.fft.rfftfreq(config.complex_fft_size, 1 / sample_rate, device=device)
        thirds = (3 * (frequencies / 150).log2()).round()
        self._bands = (thirds[:, None] == torch.arange(_ENVELOPE_BANDS, device=device)).float()

    def __call__(self, decoded: Tensor, source: Tensor) -> dict[str, Tensor]:
        """Return the weighted terms for two batches [clips, samples], summed over the resolutions."""
        config = self._config
        terms: defaultdict[str, list[Tensor]] = defaultdict(list)
        for window, hop, filters in self._resolutions:
            ours, theirs = (_Spectrogram.of(audio, window, hop) for audio in (decoded, source))
            terms["magnitude"].append(functional.mse_loss(ours.compressed, theirs.compressed))
            terms["mel"].append(functional.l1_loss(ours.log_mel(filters), theirs.log_mel(filters)))
            if len(window) == config.complex_fft_size:
                planes = zip(ours.compressed_planes(), theirs.compressed_planes(), strict=True)
                terms["complex"] += [functional.mse_loss(*pair) / 2 for pair in planes]
                if config.envelope or config.level:
                    our_levels = ours.levels(self._bands)
                    their_levels = theirs.levels(self._bands)
                    difference = _envelopes(our_levels) - _envelopes(their_levels)
                    terms["envelope"].append(difference.square().sum(dim=-1).mean() / 2)  # one less their correlation
                    # Where the phase is uncertain, the other terms are lowest for an output that is too quiet.
                    terms["level"].append(functional.mse_loss(our_levels.sqrt(), their_levels.sqrt()))
        return {name: getattr(config, name) * torch.stack(parts).sum() for name, parts in terms.items()}
