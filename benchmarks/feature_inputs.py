"""The files that the part `features` works on: one recording, and a corpus of short clips in every form."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import soundfile

from audiotok import Arrangement, Tokenizer, corpus
from audiotok.audio.blocks import Array
from benchmarks.corpus import write_containers

RATE = 24000
CLIP_SECONDS = 0.25  # so short that the model hides little of the cost of a clip
FLAT = Arrangement(axes="flat", codebooks=8, offsets="1000,2024,...", start_id=1, end_id=2)
DELAYED = Arrangement(axes="tk", codebooks=8, delays="0,1,...", pad_id=1024)
TEXT = Arrangement(template="<|s_{}|>", codebooks=8)


def write_recording(folder: Path, waveform: Array, tokenizer: Tokenizer) -> None:
    """Write the recording, its tokens, and those as a language model gives them."""
    soundfile.write(folder / "in.wav", waveform, RATE)
    soundfile.write(folder / "stereo.wav", np.stack([waveform[::-1], waveform], axis=1), RATE)
    tokens = tokenizer.encode(waveform, RATE, codebooks=8)
    tokens.save(folder / "in.tok")
    flat = FLAT.apply(tokens.codes)
    np.savez(folder / "flat.npz", sample=flat)
    np.save(folder / "dropped.npy", np.delete(flat, np.s_[100:-1:1000]))
    (folder / "delayed.json").write_text(json.dumps(DELAYED.apply(tokens.codes).tolist()))
    (folder / "frames.jsonl").write_text("".join(f"{frame}\n" for frame in tokens.codes.T.tolist()))
    (folder / "reply.txt").write_text(TEXT.to_text(tokens.codes))


def write_corpus(folder: Path, waveform: Array, count: int) -> None:
    """Write `count` clips in each form of corpus, and their tokens. The forms that cut clips cut them from in.wav."""
    clips = [clip[: round(CLIP_SECONDS * RATE)] for clip in np.array_split(waveform, count)]
    (folder / "clips").mkdir()
    for index, clip in enumerate(clips):
        soundfile.write(folder / f"clips/{index}.wav", clip, RATE)
        (folder / f"clips/{index}.txt").write_text(f"Line {index}.")
    write_containers(folder, list(map(len, clips)))
    shutil.copytree(folder / "clips", folder / "wavs")
    (folder / "kaldi").mkdir()
    for name, (heading, line) in _manifests(folder).items():
        lines = (line.replace("#", str(index)) for index in range(count))
        data = "\n".join([*filter(None, [heading]), *lines]).encode()
        (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    (folder / "kaldi/wav.scp").write_text(f"r {folder}/in.wav\n")
    corpus.encode(folder / "clips", folder / "tokens", sidecars=True)
    corpus.pack(folder / "tokens", folder / "shards")


def _manifests(folder: Path) -> dict[str, tuple[str, str]]:
    """Return each manifest's heading, and its line with # for the clip's number."""
    recording = '{"id": "r", "sources": [{"type": "file", "channels": [0], "source": "in.wav"}]}'
    cut = f'"id": "c#", "start": #, "duration": {CLIP_SECONDS}, "channel": 0, "recording": {recording}'
    return {
        "kaldi/segments": ("", f"u# r # #{str(CLIP_SECONDS)[1:]}"),
        "kaldi/text": ("", "u# Line #."),
        "cuts.jsonl.gz": ("", f'{{{cut}, "supervisions": [], "type": "MonoCut"}}'),
        "speechbrain.csv": ("ID,duration,wav", f"c#,{CLIP_SECONDS},$data_root/#.wav"),
        "fairseq.tsv": (str(folder / "clips"), f"#.wav\t{round(CLIP_SECONDS * RATE)}"),
        "metadata.csv": ("", "#|Line #.|Line #."),
    }
