"""The shape that audiotok and every peer take in a benchmark."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, get_args

import torch
from torch import Tensor

from audiotok import Tokenizer
from audiotok.audio.blocks import Array
from audiotok.errors import DeviceError, UsageError
from audiotok.tokens.header import Precision


class Contender(Protocol):
    def encode(self, waveform: Array) -> Array:
        """[samples] at the model's rate to [codebooks, frames]."""

    def decode(self, codes: Array) -> Array:
        """The codes of the last `encode`, whose length and scales it may use."""


Peer = Callable[[str, int], Contender]  # from the checkpoint's path and the codebook count


class TorchPeer:
    """A peer whose two directions go from tensors to tensors, so that they can also be exported."""

    model: torch.nn.Module
    traced = False  # by torch's older exporter, which follows branches on data, but lacks some operators
    fails_in: tuple[str, ...] = ()  # runtimes that cannot take its export
    kept: Sequence[Tensor] = ()

    @staticmethod
    def front_end(model: str) -> Callable[[Array], Sequence[Array]]:
        """Return the step from a waveform to the inputs of `to_codes`. It is not exported, and needs no weights."""
        return lambda waveform: [waveform]

    def to_codes(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Return [codebooks, frames], and whatever else `to_audio` needs."""
        raise NotImplementedError

    def to_audio(self, codes: Tensor, *kept: Tensor) -> Tensor:
        raise NotImplementedError

    def make_exportable(self) -> None:
        """Replace what the exporter cannot follow with something equal. It runs in a process of its own."""

    def encode(self, waveform: Array) -> Array:
        codes, *self.kept = self.to_codes(batched(waveform, 1))
        return codes.numpy()

    def decode(self, codes: Array) -> Array:
        return self.to_audio(batched(codes, 2), *self.kept).numpy()


@dataclass(frozen=True)
class Case:
    """One model, and the peers that run it. One that streams has `encode_frames` or `decode_frames`, as below."""

    checkpoint: Callable[[Path], str]  # given a scratch folder of its name, returns what `--model` takes
    codebooks: int
    peers: dict[str, Peer]
    same_model: bool = True
    longest_seconds: float = math.inf  # for a slow family, only one of its sizes runs on ten minutes
    streaming_peers: dict[str, Peer] | None = None  # None for a model that is not measured frame by frame
    exported: type[TorchPeer] | None = None  # the peer that ONNX Runtime and OpenVINO also run
    scripts: dict[str, str] = field(default_factory=dict)  # a peer's shortest program for each cold command

    @property
    def has_weights(self) -> bool:
        """Whether they are trained ones, which load by the model's name."""
        return self.checkpoint is by_name


def by_name(folder: Path) -> str:
    return folder.name


class Audiotok:
    def __init__(self, model: str, codebooks: int, precision: Precision = "float32") -> None:
        self.tokenizer, self.codebooks = Tokenizer.load(model, "cpu", precision=precision), codebooks

    def encode(self, waveform: Array) -> Array:
        self.tokens = self.tokenizer.encode(waveform, self.tokenizer.sample_rate, codebooks=self.codebooks)
        return self.tokens.codes

    def decode(self, codes: Array) -> Array:
        return self.tokenizer.decode(replace(self.tokens, codes=codes), sample_rate="model")

    def encode_frames(self, frames: Iterable[Array]) -> None:
        list(self.tokenizer.encode_stream(frames, self.tokenizer.sample_rate, codebooks=self.codebooks, live=True))

    def decode_frames(self, frames: Iterable[Array]) -> None:
        list(self.tokenizer.decode_stream(frames))


def offered_precisions(model: str) -> list[Precision]:
    """Return those in which this CPU runs the model."""
    offered = []
    for precision in get_args(Precision):
        with suppress(DeviceError, UsageError):
            offered.append(Tokenizer.load(model, "cpu", precision=precision).precision)
    return offered


class StreamsAsMoshi(Contender):
    """A peer whose model keeps its state between calls inside `streaming`."""

    model: torch.nn.Module

    def encode_frames(self, frames: Iterable[Array]) -> None:
        with self.model.streaming(1):
            list(map(self.encode, frames))

    def decode_frames(self, frames: Iterable[Array]) -> None:
        with self.model.streaming(1):
            list(map(self.decode, frames))


def batched(array: Array | Tensor, axes: int) -> Tensor:
    """With leading axes of one up to `axes`, and ids as int64."""
    tensor = array if isinstance(array, Tensor) else torch.tensor(array)
    tensor = tensor.reshape(*[1] * (axes - array.ndim), *array.shape)
    return tensor if tensor.is_floating_point() else tensor.long()


def whole_frames(audio: Tensor, hop: int) -> Tensor:
    return torch.nn.functional.pad(audio, (0, -audio.shape[-1] % hop))
