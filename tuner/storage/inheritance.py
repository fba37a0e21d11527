"""The trials that a study's new version keeps, when nothing but its space has changed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.space import Space
from tuner.storage import folders
from tuner.storage.journal import Record
from tuner.storage.state import StudyState, without_blanks
from tuner.trial import Params, Trial

_OUTCOME = ("state", "value", "metrics", "stderr", "error", "intermediate", "steps", "share")


def differs_in_space_alone(old: Record, new: Record) -> bool:
    """Whether two identities ask the same question of different spaces."""
    before, after = old["space"], new["space"]
    for name in before.keys() & after.keys():
        options = [space[name].get("options", []) for space in (before, after)]
        # Options that read alike, such as lambdas, are numbered, and cannot be followed.
        if options[0] != options[1] and re.search(r" #\d+\b", str(options)):
            return False
    changed = before != after or old.get("constraints") != new.get("constraints")
    return changed and _question(old) == _question(new)


def inherited(versions: Sequence[tuple[Path, StudyState]], space: Space) -> list[Record]:
    """An `add` record for each finished trial of these versions that is a setting of `space`.

    The version last worked on comes first, and has the last word on any setting that it holds.
    Failures alone are not worth keeping, as they would only use up the budget.
    """
    # A trial is known by its folder in every version that keeps it. What one version has taken a
    # new parameter to be stands, even if that parameter's default has changed since.
    assumed: dict[Path | None, Params] = defaultdict(dict)
    for _, state in versions:
        for trial in state.finished:
            assumed[trial.folder] |= {
                n: v for n, v in trial.params.items() if n in space.parameters
            }
    records: list[Record] = []
    for folder, state in versions:
        taken = {folders.digest(record["params"]) for record in records}
        for trial in sorted(state.finished, key=lambda trial: trial.number):
            params = _in_space(assumed[trial.folder] | trial.params, space)
            if params is not None and folders.digest(params) not in taken:
                records.append(_record(trial, len(records), params, folder))
    return records if any(record["state"] == "complete" for record in records) else []


def with_defaults(params: Params, space: Space) -> Params:
    """A setting from an earlier space, as one of `space`. Raises InputError if it is not one.

    A parameter that it lacks is taken to have been at its default, if it was given one.
    """
    added = {n: p.default for n, p in space.parameters.items() if p.default is not None}
    return space.check_feasible(added | params)


def _in_space(params: Params, space: Space) -> Params | None:
    try:
        setting = with_defaults(params, space)
    except InputError:
        return None
    # A new constant, or a parameter that has become inactive, may have changed the result.
    assumed = (space.parameters[name].default for name in setting.keys() - params.keys())
    same = params.keys() <= setting.keys() and all(default is not None for default in assumed)
    return space.to_json(setting) if same else None


def _record(trial: Trial, number: int, params: Params, folder: Path) -> Record:
    assert trial.folder
    return {
        "event": "add",
        "time": trial.finished,
        "number": number,
        "params": params,
        "origin": f"version {folders.version_number(folder)}",
        "seconds": trial.duration,
        "folder": f"../{trial.folder.relative_to(folder.parent).as_posix()}",
        **without_blanks({field: getattr(trial, field) for field in _OUTCOME}),
    }


def _question(identity: Record) -> dict[str, Any]:
    """All that decides what a setting scores, but for the objective, which its code hash covers."""
    problem = {key: value for key, value in identity["problem"].items() if key != "objective"}
    return {**identity, "problem": problem, "space": None, "constraints": [], "warm_start": None}
