"""What a study's journal says to do, worked out once for the terminal, the report and MLflow."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import ValidationError

from tuner.findings import Findings, number, told_apart
from tuner.notes import counted
from tuner.samplers import Goal, Recommendation, make_sampler, pareto
from tuner.space import Choice, Real, Space
from tuner.space.parameters import Parameter
from tuner.storage import folders, owners
from tuner.storage.identity import changes
from tuner.storage.state import StudyState
from tuner.trial import Params, Trial

Mark = Literal[
    "complete", "infeasible", "failed", "pruned", "withdrawn", "interrupted", "queued", "running"
]
"""A trial's state as the user is told it.

An infeasible trial is complete, but breaks a limit. An unfinished one is running only while a
process is at work on it. Otherwise it was interrupted, or is queued by `retry`.
"""
Status = Literal["running", "interrupted", "not judged", "superseded", "finished"]
RESOLUTION = 1e-3
"""Values that differ by this share of their range are written differently."""
LONGEST_SETTING = 120
SUPERSEDED = "which has superseded this one"
_RESUME = "Run the same study again to finish it."


def mark(state: StudyState, goal: Goal, trial: Trial, is_being_run: bool) -> Mark:
    if trial.state == "running" and not is_being_run:
        return "queued" if state.revisions[trial.number] else "interrupted"
    return "infeasible" if trial.scored and not goal.feasible(trial) else trial.state


def problem_of(state: StudyState) -> dict[str, Any]:
    """The tables of the study file that say what is tuned. A study made in Python has none."""
    tables = state.header["identity"]["problem"]
    return {n: tables[n] for n in ("problem", "noise", "forecast", "objective") if n in tables}


def written(space: Space, setting: Params) -> dict[str, str]:
    """A setting's values as text, each with enough digits to place it in its range."""

    def neighbours(parameter: Parameter | None, value: Any) -> list[float]:
        if isinstance(parameter, Choice):
            return [label for label in parameter.labels if isinstance(label, float)]
        if isinstance(parameter, Real) and isinstance(value, float):
            code = parameter.encode(min(max(value, parameter.low), parameter.high))
            return [parameter.decode(code - RESOLUTION), parameter.decode(code + RESOLUTION)]
        return []

    return {
        name: "None" if v is None else told_apart(v, neighbours(space.parameters.get(name), v))
        for name, v in setting.items()
    }


class Answer:
    """The answer of one version of a study, as it stands now.

    Args:
        folder: The version's folder, or None for a study in memory.
        live: Whether the study has an open process, where the caller knows that. Otherwise the
            owners' locks are asked.
    """

    def __init__(self, state: StudyState, folder: Path | None, live: bool | None = None) -> None:
        self.state, self._folder, self._live = state, folder, live
        self.goal = Goal(**state.header["identity"]["goal"])

    @cached_property
    def _alive(self) -> set[str]:
        if self._live is False:
            return set()
        if self._live or self._folder is None:
            return set(self.state.owners.values())
        return owners.alive(self._folder)

    def mark(self, trial: Trial) -> Mark:
        is_being_run = self.state.owners.get(trial.number) in self._alive
        return mark(self.state, self.goal, trial, is_being_run)

    @cached_property
    def counts(self) -> dict[str, int]:
        """How many trials have each mark."""
        found = Counter(map(self.mark, self.state.trials))
        return {name: found[name] for name in get_args(Mark)}

    @property
    def totals(self) -> dict[str, int]:
        """The counts for programs, in which infeasible trials are among the complete ones."""
        return self.counts | {"complete": self.counts["complete"] + self.counts["infeasible"]}

    @property
    def counts_in_words(self) -> list[str]:
        return [f"{count:,} {name}" for name, count in self.counts.items() if count]

    @cached_property
    def best(self) -> Recommendation | None:
        """The trial to use. Under noise its value is an estimate, not the luckiest draw."""
        state, closing = self.state, self.state.closing or {}
        if "best" in closing:
            trial, value = state.trials[closing["best"]], closing["value"]
            return Recommendation(trial, value, closing.get("stderr"), value != trial.value)
        if self._live:  # Fitting a model every few seconds would slow the trials down.
            lowest = min((t for t in state.trials if t.scored), key=self.goal.rank, default=None)
            return Recommendation(lowest, lowest.value or 0.0, lowest.stderr) if lowest else None
        return make_sampler().recommend(self.space, self.goal, state.trials)

    @cached_property
    def space(self) -> Space:
        return Space.from_description(self.state.header["identity"]["space"])

    @cached_property
    def ranked(self) -> list[Trial]:
        """The scored trials: the best, then the others within the limits, and then the rest."""
        best = self.best and self.best.trial.number
        scored = (trial for trial in self.state.trials if trial.scored)
        return sorted(scored, key=lambda trial: (trial.number != best, self.goal.rank(trial)))

    @cached_property
    def front(self) -> list[Trial]:
        """The Pareto front, if there are several objectives."""
        return pareto(self.goal, self.state.trials) if len(self.goal.objectives) > 1 else []

    @property
    def best_value(self) -> str:
        """The best trial's value, with enough digits to tell it from the runner-up's."""
        assert self.best
        runner_up = [] if self.best.estimated else [trial.value for trial in self.ranked[1:2]]
        error = f" ± {number(self.best.stderr)}" if self.best.stderr else ""
        return told_apart(self.best.value, runner_up) + error

    @cached_property
    def findings(self) -> Findings | None:
        """The verdict, unless there is none, it is out of date, or it has the user's own form."""
        try:
            return Findings.model_validate((self.state.conclusion or {}).get("findings"))
        except ValidationError:
            return None

    @property
    def value_label(self) -> str:
        """What to call a trial's value."""
        if self.findings and not self.goal.objectives:
            return self.findings.goal_label or self.findings.loss_label
        return self.goal.value_label

    @cached_property
    def successor(self) -> Path | None:
        """The version of this study that has been worked on since, if there is one."""
        if self._folder is None or self._is_running:
            return None
        current = folders.current(self._folder.parent)
        return None if current == self._folder else current

    @property
    def _is_running(self) -> bool:
        if self._live is not None:
            return self._live and self.state.closing is None
        return bool(self.counts["running"]) or not all(map(owners.is_by_hand, self._alive))

    @property
    def lacks_verdict(self) -> bool:
        """Whether it tunes a controller, and its present trials have not been judged."""
        return "problem" in problem_of(self.state) and bool(self.best) and not self.findings

    @property
    def status(self) -> Status:
        if self._is_running:
            return "running"
        if self.successor:
            return "superseded"
        if self.counts["interrupted"]:
            return "interrupted"
        return "not judged" if self.lacks_verdict else "finished"

    @property
    def sentences(self) -> list[str]:
        """What to do, and then why, and what else to bear in mind."""
        trials, counts = len(self.state.trials), self.counts
        verdict = [self.findings.headline, *self.findings.remarks] if self.findings else None
        said = verdict or self.advice
        if self.successor:
            said = [self._supersession(self.successor), f"This version said: {said[0]}", *said[1:]]
        if self._is_running:
            said.append("The study is still running, so this may change.")
        elif counts["interrupted"]:
            unfinished = counted(counts["interrupted"], "trial")
            said.append(f"The study was interrupted with {unfinished} unfinished. {_RESUME}")
        if counts["infeasible"] and counts["complete"]:
            said.append(
                f"{counts['infeasible']:,} of {trials:,} trials broke a limit. They are marked as "
                "infeasible, and are never the best."
            )
        if self.best and counts["failed"]:
            said.append(f"{counts['failed']:,} of {counted(trials, 'trial')} failed.")
        if self.best and trials == 1:
            said.append("There was only one trial, so nothing has been compared with it.")
        return said

    def _supersession(self, successor: Path) -> str:
        what = changes(self.state.header["identity"], folders.header(successor)["identity"])
        return (
            f"See version {folders.version_number(successor)} of this study, {SUPERSEDED}. "
            f"What changed: {what or 'the objective was edited'}."
        )

    @property
    def advice(self) -> list[str]:
        """What to do, going by the trials alone."""
        if self.best is None:
            trials = len(self.state.trials)
            if trials and self.counts["failed"] == trials:
                which = "The only trial" if trials == 1 else f"All {trials:,} trials"
                return [f"{which} failed, so there is no setting to recommend."]
            return ["No trial is complete yet, so there is no setting to recommend."]
        trial, cautions = self.best.trial.number, self.best.cautions(self.goal)
        if self.lacks_verdict:
            said = [
                "Do not deploy yet: these trials have not been judged on held-out data."
                + ("" if self._is_running or self.counts["interrupted"] else f" {_RESUME}"),
                f"Trial {trial} is the best so far on the tuning data, with {self.best_value}.",
            ]
            if self.state.verdicts:
                said.append("Any controller in the study's folder is from an earlier verdict.")
            return said + cautions
        if len(self.front) > 1:
            return [
                f"Choose among the {len(self.front):,} trials on the Pareto front. Trial {trial} "
                f"has the best {self.value_label}, {self.best_value}.",
                *cautions,
            ]
        if not self.goal.feasible(self.best.trial):
            return [
                "Loosen the limits or run more trials: no trial has kept them. "
                f"Trial {trial} comes nearest, and its {self.value_label} is {self.best_value}."
            ]
        values = written(self.space, self.space.to_json(self.best.trial.params))
        setting = ", ".join(f"{name} = {value}" for name, value in values.items())
        if not 0 < len(setting) <= LONGEST_SETTING:
            setting = f"the setting of trial {trial}"
        best = f"Trial {trial} has the best {self.value_label}, {self.best_value}."
        return [f"Use {setting}. {best}", *cautions]
