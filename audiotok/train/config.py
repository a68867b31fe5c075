"""What a training config may say."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from audiotok.checkpoints.containers import read_settings
from audiotok.core.errors import AudiotokError, blame
from audiotok.core.schema import Count, parse
from audiotok.families import compact
from audiotok.families.family import Settings


@dataclass(frozen=True)
class DataConfig:
    clips: int = 32  # in a batch
    clip_seconds: float = 0.96
    shares: dict[str, float] = field(default_factory=dict)  # of the batches, by subfolder; else by duration
    held_out: float = 0.01
    # Shares of the clips that are changed in each way.
    quiet: float = 0.15
    narrowband: float = 0.1
    mixed: float = 0.05
    silenced: float = 0.06

    def __post_init__(self) -> None:
        shares = [self.held_out, self.quiet, self.narrowband, self.mixed, self.silenced, *self.shares.values()]
        if not all(type(share) in (int, float) and 0 <= share <= 1 for share in shares) or self.held_out == 1:
            raise AudiotokError("every share under data must be from 0 to 1, and held_out below 1")
        if not 0.1 <= self.clip_seconds <= 60:
            raise AudiotokError("data.clip_seconds must be from 0.1 to 60")


@dataclass(frozen=True)
class LossConfig:
    # FFT size, hop and mel bands.
    resolutions: tuple[tuple[int, int, int], ...] = ((256, 128, 32), (768, 256, 64), (2048, 1024, 128))
    magnitude: float = 10.0
    mel: float = 0.5
    complex: float = 4.0
    complex_fft_size: int = 768
    commitment: float = 0.25

    def __post_init__(self) -> None:
        sizes = [size for size, _, _ in self.resolutions]
        if self.complex_fft_size not in sizes or any(size % 2 for size in sizes):
            raise AudiotokError("the FFT sizes in loss.resolutions must be even, and include loss.complex_fft_size")


@dataclass(frozen=True)
class OptimiserConfig:
    learning_rate: float = 3e-3
    weight_decay: float = 0.03
    warmup_steps: Count = 30
    decay_share: float = 0.6  # of the budget, at its end
    clip_norm: float = 1.0

    def __post_init__(self) -> None:
        if min(self.learning_rate, self.decay_share, self.clip_norm) <= 0 or self.weight_decay < 0:
            raise AudiotokError("the values under optimiser must be positive")


@dataclass(frozen=True)
class TrainConfig:
    model: dict[str, Any] = field(default_factory=dict)
    data: DataConfig = field(default_factory=DataConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    optimiser: OptimiserConfig = field(default_factory=OptimiserConfig)
    codebook_dropout: float = 0.5  # share of the clips that keep only a random prefix of the codebooks
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    saved_precision: Literal["float32", "float16"] = "float32"
    log_every: int = 50
    validate_every: int = 1000
    save_every_seconds: float = 60.0
    seed: Count = 0

    def new_model(self) -> Settings:
        """Every field is spelled out, so that the checkpoint does not depend on later defaults."""
        return asdict(parse(compact.Config, self.model))


def read_config(path: Path | None) -> TrainConfig:
    if path is None:
        return TrainConfig()
    with blame(path):
        config = parse(TrainConfig, read_settings(path))
        config.new_model()
    return config
