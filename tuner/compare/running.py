"""Tuning every contender, and pairing their results on the held-out data."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

from tuner.compare.comparison import WRITERS, Comparison
from tuner.compare.contenders import Contenders
from tuner.compare.growth import exponents
from tuner.compare.searches import Tuned, gap, score_of, tune, tuned_charts
from tuner.compare.standings import Board, Entry, Gap, Score, ranked
from tuner.compare.sweep import Point
from tuner.errors import StudyError
from tuner.execution.proposals import Looks
from tuner.mirror.process import standby
from tuner.oco.task import OcoTask
from tuner.report.page import save
from tuner.storage import folders
from tuner.study import Study
from tuner.studyfile.document import StudyFile


def compare(
    study: str | os.PathLike[str] | Mapping[str, Any] | StudyFile,
    store: str | os.PathLike[str] | None = ".",
    *,
    by: str | None = None,
    trials: int | None = None,
    seeds: int | None = None,
    timeout: float | None = None,
    workers: int | None = None,
    executor: Any = None,
    trial_timeout: float | None = None,
    isolate: bool | None = None,
    prune: bool | None = None,
    stop_early: bool | None = None,
    looks: Looks | None = None,
    progress: bool = True,
    edited: Literal["continue", "afresh"] | None = None,
    mirror: bool = True,
) -> Comparison:
    """Tune each listed kind on the same budget, and rank them on the same held-out data.

    The keywords from `timeout` on are those of `Task.run`. None leaves a key as the file has it.

    Args:
        study: A study file, or a dict of the same shape.
        store: The folder for `mlflow.db` and `mlruns/`. None keeps everything in memory.
        by: "algorithm" or "predictor". By default, it is the first that lists several kinds.
        trials: The budget of each search, in place of the file's.
        seeds: How many times each contender is tuned, by default three. The searches have the
            file's seed and those after it, and all see the same data.
    """
    options = {"timeout": timeout, "workers": workers, "executor": executor, "isolate": isolate}
    options |= {"trial_timeout": trial_timeout, "prune": prune, "stop_early": stop_early}
    options |= {"looks": looks, "progress": progress, "edited": edited, "mirror": mirror}
    file = StudyFile.of(study).with_values({} if trials is None else {"trials": trials})
    folder = None if store is None else Path(store)
    with standby() if folder else nullcontext():
        contenders = Contenders.read(file, by, seeds)
        runner = _Runner(contenders, folder, options | {"experiment": file.name})
        comparison = runner.run()
        if folder is not None:
            base = folders.comparison(folder, file.name) / "comparison"
            comparison.files = [comparison.save(base.with_suffix(suffix)) for suffix in WRITERS]
            # MLflow shows a copy, from which no link would lead anywhere.
            unlinked = comparison.to_html()
            for opened in runner.first_studies:
                assert opened.folder
                opened.attach(save(opened.folder / "comparison.html", unlinked))
    return comparison


class _Runner:
    """Runs the studies one by one, and keeps only the results that later ones are paired with."""

    def __init__(self, contenders: Contenders, store: Path | None, options: dict[str, Any]) -> None:
        self._contenders, self._store, self._options = contenders, store, options
        self._earlier: list[tuple[Board, dict[str, Tuned]]] = []
        self._said: set[str] = set()
        self.first_studies: list[Study] = []

    def run(self) -> Comparison:
        contenders, kinds = self._contenders, list(self._contenders.keys)
        boards = [self._board(point) for point in contenders.sweep.points]
        if not any(board.leaders for board in boards):
            cause = boards[-1].entries[-1].tuned.error
            raise StudyError(f"Every {contenders.by} failed. The last cause was: {cause}")
        horizon = contenders.sweep.horizon
        link = next((study.link for study in self.first_studies), None)
        return Comparison(
            name=contenders.file.name,
            by=contenders.by,
            kinds=kinds,
            budget=contenders.file.head.budget,
            seeds=contenders.seeds,
            sweep=contenders.sweep.values,
            boards=boards,
            exponents=list(exponents(boards, horizon, kinds)) if horizon else [],
            source=contenders.file.source,
            # A study's own link would hide the other studies of the experiment.
            link=link and link.partition("&searchFilter=")[0],
        )

    def _board(self, point: Point) -> Board:
        done: dict[str, Tuned] = {}
        for kind in self._contenders.keys:
            task = self._contenders.task(kind, point)
            # Every study reads the same data, and its notes are worth hearing once.
            task.notes = [note for note in task.notes if note not in self._said]
            self._said.update(task.notes)
            names = self._contenders.searches(kind, point)
            done[kind] = tune(kind, task, names, self._store, self._options)
            if (study := done[kind].study) and not self._earlier:
                self.first_studies.append(study)

        def behind(entry: Entry, other: Entry, setting: str = "tuned") -> Gap:
            return gap(task, done[entry.kind].held_out[setting], done[other.kind].held_out["tuned"])

        entries = ranked([tuned.entry for tuned in done.values()], behind)
        leader = entries[0]
        for entry in entries if leader.rank else ():
            for setting in done[entry.kind].held_out:
                if entry.scores[setting] is not leader.tuned:
                    entry.scores[setting].behind = behind(entry, leader, setting)
        board = Board(
            point=point,
            judged_on=task.evidence.judged_on,
            loss_label=task.family.loss_label,
            default_label=task.family.default_label,
            entries=entries,
            references=_references(task, done[leader.kind]) if leader.rank else {},
            charts=[] if point else tuned_charts([done[entry.kind] for entry in entries]),
        )
        self._pair_with_first_values(board, done, task)
        return board

    def _pair_with_first_values(self, board: Board, done: dict[str, Tuned], task: OcoTask) -> None:
        """Pair each result with that at a key's first value, if their held-out data is the same."""
        sweep = self._contenders.sweep
        for key, values in sweep.values.items():
            first = {**board.point, key: values[0]}
            for other, before in self._earlier:
                alike = (other.judged_on, other.loss_label) == (board.judged_on, board.loss_label)
                if other.point != first or not alike or key == sweep.horizon:
                    continue
                for kind, now in done.items():
                    ours, theirs = now.held_out.get("tuned"), before[kind].held_out.get("tuned")
                    if ours and theirs and ours[0].losses.shape == theirs[0].losses.shape:
                        now.entry.changes[key] = gap(task, ours, theirs)
        if any(board.point[key] == values[0] for key, values in sweep.values.items()):
            self._earlier.append((board, done))


def _references(task: OcoTask, leader: Tuned) -> dict[str, Score]:
    """What hindsight achieves, paired with the leader."""
    evidence, found = task.evidence, {}
    for row in leader.findings[0].rows:
        if row.key in evidence.hindsight:
            outcome = evidence.summarised(evidence.hindsight[row.key][1])
            found[row.label] = score_of(row)
            found[row.label].behind = gap(task, [outcome], leader.held_out["tuned"])
    return found
