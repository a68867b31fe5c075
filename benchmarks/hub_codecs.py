"""EnCodec and DAC in transformers."""

import tempfile
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.contender import Case, TorchPeer, batched, by_name, whole_frames
from benchmarks.frameworks import pad_by_plain_numbers
from benchmarks.random_weights import load_into, random_checkpoint, stored_settings


class Encodec(TorchPeer):
    def __init__(self, model: str, codebooks: int) -> None:
        from transformers import EncodecConfig, EncodecModel

        self.model = load_into(EncodecModel(EncodecConfig(**stored_settings(model))), model)
        self.bandwidth = codebooks * self.model.config.frame_rate / 100
        self.traced = self.model.config.chunk_length_s is not None

    def to_codes(self, waveform: Tensor) -> tuple[Tensor, ...]:
        audio = batched(waveform, 3).expand(-1, self.model.config.audio_channels, -1)
        encoded = self.model.encode(audio, bandwidth=self.bandwidth)
        self.padding = encoded.last_frame_pad_length
        codes = torch.cat(list(encoded.audio_codes[:, 0]), dim=-1)
        scales = [scale for scale in encoded.audio_scales if scale is not None]
        return codes[:, : codes.shape[1] - self.padding], *([torch.stack(scales)] if scales else [])

    def to_audio(self, codes: Tensor, scales: Tensor | None = None) -> Tensor:
        segments = [None] if scales is None else list(scales)
        frames = torch.stack(torch.nn.functional.pad(codes, (0, self.padding)).chunk(len(segments), dim=1))
        return self.model.decode(frames[:, None], segments, last_frame_pad_length=self.padding).audio_values[0]

    def make_exportable(self) -> None:
        pad_by_plain_numbers(self.model)


class EncodecForCompact(Encodec):
    """The built-in model has no other implementation, so it runs against the model whose tokens have its shape."""

    def __init__(self, model: str, codebooks: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            super().__init__(random_checkpoint(ENCODEC_24KHZ)(Path(folder)), codebooks)


class Dac(TorchPeer):
    def __init__(self, model: str, codebooks: int) -> None:
        from transformers import DacConfig, DacModel

        self.model, self.codebooks = load_into(DacModel(DacConfig(**stored_settings(model))), model), codebooks

    def to_codes(self, waveform: Tensor) -> tuple[Tensor, ...]:
        audio = whole_frames(batched(waveform, 3), self.model.config.hop_length)
        return (self.model.encode(audio, n_quantizers=self.codebooks).audio_codes[0],)

    def to_audio(self, codes: Tensor) -> Tensor:
        return self.model.decode(audio_codes=codes[None]).audio_values


ENCODEC_24KHZ = {"model_type": "encodec"}
ENCODEC_48KHZ = {
    **ENCODEC_24KHZ,
    "sampling_rate": 48000,
    "audio_channels": 2,
    "target_bandwidths": [3.0, 6.0, 12.0, 24.0],
    "use_causal_conv": False,
    "norm_type": "time_group_norm",
    "normalize": True,
    "chunk_length_s": 1.0,
    "overlap": 0.01,
}


def _dac(rate: int, ratios: list[int], codebooks: int, longest_seconds: float) -> Case:
    settings = {"model_type": "dac", "sampling_rate": rate, "downsampling_ratios": ratios, "n_codebooks": codebooks}
    return Case(
        random_checkpoint(settings), codebooks, {"transformers": Dac}, longest_seconds=longest_seconds, exported=Dac
    )


CASES = {
    "compact": Case(by_name, 16, {"transformers' EnCodec": EncodecForCompact}, same_model=False, streaming_peers={}),
    "encodec-24khz": Case(
        random_checkpoint(ENCODEC_24KHZ), 8, {"transformers": Encodec}, streaming_peers={}, exported=Encodec
    ),
    "encodec-48khz": Case(random_checkpoint(ENCODEC_48KHZ), 4, {"transformers": Encodec}, exported=Encodec),
    "dac-16khz": _dac(16000, [2, 4, 5, 8], 12, longest_seconds=600),
    "dac-24khz": _dac(24000, [2, 4, 5, 8], 32, longest_seconds=60),
    "dac-44khz": _dac(44100, [2, 4, 8, 8], 9, longest_seconds=60),
}
