"""Getting a codec out of its framework: importing it without the dependencies, and readying it for export."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

import torch


def import_alone(name: str, mocked: Iterable[str] = ()) -> ModuleType:
    """Import without running the parent packages, which would import everything. `mocked` modules do nothing."""
    root, *parents, _ = name.split(".")
    package = sys.modules.get(root)
    if not package and not (spec := importlib.util.find_spec(root)):
        raise ModuleNotFoundError(f"No module named {root!r}", name=root)
    folder = Path(package.__path__[0] if package else spec.submodule_search_locations[0])
    for depth in range(len(parents) + 1):
        package = sys.modules.setdefault(full := ".".join([root, *parents[:depth]]), ModuleType(full))
        package.__path__ = [str(folder.joinpath(*parents[:depth]))]
    for each in mocked:
        sys.modules.setdefault(each, MagicMock())
    return importlib.import_module(name)


def import_torchaudio() -> None:
    """Import torchaudio without its compiled part, which needs CUDA. The peers use only its Python."""
    sys.modules.setdefault("torchaudio._extension", MagicMock(_IS_TORCHAUDIO_EXT_AVAILABLE=False))
    importlib.import_module("torchaudio")


def pad_by_plain_numbers(model: torch.nn.Module) -> None:
    """Make transformers' Mimi and EnCodec pad by numbers, since an exporter cannot follow their tensors."""
    for module in model.modules():
        if hasattr(module, "padding_total"):
            stride, total = int(module.stride), int(module.padding_total)
            del module.padding_total  # a buffer, which takes only a tensor
            module.padding_total = total
            module.padding_right = total // 2
            module.padding_left = total - total // 2
            module._get_extra_padding_for_conv1d = lambda x, stride=stride: -x.shape[-1] % stride
