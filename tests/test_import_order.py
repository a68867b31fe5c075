"""Imports point one way."""

import re
from pathlib import Path

import pytest

import audiotok

ROOT = Path(audiotok.__file__).parent
ORDER = ["core", "quality", "nn", "families", "checkpoints", "devices", "runner", "tokenizer", "batch", "train", "cli"]


def sources(part):
    return {path: path.read_text() for path in [*(ROOT / part).rglob("*.py"), *ROOT.glob(f"{part}.py")]}


@pytest.mark.parametrize("part", ORDER)
def test_a_part_imports_only_earlier_ones(part):
    imported = {name for text in sources(part).values() for name in re.findall(r"from audiotok\.(\w+)", text)}
    assert imported <= set(ORDER[: ORDER.index(part) + 1])


def test_families_leave_devices_and_kernels_to_the_shared_layers():
    assert not [
        path.name
        for path, text in sources("families").items()
        if re.search(r"device|\.tuned|nn\.kernels|import kernels", text)
    ]
