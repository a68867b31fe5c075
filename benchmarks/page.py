"""Write the tables of docs/benchmarks.md, and docs/speed.png, from docs/results."""

import re
from pathlib import Path

from benchmarks import results
from benchmarks.chart import draw
from benchmarks.tables import summary, table

PAGE = results.FOLDER.parent / "benchmarks.md"
MARKED = re.compile(r"(<!-- results: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def with_tables(page: str, folder: Path) -> str:
    """Return the page with each part's table between its markers."""

    def filled(part: str) -> str:
        return summary(results.read(folder, "warm")) if part == "summary" else table(part, results.read(folder, part))

    return MARKED.sub(lambda found: f"{found[1]}\n{filled(found[2])}\n\n{found[3]}", page)


def main() -> None:
    PAGE.write_text(with_tables(PAGE.read_text(), results.FOLDER))
    draw(results.read(results.FOLDER, "warm"), PAGE.with_name("speed.png"))


if __name__ == "__main__":
    main()
