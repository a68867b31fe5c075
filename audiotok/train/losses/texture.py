"""A distance between spectrograms that asks for the right amount of detail, wherever its peaks lie."""

import torch
from torch import Tensor

_PATCH = (8, 32)  # frames and bins
_LEVEL_FLOOR = 0.1
_POWER_FLOOR = 1e-8
_LARGE_ERROR = 0.1  # larger ones count for less; a pure tone's would teach the model silence


def texture_distance(decoded: Tensor, source: Tensor) -> Tensor:
    """Compare the modulation spectra of patches of two compressed spectrograms [clips, frames, bins].

    Where the tokens do not say where a harmonic lies, a distance by bins is lowest for a blur. This one is not.
    """
    ours, theirs = _patches(decoded), _patches(source)
    errors = (_modulations(ours) - _modulations(theirs)).square().mean(dim=(-2, -1))
    relative = errors / (theirs.mean(dim=(-2, -1)) + _LEVEL_FLOOR)  # so that the soft upper bands count too
    return _LARGE_ERROR * (relative / _LARGE_ERROR).log1p().mean()


def _patches(spectrogram: Tensor) -> Tensor:
    frames, bins = map(min, _PATCH, spectrogram.shape[1:])
    return spectrogram.unfold(1, frames, frames).unfold(2, bins, bins)


def _modulations(patches: Tensor) -> Tensor:
    real, imaginary = torch.view_as_real(torch.fft.rfft2(patches, norm="ortho")).unbind(-1)
    return (real.square() + imaginary.square() + _POWER_FLOOR).sqrt()
