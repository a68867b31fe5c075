"""A torch peer's two directions as ONNX files for one length, kept on disk between runs."""

import hashlib
import inspect
import multiprocessing
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from torch import Tensor

from audiotok.audio.blocks import Array
from audiotok.checkpoints.locate import locate
from benchmarks.contender import TorchPeer, batched

FOLDER_VARIABLE = "AUDIOTOK_EXPORTS"
_DEFAULT_FOLDER = Path(__file__).parents[1] / "build" / "exports"


def exported(peer: type[TorchPeer], model: str, codebooks: int, waveform: Array) -> Path:
    """Return a folder with encode.onnx and decode.onnx for waveforms of this shape.

    They are made in another process, so that torch's memory is not counted as the runtime's.
    """
    digest = hashlib.sha256(repr((peer.__name__, codebooks, torch.__version__)).encode())
    for path in [*locate(model).files, inspect.getfile(peer), __file__]:
        with open(path, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    name = f"{Path(model).name}-{'x'.join(map(str, waveform.shape))}-{digest.hexdigest()[:12]}"
    folder = Path(os.environ.get(FOLDER_VARIABLE) or _DEFAULT_FOLDER, name)
    if not folder.exists():
        draft = folder.with_name(f"{name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(_export, peer, model, codebooks, waveform, draft).result()
        draft.rename(folder)
    return folder


class _Direction(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, function: Callable[..., object]) -> None:
        super().__init__()
        self.model = model  # so that its weights are the graph's
        self.function = function

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*inputs)


@torch.no_grad()
def _export(build: type[TorchPeer], model: str, codebooks: int, waveform: Array, folder: Path) -> None:
    peer = build(model, codebooks)
    peer.make_exportable()
    inputs = tuple(batched(each, 0) for each in build.front_end(model)(waveform))
    encoded = tuple(batched(each, 0) for each in peer.to_codes(*inputs))
    for name, function, example in ("encode", peer.to_codes, inputs), ("decode", peer.to_audio, encoded):
        direction = _Direction(peer.model, function).eval()
        torch.onnx.export(direction, example, folder / f"{name}.onnx", dynamo=not peer.traced, verbose=False)
