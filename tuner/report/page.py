"""One self-contained HTML page from a verdict, tables and pictures."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from tuner.errors import InputError
from tuner.notes import redact
from tuner.report.canvas import Picture, svg
from tuner.report.tables import Table


@dataclass(frozen=True)
class Section:
    """A heading, and what comes under it in order. Empty tables are left out."""

    title: str
    items: list[Table | Picture]

    @property
    def shown(self) -> list[Table | Picture]:
        return [item for item in self.items if isinstance(item, Picture) or item.rows]


@dataclass(frozen=True)
class Page:
    """Everything here is text, and stays text.

    Attributes:
        facts: Short phrases under the title.
        source: The study file.
    """

    title: str
    facts: list[str]
    headline: str
    remarks: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    source: str | None = None

    def html(self, *, whole: bool = True) -> str:
        """A document, or else an element to put in another. Call it inside `style()`."""
        return _template().render(page=self, whole=whole)


def save(path: Path, text: str) -> Path:
    """Write a file, or say why that cannot be done."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(errors="replace"))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Choose another.") from None
    return path


def _printable(value: object) -> object:
    """Reports are passed around, so a URI in an error or a study file loses its credentials."""
    return redact(value) if type(value) is str else value


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("tuner.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg"] = lambda figure: Markup(svg(figure))  # Matplotlib escapes its text.
    environment.tests["picture"] = lambda item: isinstance(item, Picture)
    return environment.get_template("page.html")
