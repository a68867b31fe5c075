"""The commands, and what their errors mean for the exit status."""

from typing import Annotated

import typer

from audiotok import __version__
from audiotok.cli import compare, convert, decode, encode, info, models, pack, roundtrip, train
from audiotok.cli.options import with_groups
from audiotok.cli.terminal import spelled, start_logging
from audiotok.errors import AudiotokError, UsageError, log

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help needs no import of rich
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    encode.encode,
    decode.decode,
    roundtrip.roundtrip,
    compare.compare,
    convert.convert,
    pack.pack,
    info.info,
    models.models,
    train.train,
):
    app.command()(with_groups(command))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"audiotok {__version__}")
        raise typer.Exit


@app.callback()
def _audiotok(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Turn audio into discrete tokens and back.

    \b
    audiotok encode in.wav out.tok
    audiotok decode out.tok out.wav
    """


def run(arguments: list[str] | None = None) -> int:
    """Run one command and return its exit status."""
    start_logging()
    try:
        app(arguments, prog_name="audiotok")
    except SystemExit as finished:
        return int(finished.code or 0)
    except AudiotokError as error:
        log.error("%s", spelled(error))
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        raise
    except OSError as error:  # outside any file's work, such as in printing the help
        log.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
        return 1
    return 0
