"""From what the user calls a model to its files on this machine."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from audiotok.core.catalog import CATALOG, NamedModel, named_model
from audiotok.core.errors import AudiotokError, log
from audiotok.core.stopping import unwinding

_BUNDLED = Path(__file__).parents[1] / "data"
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?", re.ASCII)
# In order of preference.
_WEIGHT_FILES = (
    *("*.nemo", "model.safetensors", "model.pth", "xy_tokenizer.ckpt", "MOSS_TTSD_tokenizer"),
    *("*-00001-of-?????.safetensors", "*.safetensors", "*.ckpt", "*.pth", "*.th", "pytorch_model.bin"),
)
_PART = re.compile(r"(.*)-\d{5}-of-(?!00000)(\d{5})\.safetensors", re.ASCII)
_YAML_FILES = ("config.yaml", "xy_tokenizer*.yaml", "MOSS_TTSD_tokenizer.yaml")


@dataclass(frozen=True)
class Location:
    name: str  # finds the same files again, from any working directory
    weights: Path
    config: Path | None
    entry: NamedModel | None = None


def weight_parts(weights: Path) -> list[Path]:
    """The file itself, or all the numbered files into which transformers splits a large checkpoint."""
    if not (part := _PART.fullmatch(weights.name)):
        return [weights]
    stem, count = part.groups()
    return [weights.with_name(f"{stem}-{number:05d}-of-{count}.safetensors") for number in range(1, int(count) + 1)]


def local_files(model: str) -> list[Path]:
    """Those that the model has on this machine now. Nothing is downloaded."""
    with suppress(AudiotokError, OSError):
        location = locate(model, download=False)
        return [*weight_parts(location.weights), *filter(None, [location.config])]
    return []


def locate(model: str, *, download: bool = True) -> Location:
    if entry := named_model(model):
        folder = _hub_folder(entry.repository, entry.revision, download) if entry.repository else _BUNDLED / entry.name
        pinned = entry.revision or not entry.repository
        return _at(folder, entry.name if pinned else f"{entry.repository}@{folder.name}", entry)
    path = Path(os.path.abspath(os.path.expanduser(model)))
    if path.exists():
        return _at(path, _without_home(path))
    if match := _HUB_ID.fullmatch(model):
        folder = _hub_folder(match[1], match[2], download)
        return _at(folder, f"{match[1]}@{folder.name}")
    raise AudiotokError(f"no such model; --model takes a hub id, a checkpoint's path, or one of {', '.join(CATALOG)}")


def _without_home(path: Path) -> str:
    """Token files carry this name, and are often published. A home folder's path names its owner."""
    home = Path(os.path.expanduser("~"))
    return f"~/{path.relative_to(home).as_posix()}" if home in path.parents and home != home.parent else str(path)


def _at(path: Path, name: str, entry: NamedModel | None = None) -> Location:
    folder = path if path.is_dir() else path.parent
    files = os.listdir(folder)
    is_config = path.is_file() and path.suffix in (".json", ".yaml", ".yml")
    weights = _pick(files, _WEIGHT_FILES) if path.is_dir() or is_config else path.name
    if not weights:
        raise AudiotokError(f"holds no weights; expected one of {', '.join(_WEIGHT_FILES)}")
    config = path.name if is_config else _pick_config(files, weights)
    return Location(name, folder / weights, folder / config if config else None, entry)


def _pick_config(files: Collection[str], weights: str) -> str | None:
    """A .nemo holds its own. Beside safetensors, a YAML file is more likely a training config."""
    if weights.lower().endswith(".nemo"):
        return None
    return _pick(
        files, ("config.json", *_YAML_FILES) if weights.endswith(".safetensors") else (*_YAML_FILES, "config.json")
    )


def _pick(files: Collection[str], patterns: tuple[str, ...]) -> str | None:
    for pattern in patterns:
        found = sorted(name for name in files if fnmatch(name, pattern) and not name.startswith("."))
        if len(found) > 1:
            raise AudiotokError(f"holds several candidates ({', '.join(found[:4])}); give --model the path of one")
        if found:
            return found[0]
    return None


def cached_folder(repository: str, revision: str | None) -> Path | None:
    """The snapshot in the hub's cache, if its weights are there. This makes no request and imports no HTTP client."""
    from huggingface_hub.constants import HF_HUB_CACHE

    root = Path(HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    reference = root / "refs" / (revision or "main")
    folder = root / "snapshots" / (reference.read_text().strip() if reference.is_file() else revision or "main")
    weights = _pick(os.listdir(folder), _WEIGHT_FILES) if folder.is_dir() else None
    return folder if weights and all(part.exists() for part in weight_parts(folder / weights)) else None


def _hub_folder(repository: str, revision: str | None, download: bool) -> Path:
    if folder := cached_folder(repository, revision):
        return folder
    if not download:
        raise AudiotokError("has not been downloaded")
    return _download(repository, revision)


def _download(repository: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download, model_info

    try:
        files = [file.rfilename for file in model_info(repository, revision=revision).siblings or []]
        files = [name for name in files if "/" not in name]
        weights = _pick(files, _WEIGHT_FILES)
        if not weights:
            raise AudiotokError("the repository holds no checkpoint that audiotok reads")
        log.info("downloading %s from huggingface.co", repository)
        # The weights come last, since they mark the snapshot as complete.
        for name in filter(None, [_pick_config(files, weights), *map(str, weight_parts(Path(weights)))]):
            with unwinding():  # or the partial file would stay in the cache
                path = hf_hub_download(repository, name, revision=revision)
    except AudiotokError:
        raise
    except Exception as error:  # the hub client lets its HTTP library's errors through
        cause = str(error).strip().partition("\n")[0][:120] or type(error).__name__
        command = f"hf download {repository}" + (f" --revision {revision}" if revision else "")
        raise AudiotokError(
            f"is not on this machine and could not be downloaded ({cause}); "
            f"check the name, or where there is a network run: {command}"
        ) from error
    return Path(path).parent
