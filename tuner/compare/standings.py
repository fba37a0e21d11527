"""The results of a comparison as plain data, and the ranking that calls a tie a tie."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import Field, computed_field

from tuner.findings import Chart, Interval, Record, standing


class Gap(Interval):
    """A paired difference between two held-out losses, with its 95% interval.

    Attributes:
        tie: Whether the interval holds zero, or the difference is negligible beside `loss`.
    """

    tie: bool

    @classmethod
    def of(cls, difference: Interval, loss: float) -> Self:
        return cls(**difference.model_dump(), tie=standing(difference, loss) == "tied")


class Score(Record):
    """One setting on the held-out data.

    Attributes:
        loss: None if it failed, and then `error` says why.
        behind: Its loss less the leader's, paired. None for the leader.
        flaw: Which declared limit it breaks, if any.
    """

    params: dict[str, Any] = Field(default_factory=dict)
    loss: float | None = None
    metrics: dict[str, float] = Field(default_factory=dict)
    behind: Gap | None = None
    flaw: str = ""
    error: str | None = None


class Search(Record):
    """One tuning of a contender.

    Attributes:
        study: The name of its study, which `trials` counts the finished trials of.
        chosen: The part of the tuned setting that was searched.
        report: Where that study's report is, if it has one.
    """

    study: str
    seed: int
    trials: int
    tuned: Score
    chosen: dict[str, Any]
    report: str | None = None


class Entry(Record):
    """One contender at one point of the sweep.

    Attributes:
        study: The name of its first search's study.
        searches: One for each search seed, or only one if there is nothing to search.
        tuned: The mean result of the searches' winners, with the setting of the first.
        rank: From 1; those that tie share one. None if it failed.
        foresight: What it is told of the future, such as an oracle's hints.
        saved: The default's loss less the tuned one's, paired.
        changes: For each swept key, its loss less that at the key's first value, paired.
        theory: The growth exponents that the theory promises, by metric.
    """

    kind: str
    study: str
    searches: list[Search] = Field(default_factory=list)
    tuned: Score
    default: Score
    rank: int | None = None
    foresight: list[str] = Field(default_factory=list)
    saved: Gap | None = None
    changes: dict[str, Gap] = Field(default_factory=dict)
    theory: dict[str, float] = Field(default_factory=dict)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def trials(self) -> int:
        """The most trials that one of its searches had."""
        return max((search.trials for search in self.searches), default=0)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def within_limits(self) -> bool:
        """Whether every search's winner kept all declared limits on the held-out data."""
        return not self.tuned.flaw

    @property
    def scores(self) -> dict[str, Score]:
        return {"tuned": self.tuned, "default": self.default}


class Board(Record):
    """A leaderboard: the contenders at one point of the sweep, best first.

    Attributes:
        references: What hindsight achieves, by label.
        charts: The contenders' curves together, if there is no sweep.
    """

    point: dict[str, Any]
    judged_on: str
    loss_label: str
    default_label: str
    entries: list[Entry]
    references: dict[str, Score] = Field(default_factory=dict)
    charts: list[Chart] = Field(default_factory=list)

    @property
    def leaders(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.rank == 1]

    def entry(self, kind: str) -> Entry:
        return next(entry for entry in self.entries if entry.kind == kind)


class Exponent(Record):
    """The exponent p in metric ≈ c · horizon^p, for one setting of one contender.

    Attributes:
        point: The values of the other swept keys.
        setting: "tuned" or "default".
        fitted: None if the metric has no logarithm at some horizon, which `reason` then says.
    """

    point: dict[str, Any]
    kind: str
    setting: str
    metric: str
    fitted: Interval | None = None
    reason: str = ""
    theory: float | None = None


@dataclass(repr=False)
class Standings:
    """All the results of a comparison.

    Attributes:
        by: "algorithm" or "predictor", whichever `kinds` are kinds of.
        budget: The trials that each search was given, or None if it was given a time.
        sweep: The values of each swept key.
        seeds: How many times each contender was tuned.
        source: The text of the study file.
        link: The address of the runs table in MLflow.
        files: Where the comparison was saved.
    """

    name: str
    by: str
    kinds: list[str]
    budget: int | None
    sweep: dict[str, list[Any]]
    boards: list[Board]
    exponents: list[Exponent] = field(default_factory=list)
    seeds: int = 1
    source: str | None = None
    link: str | None = None
    files: list[Path] = field(default_factory=list)


def ranked(entries: Sequence[Entry], gap: Callable[[Entry, Entry], Gap]) -> list[Entry]:
    """Sort the entries and set their ranks. `gap` gives one entry's loss less another's.

    The best, and all that tie with it, share a rank; then likewise among the rest. Those that
    break the limits come after those that keep them.
    """
    waiting = [entry for entry in entries if entry.tuned.loss is not None]
    waiting.sort(key=lambda entry: (not entry.within_limits, entry.tuned.loss))
    placed: list[Entry] = []
    while waiting:
        head, *others = waiting
        rank, waiting = len(placed) + 1, []
        head.rank = rank
        placed.append(head)
        for entry in others:
            if entry.within_limits == head.within_limits and gap(entry, head).tie:
                entry.rank = rank
                placed.append(entry)
            else:
                waiting.append(entry)
    return placed + [entry for entry in entries if entry.tuned.loss is None]
