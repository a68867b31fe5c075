from typing import Annotated

from typer import Argument, Exit, Option

from audiotok.cli import options
from audiotok.cli.terminal import print_json, print_table, reporting, set_quiet
from audiotok.errors import log


def compare(
    *,
    source: options.AudioIn,
    target: Annotated[str | None, Argument(metavar="[OUT]", help="A folder for a page to listen to.")] = None,
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            "-m",
            metavar="M[:CODEBOOKS]|opus:KBPS",
            help="A setting to compare. Repeatable. [default: compact and opus:12]",
        ),
    ] = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Take only the first N clips.")] = None,
    examples: Annotated[int, Option(metavar="N", min=0, help="Clips to play on the page.")] = 4,
    whisper: Annotated[
        str | None, Option(metavar="M", help="The Whisper for word error. [default: openai/whisper-base]")
    ] = None,
    language: Annotated[
        str | None, Option(metavar="CODE", help="The clips' language, such as de. [default: detected in each]")
    ] = None,
    no_wer: Annotated[bool, Option("--no-wer", help="Leave out word error, as for music.")] = False,
    channel: Annotated[int | None, Option(metavar="N", min=0, help="Take only this channel, from 0.")] = None,
    audio_root: options.AudioRoot = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="ROLE=NAME", help="The column for text, or for any role that encode knows. Repeatable."),
    ] = None,
    sidecars: options.Sidecars = False,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Compare codecs on your audio: bitrate, speed, quality and word error.

    \b
    audiotok compare clips/ report/ -m compact -m mimi:8 -m mimi:32 -m opus:12
    audiotok compare test.jsonl --limit 200 -m mimi:8 -m snac-24khz --json
    """
    from audiotok import comparison
    from audiotok.cli.running import spelled_result
    from audiotok.corpus import Listener

    set_quiet(quiet)
    with reporting() as progress:
        found = comparison.compare(
            source,
            target,
            models=models or (),
            wer=not no_wer,
            whisper=whisper,
            language=language,
            examples=examples,
            limit=limit,
            channel=channel,
            audio_root=audio_root,
            column=options.column_roles(column),
            sidecars=sidecars,
            device=device,
            jobs=jobs,
            overwrite=overwrite,
            listener=Listener(progress, spell=spelled_result),
        )
    if as_json:
        print_json(found.to_json())
    else:
        print_table([[f"{value} ({span})" if span else value for value, span in row] for row in found.table()])
        for note in found.notes():
            log.info("%s", note)
    if found.page:
        log.info("%s: open it in a browser, or send its folder", found.page)
    if not found.is_complete:
        raise Exit(1)
