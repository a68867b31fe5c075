"""The examples in the README and the docs run as written."""

import re
import shlex
from pathlib import Path

import pytest
import soundfile

from tests.helpers import speechlike, write_corpus

ROOT = Path(__file__).parents[1]
PAGES = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
# These need a download, a cluster, a shell or hours.
NOT_RUN = re.compile(r"mimi|--preset|--ray|\||^audiotok train")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@PAGES
def test_examples(cli, page):
    soundfile.write("talk.mp3", speechlike(30000), 24000)
    write_corpus("corpus", 3)
    cli("encode", "talk.mp3", "talk.tok")
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("audiotok ") and not NOT_RUN.search(line):
            cli(*shlex.split(line, comments=True)[1:])
    exec("\n".join(blocks(page, "python")), {})


@PAGES
def test_links(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
