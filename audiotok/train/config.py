"""What a training config may say."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from audiotok.checkpoints.containers import read_settings
from audiotok.errors import AudiotokError, blame
from audiotok.schema import Count, LargeCount, LargeSize, parse

READY_CONFIGS = Path(__file__).parents[1] / "data" / "recipes"


@dataclass(frozen=True)
class DataConfig:
    """Sets the size of a batch, where its clips come from, and how they are augmented."""

    clips: int = 32  # in each process's batch
    clip_seconds: float = 0.96
    shares: dict[str, float] = field(default_factory=dict)  # of the batches, by subfolder; else by duration
    held_out: float = 0.01
    # Shares of the clips that are changed in each way.
    quiet: float = 0.15
    narrowband: float = 0.1
    mixed: float = 0.05
    silenced: float = 0.06
    sped: float = 0.0  # played up to a sixth faster or slower, which makes new voices

    def __post_init__(self) -> None:
        changed = [self.quiet, self.narrowband, self.mixed, self.silenced, self.sped]
        shares = [self.held_out, *changed, *self.shares.values()]
        if not all(type(share) in (int, float) and 0 <= share <= 1 for share in shares) or self.held_out == 1:
            raise AudiotokError("every share under data must be from 0 to 1, and held_out below 1")
        if not 0.1 <= self.clip_seconds <= 60:
            raise AudiotokError("data.clip_seconds must be from 0.1 to 60")


@dataclass(frozen=True)
class LossConfig:
    """Sets the weights of the reconstruction losses, and what they are computed on.

    A resolution is an FFT size, a hop and a number of mel bands.
    """

    resolutions: tuple[tuple[int, int, int], ...] = ((256, 128, 32), (768, 256, 64), (2048, 1024, 128))
    magnitude: float = 10.0
    mel: float = 0.5
    complex: float = 4.0
    envelope: float = 0.0
    level: float = 0.0
    complex_fft_size: int = 768  # the resolution of `complex`, `envelope` and `level`
    # NeMo's terms.
    log_resolutions: tuple[tuple[int, int, int], ...] = tuple((2**n, 2**n // 4, 5 * 2 ** (n - 5)) for n in range(5, 11))
    mel_l1: float = 0.0
    mel_l2: float = 0.0
    stft: float = 0.0
    mel_guard: float = 1.0
    stft_guard: float = 1.0
    time: float = 0.0
    si_sdr: float = 0.0
    commitment: float = 0.25

    def __post_init__(self) -> None:
        sizes = [size for size, _, _ in self.resolutions]
        if (sizes and self.complex_fft_size not in sizes) or any(size % 2 for size in sizes):
            raise AudiotokError("the FFT sizes in loss.resolutions must be even, and include loss.complex_fft_size")
        has_log_terms = self.log_resolutions and (self.mel_l1 or self.mel_l2 or self.stft)
        if not (sizes or self.time or self.si_sdr or has_log_terms):
            raise AudiotokError("loss has no term that compares the audio")


@dataclass(frozen=True)
class AdversarialConfig:
    """Chooses the discriminators, and the form and weights of their losses."""

    periods: tuple[int, ...] = ()
    period_width: int = 32  # of the first layer
    fft_sizes: tuple[int, ...] = (128, 256, 512, 1024, 2048)
    bands: tuple[float, ...] = ()  # edges, from 0 to 1; each band then has a network of its own
    width: int = 32
    compressed: bool = False  # they see compressed spectra and magnitudes, which short runs learn from sooner
    speech_model: str | None = None  # adds a discriminator on this model's features
    form: Literal["least_squares", "hinge"] = "least_squares"
    weight: float = 1.0
    feature_form: Literal["absolute", "relative"] = "absolute"
    feature_weight: float = 1.0
    learning_rate: float = 2e-4
    update_every: int = 1
    start_step: LargeCount = 0  # the discriminators' warm-up: steps on which they learn, and the codec ignores them
    clips: int | None = None  # of each batch, to save time

    def __post_init__(self) -> None:
        if not (self.periods or self.fft_sizes or self.speech_model):
            raise AudiotokError("adversarial needs periods, fft_sizes or a speech_model")


@dataclass(frozen=True)
class DistillationConfig:
    """Chooses the speech model and the layer that the quantized latents learn to predict."""

    speech_model: str = "facebook/wav2vec2-base-960h"
    layer: Count = 6
    width: int = 256
    weight: float = 1.0


@dataclass(frozen=True)
class SpeakerConfig:
    """Names the speaker encoder's checkpoint for the speaker consistency loss."""

    checkpoint: str
    weight: float = 1.0


@dataclass(frozen=True)
class ContextConfig:
    """Shapes the transformer that predicts the first codebook's ids."""

    task: Literal["next", "masked"] = "next"
    width: int = 256
    layers: int = 6
    heads: int = 8
    masked_share: float = 0.3
    weight: float = 0.1

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads) or not 0 < self.masked_share < 1:
            raise AudiotokError("context.width must be a multiple of twice its heads, and masked_share within 0 and 1")


@dataclass(frozen=True)
class OptimiserConfig:
    """Chooses the codec's optimiser and its learning rate schedule."""

    kind: Literal["muon", "adam"] = "muon"
    learning_rate: float | None = None  # by default lower when starting from a checkpoint
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.03
    warmup_steps: LargeCount = 30
    decay_share: float = 0.6  # of the budget, at its end
    clip_norm: float = 1.0

    def __post_init__(self) -> None:
        rate = 1 if self.learning_rate is None else self.learning_rate
        positive = min(rate, self.decay_share, self.clip_norm) > 0 and self.weight_decay >= 0
        if not (positive and all(0 <= beta < 1 for beta in self.betas)):
            raise AudiotokError("the values under optimiser must be positive, and its betas below 1")


@dataclass(frozen=True)
class TrainConfig:
    """Holds a whole training config. A run resumes only under an equal one."""

    model: dict[str, Any] = field(default_factory=dict)  # a new model's config, or changes to that of `init`
    freeze_encoder: bool = False  # and the quantizer, so that the tokens keep their meaning
    data: DataConfig = field(default_factory=DataConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    adversarial: AdversarialConfig | None = None
    distillation: DistillationConfig | None = None
    speaker: SpeakerConfig | None = None
    context: ContextConfig | None = None
    optimiser: OptimiserConfig = field(default_factory=OptimiserConfig)
    codebook_dropout: float = 0.5  # share of the clips that keep only a random prefix of the codebooks
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    saved_precision: Literal["float32", "float16"] = "float32"
    log_every: LargeSize = 50
    validate_every: LargeSize = 1000
    save_every_seconds: float = 60.0
    seed: LargeCount = 0


def ready_configs() -> dict[str, Path]:
    """Return the files of the configs that come with audiotok, by name."""
    return {path.stem: path for path in sorted(READY_CONFIGS.glob("*.yaml"))}


def read_config(name: str | None) -> TrainConfig:
    """Read a config from a JSON or YAML file, or by a ready config's name. With no name, return the defaults."""
    if name is None:
        return TrainConfig()
    ready = ready_configs()
    with blame(name):
        if name not in ready and not Path(name).exists():
            raise AudiotokError(f"no such file; the ready configs are {', '.join(ready)}")
        return parse(TrainConfig, read_settings(ready.get(name, Path(name))))
