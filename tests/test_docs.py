"""The examples in the README and the docs run as written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

from tests.corpora import put, write_containers
from tests.helpers import SYNTHETIC, speechlike, write_corpus

ROOT = Path(__file__).parents[1]
PAGES = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
NEEDS_DATASETS = "from datasets"
NEEDS_PEERS = re.compile(r"mimi|csm|whisper|--ray|^srun|^torchrun")
# URLs run in peers/test_remote.py. The rest need the built-in model's training data, a cluster, or other weights.
NOT_RUN = re.compile(r"://|^audiotok train data/|^torchrun .* train |^audiotok decode .* --preset dia")
# Their commands are for developers. Every other page must have an example that runs here.
WITHOUT_EXAMPLES = ("architecture.md", "benchmarks.md")
# The other programs in the examples: a microphone, a speaker, a language model, and SLURM.
STAND_INS = """
rec() { cat microphone.wav; }
play() { test "$(wc -c)" -gt 24000; }
generate() { audiotok encode microphone.wav - --live -m mimi -k 32; }
srun() {
  for task in $(seq 0 $(($2 - 1))); do SLURM_PROCID=$task SLURM_STEP_NUM_TASKS=$2 "${@:3}" || return; done
}
"""
PROGRAMS = ("audiotok ", "cat ", "generate ", "rec ", "srun ", "torchrun ")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [line for line in lines if line.startswith(PROGRAMS) and not NOT_RUN.search(line)]


def follow(cli, lines):
    soundfile.write("talk.mp3", speechlike(30000), 24000)
    soundfile.write("microphone.wav", speechlike(30000), 24000)
    for folder in ("corpus", "recordings"):
        write_corpus(folder, 3)
    write_containers("download")
    put("train.csv", "clip,onset,text\nspeaker0/0.wav,0.05,hello\n")
    cli("encode", "talk.mp3", "talk.tok")
    for line in lines:
        if "|" in line or "--ray" in line or not line.startswith("audiotok "):
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            subprocess.run(
                ["bash", "-o", "pipefail", "-c", STAND_INS + line], check=True, env=os.environ | {"PATH": path}
            )
        else:
            line = re.sub(r"--minutes \d+", "", line).replace("audiotok train", "audiotok train --steps 1")
            cli(*shlex.split(line, comments=True)[1:])


@PAGES
def test_examples(cli, page):
    lines, programs = [line for line in commands(page) if not NEEDS_PEERS.search(line)], blocks(page, "python")
    assert bool(lines or programs) == (page.name not in WITHOUT_EXAMPLES)
    follow(cli, lines)
    exec("\n".join(program for program in programs if NEEDS_DATASETS not in program), {})


@pytest.mark.peers
def test_the_example_with_datasets(cli, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", Path("cache").absolute())
    page = ROOT / "docs" / "corpora.md"
    follow(cli, commands(page)[:1])
    (program,) = [program for program in blocks(page, "python") if NEEDS_DATASETS in program]
    exec(program, names := {})
    assert (len(names["rows"]), names["codes"].shape[0], names["text"]) == (12, 16, "t0")


@pytest.mark.peers
@pytest.mark.parametrize(
    "page", [page for page in PAGES.args[1] if any(map(NEEDS_PEERS.search, commands(page)))], ids=lambda page: page.name
)
def test_examples_with_downloads_or_launchers(cli, page):
    follow(cli, list(filter(NEEDS_PEERS.search, commands(page))))


def test_the_readme_shows_real_output(cli):
    (shown,) = blocks(ROOT / "README.md", "console")
    shutil.copy(SYNTHETIC, "talk.flac")
    for example in shown.split("$ ")[1:]:
        command, _, output = example.partition("\n")
        outcome = cli(*shlex.split(command)[1:])
        assert outcome.err + outcome.out == output


@PAGES
def test_links(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
