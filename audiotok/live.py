"""Encoding and decoding a pipe frame by frame, as its data arrives."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import groupby
from typing import Any, BinaryIO

import numpy as np

from audiotok.audio.blocks import Array
from audiotok.audio.channels import pick_channel
from audiotok.audio.live import arriving, read_live
from audiotok.audio.stream import Audio
from audiotok.audio.writer import RAW_FORMAT, write_audio
from audiotok.errors import AudiotokError, UsageError, blame
from audiotok.runtime.decode_plan import Rate
from audiotok.system.end_of_input import ended_by_signal
from audiotok.system.files import Output, already_exists, input_name, open_input
from audiotok.system.formats import AUDIO_FORMATS, BARE_FORMATS, TOKEN_FORMATS, choose_format
from audiotok.tokenizer import Tokenizer
from audiotok.tokens.arrangement import Arrangement
from audiotok.tokens.id_lines import lines_or_text
from audiotok.tokens.lookup import Lookup
from audiotok.tokens.series import parse_series
from audiotok.tokens.settings import EncodeOptions
from audiotok.tokens.storage import Stored
from audiotok.tokens.tokens import check_bare

_LINE_FORMATS = ("jsonl", "txt")


def encode_live(
    tokenizer: Tokenizer,
    source: str,
    output: Output,
    options: EncodeOptions,
    *,
    raw: int | None = None,
    file_format: str | None = None,
    arrangement: Arrangement | None = None,
    codes_only: bool = False,
) -> None:
    """Write each frame as a line, or as text, once it is ready. A token file is written when the input ends."""
    file_format = choose_format(output.path, file_format, (*_LINE_FORMATS, *TOKEN_FORMATS))
    settings = tokenizer.identity.settings(options, tokenizer.precision)
    is_lines = file_format in _LINE_FORMATS
    if is_lines or file_format in BARE_FORMATS:
        check_bare(tokenizer.spec.normalises or bool(settings.segments), codes_only)
    if is_lines and (settings.split or options.segment):
        raise UsageError("a line holds one frame of one channel; for split channels or segments, write a .tok")
    if arrangement and (
        not is_lines or any(parse_series(arrangement.delays)[0]) or "," in (arrangement.text_column or "")
    ):
        raise UsageError("live ids are lines or text, without delays; write a .tok, and arrange it with convert")
    with _live_input(source, output) as pipe, output.open() as file:
        with blame(input_name(source)):
            audio = read_live(pipe, raw)
        audio = replace(audio, blocks=_blamed(audio.blocks, source))
        if not is_lines:
            (tokens,) = tokenizer.encode_many([(audio, settings)])
            file.writelines(tokens.parts(file_format, codes_only=codes_only))
            return
        encoder = tokenizer.encoder(audio.sample_rate, codebooks=len(settings.codebook_sizes))
        blocks = pick_channel(audio, options.channel).blocks
        for text in _as_text(encoder.run(blocks), arrangement or Arrangement(axes="tk")):
            file.write(text.encode())
            file.flush()


def decode_live(
    tokenizer: Tokenizer,
    source: str,
    output: Output,
    *,
    raw: int | None = None,
    file_format: str | None = None,
    bits: str = "16",
    sample_rate: Rate | None = None,
    codebooks: int | None = None,
    arrangement: Arrangement | None = None,
    key: str | None = None,
    repair: bool = False,
) -> None:
    """Read a frame on each line, or text under a template, and write each frame's audio once it is ready."""
    if raw and (file_format or bits != "16" or sample_rate not in (None, raw)):
        raise UsageError("`raw` is 16-bit PCM at its own rate; drop `format`, `bits` and `sample_rate`")
    if arrangement and codebooks not in (None, arrangement.codebooks):
        raise UsageError("arranged live ids are decoded with all their codebooks; drop `codebooks`")
    file_format = RAW_FORMAT if raw else choose_format(output.path, file_format, AUDIO_FORMATS)
    decoder = tokenizer.decoder(raw or sample_rate, arrangement, axes="kt", repair=repair)
    lookup = Lookup.under(arrangement, key)
    size = min(tokenizer.spec.codebook_sizes)

    def pushed(line: Any) -> Any:
        ids = lookup.ids_in(line) if isinstance(line, dict) else line
        if isinstance(ids, str) and arrangement:
            return ids
        frames = np.atleast_2d(Stored(ids).array).T
        return frames[:codebooks] if not arrangement else frames.T.ravel() if arrangement.axes == "flat" else frames

    def blocks(pipe: BinaryIO) -> Iterator[Array]:
        arrivals = lines_or_text(arriving(pipe), may_be_text=bool(lookup.template) and key is None)
        samples = 0
        for block in decoder.run(ids for lines in arrivals for ids in _joined(map(pushed, lines), size)):
            samples += block.size
            yield block
        if not samples:
            raise AudiotokError("holds no frame of audio")

    with _live_input(source, output) as pipe:
        audio = Audio(decoder.sample_rate, tokenizer.spec.channels, _blamed(blocks(pipe), source))
        write_audio(output, audio, file_format, bits)


def _joined(blocks: Iterable[Array | str], size: int) -> Iterator[Array | str]:
    """Join neighbours of one kind, since the model takes many frames at once far sooner than one by one.

    What precedes a bad line, or ids outside a codebook of `size`, goes on apart, so that it is heard before the error.
    """

    def kind(block: Array | str) -> object:
        if isinstance(block, str):
            return None
        fits = block.dtype.kind in "iuf" and ((block >= 0) & (block < size)).all()
        return block.shape[:-1], block.dtype, fits

    read: list[Any] = []
    try:
        for block in blocks:
            read.append(block)
    except AudiotokError:
        yield from _joined(read, size)
        raise
    for is_ids, group in groupby(read, kind):
        alike = list(group)
        yield np.concatenate(alike, axis=-1) if is_ids else "".join(alike)


@contextmanager
def _live_input(source: str, output: Output) -> Iterator[BinaryIO]:
    """Open the input. It cannot be had again, so an existing file is refused first, and Ctrl-C only ends it."""
    if output.is_protected:
        raise already_exists(output.path)
    with open_input(source) as pipe, nullcontext() if output.is_stream else ended_by_signal(pipe):
        yield pipe


def _blamed(blocks: Iterator[Array], source: str) -> Iterator[Array]:
    with blame(input_name(source)):
        yield from blocks


def _as_text(blocks: Iterable[Array], arrangement: Arrangement) -> Iterator[str]:
    """Yield blocks of codes as text. Only the first has the start of the audio marked, and the end is marked last."""
    whole = replace(arrangement, batch=False, axes=arrangement.axes if arrangement.axes == "flat" else "tk")
    opening = replace(whole, end_id=None, end_frame=None, end_text=None)
    middle = replace(opening, start_id=None, start_text=None)
    current = opening
    last = None
    for last in blocks:
        yield _text_of(last, current)
        current = middle
    if last is not None:
        yield _text_of(last, whole)[len(_text_of(last, opening)) :] + ("\n" if whole.template else "")


def _text_of(codes: Array, arrangement: Arrangement) -> str:
    if arrangement.template:
        return arrangement.to_text(codes)
    ids = arrangement.apply(codes)
    if ids.ndim == 1:  # a start id has a line of its own
        first = int(arrangement.start_id is not None)
        rows = np.split(ids, range(first or len(codes), len(ids), len(codes)))
    else:
        rows = list(ids)
    return "".join(json.dumps(row.tolist(), separators=(",", ":")) + "\n" for row in rows)
