"""What the commands do to a corpus, as functions.

A clip that fails is logged and counted in the summary. Anything that ends the whole run raises `AudiotokError`.
"""

import os
from typing import Any, Literal, Unpack, get_args

from audiotok.checkpoints.catalog import DEFAULT_MODEL, chosen_model
from audiotok.checkpoints.locate import local_files
from audiotok.corpus.arguments import RunArguments
from audiotok.corpus.jobs.job import Job
from audiotok.corpus.jobs.tokens import Axes, ConvertJob, DecodeJob
from audiotok.corpus.listener import Listener
from audiotok.corpus.plan import Plan
from audiotok.corpus.single import run_single
from audiotok.corpus.sinks.file_store import FileStore
from audiotok.corpus.sinks.sink import Summary
from audiotok.corpus.sources.find import Reading
from audiotok.errors import UsageError
from audiotok.system.files import PIPE, Output, PathLike, check_exists
from audiotok.system.formats import (
    AUDIO_FORMATS,
    BARE_FORMATS,
    SHARD_FORMATS,
    AudioFormat,
    Bits,
    ConvertFormat,
    EncodeFormat,
    ShardFormat,
    choose_format,
)
from audiotok.system.remote import local_or_url
from audiotok.system.scratch import scratch_errors
from audiotok.tokens.arrangement import Arrangement
from audiotok.tokens.cutting import sample_range
from audiotok.tokens.fsq import parse_layout
from audiotok.tokens.header import Precision
from audiotok.tokens.lookup import Lookup
from audiotok.tokens.settings import Channels, EncodeOptions


def _reading(
    arguments: RunArguments, *, is_audio: bool, arrangement: Arrangement | None = None, key: str | None = None
) -> Reading:
    root = arguments.get("audio_root")
    return Reading(
        is_audio=is_audio,
        audio_root=None if root is None else local_or_url(root),
        column=arguments.get("column") or {},
        sidecars=is_audio and arguments.get("sidecars", False),
        clip_axes=arrangement.clip_axes if arrangement and arrangement.batch else None,
        lookup=Lookup.under(arrangement, key),
    )


def _run(
    plan: Plan, job: Job, *, bits: str = "16", codes_only: bool = False, also_written: str | None = None
) -> Summary:
    store = FileStore(plan.format, bits, codes_only, plan.overwrite)
    inputs = [plan.source, *map(str, local_files(job.given_model) if job.given_model else ())]
    with scratch_errors():
        if plan.is_single:
            return run_single(plan, job, store, inputs, also_written)
        from audiotok.corpus.many import run_many

        return run_many(plan, job, store, inputs)


def _check_stretch(start: float, duration: float | None) -> None:
    sample_range(start, duration, 1, 2**62)


def encode(
    source: PathLike,
    target: PathLike,
    *,
    model: PathLike | None = None,
    format: EncodeFormat | None = None,
    codebooks: int | None = None,
    kbps: float | None = None,
    channels: Channels = "mix",
    channel: int | None = None,
    segment: float | None = None,
    overlap: float | None = None,
    precision: Precision = "float32",
    codes_only: bool = False,
    arrangement: Arrangement | None = None,
    **arguments: Unpack[RunArguments],
) -> Summary:
    """Encode a file or a corpus to token files, or with `format='parquet'` or `format='webdataset'` to shards.

    With an `arrangement`, each row of a shard also has its ids or its text.
    """
    from audiotok.corpus.jobs.encode import EncodeJob

    reading = _reading(arguments, is_audio=True)
    plan = Plan(source, target, reading, get_args(EncodeFormat), format, arguments, arrangement)
    if arrangement and plan.format not in SHARD_FORMATS:
        raise UsageError("encode arranges ids only for shards; pass `format='parquet'`, or convert the token files")
    job = EncodeJob(
        model=chosen_model(model) or DEFAULT_MODEL,
        options=EncodeOptions(
            codebooks=codebooks, kbps=kbps, channels=channels, channel=channel, segment=segment, overlap=overlap
        ),
        precision=precision,
        loses_header=plan.format in BARE_FORMATS and not codes_only,
    )
    return _run(plan, job, codes_only=codes_only)


def decode(
    source: PathLike,
    target: PathLike,
    *,
    model: PathLike | None = None,
    format: AudioFormat | None = None,
    bits: Bits = "16",
    codebooks: int | None = None,
    kbps: float | None = None,
    sample_rate: int | Literal["model"] | None = None,
    axes: Axes | None = None,
    arrangement: Arrangement | None = None,
    key: str | None = None,
    repair: bool = False,
    start: float = 0,
    duration: float | None = None,
    precision: Precision = "float32",
    **arguments: Unpack[RunArguments],
) -> Summary:
    """Decode token files, shards, or a language model's ids or text to audio files."""
    _check_stretch(start, duration)
    reading = _reading(arguments, is_audio=False, arrangement=arrangement, key=key)
    plan = Plan(source, target, reading, AUDIO_FORMATS, format, arguments)
    job = DecodeJob(
        model=chosen_model(model),
        codebooks=codebooks,
        kbps=kbps,
        sample_rate=sample_rate,
        axes=axes,
        arrangement=arrangement,
        lookup=reading.lookup,
        repair=repair,
        start=start,
        duration=duration,
        precision=precision,
        can_clip=bits != "float",
    )
    return _run(plan, job, bits=bits)


def convert(
    source: PathLike,
    target: PathLike,
    *,
    format: ConvertFormat | None = None,
    source_layout: str | None = None,
    target_layout: str | None = None,
    axes: Axes | None = None,
    arrangement: Arrangement | None = None,
    arrange: bool = False,
    key: str | None = None,
    codebooks: int | None = None,
    start: float = 0,
    duration: float | None = None,
    codes_only: bool = False,
    **arguments: Unpack[RunArguments],
) -> Summary:
    """Regroup FSQ tokens, cut them, change their format, or arrange them for a language model."""
    _check_stretch(start, duration)
    for layout in (source_layout, target_layout):
        if layout is not None:
            parse_layout(layout)
    reading = _reading(arguments, is_audio=False, arrangement=None if arrange else arrangement, key=key)
    if target == PIPE and arrangement and arrangement.template:
        format = format or "txt"
    written = arrangement or (Arrangement(axes="tk") if axes == "tk" else None)
    plan = Plan(source, target, reading, get_args(ConvertFormat), format, arguments, written)
    job = ConvertJob(
        source_layout=source_layout,
        target_layout=target_layout,
        axes=axes,
        arrangement=arrangement,
        arrange=arrange,
        codes_only=codes_only,
        lookup=reading.lookup,
        codebooks=codebooks,
        start=start,
        duration=duration,
        format=plan.format,
    )
    return _run(plan, job, codes_only=codes_only)


def pack(
    source: PathLike,
    target: PathLike,
    *,
    format: ShardFormat | None = None,
    codebooks: int | None = None,
    arrangement: Arrangement | None = None,
    **arguments: Unpack[RunArguments],
) -> Summary:
    """Gather token files into shards for training. They are Parquet unless `format` or the target's name says tar.

    With an `arrangement`, each row also has its ids as `input_ids`, or under a template its text as `token_text`.
    """
    if PIPE in (source, target):
        raise UsageError("pack reads a folder or a manifest, and writes a folder of shards")
    reading = _reading(arguments, is_audio=False)
    plan = Plan(source, target, reading, get_args(ShardFormat), format, arguments, arrangement)
    return _run(plan, ConvertJob(codebooks=codebooks, format=plan.format))


def roundtrip(
    source: PathLike,
    target: PathLike | None = None,
    *,
    model: PathLike | None = None,
    options: EncodeOptions | None = None,
    precision: Precision = "float32",
    format: AudioFormat | None = None,
    bits: Bits = "16",
    plot: PathLike | None = None,
    unquantized: bool = False,
    **arguments: Unpack[RunArguments],
) -> Summary:
    """Encode and decode each clip. Its scores are the `facts` of the result that the listener gets."""
    from audiotok.corpus.jobs.roundtrip import RoundtripJob
    from audiotok.quality.plot import check_plotting

    plan = Plan(source, target, _reading(arguments, is_audio=True), AUDIO_FORMATS, format, arguments)
    picture = None if plot is None else os.fspath(plot)
    if picture is not None:
        if picture in ("", PIPE) or not plan.is_single:
            raise UsageError("`plot` draws one recording into one file")
        choose_format(picture, None, ("png",))
        check_plotting()
    job = RoundtripJob(
        model=chosen_model(model) or DEFAULT_MODEL,
        options=options or EncodeOptions(),
        precision=precision,
        plot=Output(picture, overwrite=plan.overwrite) if picture else None,
        unquantized=unquantized,
    )
    return _run(plan, job, bits=bits, also_written=picture)


def info(source: PathLike, *, listener: Listener | None = None) -> dict[str, Any]:
    """Return the hours, the tokens and each codebook's use in a corpus of tokens, as `audiotok info` prints them."""
    from audiotok.corpus.stats import corpus_stats

    path = local_or_url(source)
    check_exists(path)
    with scratch_errors():
        return corpus_stats(Reading(is_audio=False).open(path), listener or Listener())
