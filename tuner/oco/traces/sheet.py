"""A table of named columns, as found in a file, before any cell is interpreted."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tuner.errors import InputError, nearest
from tuner.oco.traces.cells import MARKER, bare, is_number, tidy

_SAMPLE_CELLS = 60


@dataclass
class Sheet:
    """Columns of text or of typed values. The frame's index numbers the file's lines or rows."""

    origin: str
    frame: pd.DataFrame
    row_word: str = "row"
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    _samples: dict[str, list[str]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def place(self, position: int) -> str:
        """Where the file has the row at `position`, such as "line 12"."""
        return f"{self.row_word} {self.frame.index[position]}"

    def error(self, message: str, position: int | None = None) -> InputError:
        """An error that says which file, and which line of it, the message is about."""
        place = "" if position is None else f", {self.place(position)}"
        return InputError(f"{self.origin}{place}: {message}")

    def find(self, name: str) -> str:
        """The column that the user means by `name`."""
        return self.choose(name, self.names, "column")

    def choose(self, name: str, options: Sequence[str], what: str) -> str:
        """The one option that `name` means, whatever its letter case and spacing."""
        found = [name] if name in options else [o for o in options if bare(o) == bare(name)]
        if len(found) == 1:
            return found[0]
        longer = [option for option in options if bare(name) in bare(option)]
        hint = f"Did you mean {longer[0]!r}? " if longer else nearest(name, options)
        raise self.error(f"there is no {what} {name!r}. {hint}It has {listed(options)}.")

    def text(self, name: str) -> "pd.Series[str]":
        """A column as text without padding; an absent cell is empty."""
        return self.frame[name].astype("str").fillna("").str.strip(' \t"\N{NO-BREAK SPACE}')

    def sample(self, name: str) -> list[str]:
        """Some cells from all over a column, leaving out those that mark a missing value."""
        if name not in self._samples:
            column = self.frame[name]
            self._samples[name] = _spread(column) or _spread(column.dropna().drop_duplicates())
        return self._samples[name]

    def mostly(self, name: str, test: Callable[[str], object]) -> bool:
        """Whether at least half of the cells that hold something pass the test."""
        cells = self.sample(name)
        return bool(cells) and 2 * sum(bool(test(cell)) for cell in cells) >= len(cells)

    def holds_numbers(self, name: str) -> bool:
        return self.mostly(name, is_number)


def _spread(column: pd.Series) -> list[str]:
    positions = np.linspace(0, len(column) - 1, min(len(column), _SAMPLE_CELLS)).astype(int)
    # Arrow would join all the chunks of a long column to take scattered cells from it.
    array = column.array
    taken = array.take(positions).tolist() if len(array) < 50_000 else [array[p] for p in positions]
    cells = (tidy(str(cell)).strip('"') for cell in taken)
    return [cell for cell in cells if not MARKER.fullmatch(cell)]


def listed(items: Iterable[object], most: int = 40) -> str:
    """Items quoted one after another for a message, cut short if there are many."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_list(key: str | list[str] | None) -> list[str]:
    """The names given for a key that takes one name or several."""
    return [key] if isinstance(key, str) else key or []
