"""Following a run."""

from collections.abc import Callable
from dataclasses import dataclass, field

from audiotok.audio.progress import Progress
from audiotok.corpus.clip import Result
from audiotok.errors import log


@dataclass
class Listener:
    """Follows a run. It gets each result as it comes, and logs failures and warnings.

    `spell` may reword a result's messages before they are logged or written to the report.
    """

    progress: Progress = field(default_factory=Progress)
    on_result: Callable[[Result], object] = lambda result: None
    spell: Callable[[Result], Result] = lambda result: result
    _told: set[str] = field(default_factory=set, init=False)

    def tell(self, result: Result) -> Result:
        if result.error or result.warnings or result.notes:
            result = self.spell(result)
        for text in [*sorted(set(result.notes) - self._told), *(result.warnings if result.status == "done" else ())]:
            log.warning("%s", text)
        if result.error:
            log.error("%s", result.error)
        self._told.update(result.notes)
        self.on_result(result)
        return result


class Silent(Listener):
    """Follows a pass whose failures will come up again."""

    def tell(self, result: Result) -> Result:
        return result
