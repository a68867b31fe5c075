"""Between waveforms [batch, samples, 1] and complex spectra [batch, frames, bins]."""

from torch import Tensor
from torch.nn import functional

from audiotok.nn import kernels
from audiotok.nn.framing import Framer, Padding, Trim
from audiotok.nn.stream import Layer, State


class Stft(Layer):
    """Unnormalised and one-sided, with an FFT as long as the window."""

    def __init__(self, window: Tensor, hop: int, padding: Padding) -> None:
        self._window, self._hop = window, hop
        self._framer = Framer(len(window), hop, padding)

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        span, size = self._framer(x, state, final)[..., 0], len(self._window)
        frames = span.unfold(1, size, self._hop) if span.shape[1] else span.new_empty(len(x), 0, size)
        return kernels.rfft(frames * self._window, state.tuned)


class OverlapAdd(Layer):
    """Sums frames [batch, frames, size] that start `hop` apart, and drops `trim` samples from each end."""

    def __init__(self, size: int, hop: int, trim: int) -> None:
        self._hop, self._taps = hop, -(-size // hop)
        self._spare = self._taps * hop - size
        self._framer = Framer(self._taps, 1, Padding(self._taps - 1, self._taps - 1))
        self._trim = Trim(trim, trim + self._spare)

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        span = self._framer(functional.pad(x, (0, self._spare)) if self._spare else x, state, final)
        hops = max(0, span.shape[1] - self._taps + 1)
        pieces = reversed(span.split(self._hop, dim=2))  # the oldest frame contributes its last piece
        first, *others = (piece[:, age : age + hops] for age, piece in enumerate(pieces))
        return self._trim(sum(others, first).reshape(len(x), hops * self._hop, 1), state, final)


class Istft(Layer):
    """The least-squares inverse of `Stft`."""

    def __init__(self, window: Tensor, hop: int, trim: int) -> None:
        self._window = window
        self._signal, self._envelope = OverlapAdd(len(window), hop, trim), OverlapAdd(len(window), hop, trim)

    def __call__(self, x: Tensor, state: State, final: bool) -> Tensor:
        frames = kernels.irfft(x, len(self._window), state.tuned) * self._window
        envelope = self._envelope(self._window.square().expand(1, x.shape[1], -1), state, final)
        return self._signal(frames, state, final) / envelope


def power(spectra: Tensor) -> Tensor:
    return spectra.real.square() + spectra.imag.square()
