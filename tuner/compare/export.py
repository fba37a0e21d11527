"""Markdown, LaTeX and rows for CSV, in all of which a user's text stays text."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tuner.compare.standings import Board, Entry, Standings
from tuner.findings import Interval
from tuner.notes import redact
from tuner.report.tables import TextTable

_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row these would be read as arguments of the line break before it.
        "[": "{[}",
        "*": "{*}",
    }
)
_MINUS = re.compile(r"(?<![\w.-])-(?=\d)")
LONG_CELL = 40  # In LaTeX, a column with more letters than this is set as a paragraph.


def markdown(name: str, verdict: Sequence[str], tables: Sequence[TextTable]) -> str:
    blocks = [f"# {_plain(name)}", " ".join(map(_plain, verdict))]
    for table in tables:
        rules = [":--" if at in table.words else "--:" for at in range(len(table.columns))]
        cells = [map(_plain, table.columns), rules, *(map(_plain, row) for row in table.rows)]
        lines = "\n".join(f"| {' | '.join(row)} |" for row in cells)
        blocks += [f"## {_plain(table.title)}", lines, _plain(table.note)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def latex(name: str, tables: Sequence[TextTable]) -> str:
    return "% Needs \\usepackage{booktabs} and \\usepackage{graphicx}.\n" + "\n".join(
        "\n".join(_tabular(name, table)) + "\n" for table in tables
    )


def rows(standings: Standings) -> list[list[Any]]:
    """Return the column names, and then a row for each setting of each contender at each point."""
    found = [
        _record(standings, board, entry, setting)
        for board in standings.boards
        for entry in board.entries
        for setting in entry.scores
    ]
    columns = list(dict.fromkeys(name for record in found for name in record))
    columns.sort(key=lambda name: name.startswith("params."))
    return [columns, *(list(map(record.get, columns)) for record in found)]


def _record(standings: Standings, board: Board, entry: Entry, setting: str) -> dict[str, Any]:
    score = entry.scores[setting]
    tuned = setting == "tuned"
    record = {
        "study": entry.study,
        **board.point,
        "rank": entry.rank if tuned else None,
        standings.by: entry.kind,
        "setting": setting,
        "trials": entry.trials if tuned else None,
        "loss": score.loss,
        **score.metrics,
        **_ends("behind", score.behind),
        "tie": score.behind and score.behind.tie,
        **_ends("saved", entry.saved if tuned else None),
        "within_limits": None if score.error else not score.flaw,
        "error": score.error,
    }
    record |= {f"loss.seed_{s.seed}": s.tuned.loss for s in entry.searches if tuned}
    for key, change in entry.changes.items() if tuned else ():
        record |= _ends(f"change.{key}", change)
    for exponent in standings.exponents:
        here = exponent.point.items() <= board.point.items()
        if here and (exponent.kind, exponent.setting) == (entry.kind, setting):
            record |= _ends(f"exponent.{exponent.metric}", exponent.fitted)
            record[f"exponent.{exponent.metric}.theory"] = exponent.theory
    record |= {f"params.{name}": value for name, value in score.params.items()}
    return {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in record.items()}


def _ends(name: str, interval: Interval | None) -> dict[str, float | None]:
    values = (interval.mean, interval.low, interval.high) if interval else (None,) * 3
    return dict(zip((name, f"{name}.low", f"{name}.high"), values, strict=True))


def _tabular(name: str, table: TextTable) -> Iterator[str]:
    def line(cells: Sequence[str], strong: bool = False) -> str:
        texts = (rf"\textbf{{{t}}}" if strong and t else t for t in map(_typeset, cells))
        return " & ".join(texts) + r" \\"

    widths = [max(map(len, column)) for column in zip(*table.rows, strict=True)]
    layout = "".join(
        "r" if at not in table.words else "l" if width <= LONG_CELL else "p{9cm}"
        for at, width in enumerate(widths)
    )
    yield r"\begin{table}"
    yield r"\centering"
    yield rf"\caption{{{_typeset(f'{name}: {table.title}. {table.note}')}}}"
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{{layout}}}"
    yield from (r"\toprule", line(table.columns), r"\midrule")
    yield from (line(row, at in table.strong) for at, row in enumerate(table.rows))
    yield from (r"\bottomrule", r"\end{tabular}}", r"\end{table}")


def _plain(text: str) -> str:
    """Escape text for Markdown. An underscore inside a word means nothing there, so it stays."""
    return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))


def _typeset(text: str) -> str:
    return _MINUS.sub("$-$", _one_line(text).translate(_LATEX))


def _one_line(text: str) -> str:
    return " ".join(redact(text).split())
