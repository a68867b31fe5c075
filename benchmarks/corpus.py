"""Short clips through the whole command: in a folder, in Parquet and in a tar."""

import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import soundfile

from benchmarks.clips import recording
from benchmarks.cold import AUDIOTOK, run_python
from benchmarks.setting import Setting

COLUMNS = ["model", "job", "audio", "seconds", "times real time", "peak MB"]
_RATE = 24000
# The peer's best settings differ by machine, so each is tried, on every twentieth clip to keep the run short.
_PEER_SETTINGS = [(1, 1), (1, 4), (0, 1), (0, 4)]  # workers (0 for one a core), clips in a batch
_PEER_MAP = """
import io, os, sys, time
import datasets, soundfile, torch
from transformers import MimiModel
from audiotok.checkpoints.locate import locate
workers, batch = int(sys.argv[1]) or len(os.sched_getaffinity(0)), int(sys.argv[2])
torch.set_num_threads(1 if workers > 1 else torch.get_num_threads())
# Forked workers find the model in this module, so datasets does not pickle the weights.
torch.peer_model = MimiModel.from_pretrained(locate("mimi").weights.parent)
def encode(rows):
    clips = [torch.from_numpy(soundfile.read(io.BytesIO(each["bytes"]), dtype="float32")[0]) for each in rows["audio"]]
    with torch.inference_mode():
        padded = torch.nn.utils.rnn.pad_sequence(clips, True)[:, None]
        codes = torch.peer_model.encode(padded, num_quantizers=8).audio_codes
    return {"codes": [each[:, : -(-len(clip) // 1920)].numpy() for clip, each in zip(clips, codes)]}
rows = datasets.Dataset.from_parquet("clips.parquet", cache_dir="peer")
rows = rows.select(range(0, len(rows), 20)).sort("samples")
started = time.perf_counter()
rows = rows.map(encode, batched=True, batch_size=batch, num_proc=workers if workers > 1 else None,
                remove_columns="audio", load_from_cache_file=False, new_fingerprint="tokens")
rows.to_parquet("peer/tokens.parquet")
open("peer/seconds", "w").write(str(time.perf_counter() - started))
"""


def write_containers(folder: Path, lengths: list[int]) -> None:
    """Store the folder's clips again, as Hugging Face's Parquet and as a WebDataset tar."""
    rows = []
    with tarfile.open(folder / "clips.tar", "w") as archive:
        for index, length in enumerate(lengths):
            path = folder / f"clips/{index}.wav"
            (folder / "text").write_text(text := f"Line {index}.")
            archive.add(path, path.name)
            archive.add(folder / "text", f"{index}.txt")
            rows.append({"audio": {"bytes": path.read_bytes(), "path": path.name}, "text": text, "samples": length})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "clips.parquet", row_group_size=100)


def _row(model: str, job: str, audio_seconds: float, seconds: float, peak: float) -> list[str]:
    return [
        model,
        job,
        f"{audio_seconds / 60:.0f} min",
        f"{seconds:.1f}",
        f"{audio_seconds / seconds:.1f}",
        f"{peak:.0f}",
    ]


def rows(setting: Setting) -> Iterator[list[str]]:
    for name, _, _ in setting.cases(lambda case: case.has_weights):
        yield from _clip_rows(name, setting)


def _clip_rows(name: str, setting: Setting) -> Iterator[list[str]]:
    folder, clips = setting.folder, setting.clips
    random, speech = np.random.default_rng(0), recording(setting.audio, _RATE, 300)
    lengths = random.integers(2 * _RATE, 15 * _RATE, clips)
    for each in ("clips", "tokens", "peer"):
        shutil.rmtree(folder / each, ignore_errors=True)
        (folder / each).mkdir()
    for index, length in enumerate(lengths):
        soundfile.write(folder / f"clips/{index}.wav", speech[random.integers(len(speech) - length) :][:length], _RATE)
    command = [*AUDIOTOK, "encode", "--model", name, "-f"]
    yield _row(
        name, f"{clips} clips of 2 to 15 s", lengths.sum() / _RATE, *run_python([*command, "clips", "tokens"], folder)
    )
    write_containers(folder, lengths.tolist())
    for given, kind in (("clips.parquet", "parquet"), ("clips.tar", "webdataset")):
        shutil.rmtree(folder / "shards", ignore_errors=True)
        measured = run_python([*command, given, "shards", "--format", kind], folder)
        yield _row(name, f"the same in one {Path(given).suffix}, to shards", lengths.sum() / _RATE, *measured)
    long = np.resize(speech, min(lengths.sum(), (900 if name == "mimi" else 10800) * _RATE))
    soundfile.write(folder / "long.wav", long, _RATE)
    yield _row(name, "one long file", len(long) / _RATE, *run_python([*command, "long.wav", "long.tok"], folder))
    for workers, batch in _PEER_SETTINGS if name == "mimi" and setting.takes("transformers") else ():
        _, peak = run_python(["-c", _PEER_MAP, str(workers), str(batch)], folder)
        job = f"`datasets.map`, {'one process' if workers else 'a worker a core'}, batches of {batch}, without start-up"
        yield _row(name, job, lengths[::20].sum() / _RATE, float((folder / "peer/seconds").read_text()), peak)
