"""What each MLflow run should hold, worked out from the journal alone."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tuner.answer import Answer, Mark, problem_of
from tuner.findings import digits_to_tell
from tuner.mirror import description
from tuner.mirror.destination import INFEASIBLE_LOSS, STUDY_TAG, TRIAL_TAG
from tuner.storage.conclusion import thinned
from tuner.storage.folders import digest, version_number
from tuner.storage.state import StudyState
from tuner.trial import Params, Trial

STATE_TAG = "tuner.state"
ERROR_TAG = "tuner.error"
REVISION_TAG = "tuner.revision"
OUTCOMES_TAG = "tuner.outcomes"
FINGERPRINT_TAG = "tuner.fingerprint"
STATUS_TAG = "tuner.status"
ADVICE_TAG = "tuner.advice"
NAME_TAG = "mlflow.runName"
BEST_TAG = "tuner.best"
PARETO_TAG = "tuner.pareto"
SUPERSEDED_TAG = "tuner.superseded_by"
RECOMMENDED_TAG = "tuner.recommended"
MAX_SETTING = 500
MAX_TEXT = 5_000  # MLflow cuts parameters at 6,000 characters and tags at 8,000.
_STATUS = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "infeasible": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "interrupted": "KILLED",
    "queued": "KILLED",
    "withdrawn": "KILLED",
}
_OUR_METRICS = re.compile(
    r"(partial_|infeasible_|best_)?loss|stderr|intermediate|(param|tuner)\..*"
)


class Point(NamedTuple):
    """One value of a metric."""

    key: str
    value: float
    time: float
    step: int = 0


@dataclass
class RunRecord:
    """What a run should hold. A run with the same status and state tag is up to date."""

    name: str
    status: str
    started: float
    ended: float | None
    tags: dict[str, str]
    params: dict[str, str] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)


def key(name: str) -> str:
    """The name if MLflow accepts it as a key, and otherwise its legal characters and a hash."""
    if re.fullmatch(r"(?=.{1,200}$)\w[\w .-]*(/\w[\w .-]*)*(?<![ .])", name) and "\n" not in name:
        return name
    return _hashed(name)


def is_our_metric(name: str) -> bool:
    return bool(_OUR_METRICS.fullmatch(name))


def metric_key(name: str) -> str:
    """The key for one of the objective's own metrics, which must not be taken for one of ours."""
    return _hashed(f"metric_{name}") if is_our_metric(name) else key(name)


def _hashed(name: str) -> str:
    readable = re.sub(r"[^\w.-]+", "_", name)[:180].strip("_.-")
    return f"{readable}_{digest(name)[:8]}"


def text(value: Any) -> str:
    """A value as MLflow itself would show it, so that an objective may log the same again."""
    return str(value)[:MAX_TEXT].encode(errors="replace").decode().replace("\0", " ")


def trial_entry(
    study: StudyState, version: int, trial: Trial, mark: Mark, honours: Sequence[str]
) -> RunRecord:
    """The run of a trial. `honours` has the tags that say it is the best, or on the front."""
    tags = {
        **_study_tags(study, version),
        TRIAL_TAG: str(trial.number),
        STATE_TAG: mark,
        "tuner.origin": text(trial.origin),
        **dict.fromkeys(honours, "true"),
    }
    if revision := study.revisions[trial.number]:
        tags[REVISION_TAG] = str(revision)
    ended = trial.finished or (None if mark == "running" else trial.started)
    name = _trial_name(trial, mark) + " (best)" * (BEST_TAG in honours)
    entry = RunRecord(name, _STATUS[mark], trial.started, ended, tags)
    if mark == "running":
        # Parameters cannot be changed, and would refuse an objective that logs one its own way.
        tags["tuner.setting"] = text(json.dumps(trial.params, ensure_ascii=False))
        return entry
    if trial.error:
        tags[ERROR_TAG] = text(trial.error)
    if trial.finished is not None:
        setting = {**_given(study), **trial.params}
        entry.params = {key(name): text(value) for name, value in setting.items()}
        entry.points = list(_trial_points(trial, mark, setting, trial.finished))
    return entry


def honours(answer: Answer) -> dict[int, list[str]]:
    """The tags that single out the best trial and those on the Pareto front, by trial."""
    found = {trial.number: [PARETO_TAG] for trial in answer.front}
    if answer.best:
        found.setdefault(answer.best.trial.number, []).append(BEST_TAG)
    return found


def _study_tags(study: StudyState, version: int) -> dict[str, str]:
    header = study.header
    return {STUDY_TAG: header["id"], "tuner.name": header["name"], "tuner.version": str(version)}


def _given(study: StudyState) -> Params:
    """What all the trials share: the problem's settings, and the parameters that are fixed."""
    return {**dict(_flattened(problem_of(study))), **study.header["about"]["fixed"]}


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, float):  # The journal has 2000 as 2000.0, and filters compare text.
            yield prefix + name, int(value) if value.is_integer() and abs(value) < 1e15 else value
        else:
            yield prefix + name, str(value)[:MAX_SETTING]


def _trial_name(trial: Trial, mark: Mark) -> str:
    """Such as "012 loss 3.142 afhc ewma": MLflow's table starts with only the names shown."""
    outcome: str = mark if mark != "complete" else "loss" if trial.scored else "look"
    if trial.state == "complete":
        outcome += f" {_brief(trial.value)}"
    choices = [value for value in trial.params.values() if isinstance(value, str)]
    return text(" ".join([f"{trial.number:03d}", outcome, *choices[:3]]))[:100]


def _brief(value: float | None) -> str:
    return f"{value:.{max(5, digits_to_tell(value, ()))}g}"


def _trial_points(trial: Trial, mark: Mark, setting: Params, time: float) -> Iterator[Point]:
    # Only a full result within the limits may be sorted by `loss`.
    loss = INFEASIBLE_LOSS if mark == "infeasible" else "loss" if trial.scored else "partial_loss"
    named = {
        loss: trial.value,
        "stderr": trial.stderr,
        "tuner.trial": trial.number,
        "tuner.seconds": trial.duration,
        "tuner.share": trial.share if trial.share < 1 else None,
        **_as_metrics(setting),
        **{metric_key(name): value for name, value in trial.metrics.items()},
    }
    yield from (Point(name, value, time) for name, value in named.items() if value is not None)
    for step, value in thinned([(round(step), value) for step, value in trial.curve]):
        yield Point("intermediate", value, time, step)


def _as_metrics(params: Params) -> dict[str, float]:
    """The numbers among some parameters, which MLflow would sort and filter as text."""
    return {f"param.{key(name)}": v for name, v in params.items() if type(v) in (int, float)}


def parent_entry(answer: Answer, version: int, live: bool, present: Mapping[str, str]) -> RunRecord:
    """The run of the study, less the points that a run with the tags `present` already has."""
    study, best, since = answer.state, answer.best, int(present.get(OUTCOMES_TAG, 0))
    header, closing = study.header, study.closing or {}
    is_over = closing and not study.running and not answer.lacks_verdict
    status = "KILLED" if not is_over else "FAILED" if study.trials and not best else "FINISHED"
    tags = {
        **_study_tags(study, version),
        FINGERPRINT_TAG: header["fingerprint"],
        OUTCOMES_TAG: str(len(study.outcomes)),
        STATUS_TAG: answer.status,
        ADVICE_TAG: text(answer.sentences[0]),
        **{f"version.{name}": v for name, v in (study.opening or {}).get("versions", {}).items()},
    }
    if header["changes"]:
        tags["tuner.changes"] = text(header["changes"])
    if answer.successor:
        tags[SUPERSEDED_TAG] = str(version_number(answer.successor))
    name = header["name"] if version == 1 else f"{header['name']} v{version}"
    if best is not None:
        outcome = (
            f"best {_brief(best.value)}" if answer.goal.feasible(best.trial) else "none feasible"
        )
        name += f": {outcome} of {len(study.finished)} trials"
        tags["tuner.best_trial"] = str(best.trial.number)
        tags["tuner.best_params"] = text(json.dumps(best.trial.params, ensure_ascii=False))
        if not live:  # A tag cannot be taken back along with a batch, and the best still changes.
            tags |= {f"best.{key(name)}": text(given) for name, given in best.trial.params.items()}
    if answer.findings and answer.findings.recommended:
        tags[RECOMMENDED_TAG] = answer.findings.recommended
    if answer.status not in ("running", "finished"):
        name += f" ({answer.status})"
    words = text(description.markdown(answer))
    tags[STATE_TAG] = digest([tags, name, study.conclusion, study.attached, words])
    tags |= description.tags(words, present)
    last = study.finished[-1].finished if study.finished else header["time"]
    ended = None if live else closing.get("time", last)
    given = _given(study)
    points = [Point(name, value, header["time"]) for name, value in _as_metrics(given).items()]
    points = (points if since == 0 else []) + list(_best_so_far(answer, since))
    status = "RUNNING" if live else status
    return RunRecord(text(name), status, header["time"], ended, tags, _study_params(study), points)


def _study_params(study: StudyState) -> dict[str, str]:
    identity = study.header["identity"]
    goal = {name: value for name, value in identity["goal"].items() if value not in (None, {})}
    named = {"seed": identity["seed"], "sampler": identity["sampler"], **goal}
    if identity["data"]:
        named["data_hash"] = identity["data"]
    return {key(name): text(value) for name, value in (named | _given(study)).items()}


def _best_so_far(answer: Answer, since: int) -> Iterator[Point]:
    """The best value within the limits after each outcome. One since withdrawn no longer counts.

    Under noise the curve ends on the estimate for the best trial, since the luckiest draw is not
    a value to expect.
    """
    study, goal, lowest = answer.state, answer.goal, None
    for step, number in enumerate(study.outcomes):
        trial = study.trials[number]
        if trial.scored and goal.feasible(trial):
            lowest = min(lowest or trial, trial, key=goal.rank)
        if step >= since and lowest and lowest.value is not None:
            yield Point("best_loss", lowest.value, trial.finished or trial.started, step)
    if answer.best and answer.best.estimated:
        # Of two points at one step, MLflow shows the later.
        time = max(trial.finished or trial.started for trial in study.trials)
        yield Point("best_loss", answer.best.value, time + 0.001, len(study.outcomes) - 1)


def conclusion_points(conclusion: Mapping[str, Any], section: str) -> Iterator[Point]:
    """The verdict's figures, and its curves as stepped metrics with `section` before the name."""
    for name, value in conclusion["metrics"].items():
        yield Point(metric_key(name), value, conclusion["time"])
    for name, curve in conclusion["curves"].items():
        for step, value in curve:
            yield Point(section + metric_key(name), value, conclusion["time"], step)
