"""`compare` from its arguments to its rows and its page."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

from audiotok.checkpoints.catalog import DEFAULT_MODEL, chosen_model
from audiotok.comparison.folder import PageFolder
from audiotok.comparison.page import write_page
from audiotok.comparison.passes import Options, Passes
from audiotok.comparison.rows import Comparison
from audiotok.comparison.whisper import DEFAULT_WHISPER, load_whisper
from audiotok.corpus import Listener
from audiotok.corpus.jobs.roundtrip import rereadable
from audiotok.corpus.sources.find import Reading
from audiotok.errors import AudiotokError, UsageError, blame, log
from audiotok.quality.metrics import has_speech_metrics
from audiotok.system.files import PathLike, check_exists, input_name
from audiotok.system.remote import local_or_url
from audiotok.system.scratch import scratch_errors

_YARDSTICK = "opus:12"


def compare(
    source: PathLike,
    target: PathLike | None = None,
    *,
    models: Sequence[PathLike] = (),
    wer: bool = True,
    whisper: PathLike | None = None,
    language: str | None = None,
    examples: int = 4,
    limit: int | None = None,
    channel: int | None = None,
    audio_root: PathLike | None = None,
    column: Mapping[str, str] | None = None,
    sidecars: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    overwrite: bool = False,
    listener: Listener | None = None,
) -> Comparison:
    """Take a corpus through each setting in `models`, and with a `target` folder write a page to listen to.

    A clip or a setting that fails is logged, and shows in its row. Anything that ends the run raises `AudiotokError`.
    """
    path = local_or_url(source)
    if not path:
        raise UsageError("a path is empty; give a file, a folder or -")
    for name, value, lowest in (
        ("examples", examples, 0),
        ("limit", limit, 1),
        ("jobs", jobs, 1),
        ("channel", channel, 0),
    ):
        if value is not None and value < lowest:
            raise UsageError(f"`{name}` must be at least {lowest}")
    if not wer and (whisper or language):
        raise UsageError("`whisper` and `language` are for word error, which is turned off")
    roles = dict(column or {})
    text = roles.pop("text", None)
    root = None if audio_root is None else local_or_url(audio_root)
    reading = Reading(is_audio=True, audio_root=root, column=roles, sidecars=sidecars)
    check_exists(path)
    folder = None if target is None else PageFolder(local_or_url(target), overwrite=overwrite)
    with scratch_errors(), ExitStack() as stack:
        corpus = reading.open(stack.enter_context(rereadable(path)), output=folder.media if folder else None)
        if folder:
            listed = (corpus.clip(name, line).source for name, line in corpus.listing.lines())
            folder.check_inputs(chain([path], corpus.other_files, listed))
        device = _usable(device)
        stack.callback(load_whisper.cache_clear)
        options = Options(
            whisper=_recogniser(whisper, language, device) if wer else None,
            language=language,
            text=text,
            channel=channel,
            limit=limit,
            examples=examples if folder else 0,
            device=device,
            jobs=jobs,
        )
        if not has_speech_metrics():
            log.warning("PESQ and STOI need the compare extra; in audiotok's folder, run: pip install '.[compare]'")
        passes = Passes(corpus, options, listener or Listener())
        originals = passes.hear_sources()
        if not originals.clips:
            with blame(input_name(path)):
                raise AudiotokError("has no clip that can be read, so there is nothing to compare")
        settings = _settings(models)
        rows = [passes.try_setting(each, f"{number}/{len(settings)} {each}") for number, each in enumerate(settings, 1)]
        comparison = Comparison(rows=rows, source=originals, whisper=options.whisper, transcripts=passes.transcripts)
        if not folder or all(row.error for row in rows):
            return comparison
        write_page(folder, comparison, passes)
        return replace(comparison, page=folder.page)


def _settings(models: Sequence[PathLike]) -> list[str]:
    given: Sequence[PathLike] = [models] if isinstance(models, str) else models
    return list(dict.fromkeys(os.fspath(each) for each in given)) or [chosen_model(None) or DEFAULT_MODEL, _YARDSTICK]


def _usable(device: str) -> str:
    """Refuse a missing device now, and not once for each setting."""
    from audiotok.runtime.devices import choose_device

    return str(choose_device(device))


def _recogniser(asked: PathLike | None, language: str | None, device: str) -> str | None:
    """Return the name of a Whisper that loads. Unless the user asked for one, the run can do without."""
    name = DEFAULT_WHISPER if asked is None else os.fspath(asked)
    try:
        whisper = load_whisper(name, "cpu")
    except AudiotokError as error:
        if asked is not None or language is not None:
            raise
        log.warning("going on without word error: %s", error)
        return None
    if language is not None:
        whisper.check_language(language)
    if device != "cpu":
        load_whisper.cache_clear()  # each worker loads its own
    return name
