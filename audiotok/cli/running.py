"""What the commands that turn files into files have in common."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import typer

from audiotok.batch.jobs import Job, Result
from audiotok.batch.local import run_local
from audiotok.batch.models import model_files
from audiotok.batch.plan import Item, check_outputs, make_plan
from audiotok.cli.terminal import bitrate, counted, duration, print_json, reporting, set_quiet
from audiotok.core.errors import UsageError, log
from audiotok.core.files import PIPE, output_name


class Run:
    def __init__(
        self,
        source: str,
        target: str | None,
        suffixes: Collection[str],
        formats: tuple[str, ...],
        asked_format: str | None,
        *,
        quiet: bool,
        as_json: bool,
    ) -> None:
        if as_json and target == PIPE:
            raise UsageError("--json and the output cannot both go to standard output; name an output file")
        set_quiet(quiet)
        self.plan = make_plan(source, target, suffixes, formats, asked_format)
        self.format, self._as_json = self.plan.format, as_json

    def execute(self, job: Job, model: str | None = None, device: str = "cpu", *also: Item) -> list[Result]:
        """Tell of each failure as it happens. `also` names outputs that are not in the plan."""
        check_outputs([*self.plan.items, *also], model_files(model))
        results = []
        with reporting() as progress:
            for result in run_local(job, self.plan, device, progress):
                if result.error:
                    log.error("%s", result.error)
                results.append(result)
        return results

    def conclude(self, results: list[Result], summarise: Callable[[dict[str, Any]], str]) -> None:
        counts = Counter(result.status for result in results)
        facts = [result.facts for result in results if result.facts]
        seconds = sum(each.get("seconds", 0) for each in facts)
        summaries = set(map(summarise, facts))
        details = ", ".join([duration(seconds)] * bool(seconds) + list(summaries) * (len(summaries) == 1))
        if not self.plan.is_single:
            tally = f"{counts['done']} written, {counts['skipped']} already up to date, {counts['failed']} failed"
            log.info("%s", f"{tally}: {details}" if details else tally)
        elif facts:
            current = " (already up to date)" if counts["skipped"] else ""
            log.info("%s: %s%s", output_name(self.plan.items[0].target or ""), details, current)
        if self._as_json:
            totals = {status: counts[status] for status in ("done", "skipped", "failed")}
            print_json({**totals, "files": [result.to_json() for result in results]})
        exit_if_failed(results)


def exit_if_failed(results: list[Result]) -> None:
    if any(result.error for result in results):
        raise typer.Exit(1)


def summarise_tokens(facts: dict[str, Any]) -> str:
    if "model" not in facts:
        return f"a bare array {facts['shape']}"
    return f"{facts['model']}, {counted(facts['codebooks'], 'codebook')}, {bitrate(facts['bitrate'])}"
