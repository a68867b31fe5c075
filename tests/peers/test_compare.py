"""`audiotok compare` with Whisper, on much audio, and in a browser."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.corpora import put
from tests.helpers import MIMI, SYNTHETIC, peak_megabytes, read_wav, shell, speechlike, write_corpus, write_wav

pytestmark = pytest.mark.peers

TINY = ("--whisper", "openai/whisper-tiny")
SAID = (
    "This voice is synthetic. It goes in as sound, becomes a few hundred whole numbers, and comes out as sound again."
)
BROWSER_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


def manifest(*texts, path=SYNTHETIC):
    lines = (json.dumps({"id": str(index), "path": str(path), "text": text}) for index, text in enumerate(texts))
    put("list.jsonl", "\n".join(lines))
    return "list.jsonl"


def test_word_error_tells_speech_from_noise_and_nothing_else_is_printed():
    done = shell("compare", manifest(SAID.upper(), ""), "-m", "opus:64", "-m", MIMI, "--json")
    clear, noise = json.loads(done.stdout)
    assert done.stderr == b""
    assert (clear["transcripts"], clear["clips"]) == (1, 2)
    # Whisper mishears this synthetic voice in the source too, so that is the measure.
    assert clear["wer"] <= clear["source_wer"] < 0.5
    assert noise["wer"] > 0.8
    assert clear["intervals"]["wer"][1] > clear["wer"]


def test_the_reference_is_the_transcript_or_else_the_source(cli):
    arguments = ("compare", manifest("nothing of that kind was ever spoken here"), "-m", "opus:128", *TINY, "--json")
    (against_text,) = cli(*arguments).json
    (against_source,) = cli(*arguments, "--column", "text=").json
    assert min(against_text["wer"], against_text["source_wer"]) >= 1
    assert against_source["wer"] < 0.15
    assert against_source["source_wer"] is None


def test_a_clip_of_over_30_seconds_is_heard_to_its_end(cli):
    waveform, rate = read_wav(SYNTHETIC)
    path = write_wav("long.wav", np.concatenate([np.zeros((1, 62 * rate), np.float32), waveform], axis=1), rate)
    (row,) = cli("compare", manifest(SAID, path=path), "out", "-m", "opus:64", "--json").json
    assert row["wer"] < 0.3
    assert {read_wav(each)[0].shape[1] for each in Path("out").rglob("*.wav")} == {20 * rate}


def test_a_wrong_whisper_or_language_is_refused(fails):
    fails("compare", SYNTHETIC, "--whisper", MIMI).refused("did not load as Whisper", "mimi model")
    done = shell("compare", SYNTHETIC, *TINY, "--language", "german", check=False)
    (line,) = done.stderr.decode().splitlines()
    assert (done.returncode, "--language" in line, " de," in line) == (2, True, True)


def test_the_benchmark_reports_word_error():
    from audiotok.comparison.whisper import Whisper
    from benchmarks.quality import Opus, scores

    Path("in").mkdir()
    shutil.copy(SYNTHETIC, "in")
    whisper = Whisper("openai/whisper-base", "cpu")
    clear, broken = (scores(Opus(kbps), Path("in"), speech=True, whisper=whisper)["wer"] for kbps in (64, 2))
    assert clear < 0.15 < broken


def test_memory_grows_neither_with_the_clips_nor_with_their_length():
    for folder, clips, seconds in (("small", 2, 40), ("large", 1, 400)):
        for index in range(clips):
            write_wav(f"{folder}/{index}.wav", np.tile(speechlike(48000, 48000), seconds), 48000)
    write_corpus("large", 300)
    small, large = (
        peak_megabytes("compare", each, "-m", "opus:12", "--no-wer", "-j", 1) for each in ("small", "large")
    )
    assert large < small + 40


def test_the_page_plays_in_a_browser_with_no_network(cli):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs chromium on the PATH")
    text = "<img src=x onerror=\"document.title='run'\"> & more"
    cli("compare", manifest(text), "out", "-m", "compact:4", "-m", "opus:12", *TINY)
    sent = Path(shutil.move("out", "sent #1")).absolute()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS)
        page = browser.new_context(offline=True).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((sent / "index.html").as_uri())
        page.wait_for_function("[...document.querySelectorAll('audio')].every(audio => audio.readyState > 0)")
        durations = page.locator("audio").evaluate_all("all => all.map(audio => audio.duration)")
        assert durations == pytest.approx([8.07] * 3, abs=0.01)
        page.click("h1")  # a browser plays only after a gesture
        page.locator("audio").evaluate_all("all => Promise.all(all.map(audio => audio.play()))")
        page.wait_for_function("[...document.querySelectorAll('audio')].every(audio => audio.currentTime > 0)")
        assert page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth > 0)") == [True] * 4
        assert text in page.inner_text("body")
        assert page.inner_text("body").count("Whisper hears:") == 3
        assert all(url.startswith(sent.as_uri()) for url in requests)
