"""Each feature on a small and a large input, as a whole command and as a call in Python, in seconds."""

import copy
import pickle
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch

from audiotok import Tokenizer, Tokens, corpus
from audiotok.comparison import compare
from benchmarks.clips import recording
from benchmarks.cold import AUDIOTOK, run_python
from benchmarks.feature_inputs import DELAYED, FLAT, RATE, TEXT, write_corpus, write_recording
from benchmarks.setting import Setting

COLUMNS = ["job", "command, small", "command, large", "Python, small", "Python, large"]
_SIZES = (20, 600)  # seconds of the recording, and clips of the corpus
_FLAT = "-k 8 --axes flat --offsets 1000,2024,... --start-id 1 --end-id 2"
_DELAYED = "-k 8 --axes tk --delays 0,1,... --pad-id 1024"
_TEXT = "-k 8 --template <|s_{}|>"

Feature = tuple[str | None, Callable[[], object] | None]  # its command's arguments, and its call


def rows(setting: Setting) -> Iterator[list[str]]:
    tokenizer = Tokenizer.load("compact", "cpu")
    folders = [setting.folder / f"features-{size}" for size in _SIZES]
    for folder, size in zip(folders, _SIZES, strict=True):
        folder.mkdir()
        waveform = recording(setting.audio, RATE, size)
        write_recording(folder, waveform, tokenizer)
        write_corpus(folder, waveform, size)
    features = _recording_features(tokenizer) | _library_features(tokenizer) | _corpus_features()
    for job, (arguments, call) in features.items():
        command = partial(run_python, [*AUDIOTOK, *arguments.split()], Path()) if arguments else None
        yield [job, *(_timed(work, folder) if work else "" for work in (command, call) for folder in folders)]


def _timed(work: Callable[[], object], folder: Path) -> str:
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()
    with chdir(folder):
        started = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - started
    if isinstance(result, corpus.Summary) and (result.failures or not result.done):
        raise RuntimeError(f"a call did not do its work: {result}")
    return f"{seconds:.2f}" if seconds >= 0.1 else f"{seconds:.3f}"


def _recording_features(tokenizer: Tokenizer) -> dict[str, Feature]:
    def live_encode() -> object:
        stream = tokenizer.encoder(RATE)
        return [stream.push(block) for block in soundfile.blocks("in.wav", RATE, dtype="int16")]

    def live_decode() -> object:
        stream = tokenizer.decoder(arrangement=TEXT)
        text = Path("reply.txt").read_text()
        return [stream.push(text[start : start + 6000]) for start in range(0, len(text), 6000)]

    def decode(source: str, flags: str, **options: object) -> Feature:
        call = partial(corpus.decode, source, "out/a.wav", model="compact", **options)
        return f"decode {source} out/a.wav -m compact {flags}", call

    def convert(target: str, flags: str, **options: object) -> Feature:
        return f"convert in.tok out/{target} {flags}", partial(corpus.convert, "in.tok", f"out/{target}", **options)

    return {
        "encode a recording": ("encode in.wav out/a.tok", partial(tokenizer.encode, "in.wav")),
        "one channel of two": (
            "encode stereo.wav out/a.tok --channel 1",
            partial(tokenizer.encode, "stereo.wav", channel=1),
        ),
        "live, from a pipe or by the second": ("encode - - --live", live_encode),
        "decode a recording": decode("in.tok", ""),
        "5 s of it": decode("in.tok", "--start 12 --duration 5", start=12, duration=5),
        "from flat ids in `.npz`": decode("flat.npz", f"{_FLAT} --key sample", arrangement=FLAT, key="sample"),
        "repairing dropped ids": decode("dropped.npy", f"{_FLAT} --repair", arrangement=FLAT, repair=True),
        "from delayed JSON": decode("delayed.json", _DELAYED, arrangement=DELAYED),
        "from text": decode("reply.txt", _TEXT, arrangement=TEXT),
        "live, from lines or text": ("decode frames.jsonl - --live -m compact", live_decode),
        "convert a time range": convert("a.tok", "--start 12 --duration 5 -k 4", start=12, duration=5, codebooks=4),
        "to flat JSON": convert("a.json", _FLAT, arrangement=FLAT),
        "to delayed `.npy`": convert("a.npy", _DELAYED, arrangement=DELAYED),
        "to text": convert("a.txt", _TEXT, arrangement=TEXT),
    }


def _library_features(tokenizer: Tokenizer) -> dict[str, Feature]:
    def batches() -> Iterator[torch.Tensor]:
        """Yield the recording as batches of five clips of 4 s."""
        waveform = torch.from_numpy(soundfile.read("in.wav", dtype="float32")[0])
        yield from waveform.view(-1, 5, 4 * RATE)

    def decode_batches() -> object:
        codes = torch.from_numpy(Tokens.load("in.tok").codes)
        return [tokenizer.decode_batch(torch.stack(part.chunk(5, 1))) for part in codes.split(20 * 75, 1)]

    def gradients() -> None:
        for part in np.array_split(codes := Tokens.load("in.tok").codes, codes.shape[1] // (20 * 75), axis=1):
            embeddings = torch.tensor(tokenizer.dequantize(part), requires_grad=True)
            tokenizer.decode_embeddings(embeddings).square().mean().backward()

    calls = {
        "`encode` of a file's bytes": lambda: tokenizer.encode(Path("in.wav").read_bytes()),
        "`encode_batch`": lambda: [tokenizer.encode_batch(batch, RATE) for batch in batches()],
        "`decode_batch`": decode_batches,
        "`decode_embeddings`, and backward": gradients,
        "pickle, copy and print a tokenizer": lambda: str(copy.deepcopy(pickle.loads(pickle.dumps(tokenizer))).codec),
    }
    return {job: (None, call) for job, call in calls.items()}


def _corpus_features() -> dict[str, Feature]:
    def to_shards(source: str, flags: str = "", **options: object) -> Feature:
        call = partial(corpus.encode, source, "out/s", format="parquet", **options)
        return f"encode {source} out/s --format parquet {flags}", call

    return {
        "encode a folder to token files": ("encode clips out/t", partial(corpus.encode, "clips", "out/t")),
        "to shards, with sidecars": to_shards("clips", "--sidecars", sidecars=True),
        "from Parquet": to_shards("clips.parquet"),
        "from a tar": to_shards("clips.tar"),
        "from Kaldi's segments": to_shards("kaldi"),
        "from Lhotse's cuts": to_shards("cuts.jsonl.gz"),
        "from SpeechBrain's table": to_shards("speechbrain.csv", "--audio-root clips", audio_root="clips"),
        "from fairseq's list": to_shards("fairseq.tsv"),
        "from LJSpeech's": to_shards("metadata.csv"),
        "with `input_ids`": to_shards("clips", _FLAT, arrangement=FLAT, codebooks=8),
        "pack token files": ("pack tokens out/s", partial(corpus.pack, "tokens", "out/s")),
        "`info` on shards": ("info shards", partial(corpus.info, "shards")),
        "convert shards to token files": ("convert shards out/t", partial(corpus.convert, "shards", "out/t")),
        "decode shards": ("decode shards out/a", partial(corpus.decode, "shards", "out/a")),
        "`compare` with Opus, without word error": (
            "compare in.wav out/c -m compact -m opus:12 --no-wer",
            partial(compare, "in.wav", "out/c", models=["compact", "opus:12"], wer=False),
        ),
    }
