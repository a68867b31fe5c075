from typing import Annotated, Any

import typer

from audiotok.cli import options
from audiotok.cli.terminal import bitrate, counted, duration, print_json, print_result, print_table
from audiotok.core.errors import AudiotokError, log


def info(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Token files, or - for a pipe.")],
    as_json: options.Json = False,
) -> None:
    """Check token files, and show what they hold."""
    from audiotok.core.tokens import Tokens

    reports: list[dict[str, Any]] = []
    for file in files:
        try:
            reports.append({"file": file, **Tokens.load(file).describe()})
        except AudiotokError as error:
            log.error("%s", error)
            reports.append({"file": file, "error": str(error)})
    readable = [report for report in reports if "error" not in report]
    if as_json:
        print_json(reports if len(files) > 1 else reports[0])
    else:
        for report in readable:
            if report is not readable[0]:
                print_result("")
            print_table(_rows(report))
    if len(readable) < len(reports):
        raise typer.Exit(1)


def _rows(facts: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [("file", facts["file"]), ("codes", f"{facts['dtype']} {facts['shape']}")]
    if "model" not in facts:
        return [*rows, ("model", "not recorded in a bare array; decoding needs --model")]
    source, sizes = facts["source"], " or ".join(map(str, sorted(set(facts["codebook_sizes"]))))
    rows += [
        ("model", f"{facts['model']} (vocabulary {facts['vocabulary'][:8]})"),
        ("codebooks", f"{facts['codebooks']} of {sizes} codes" + (f", FSQ {facts['fsq']}" if facts["fsq"] else "")),
        ("frames", f"{facts['frames']} at {facts['frame_rate']:g} a second"),
        ("bitrate", bitrate(facts["bitrate"])),
        (
            "source",
            f"{duration(facts['seconds'])}, {source['sample_rate']} Hz, {counted(source['channels'], 'channel')}",
        ),
    ]
    if segments := facts["segments"]:
        rows.append(("segments", f"{segments['length']} samples every {segments['stride']}, at the model's rate"))
    return rows
