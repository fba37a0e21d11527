"""The sentences of a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.findings import Interval, SeriesRow, Standing, number, standing
from tuner.oco.family import Contender, Family

SERIES_NAMED = 5


@dataclass(frozen=True)
class Comparison:
    """One contender against another on the held-out data.

    Attributes:
        saving: How much lower the loss of `ours` is; None if either failed.
        loss: That of `other`.
        least: The least loss that is possible, which bounds the share that can be saved.
    """

    family: Family
    ours: Contender
    other: Contender
    saving: Interval | None
    loss: float
    least: float
    standing: Standing | None

    def in_words(self, whose: str = "its") -> str:
        """Such as "its cost is 3.1% below that of the default (95% interval 2.0% to 4.4%)"."""
        saving, loss = self.saving, self.loss if self.family.proportional else 0.0
        assert saving is not None
        sign, way = (1, "below") if saving.mean >= 0 else (-1, "above")
        most = min(saving.high, max(loss - self.least, saving.mean)) if loss > 0 else saving.high
        size, *ends = (sign * value for value in (saving.mean, saving.low, most))
        digits = 1 if size >= 0.01 * loss else 2
        shown = [f"{v / loss:.{digits}%}" if loss > 0 else number(v) for v in (size, *sorted(ends))]
        interval = "" if saving.low == saving.high else f" (95% interval {shown[1]} to {shown[2]})"
        measure, other = self.family.loss_label, name_of(self.other)
        return f"{whose} {measure} is {shown[0]} {way} that of {other}{interval}"


def name_of(entry: Contender) -> str:
    """A contender as a sentence names it."""
    if entry.label == "tuned":
        return "the tuned setting"
    if "," in entry.label or entry.label[-1].isdigit():
        return f'"{entry.label}"'
    return entry.label if "you" in entry.label else f"the {entry.label}"


def advice(family: Family, key: str, entry: Contender, file: str | None) -> str:
    """The first sentence, which says what to deploy."""
    verb = "Keep" if key == "incumbent" else "Deploy" if file else "Use"
    kinds = [entry.params["algorithm.kind"], entry.params.get("predictor.kind")]
    if list(family.predictors.classes) == ["last-value"]:  # It stands in where none is used.
        kinds.pop()
    parts = " with ".join(kind for kind in kinds if kind) if key in ("tuned", "incumbent") else ""
    described = f"{name_of(entry)}{f', {parts}' * bool(parts)}"
    return f"{verb} {described}{f', saved as {file}' * bool(file)}."


def replacement(comparison: Comparison, keep: bool, flaw: str) -> str:
    """Whether the best new controller should replace the incumbent."""
    if comparison.saving is None:
        return "Replace the incumbent: on held-out data it failed, or broke a limit of this study."
    if flaw and not keep:
        return f"Replace the incumbent: on held-out data it is {flaw}."
    if not keep:
        return f"Replace the incumbent: on held-out data {comparison.in_words('the new')}."
    return f"Nothing is clearly better: on held-out data {comparison.in_words('the best new')}."


def against_rival(comparison: Comparison) -> str:
    """What tuning gained over the strongest contender that needs none, or lost to it."""
    rival, searched = name_of(comparison.other), comparison.ours.label == "tuned"
    if comparison.standing is None:
        opening = "Tuning helped" if searched else "Tuning did not help"
        return (
            f"{opening}: on held-out data {rival} failed, and {name_of(comparison.ours)} did not."
        )
    if searched and comparison.ours.params == comparison.other.params:
        default = comparison.family.default_label
        return f"Tuning did not help: no setting that was tried beat the {default}."
    if not searched:
        opening = "Tuning did not help: on the tuning rounds no setting was clearly ahead of it."
    else:
        opening = {
            "ahead": "Tuning helped.",
            "tied": f"Tuning did not help measurably: the winner ties with {rival}.",
            "behind": f"Tuning did not help: the winner does worse than {rival}.",
        }[comparison.standing]
    return f"{opening} On held-out data {comparison.in_words()}."


def beaten(comparison: Comparison, file: str | None, flaw: str) -> str:
    """What to do when the held-out data shows a `flaw` in the recommendation, or a better one."""
    where = f" Its controller is {file}." if file else ""
    if flaw:
        return (
            f'"{comparison.ours.label}" is the cheapest that kept the limit on held-out data, so '
            f"prefer it if those rounds are like the ones to come: {comparison.in_words()}.{where}"
        )
    return (
        f'On held-out data "{comparison.ours.label}" does best, so prefer it if those rounds are '
        f"like the ones to come: {comparison.in_words()}.{where}"
    )


def series_remarks(rows: Sequence[SeriesRow], comparison: Comparison) -> list[str]:
    """Name the series that lose, which a total can hide."""
    worse = [row.name for row in rows if standing(row.saving, row.rival_loss) == "behind"]
    if not worse:
        return []
    names = ", ".join(worse[:SERIES_NAMED]) + ", and others" * (len(worse) > SERIES_NAMED)
    return [
        f"{len(worse)} of the {len(rows)} series do worse than with {name_of(comparison.other)}: "
        f"{names}. `tuner run --each` tunes a controller for each series."
    ]
