"""A comparison as tables of text, for the terminal, the page, Markdown and LaTeX."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from tuner.compare.standings import Board, Score, Search, Standings
from tuner.compare.sweep import Point, joined, short_key, value_text
from tuner.findings import Interval, in_words, number
from tuner.notes import counted
from tuner.report.tables import METRIC_NAMES, TIES, TextTable, interval_text, metrics_beside


def every_table(standings: Standings) -> list[TextTable]:
    """Return the tables that have rows."""
    return [
        table for make in (leaderboard, growth, changes, settings) if (table := make(standings))
    ]


def leaderboard(standings: Standings, folder: Path | None = None) -> TextTable:
    """Show two rows for each contender: tuned, and at its default.

    For a page that is saved in `folder`, each contender's name leads to its report.
    """
    boards, keys = standings.boards, list(standings.boards[0].point)
    scores = [s for board in boards for entry in board.entries for s in entry.scores.values()]
    loss_label = " or ".join(dict.fromkeys(board.loss_label for board in boards))
    metrics = metrics_beside(loss_label, (score.metrics for score in scores))
    ranks = ["rank"] if len(standings.kinds) > 1 else []
    rows: list[list[str]] = []
    strong, continued, links = set(), set(), {}
    for board in boards:
        lead = _values(board.point)
        reports = {e.kind: _link(e.searches[0], folder) for e in board.entries if e.searches}
        for rank, kind, setting, score, result in _lines(board):
            if ranks and rank in ("1", "=1"):
                strong.add(len(rows))
            if not kind:
                continued.add(len(rows))
            figures = [score.loss, *map(score.metrics.get, metrics)]
            names = [*lead, *([rank] if ranks else []), kind, setting]
            links[len(rows), len(names) - 2] = reports.get(kind)
            rows.append([*names, *map(number, figures), interval_text(score.behind), result])
            lead = [""] * len(keys)
    names = [*map(short_key, keys), *ranks, standings.by, "setting"]
    measures = [loss_label, *map(METRIC_NAMES.__getitem__, metrics), "behind the leader (95%)"]
    data = {board.judged_on for board in boards}
    return TextTable(
        f"After {_budget(standings)} each, on {data.pop() if len(data) == 1 else 'held-out data'}",
        [*names, *measures, ""],
        rows,
        " ".join(_method(standings, metrics)),
        (*range(len(names)), len(names) + len(measures)),
        strong,
        continued,
        links,
    )


def growth(standings: Standings) -> TextTable:
    """Show the fitted exponents, tuned and default, beside the theory's."""
    exponents = standings.exponents
    has_theory = any(exponent.theory is not None for exponent in exponents)
    rows: dict[tuple[str, ...], list[str]] = {}
    for exponent in exponents:
        names = (*_values(exponent.point), exponent.kind, METRIC_NAMES[exponent.metric])
        theory = "-" if exponent.theory is None else f"{exponent.theory:.2f}"
        cells = rows.setdefault(names, ["-", "-", *([theory] if has_theory else [])])
        cells[exponent.setting == "default"] = exponent.reason or _power(exponent.fitted)
    labels = [*map(short_key, exponents[0].point if exponents else ()), standings.by, "growth of"]
    measures = ["tuned (95%)", f"{standings.boards[0].default_label} (95%)"]
    return TextTable(
        "Growth exponents over the horizon",
        [*labels, *measures, *(["theory's bound"] if has_theory else [])],
        [[*names, *cells] for names, cells in rows.items()],
        "Slopes against the horizon on logarithmic axes. An interval needs three horizons.",
        tuple(range(len(labels))),
    )


def changes(standings: Standings) -> TextTable:
    """Compare each swept value with the key's first, on the same held-out data."""
    rows = [
        [
            *_values(board.point),
            entry.kind,
            f"{short_key(key)} = {value_text(standings.sweep[key][0])}",
            interval_text(change),
            "tie" if change.tie else "higher" if change.mean > 0 else "lower",
        ]
        for board in standings.boards
        for entry in board.entries
        for key, change in entry.changes.items()
    ]
    names = [*map(short_key, standings.boards[0].point), standings.by, "against"]
    return TextTable(
        f"The change in tuned {standings.boards[0].loss_label} along the sweep",
        [*names, "change (95%)", ""],
        rows,
        words=(*range(len(names)), len(names) + 1),
    )


def settings(standings: Standings, folder: Path | None = None) -> TextTable:
    """Show what each search chose, and what tuning saved on average."""
    rows: list[list[str]] = []
    continued, links = set(), {}
    for board in standings.boards:
        for entry in board.entries:
            names, saved = [*_values(board.point), entry.kind], interval_text(entry.saved)
            if not entry.searches:
                rows.append([*names, "", "", "", "", entry.tuned.error or ""])
            for search in entry.searches:
                if search is not entry.searches[0]:
                    continued.add(len(rows))
                    names, saved = [""] * len(names), ""
                links[len(rows), len(names) + 1] = _link(search, folder)
                result = str(search.seed), str(search.trials), number(search.tuned.loss)
                rows.append([*names, saved, *result, _chosen(search, standings.by)])
    first = standings.boards[0]
    names = [*map(short_key, first.point), standings.by]
    columns = [*names, "saved by tuning (95%)", "seed", "trials", first.loss_label, "tuned setting"]
    words = (*range(len(names)), len(columns) - 1)
    return TextTable("What tuning chose", columns, rows, "", words, set(), continued, links)


def _budget(standings: Standings) -> str:
    """The trials that the searches really had, which an earlier run or an early stop can change."""
    entries = (entry for board in standings.boards for entry in board.entries)
    counts = [search.trials for entry in entries for search in entry.searches if search.chosen]
    fewest, most = min(counts, default=1), max(counts, default=1)
    return f"{fewest:,} to " * (fewest < most) + counted(most, "trial")


def _method(standings: Standings, metrics: list[str]) -> Iterator[str]:
    """Say all that a reader needs who sees the leaderboard alone, as in a paper."""
    yield "The search never saw this data."
    if standings.seeds > 1:
        yield (
            f"A tuned row is the mean of {standings.seeds} searches with different seeds, and its "
            "intervals include their spread."
        )
    else:
        yield "Each was tuned once, so the intervals leave out the luck of the search."
    if sums := [METRIC_NAMES[m] for m in metrics if m.endswith(("regret", "violation"))]:
        verb = "are" if sums[1:] else "is"
        yield f"The {joined(sums)} {verb} summed over the rounds, and averaged over any scenarios."
    told: dict[str, dict[str, None]] = defaultdict(dict)
    for entry in (entry for board in standings.boards for entry in board.entries):
        for foresight in entry.foresight:
            told[foresight][entry.kind] = None
    for foresight, kinds in told.items():
        whom = "all" if len(kinds) == len(standings.kinds) > 2 else joined(list(kinds), len(kinds))
        yield f"{foresight} were given to {whom}."
    yield TIES


def _link(search: Search, folder: Path | None) -> str | None:
    if not (search.report and folder):
        return None
    try:
        return quote(Path(os.path.relpath(search.report, folder)).as_posix())
    except ValueError:  # On Windows there is no relative path to another drive.
        return Path(search.report).as_uri()


def _lines(board: Board) -> Iterator[tuple[str, str, str, Score, str]]:
    """Yield the rank, the contender, the setting, the score and the result of each row."""
    for entry in board.entries:
        shared = sum(other.rank == entry.rank for other in board.entries) > 1
        rank = "-" if entry.rank is None else f"{'=' if shared else ''}{entry.rank}"
        result = _result(entry.tuned)
        kept = all(search.tuned.params == entry.default.params for search in entry.searches)
        if kept and not entry.tuned.error:
            yield rank, entry.kind, f"tuned = {board.default_label}", entry.tuned, result
        else:
            yield rank, entry.kind, "tuned", entry.tuned, result
            yield "", "", board.default_label, entry.default, _result(entry.default)
    for label, score in board.references.items() if not board.point else ():
        yield "", label.removesuffix(" in hindsight"), "in hindsight", score, ""


def _result(score: Score) -> str:
    if score.error or score.flaw:
        return score.flaw or "failed"
    if score.behind is None:
        return ""
    return "tie" if score.behind.tie else "behind" if score.behind.mean > 0 else "ahead"


def _chosen(search: Search, by: str) -> str:
    chosen = {name.removeprefix(f"{by}."): value for name, value in search.chosen.items()}
    return search.tuned.error or in_words(chosen) or "nothing to search"


def _values(point: Point) -> list[str]:
    return [value_text(value) for value in point.values()]


def _power(fitted: Interval | None) -> str:
    if fitted is None:
        return "-"
    ends = f" ({fitted.low:z.2f} to {fitted.high:z.2f})" if math.isfinite(fitted.low) else ""
    return f"{fitted.mean:z.2f}{ends}"
