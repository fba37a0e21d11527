"""Making MLflow equal to a journal, with as few calls as will do it.

Nothing is remembered between mirrors: each asks MLflow what it has, so any of them can be
killed at any point and the next writes exactly what is missing.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tuner.answer import Answer, mark, problem_of
from tuner.mirror import client as mlflow
from tuner.mirror import records
from tuner.mirror.adoption import adopt, disown
from tuner.mirror.destination import PARENT_TAG, STUDY_TAG, TRIAL_TAG
from tuner.mirror.experiment import experiment_for
from tuner.mirror.place import Place, publish_progress
from tuner.mirror.records import (
    BEST_TAG,
    NAME_TAG,
    OUTCOMES_TAG,
    PARETO_TAG,
    RECOMMENDED_TAG,
    REVISION_TAG,
    STATE_TAG,
    SUPERSEDED_TAG,
    RunRecord,
)
from tuner.mirror.supersession import mark_superseded
from tuner.redaction import redact, secrets_in
from tuner.samplers import Goal
from tuner.storage import folders, owners
from tuner.storage.journal import Reader
from tuner.storage.state import StudyState
from tuner.trial import Trial

VERDICT_TAG = "tuner.verdict"
FILE_TAG = "tuner.file."
PARENT_SECONDS = 5.0
SURELY_ONE_REQUEST = 100
_HONOURS = {BEST_TAG, PARETO_TAG}
_PASSING_TAGS = ("best.", BEST_TAG, PARETO_TAG, RECOMMENDED_TAG, SUPERSEDED_TAG)
"""How the tags begin that are taken off a run when they no longer hold."""


@dataclass
class StoredRun:
    """What MLflow has of a run."""

    id: str
    status: str
    tags: dict[str, str]

    @staticmethod
    def of(run: mlflow.Run) -> StoredRun:
        return StoredRun(run.info.run_id, run.info.status, dict(run.data.tags))

    def holds(self, entry: RunRecord) -> bool:
        """Whether it is up to date. Tags are written last, so the state tag shows that it is."""
        files = (tag for tag in entry.tags if tag.startswith(FILE_TAG))
        telling = (STATE_TAG, PARENT_TAG, BEST_TAG, PARETO_TAG, *files)
        return all(self.tags.get(tag) == entry.tags.get(tag) for tag in telling)


class Mirror:
    """One study in one MLflow."""

    def __init__(self, client: mlflow.MlflowClient, uri: str, folder: Path, notes: list[str]):
        """Find or make the experiment, and see what it has. Anything to tell goes in `notes`."""
        self._client = client
        self._folder = folder
        self._reader = Reader(folder)
        self._state = StudyState()
        self._state.catch_up(self._reader)
        self._experiment, self._within = experiment_for(client, uri, folder, self._state, notes)
        self._seen: dict[str | None, StoredRun] = {}
        self._asked = self._told = self._published = 0
        self._parent_due = 0.0
        self._notes = notes
        self._upload_failed = False
        self._answered: tuple[tuple[int, bool], Answer] | None = None
        self._honoured: tuple[int, dict[int, list[str]]] = (0, {})
        self._others_marked = False
        self._version = folders.version_number(folder)
        header = self._state.header
        self._goal = Goal(**header["identity"]["goal"])
        self._place = Place(
            redact(uri), self._experiment, self._goal.direction, header["id"], notes=notes
        )
        self._place.write(folder)
        self._list_runs()

    def catch_up(self, live: bool) -> Iterator[int | None]:
        """Write what is missing, yielding each run's trial number (None for the parent).

        While this process keeps the study `live`, running trials come first, since their
        objectives may be waiting to log. Otherwise those that no process is running are marked
        as interrupted.
        """
        state = self._state
        if None not in self._seen:
            self._create(None, self._parent_entry(live=True))
        if self._place.run != self._seen[None].id:
            self._place = replace(self._place, run=self._seen[None].id)
            self._place.write(self._folder)
        for trial in self._unchecked(live):
            if self._write_trial(trial, live):
                yield trial.number
        # A process that has closed the study waits to hear that MLflow has its trials.
        awaited = state.closing is not None and state.updates > self._published
        if not (awaited or not live or time.monotonic() > self._parent_due):
            return
        self._parent_due = time.monotonic() + PARENT_SECONDS
        is_open = live or any(map(self._is_being_run, state.running))
        if self._holds_outdated_verdict(is_open):
            self._replace_parent()
            yield from self.catch_up(live)
            return
        marked = {int(n) for n, run in self._seen.items() if n and run.tags.keys() & _HONOURS}
        for number in sorted(marked | self._honours(live).keys()):
            if self._write_trial(state.trials[number], live):
                yield number
        if self._write_parent(is_open):
            yield None
        if not self._others_marked:
            mark_superseded(self._client, self._experiment, self._folder)
            self._others_marked = True
        if state.updates > self._published:
            publish_progress(self._folder, state.updates)
            self._published = state.updates

    def _answer(self, live: bool) -> Answer:
        now = self._state.updates, live
        if self._answered is None or self._answered[0] != now:
            self._answered = now, Answer(self._state, self._folder, live)
        return self._answered[1]

    def _honours(self, live: bool) -> dict[int, list[str]]:
        """No trial is singled out while the search goes on, as each change would cost calls."""
        if live and self._state.closing is None:
            return {}
        if self._honoured[0] != self._state.updates:
            self._honoured = self._state.updates, records.honours(self._answer(live))
        return self._honoured[1]

    def _holds_outdated_verdict(self, is_open: bool) -> bool:
        """Whether the parent has figures or files of a verdict that nothing will write over."""
        state, tags = self._state, self._seen[None].tags
        digest = folders.digest(state.conclusion)
        if not problem_of(state) or tags.get(VERDICT_TAG, digest) == digest:
            return False
        if state.conclusion is None:
            return not is_open
        dropped = (file for file in state.of_verdict if not (self._folder / file).exists())
        return any(FILE_TAG + records.key(file) in tags for file in dropped)

    def _replace_parent(self) -> None:
        """Start the study's run afresh, since MLflow cannot take back a metric or an artifact."""
        old, entry = self._seen[None], self._parent_entry(live=True)
        ours = ("tuner.", "best.", "version.", "mlflow.")
        entry.tags |= {tag: value for tag, value in old.tags.items() if not tag.startswith(ours)}
        self._client.delete_run(old.id)
        self._create(None, entry)
        self._asked = self._told = 0
        self._parent_due = 0.0

    def _is_being_run(self, trial: Trial) -> bool:
        owner = self._state.owners.get(trial.number)
        return bool(owner and not owners.is_by_hand(owner) and owners.is_alive(self._folder, owner))

    def _unchecked(self, live: bool) -> Iterator[Trial]:
        """The trials that have begun or changed since this was last called."""
        state = self._state
        while True:
            state.catch_up(self._reader)
            if live and self._asked < len(state.trials):
                if (trial := state.trials[self._asked]).state == "running":
                    yield trial
                self._asked += 1
            elif self._told < len(state.outcomes):
                yield state.trials[state.outcomes[self._told]]
                self._told += 1
            else:
                yield from () if live else state.running
                return

    def _list_runs(self) -> None:
        """Find the runs that MLflow already has of this study."""
        ours = f"tags.`{STUDY_TAG}` = '{self._state.header['id']}'"
        for run in mlflow.runs(self._client, [self._experiment], ours):
            number = run.data.tags.get(TRIAL_TAG)
            if number in self._seen:
                # A slow server can carry out a request after its sender has given up on it.
                self._client.delete_run(run.info.run_id)
            else:
                self._seen[number] = StoredRun.of(run)

    def _write_trial(self, trial: Trial, live: bool) -> bool:
        number = str(trial.number)
        marked = mark(self._state, self._goal, trial, live or self._is_being_run(trial))
        honours = self._honours(live).get(trial.number, [])
        entry = records.trial_entry(self._state, self._version, trial, marked, honours)
        entry.tags[PARENT_TAG] = self._seen[None].id
        started_by = f"{self._state.header['id']}/{number}"
        logged = trial.number in self._state.logged
        old = self._seen.get(number)
        if old and old.tags.get(REVISION_TAG) != entry.tags.get(REVISION_TAG):
            # It was retried or withdrawn, and MLflow cannot take a metric back from a run.
            if logged:
                disown(self._client, started_by, old.id)
            self._client.delete_run(old.id)
            del self._seen[number]
        created = number not in self._seen
        seen = self._create(number, entry) if created else self._seen[number]
        if logged and trial.finished and seen.tags.get(STATE_TAG) != marked:
            adopt(self._client, started_by, self._state.reruns[trial.number] + 1, seen.id, entry)
        return self._update(seen, entry) or created

    def _parent_entry(self, live: bool) -> RunRecord:
        seen = self._seen.get(None)
        entry = records.parent_entry(
            self._answer(live), self._version, live, seen.tags if seen else {}
        )
        if outer := self._within or (seen and seen.tags.get(PARENT_TAG)):
            entry.tags[PARENT_TAG] = outer
        return entry

    def _write_parent(self, live: bool) -> bool:
        seen, state = self._seen[None], self._state
        entry = self._parent_entry(live)
        if not seen.holds(entry):
            if STATE_TAG not in seen.tags:
                self._log_data_set(seen.id)
            if state.conclusion and self._is_news(VERDICT_TAG, state.conclusion, entry):
                # MLflow cannot delete a curve, and would draw two of one name as a zigzag.
                section = f"verdict {state.verdicts}/" if VERDICT_TAG in seen.tags else ""
                entry.points += records.conclusion_points(state.conclusion, section)
        if not (live and self._upload_failed):
            self._upload_files(seen, entry, live)
        return self._update(seen, entry)

    def _upload_files(self, seen: StoredRun, entry: RunRecord, live: bool) -> None:
        """Upload the artifacts that are new. A store that refuses them holds up nothing else."""
        client, header = self._client, self._state.header
        source, uploads = header["about"]["source"], {}
        inputs = [partial(client.log_dict, seen.id, header["identity"], "identity.json")]
        inputs += [partial(client.log_text, seen.id, source, "study.toml")] if source else []
        uploads[f"{FILE_TAG}identity.json"] = header["id"], inputs
        state = self._state
        outdated = state.of_verdict if problem_of(state) and not state.conclusion else ()
        for file, content in state.attached.items():
            if file not in outdated and (path := self._folder / file).exists():
                upload = partial(client.log_artifact, seen.id, str(path))
                uploads[FILE_TAG + records.key(file)] = content, [upload]
        for tag, (content, calls) in uploads.items():
            if seen.tags.get(tag) == folders.digest(content):
                continue
            try:
                for call in calls:
                    call()
            except Exception as error:
                self._upload_failed = True
                if not live:
                    self._notes.append(
                        f"MLflow did not take the study's files ({cause(error)}). They are in "
                        f"{self._folder}, and `tuner sync` tries again."
                    )
                break
            entry.tags[tag] = folders.digest(content)

    def _is_news(self, tag: str, content: object, entry: RunRecord) -> bool:
        """Whether the parent lacks some content. The entry will record that it has it."""
        entry.tags[tag] = folders.digest(content)
        return self._seen[None].tags.get(tag) != entry.tags[tag]

    def _log_data_set(self, run: str) -> None:
        if data := self._state.header["about"]["data"]:
            dataset = mlflow.Dataset(
                name=records.text(data["name"])[:500],
                digest=data["hash"][:36],
                source_type="local",
                source=json.dumps({"uri": data["name"]}),
                profile=json.dumps({"num_rows": data["rows"]}),
            )
            context = [mlflow.InputTag("mlflow.data.context", "tuning")]
            self._client.log_inputs(run, [mlflow.DatasetInput(dataset, context)])

    def _create(self, number: str | None, entry: RunRecord) -> StoredRun:
        """Create a run. Unless its trial is running, the state tag waits for the metrics."""
        whole = number is not None and entry.status == "RUNNING"
        later = () if whole else (STATE_TAG, OUTCOMES_TAG)
        tags = {tag: value for tag, value in entry.tags.items() if tag not in later}
        run = self._client.create_run(self._experiment, _ms(entry.started), tags, entry.name)
        self._seen[number] = StoredRun(run.info.run_id, "RUNNING", {**tags, NAME_TAG: entry.name})
        return self._seen[number]

    def _update(self, seen: StoredRun, entry: RunRecord) -> bool:
        stale = not seen.holds(entry)
        if stale:
            for tag in [tag for tag in seen.tags if tag.startswith(_PASSING_TAGS)]:
                if tag not in entry.tags:
                    self._client.delete_tag(seen.id, tag)
                    del seen.tags[tag]
            if seen.tags.get(STATE_TAG) == entry.tags[STATE_TAG]:  # Only its tags have changed.
                entry = replace(entry, params={}, points=[])
            wanted = {**entry.tags, NAME_TAG: entry.name}
            tags = {tag: value for tag, value in wanted.items() if seen.tags.get(tag) != value}
            self._log(seen.id, entry, tags)
            seen.tags.update(tags)
        if seen.status == entry.status and not (stale and entry.ended):
            return stale
        if entry.ended is None:
            self._client.update_run(seen.id, entry.status)
        else:
            self._client.set_terminated(seen.id, entry.status, _ms(entry.ended))
        seen.status = entry.status
        return True

    def _log(self, run: str, entry: RunRecord, tags: dict[str, str]) -> None:
        metrics = [mlflow.Metric(p.key, p.value, _ms(p.time), p.step) for p in entry.points]
        # The client splits a long batch, and the state tag must not arrive before the rest.
        split = len(metrics) + len(entry.params) + len(tags) > SURELY_ONE_REQUEST
        last = {STATE_TAG, OUTCOMES_TAG} & tags.keys() if split else set()

        def send(params: dict[str, str]) -> None:
            self._client.log_batch(
                run,
                metrics,
                [mlflow.Param(*item) for item in params.items()],
                [mlflow.RunTag(*item) for item in tags.items() if item[0] not in last],
                synchronous=True,
            )

        try:
            send(entry.params)
        except mlflow.MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            # The objective has logged one of our parameters with a value of its own.
            theirs = self._client.get_run(run).data.params
            clashes = {
                name for name, value in entry.params.items() if theirs.get(name, value) != value
            }
            send({f"tuner.{n}" if n in clashes else n: v for n, v in entry.params.items()})
        if last:
            final = [mlflow.RunTag(tag, tags[tag]) for tag in last]
            self._client.log_batch(run, tags=final, synchronous=True)


def cause(error: BaseException, uri: str = "") -> str:
    """The root of an error in a line. The layers above it repeat the address at length."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return redact(" ".join(f"{type(error).__name__}: {error}".split()), secrets_in(uri))[:300]


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
