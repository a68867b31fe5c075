from typing import Annotated

from typer import Option

from audiotok.cli import options


def convert(
    source: options.TokensIn,
    target: options.TokensOut,
    source_layout: Annotated[str | None, Option("--from", metavar="LAYOUT", help="A bare array's FSQ layout.")] = None,
    target_layout: Annotated[
        str | None, Option("--to", metavar="LAYOUT", help="The FSQ layout to regroup into.")
    ] = None,
    axes: options.Axes = None,
    file_format: options.TokenFormat = None,
    codes_only: options.CodesOnly = False,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Regroup FSQ tokens without loss, or change their file format.

    8x4^5 is eight codebooks, each of five digits of four levels; 8,7/6,6 is two unequal codebooks.

    \b
    audiotok convert talk.tok narrow.tok --to 20x4^4
    audiotok convert tokens/ arrays/ --format npy
    """
    from audiotok.batch.jobs import ConvertJob
    from audiotok.cli.running import Run, summarise_tokens
    from audiotok.core.formats import TOKEN_FORMATS
    from audiotok.core.fsq import parse_layout

    for layout in (source_layout, target_layout):
        if layout is not None:
            parse_layout(layout)
    run = Run(source, target, TOKEN_FORMATS, TOKEN_FORMATS, file_format, quiet=quiet, as_json=as_json)
    job = ConvertJob(
        format=run.format,
        overwrite=overwrite,
        source_layout=source_layout,
        target_layout=target_layout,
        axes=axes,
        codes_only=codes_only,
    )
    run.conclude(run.execute(job), summarise_tokens)
