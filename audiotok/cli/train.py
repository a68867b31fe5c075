from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from audiotok.cli import options
from audiotok.cli.terminal import print_json, reporting, set_quiet
from audiotok.errors import log

if TYPE_CHECKING:
    from audiotok.train.outcome import Outcome


def train(
    data: Annotated[str, Argument(metavar="DATA", help="Audio of any size, in any form that encode takes.")],
    out: Annotated[Path, Argument(metavar="OUT", help="The folder for the checkpoint, which --model loads.")],
    steps: Annotated[int | None, Option(metavar="N", min=1, help="Train for N steps.")] = None,
    minutes: Annotated[float | None, Option(metavar="N", help="Train for N minutes. [default: 60]")] = None,
    init: Annotated[str | None, Option(metavar="M", help="Start from this model's weights.")] = None,
    config: Annotated[
        str | None, Option(metavar="FILE", help="The model's shape and the recipe, or a ready config's name.")
    ] = None,
    cache: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep the decoded audio here for other runs. [default: in OUT, until done]"),
    ] = None,
    plot: Annotated[bool, Option("--plot", help="Draw the training curves in OUT/curves.png.")] = False,
    audio_root: options.AudioRoot = None,
    column: options.Column = None,
    sidecars: options.Sidecars = False,
    device: options.Device = "auto",
    overwrite: Annotated[bool, Option("--overwrite", "-f", help="Start again, in place of the run in OUT.")] = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Train a codec on a corpus of audio. The same command resumes a stopped run.

    \b
    audiotok train recordings/ my-codec/ --minutes 90
    audiotok train recordings/ my-mimi/ --init mimi --config decoder-only
    audiotok encode talk.wav talk.tok --model my-codec/
    """
    from audiotok.corpus.sources.find import Reading
    from audiotok.quality.plot import check_plotting
    from audiotok.system.files import Output
    from audiotok.train import loop
    from audiotok.train.budget import Budget
    from audiotok.train.config import read_config, ready_configs
    from audiotok.train.curves import curves_png
    from audiotok.train.run_folder import LOG_FILE

    set_quiet(quiet)
    budget = Budget(steps, minutes)
    recipe = read_config(config)
    reading = Reading(is_audio=True, audio_root=audio_root, column=options.column_roles(column), sidecars=sidecars)
    if plot:
        check_plotting()
    with reporting() as progress:
        outcome = loop.train(
            data,
            out,
            recipe,
            budget,
            reading=reading,
            init=init,
            device=device,
            cache=cache,
            overwrite=overwrite,
            optional_shares=config in ready_configs(),
            progress=progress,
        )
    if outcome is None:
        return
    if plot:
        Output(out / "curves.png", overwrite=True).write(curves_png((out / LOG_FILE).read_text()))
    _report(out, outcome)
    if as_json:
        print_json({**outcome.after, "before": outcome.before, "worse": outcome.worse()})


def _report(out: Path, outcome: "Outcome") -> None:
    """Show the held-out scores before and after, and warn if any got worse."""
    from audiotok.train.outcome import DECIMALS

    row = "%-14s %8s %8s"
    log.info(row, "held out", "before", "after")
    for name, pair in outcome.pairs().items():
        log.info(row, name, *(f"{value:.{DECIMALS}f}" for value in pair))
    if worse := outcome.worse():
        log.warning("%s: worse than before training in held-out %s; listen before you use it", out, ", ".join(worse))
    else:
        log.info("%s: trained; use it with --model", out)
