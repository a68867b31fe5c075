"""Imports point one way."""

import ast
import re
from pathlib import Path

import pytest

import audiotok

ROOT = Path(audiotok.__file__).parent
ORDER = [
    *("errors", "limits", "schema", "system", "audio", "tokens", "quality"),
    *("nn", "families", "checkpoints", "runtime", "tokenizer", "live", "corpus", "comparison", "train", "cli"),
]


def sources(part):
    return {path: path.read_text() for path in [*(ROOT / part).rglob("*.py"), *ROOT.glob(f"{part}.py")]}


def imported_parts(text):
    """What follows `audiotok.` in each import. The package itself and relative imports belong to no part."""
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += ["audiotok" if node.level else f"{node.module}.{alias.name}" for alias in node.names]
    return {[*name.split("."), "the package"][1] for name in names if name.split(".")[0] == "audiotok"}


@pytest.mark.parametrize("part", ORDER)
def test_a_part_imports_only_earlier_ones(part):
    assert sources(part)
    imported = {name for text in sources(part).values() for name in imported_parts(text)}
    assert imported <= {"__version__", *ORDER[: ORDER.index(part) + 1]}


@pytest.mark.parametrize(
    "line", ["from audiotok import Tokenizer", "import audiotok.cli.app", "import audiotok", "from ..cli import app"]
)
def test_every_form_of_import_is_seen(line):
    assert imported_parts(line) - {"errors"}


def test_every_part_has_its_place():
    found = {path.stem for path in [*ROOT.glob("[!_]*.py"), *(each.parent for each in ROOT.glob("*/__init__.py"))]}
    assert found == set(ORDER)


def test_families_leave_devices_and_kernels_to_the_shared_layers():
    assert not [
        path.name
        for path, text in sources("families").items()
        if re.search(r"device|\.tuned|nn\.kernels|import kernels", text)
    ]
