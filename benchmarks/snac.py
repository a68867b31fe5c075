"""SNAC in its makers' package."""

from itertools import count
from unittest.mock import patch

import torch
from torch import Tensor

from audiotok.nn.layers.noise import normal_draws
from audiotok.tokens.levels import Levels
from benchmarks.contender import Case, TorchPeer, batched
from benchmarks.random_weights import load_into, random_checkpoint, stored_settings


def decode_with_our_noise(model: torch.nn.Module, levels: list[torch.Tensor]) -> torch.Tensor:
    """Run the upstream's decoder with audiotok's noise in place of its fresh draws, so that the audio compares."""
    stages = count()

    def draws(shape: tuple[int, int, int], **options: object) -> torch.Tensor:
        return torch.from_numpy(normal_draws(next(stages), 0, shape[2])).expand(shape)

    with patch("torch.randn", draws):
        return model.decode(levels)


class Snac(TorchPeer):
    def __init__(self, model: str, codebooks: int) -> None:
        from snac import SNAC

        self.model = load_into(SNAC(**stored_settings(model)), model)
        strides = self.model.vq_strides
        self.levels = Levels(tuple(strides[0] // stride for stride in strides))

    def to_codes(self, waveform: Tensor) -> tuple[Tensor, ...]:
        levels = zip(self.model.encode(batched(waveform, 3)), self.levels.counts, strict=True)
        return (torch.cat([level.reshape(-1, count).T for level, count in levels])[self.levels.order],)

    def to_audio(self, codes: Tensor) -> Tensor:
        return decode_with_our_noise(self.model, [codes[rows].T.reshape(1, -1) for rows in self.levels.rows])[0]

    def make_exportable(self) -> None:
        """Fold the axes of heads and windows into one, since ONNX's attention takes only four."""
        attention = torch.nn.functional.scaled_dot_product_attention

        def attend(*tensors: Tensor) -> Tensor:
            folded = (each.flatten(1, 2) for each in tensors)
            return attention(*folded).view_as(tensors[0])

        torch.nn.functional.scaled_dot_product_attention = attend


_SPEECH = {
    "sampling_rate": 24000,
    "encoder_dim": 48,
    "encoder_rates": [2, 4, 8, 8],
    "decoder_dim": 1024,
    "decoder_rates": [8, 8, 4, 2],
    "attn_window_size": None,
    "vq_strides": [4, 2, 1],
}


def _music(rate: int) -> Case:
    settings = {"sampling_rate": rate, "encoder_rates": [2, 3, 8, 8], "decoder_rates": [8, 8, 3, 2]}
    return Case(
        random_checkpoint(settings | {"vq_strides": [8, 4, 2, 1]}),
        15,
        {"snac": Snac},
        longest_seconds=60,
        exported=Snac,
    )


CASES = {
    "snac-24khz": Case(random_checkpoint(_SPEECH), 7, {"snac": Snac}, streaming_peers={}, exported=Snac),
    "snac-32khz": _music(32000),
    "snac-44khz": _music(44100),
}
