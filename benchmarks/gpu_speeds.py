"""Speeds on a GPU beside transformers, for one clip and for each side's best batch."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from audiotok import Tokenizer
from audiotok.runtime.devices import full_precision
from benchmarks.clips import SYNTHETIC, recording
from benchmarks.random_weights import load_into, stored_settings

MODELS = {"mimi": 32, "encodec-24khz": 8, "dac-16khz": 12}  # with their codebooks
_SECONDS = 10.3
_BATCHES = (1, 8, 32, 64)
_TURNS = 5

Calls = tuple[Callable[[Tensor], Tensor], Callable[[Tensor], object]]  # from [clips, samples] to codes, and back


def audiotok_calls(model: str, codebooks: int, device: torch.device, precision: str = "float32") -> Calls:
    tokenizer = Tokenizer.load(model, device, precision=precision)
    encode = partial(tokenizer.encode_batch, sample_rate=tokenizer.sample_rate, codebooks=codebooks)
    return lambda waves: encode(waves)[0], tokenizer.decode_batch


def transformers_calls(model: str, codebooks: int, device: torch.device) -> Calls:
    from transformers import AutoConfig, AutoModel

    settings = stored_settings(model)
    if settings["model_type"] == "mimi":
        peer = AutoModel.from_pretrained(model).to(device)
        return lambda waves: peer.encode(waves[:, None], num_quantizers=codebooks).audio_codes, peer.decode
    peer = load_into(AutoModel.from_config(AutoConfig.for_model(**settings)), model).to(device)
    if settings["model_type"] == "dac":
        return lambda waves: peer.encode(waves[:, None]).audio_codes, lambda codes: peer.decode(audio_codes=codes)
    return (
        lambda waves: peer.encode(waves[:, None], bandwidth=0.75 * codebooks).audio_codes[0],
        lambda codes: peer.decode(codes[None], [None]),
    )


def speed(call: Callable[[Tensor], object], batch: Tensor) -> float:
    """Return the seconds of audio that a call takes in a second, or 0 if the batch does not fit."""
    times = []
    try:
        for _ in range(1 + _TURNS):
            started = time.perf_counter()
            call(batch)
            torch.accelerator.synchronize()
            times.append(time.perf_counter() - started)
    except torch.OutOfMemoryError:
        return 0
    return len(batch) * _SECONDS / statistics.median(times[1:])


@torch.inference_mode()
def row(calls: Calls, wave: Tensor, expected: Tensor) -> str:
    """Return one contender's speeds for one clip and at its best batch size, and its share of the expected codes."""
    encode, decode = calls
    codes = encode(wave[None])
    cells = []
    for call, one in ((encode, wave[None]), (decode, codes)):
        speeds = {clips: speed(call, torch.cat([one] * clips)) for clips in _BATCHES}
        best = max(speeds, key=speeds.get)
        cells.append(f"{speeds[1]:.0f} | {speeds[best]:.0f} ({best})")
    frames = min(codes.shape[-1], expected.shape[-1])
    return f"{cells[0]} | {cells[1]} | {(codes[0, :, :frames] == expected[:, :frames]).float().mean():.2%}"


def print_speeds(folder: Path, device: torch.device) -> None:
    """Time the random checkpoints in `folder`, with tensors that start and end on the device."""
    print("\n| model | contender | encode, one clip | best batch | decode, one clip | best batch | the CPU's tokens |")
    print("|---" * 7 + "|")
    for name, codebooks in {**MODELS, "compact": 16}.items():
        model = str(folder / name) if name in MODELS else name
        on_cpu = Tokenizer.load(model, "cpu")
        wave = torch.from_numpy(recording(SYNTHETIC, on_cpu.sample_rate, _SECONDS))
        expected = on_cpu.encode_batch(wave[None], on_cpu.sample_rate, codebooks=codebooks)[0][0]
        measure = partial(row, wave=wave.to(device), expected=expected.to(device))
        for precision in ("float32", "bfloat16") if device.type == "cuda" else ("float32",):
            print(
                f"| {name} | audiotok, {precision} | {measure(audiotok_calls(model, codebooks, device, precision))} |"
            )
        if name in MODELS:
            peer = transformers_calls(model, codebooks, device)
            with full_precision(device):
                print(f"| {name} | transformers, float32 | {measure(peer)} |")
            print(f"| {name} | transformers, its default of TF32 | {measure(peer)} |", flush=True)
