"""One clip as ffmpeg, sox and flac save it. AUDIOTOK_TEST_FORMS names a folder with clean.wav and the forms."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest

from audiotok import Tokens

FORMS = Path(os.environ.get("AUDIOTOK_TEST_FORMS", "absent"))
pytestmark = [pytest.mark.peers, pytest.mark.usefixtures("tiny_default")]


def forms(folder):
    return pytest.mark.parametrize(
        "path", sorted((FORMS / folder).glob("*")), ids=lambda path: getattr(path, "name", "")
    )


@pytest.fixture
def clean(mimi):
    return mimi.encode(FORMS / "clean.wav")


@forms("same")
def test_lossless_forms_give_the_clean_tokens(cli, clean, path):
    cli("encode", path, "a.tok")
    np.testing.assert_array_equal(Tokens.load("a.tok").codes, clean.codes)
    assert Tokens.load("a.tok").header.source.samples == clean.header.source.samples


@forms("readable")
def test_other_forms_keep_their_duration(cli, clean, path):
    cli("encode", path, "a.tok")
    assert Tokens.load("a.tok").header.source.seconds == pytest.approx(clean.header.source.seconds, abs=0.15)


@forms("refused")
def test_broken_forms_are_refused(fails, path):
    fails("encode", path, "a.tok").refused(path.name)
    assert not os.listdir()


@forms("cut-short")
def test_cut_forms_do_not_pass_in_silence(fails, path):
    (line,) = fails("encode", path, "a.tok", "--quiet").err.splitlines()
    assert path.name in line


@forms("known-gaps")
def test_rare_forms_are_never_misread(fails, clean, path):
    outcome = fails("encode", path, "a.tok")
    if outcome.status:
        outcome.refused(path.name)
    else:
        np.testing.assert_array_equal(Tokens.load("a.tok").codes, clean.codes)


@pytest.mark.parametrize("path", sorted([*FORMS.glob("same/*"), *FORMS.glob("readable/*")]), ids=lambda path: path.name)
def test_a_pipe_gives_the_files_tokens(cli, path):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[path.read_bytes()], daemon=True).start()
    cli("encode", "pipe", "piped.tok")
    cli("encode", path, "a.tok")
    assert Path("piped.tok").read_bytes() == Path("a.tok").read_bytes()
