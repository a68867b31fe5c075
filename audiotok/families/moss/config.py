"""MOSS-Audio-Tokenizer's config, whose encoder and decoder are lists of entries."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from audiotok.errors import AudiotokError
from audiotok.families.family import Settings
from audiotok.families.marks import MOSS_PATCH
from audiotok.limits import MAX_WINDOW
from audiotok.schema import parse

QuantizerType = Literal["rlfq", "random_prefix_rlfq", "rvq", "spec_rvq"]  # the first two search by angle


@dataclass(frozen=True)
class PatchConfig:
    """An entry that joins rows in the encoder, and splits them in the decoder."""

    module_type: Literal["PatchedPretransform"]
    patch_size: int


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    """An entry that is a transformer between two projections."""

    module_type: Literal["Transformer"]
    input_dimension: int
    output_dimension: int
    d_model: int
    num_heads: int
    num_layers: int
    causal: Literal[True]
    positional_embedding: Literal["rope"]
    dim_feedforward: int = 2048
    max_period: float = 10000.0
    layer_scale: float | None = None
    context_duration: float | None = None
    norm: Literal["layer_norm"] = "layer_norm"
    gating: Literal["none"] = "none"
    # Without effect.
    conv_layout: Any = None
    positional_scale: Any = None


@dataclass(frozen=True)
class QuantizerConfig:
    """`quantizer_kwargs`. The upstream passes over any other field of it."""

    quantizer_type: QuantizerType | None = None
    input_dim: int = 1024
    rvq_dim: int | None = None
    output_dim: int | None = None
    num_quantizers: int = 32
    codebook_size: int = 1024
    codebook_dim: int = 8


@dataclass(frozen=True, kw_only=True)
class Config:
    """The top level of `config.json`. A file that states no channels is mono, as the first model's is."""

    encoder_kwargs: tuple[Settings, ...]
    decoder_kwargs: tuple[Settings, ...]
    quantizer_kwargs: QuantizerConfig
    quantizer_type: QuantizerType = "rlfq"
    sampling_rate: int | None = None
    sample_rate: int | None = None
    downsample_rate: int
    causal_transformer_context_duration: float = 10.0
    # Only the newer code has these.
    number_channels: int | None = None
    channels_numbers: int | None = None
    enable_channel_interleave: bool | None = None

    @property
    def rate(self) -> int:
        if not (rate := self.sample_rate or self.sampling_rate):
            raise AudiotokError("the field sampling_rate is missing")
        return rate

    @property
    def channels(self) -> int:
        return self.channels_numbers or self.number_channels or 1

    @property
    def interleaved(self) -> int:
        """The rows that one sample of every channel becomes."""
        return 1 if self.enable_channel_interleave is False else self.channels

    def window(self, stack: StackConfig, rows_per_second: float) -> int:
        """Return the rows that a stack attends to. The first model's code rounds down, and the newer to the nearest."""
        seconds = self.causal_transformer_context_duration if stack.context_duration is None else stack.context_duration
        newer_fields = (
            self.number_channels,
            self.channels_numbers,
            self.enable_channel_interleave,
            stack.context_duration,
        )
        is_newer = any(field is not None for field in newer_fields)
        rows = min(max(rows_per_second * seconds, 0), MAX_WINDOW + 1)
        window = round(rows) if is_newer else int(rows)
        if not 1 <= window <= MAX_WINDOW:
            name = "causal_transformer_context_duration" if stack.context_duration is None else "context_duration"
            raise AudiotokError(f"the field {name} must span from 1 to {MAX_WINDOW:,} steps")
        return window

    def entries(self, role: str) -> list[PatchConfig | StackConfig]:
        """Return the entries of the "encoder" or the "decoder"."""
        return [
            parse(PatchConfig, entry, f"{role}_kwargs.{index}")
            if entry.get("module_type") == MOSS_PATCH
            else parse(StackConfig, entry, f"{role}_kwargs.{index}")
            for index, entry in enumerate(getattr(self, f"{role}_kwargs"))
        ]

    @property
    def hop(self) -> int:
        down, up = (
            math.prod(entry.patch_size for entry in self.entries(role) if isinstance(entry, PatchConfig))
            for role in ("encoder", "decoder")
        )
        if not down == up == self.downsample_rate * self.interleaved:
            raise AudiotokError(
                "the field downsample_rate must agree with the patch sizes of its encoder and its decoder"
            )
        return self.downsample_rate


def patch_entry(size: int) -> Settings:
    """Return a config's entry for a patch."""
    return {"module_type": MOSS_PATCH, "patch_size": size}


def stack_entry(inputs: int, outputs: int, width: int, heads: int, layers: int, **fields: object) -> Settings:
    """Return a config's entry for a transformer of the published kind."""
    return {
        "module_type": "Transformer",
        "input_dimension": inputs,
        "output_dimension": outputs,
        "d_model": width,
        "num_heads": heads,
        "num_layers": layers,
        "dim_feedforward": 4 * width,
        "causal": True,
        "positional_embedding": "rope",
        "layer_scale": 0.01,
        **fields,
    }
