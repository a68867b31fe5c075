"""How a GPU's workers share model calls among a folder's clips, run on the CPU with the same plain kernels."""

import json
from pathlib import Path

import numpy as np
import pytest

from audiotok import Tokenizer, Tokens
from audiotok.corpus.jobs.job import Job
from audiotok.corpus.sinks.file_store import FileStore
from tests.helpers import MIMI, read_wav, speechlike, write_corpus, write_wav


def as_for_a_gpu(monkeypatch):
    """Forked workers inherit this, and note the size of each batch in a file."""

    def noted(many):
        def call(self, batch):
            with open("batches", "a") as file:
                print(len(batch), file=file)
            return many(self, batch)

        return call

    monkeypatch.setattr(Job, "batches_on", lambda self, device: True)
    for name in ("encode_many", "decode_many"):
        monkeypatch.setattr(Tokenizer, name, noted(getattr(Tokenizer, name)))


def largest_batch():
    sizes = [int(size) for size in Path("batches").read_text().split()]
    Path("batches").unlink()
    return max(sizes)


@pytest.fixture(autouse=True)
def plain(monkeypatch):
    monkeypatch.setenv("AUDIOTOK_KERNELS", "plain")


@pytest.mark.parametrize("model", ["compact", MIMI])
def test_a_folder_in_batches_gives_what_each_clip_gives_alone(cli, monkeypatch, model):
    for index, samples in enumerate([1, 319, 320, 321, 5000, 20_001, 48_000, 750_000]):  # the last exceeds a block
        write_wav(f"clips/{index}.wav", speechlike(samples, seed=index))
    cli("encode", "clips", "alone", "--model", model, "--device", "cpu")
    cli("decode", "alone", "alone-audio", "--bits", "float", "--device", "cpu")
    as_for_a_gpu(monkeypatch)
    cli("encode", "clips", "batched", "--model", model, "--device", "cpu")
    assert largest_batch() >= 3
    cli("decode", "alone", "batched-audio", "--bits", "float", "--device", "cpu")
    assert largest_batch() >= 3
    for index in range(8):
        alone, batched = (Tokens.load(f"{name}/{index}.tok") for name in ("alone", "batched"))
        assert batched.header == alone.header
        assert (batched.codes == alone.codes).mean() >= 0.999  # a near tie may flip
        np.testing.assert_allclose(
            *(read_wav(f"{name}-audio/{index}.wav")[0] for name in ("alone", "batched")), atol=1e-4
        )


def test_a_bad_clip_costs_only_itself(fails, monkeypatch):
    write_corpus("clips", 6)
    write_wav("clips/inverted.wav", np.stack([speechlike(3000), -speechlike(3000)]))  # fails only in the batch
    Path("clips/text.wav").write_text("not audio")
    as_for_a_gpu(monkeypatch)
    assert fails("encode", "clips", "tokens", "--json", "--device", "cpu").json["done"] == 6
    report = [json.loads(line) for line in Path("tokens/audiotok-report.jsonl").read_text().splitlines()]
    assert [line["id"] for line in report] == ["inverted", "text"]
    assert largest_batch() == 7


def test_audio_that_a_gpu_rounded_otherwise_counts_as_done(cli, fails, monkeypatch):
    write_corpus("clips", 2)
    cli("encode", "clips", "tokens")
    cli("decode", "tokens", "out", "--bits", "float")
    for path, change in zip(sorted(Path("out").rglob("*.wav")), (1e-5, 1e-2), strict=True):
        write_wav(path, read_wav(path)[0] + change, subtype="FLOAT")
    assert fails("decode", "tokens", "out", "--bits", "float", "--json").json["failed"] == 2
    put = FileStore.put
    monkeypatch.setattr(FileStore, "put", lambda self, task, product, _: put(self, task, product, "cuda"))
    counts = fails("decode", "tokens", "out", "--bits", "float", "--json").json
    assert (counts["skipped"], counts["failed"]) == (1, 1)
