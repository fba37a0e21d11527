"""What `compare` returns, and the formats in which it can be saved."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from tuner.compare import export, page, tables, verdict
from tuner.compare.standings import Standings
from tuner.errors import InputError
from tuner.outputs import check_output
from tuner.report.page import save
from tuner.storage.export import csv_text

if TYPE_CHECKING:
    import pandas as pd


class Comparison(Standings):
    """A leaderboard for each point of the sweep, with the ways to show and save it."""

    @property
    def verdict(self) -> list[str]:
        """The result in plain words, the main sentence first."""
        return verdict.sentences(self)

    def to_markdown(self) -> str:
        return export.markdown(self.name, self.verdict, tables.every_table(self))

    def to_latex(self) -> str:
        """Write a `table` environment for each table. They need booktabs and graphicx."""
        return export.latex(self.name, tables.every_table(self))

    def to_csv(self) -> str:
        """Write a row for each setting of each contender at each point, with numbers in full."""
        return csv_text(export.rows(self))

    def to_frame(self) -> "pd.DataFrame":
        """Return the rows of `to_csv` as a data frame."""
        import pandas as pd

        columns, *rows = export.rows(self)
        return pd.DataFrame(rows, columns=columns)

    def to_html(self, folder: Path | None = None) -> str:
        """Write a self-contained page. If it is for `folder`, it links to the studies' reports."""
        return page.page(self, folder).html()

    def figures(self) -> dict[str, Figure]:
        """Return the Matplotlib figures of the page, by name."""
        return page.page(self).figures()

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a file in the format that its suffix names."""
        write, path = writer(Path(path)), check_output(path, "comparison")
        return save(path, self.to_html(path.parent) if write is Comparison.to_html else write(self))

    def _repr_html_(self) -> str:
        return page.page(self).html(whole=False)

    def __repr__(self) -> str:
        return f"<Comparison {self.name!r}: {self.verdict[0]}>"


WRITERS: dict[str, Callable[[Comparison], str]] = {
    ".html": Comparison.to_html,
    ".md": Comparison.to_markdown,
    ".csv": Comparison.to_csv,
    ".tex": Comparison.to_latex,
}


def writer(path: Path) -> Callable[[Comparison], str]:
    """Return the method that gives the text for a file of that name."""
    if path.suffix.lower() not in WRITERS:
        raise InputError(f"{path} does not name a format. End it in one of {', '.join(WRITERS)}.")
    return WRITERS[path.suffix.lower()]
