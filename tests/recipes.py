"""Training configs that run in seconds, the ready ones among them, and reading what a run wrote."""

import json
from pathlib import Path

import yaml

from audiotok.checkpoints.loading import find_family
from audiotok.corpus.sources.find import Reading
from audiotok.nn.weights import Weights
from audiotok.train.config import READY_CONFIGS, read_config
from tests.helpers import TINY, random_checkpoint

READY = sorted(path.stem for path in READY_CONFIGS.glob("*.yaml"))
TINY_ADVERSARY = {"periods": [3], "period_width": 1, "fft_sizes": [64], "width": 2}
_MODELS = {
    "compact": "compact-fsq",
    "compact-rvq": "compact-rvq",
    "semantic": "compact-rvq",
    "encodec": "encodec-causal",
    "nemo-audio-codec": "nemo-hifigan",
}


def shrunk(name):
    """The options for `train`. The config's own model is still built, so that it is known to be valid."""
    model, recipe = (
        {"model_type": "compact", **read_config(name).model},
        yaml.safe_load((READY_CONFIGS / f"{name}.yaml").read_text()),
    )
    model = read_config(name).model if "audio_encoder" in model else model
    find_family(model).build(model, Weights())
    recipe |= {
        "model": TINY.get(_MODELS.get(name), {}),
        "data": {"clips": 2, "clip_seconds": 0.16},
        "log_every": 5,
        "validate_every": 5,
    }
    if "adversarial" in recipe:
        recipe["adversarial"] |= {"period_width": 1, "width": 2, "start_step": 3}
    Path("recipe.json").write_text(json.dumps(recipe))
    return [
        "--config",
        "recipe.json",
        *([] if name in _MODELS else ["--init", random_checkpoint("start", TINY["compact-fsq"])]),
    ]


def config(model="compact-fsq", **fields):
    recipe = {"data": {"clips": 4, "clip_seconds": 0.1}, "log_every": 5, "validate_every": 10, "precision": "float32"}
    Path("config.json").write_text(json.dumps({**recipe, "model": TINY.get(model, {}), **fields}))
    return ["--config", "config.json", "--device", "cpu"]


def log(folder="out"):
    return [json.loads(line) for line in Path(folder, "log.jsonl").read_text().splitlines()]


def held_out_losses():
    """Leaves out the untrained model's, which is too easy to beat."""
    return [line["held_out"]["loss"] for line in log() if "held_out" in line and line["step"] > 0]


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


def listed(path):
    return Reading(is_audio=True).open(path)
