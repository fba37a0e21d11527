"""A comparison's result in plain words."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tuner.compare.growth import GROWING
from tuner.compare.standings import Board, Entry, Gap, Standings
from tuner.compare.sweep import MAX_LISTED, joined, point_text, short_key, value_text, without
from tuner.findings import NEGLIGIBLE, number
from tuner.report.tables import interval_text


def sentences(standings: Standings) -> list[str]:
    """Return the main sentence, and then whatever qualifies it."""
    boards = standings.boards
    if len(boards) == 1:
        said = [*_winner(boards[0]), *_tuning(boards[0])]
    elif len(standings.kinds) > 1:
        said = list(_winners(boards))
    else:
        said = [*_growth(standings), *_changes(standings)]
        keys = joined(list(map(short_key, standings.sweep)))
        said = said or [f"{standings.kinds[0]} was tuned afresh at each value of {keys}."]
    return [*said, *_cautions(standings)]


def _winner(board: Board) -> Iterator[str]:
    leaders = board.leaders
    first, others = leaders[0], [entry for entry in board.entries if entry.tuned.behind]
    result = f"a held-out {board.loss_label} of {number(first.tuned.loss)}"
    if not first.within_limits:
        yield f"No contender kept the limits. The lowest is {first.kind}, with {result}."
    elif len(leaders) > 1:
        yield f"{_leading([entry.kind for entry in leaders])}; the lowest has {result}."
        if all(_always_ahead(first, other) for other in leaders[1:]):
            yield f"{first.kind} was the lowest at every seed, so more seeds may break the tie."
    elif not others:
        yield f"Tuned, {first.kind} has {result}."
    else:
        yield f"{first.kind} wins, with {result}."
        second = others[0]
        if second.tuned.behind and second.within_limits == first.within_limits:
            yield f"Next is {second.kind}, higher by {_amount(second.tuned.behind)}."


def _always_ahead(first: Entry, other: Entry) -> bool:
    """Whether each of several searches did better than every one of the other's, not negligibly."""
    ours, theirs = ([s.tuned.loss or 0.0 for s in e.searches] for e in (first, other))
    return len(ours + theirs) > 2 and min(theirs) - max(ours) > NEGLIGIBLE * abs(max(ours))


def _tuning(board: Board) -> Iterator[str]:
    # A saving means nothing where either setting breaks a limit.
    sound = [entry for entry in board.entries if entry.within_limits and not entry.default.flaw]
    judged = [(entry.kind, entry.saved) for entry in sound if entry.saved]
    helped = [kind for kind, saved in judged if saved.mean > 0 and not saved.tie]
    tied = [kind for kind, saved in judged if saved.tie]
    harmed = [kind for kind, saved in judged if saved.mean < 0 and not saved.tie]
    for kinds, verb in ((helped, "beat"), (tied, "only tied with"), (harmed, "lost to")):
        if kinds:
            whom = f"all {len(kinds)}" if len(kinds) == len(board.entries) > 2 else joined(kinds)
            yield f"Tuning {verb} the {board.default_label} for {whom}."


def _winners(boards: Sequence[Board]) -> Iterator[str]:
    places = defaultdict(list)
    for board in boards:
        if board.leaders:
            places[tuple(sorted(entry.kind for entry in board.leaders))].append(board.point)
    always = [kind for kind in next(iter(places)) if all(kind in kinds for kinds in places)]
    if len(places) == 1:
        yield f"{_leading(always)} at every point of the sweep."
        return
    if always:
        yield f"{joined(always)} won or tied for first place at every point of the sweep."
    else:
        yield "No contender is first at every point of the sweep."
    for kinds, points in list(places.items())[:MAX_LISTED]:
        texts = [point_text(p) if len(p) == 1 else f"({point_text(p)})" for p in points]
        yield f"{_leading(kinds)} at {joined(texts)}."


def _leading(kinds: Sequence[str]) -> str:
    return f"{kinds[0]} wins" if len(kinds) == 1 else f"{joined(kinds)} tie for first place"


def _growth(standings: Standings) -> Iterator[str]:
    fitted = [(e, e.fitted) for e in standings.exponents if e.setting == "tuned" and e.fitted]
    rates = []
    for metric in GROWING:
        if powers := sorted(fit.mean for exponent, fit in fitted if exponent.metric == metric):
            ends = dict.fromkeys(f"T^{power:z.2f}" for power in (powers[0], powers[-1]))
            rates.append(f"{metric} goes as {' to '.join(ends)}")
    if rates:
        yield f"Over the horizon T, {joined(rates)}."
    promised = [(e, fit.low - e.theory) for e, fit in fitted if e.theory is not None]
    # An exponent is shown to two decimals, and a smaller excess would look like none.
    above = [exponent for exponent, excess in promised if excess > 0.005]
    if above:
        where = [f"{e.metric} ({point_text(e.point)})" if e.point else e.metric for e in above]
        yield f"Over these horizons, growth is faster than the theory's bound for {joined(where)}."
    elif any(math.isfinite(excess) for _, excess in promised):
        yield "No exponent is measurably above the theory's bound."


def _changes(standings: Standings) -> Iterator[str]:
    changes = [
        (board, key, change)
        for board in standings.boards
        for key, change in board.entries[0].changes.items()
    ]
    for board, key, change in changes if len(changes) <= MAX_LISTED else []:
        first, others = value_text(standings.sweep[key][0]), without(board.point, key)
        way = "ties with" if change.tie else "is above" if change.mean > 0 else "is below"
        yield (
            f"With {point_text({key: board.point[key]} | others)}, the held-out {board.loss_label} "
            f"{way} that with {short_key(key)} = {first}: the difference is {_amount(change)}."
        )


def _cautions(standings: Standings) -> Iterator[str]:
    entries = [entry for board in standings.boards for entry in board.entries]

    def named(found: list[Entry]) -> str:
        return joined([entry.study if standings.sweep else entry.kind for entry in found])

    if failed := [entry for entry in entries if entry.tuned.error]:
        yield f"{named(failed)} failed, with no rank: {failed[-1].tuned.error}"
    if outside := [entry for entry in entries if not entry.within_limits]:
        yield f"{named(outside)} broke a limit on held-out data, which ranks below keeping it."
    if over := [entry for entry in entries if entry.trials > (standings.budget or entry.trials)]:
        most = max(entry.trials for entry in over)
        yield (
            f"{named(over)} had more than {standings.budget} trials, from an earlier run. "
            f"For equal budgets, ask for {most} trials."
        )


def _amount(gap: Gap) -> str:
    return interval_text(gap, "95% interval ")
