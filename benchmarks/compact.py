"""The built-in model has no other implementation, so it runs against EnCodec, which gives the same shape of tokens."""

import torch

from audiotok.core.blocks import Array
from benchmarks.contender import Case, batched


class Encodec:
    def __init__(self, model: str, codebooks: int) -> None:
        from transformers import EncodecConfig, EncodecModel

        self.model, self.bandwidth = EncodecModel(EncodecConfig()).eval(), 0.75 * codebooks
        fold_weight_norm(self.model)

    def encode(self, waveform: Array) -> Array:
        return self.model.encode(batched(waveform, 3), bandwidth=self.bandwidth).audio_codes[0, 0].numpy()

    def decode(self, codes: Array) -> Array:
        return self.model.decode(batched(codes, 4), [None]).audio_values[0].numpy()


def fold_weight_norm(model: torch.nn.Module) -> None:
    for module in list(model.modules()):
        if torch.nn.utils.parametrize.is_parametrized(module, "weight"):
            torch.nn.utils.parametrize.remove_parametrizations(module, "weight")


CASES = {
    "compact": Case(
        lambda scratch: "compact",
        16,
        {"transformers' EnCodec": Encodec},
        weights="against EnCodec at 24 kHz with random weights",
        same_model=False,
    )
}
