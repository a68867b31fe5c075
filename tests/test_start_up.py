"""A short command's time is mostly imports, so each loads only what it uses."""

import subprocess
import sys

import pytest

from audiotok.families import FAMILIES
from audiotok.families.marks import MARKS
from audiotok.system.allocator import with_ample_stack

FOR_MANY_CLIPS = [
    f"audiotok.corpus.{name}"
    for name in ("many", "run", "report", "stats", "shards", "sources.lister", "sources.forms", "workers.pools")
]
NEVER = [*FOR_MANY_CLIPS, "audiotok.live", "audiotok.train", "audiotok.quality", "pyarrow", "huggingface_hub", "rich"]
COMPACT_ALONE = {f"audiotok.families.{name}" for name in ("family", "marks", "compact")}


def loaded_by(program):
    listing = f"import sys\n{program}\nprint(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", listing], capture_output=True, check=True).stdout.decode().split())


def families_in(modules):
    return {name for name in modules if name.startswith("audiotok.families.")}


@pytest.mark.parametrize(
    ("command", "used", "unused"),
    [
        ("encode in.wav b.tok", ["torch", "av"], ["soundfile", "soxr"]),
        ("decode a.tok b.wav", ["torch", "soundfile"], ["av", "soxr"]),
        ("convert a.tok b.tok", ["numpy"], ["torch", "av", "soundfile", "soxr", "audiotok.families"]),
    ],
)
def test_a_command_on_one_file_loads_only_what_it_uses(cli, clip, command, used, unused):
    cli("encode", clip, "a.tok")
    loaded = loaded_by(f"from audiotok.cli.app import run\nassert run({command.split()}) == 0")
    assert loaded >= set(used)
    assert not loaded & {*unused, *NEVER}
    assert families_in(loaded) <= COMPACT_ALONE


def test_arrays_need_no_audio_library():
    loaded = loaded_by(
        "import audiotok\n"
        "tokenizer = audiotok.Tokenizer.load()\n"
        "tokenizer.decode(tokenizer.encode([0.1] * 1000, tokenizer.sample_rate))"
    )
    assert not loaded & {"av", "soundfile", "soxr", "audiotok.corpus", "typer"}
    assert families_in(loaded) == COMPACT_ALONE


def test_each_mark_is_under_its_familys_name():
    assert [family.name for family in FAMILIES] == list(MARKS)


def test_no_depth_of_a_commands_calls_maps_memory_for_each():
    resource = pytest.importorskip("resource")

    def descend(depth):
        return descend(depth - 1) if depth else None

    def faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(500):
            descend(600)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    assert with_ample_stack(faults) < 500
