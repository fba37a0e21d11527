"""One self-contained HTML page, made of a verdict, tables and pictures."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from tuner.errors import InputError
from tuner.notes import redact
from tuner.report.canvas import Picture
from tuner.report.tables import TextTable
from tuner.report.terms import terms_in

_TEMPLATES = Environment(
    loader=PackageLoader("tuner.report"),
    autoescape=True,
    undefined=StrictUndefined,
    # Reports are passed around, so a URI in an error or a study file loses its credentials.
    finalize=lambda value: redact(value) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Page:
    """The content of a page. All of its text is escaped.

    Attributes:
        facts: Short phrases to put under the title.
        verdict: Paragraphs. The first sentence says what to do, and is set as the headline.
        sections: The tables and pictures under each heading. None and empty tables are left out.
        source: The text of the study file.
    """

    title: str
    facts: list[str]
    verdict: list[str]
    sections: Mapping[str, Sequence[object]]
    source: str | None = None

    def html(self, *, whole: bool = True) -> str:
        """Render a whole document, or else an element to put in another."""
        verdict = [*re.split(r"(?<=\.) (?=[A-Z])", self.verdict[0], maxsplit=1), *self.verdict[1:]]
        template = _TEMPLATES.get_template("page.html")
        return template.render(page=self, verdict=verdict, terms=self._terms(), whole=whole)

    def _terms(self) -> dict[str, dict[str, str]]:
        """For each section shown, the terms that the page uses there for the first time."""
        texts, words = {}, list(self.verdict)
        for title, items in self.sections.items():
            if any(items):
                words += [word for item in items if item for word in _words(item)]
                texts[title], words = "\n".join([title, *words]), []
        return terms_in(texts)

    def figures(self) -> dict[str, Figure]:
        items = (item for section in self.sections.values() for item in section)
        return {item.key: item.figure for item in items if isinstance(item, Picture)}


def _words(item: object) -> list[str]:
    """The text of a table or a picture."""
    if isinstance(item, TextTable):
        return [item.title, *item.columns, *(cell for row in item.rows for cell in row)]
    assert isinstance(item, Picture)
    legends = (text.get_text() for legend in item.figure.legends for text in legend.get_texts())
    labels = (axes.get_ylabel().replace("\n", " ") for axes in item.figure.axes)
    return [item.title, item.caption, *legends, *labels]


def save(path: Path, text: str) -> Path:
    """Write a file, or say why that cannot be done."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(errors="replace"))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Choose another.") from None
    return path
