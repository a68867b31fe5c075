"""The audible difference in loudness, band by band, after the perceptual model of ITU-T P.862."""

import torch
from torch import Tensor

from audiotok.train.data.corpus import NOMINAL_RMS

_BAND_BARKS = 0.4
_HIGHEST_HZ = 8000
_LISTENING_DB = 92  # the sound pressure level of a clip at its nominal RMS
_ZWICKER_EXPONENT = 0.23
_SONES = 0.187
_MASKED_SHARE = 0.2  # of the softer loudness: a smaller difference is not heard
_ADDED_FLOOR = 50  # a power of 17 dB
_MAX_ADDED_FACTOR = 12
_ADDED_WEIGHT = 0.3
_MAX_FRAME = 45  # so that a lost frame does not outweigh all others
_TIME_NORM = 4  # a short, loud error annoys more than a long, soft one


class Disturbance:
    """Compares loudness in Bark bands, and counts sound that was added more than sound that was lost.

    It ignores small differences, so a low bitrate is spent on the errors that are heard.
    """

    def __init__(self, window: Tensor, sample_rate: int) -> None:
        hertz = torch.fft.rfftfreq(len(window), 1 / sample_rate, device=window.device)
        barks = 13 * (0.00076 * hertz).atan() + 3.5 * (hertz / 7500).square().atan()
        owners = (barks / _BAND_BARKS).long()
        members = (owners[:, None] == owners[hertz < _HIGHEST_HZ].unique()).float()
        to_mean_square = 2 / (len(window) * window.square().sum())
        self._bands = members * to_mean_square * 10 ** (_LISTENING_DB / 10) / NOMINAL_RMS**2
        self._threshold = _hearing_threshold(hertz @ members / members.sum(dim=0))

    def __call__(self, decoded: Tensor, source: Tensor) -> Tensor:
        """Return the mean disturbance of a batch, from two power spectrograms [clips, frames, bins]."""
        ours, theirs = (powers @ self._bands + self._threshold for powers in (decoded, source))
        our_loudness, their_loudness = (_SONES * powers**_ZWICKER_EXPONENT for powers in (ours, theirs))
        masked = _MASKED_SHARE * torch.minimum(our_loudness, their_loudness)
        heard = ((our_loudness - their_loudness).abs() - masked).relu()
        added = ((ours + _ADDED_FLOOR) / (theirs + _ADDED_FLOOR) - 1).clamp(0, _MAX_ADDED_FACTOR)
        by_frame = heard.norm(dim=-1) * heard.shape[-1] ** 0.5, (heard * added).sum(dim=-1)
        either_way, only_added = (_over_time(_BAND_BARKS * each) for each in by_frame)
        return (either_way + _ADDED_WEIGHT * only_added).mean() / 10


def _hearing_threshold(hertz: Tensor) -> Tensor:
    """Return the softest audible power at each frequency, by Terhardt's formula."""
    kilohertz = hertz.clamp(min=20) / 1000
    decibels = 3.64 * kilohertz**-0.8 - 6.5 * (-0.6 * (kilohertz - 3.3).square()).exp() + kilohertz**4 / 1000
    return 10 ** (decibels / 10)


def _over_time(frames: Tensor) -> Tensor:
    limited = _MAX_FRAME * (frames / _MAX_FRAME).tanh()
    return ((limited**_TIME_NORM).mean(dim=-1) + 1e-6) ** (1 / _TIME_NORM)
