"""A study: a space, what is sought in it, and every trial so far."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

from tuner import warm_start as warm
from tuner.errors import InputError, StudyError, suggesting_keywords
from tuner.execution.code_hash import code_of
from tuner.execution.command import Command
from tuner.execution.coordinator import Coordinator
from tuner.execution.fidelity import stopping_rule
from tuner.execution.jobs import is_batched
from tuner.execution.lending import lent
from tuner.execution.loop import Loop, Stop
from tuner.execution.options import MAX_TRIALS, Options, check_switch, check_whole
from tuner.execution.outcomes import Outcome, as_step, split_step
from tuner.execution.proposals import Looks, ProposalQueue
from tuner.execution.pruning import LearningCurve
from tuner.mirror.process import Mirroring, mirror_is_on
from tuner.notes import counted, say
from tuner.results import Results
from tuner.samplers import Goal, Proposal, Sampler, make_sampler
from tuner.space import Constraints, Space, as_space
from tuner.space.labels import label
from tuner.storage import conclusion, folders
from tuner.storage.header import About, new_header, renewed
from tuner.storage.identity import Edited, find_or_create, unedited
from tuner.storage.journal import Record
from tuner.storage.journal_storage import JournalStorage
from tuner.storage.state import StudyState
from tuner.trial import Trial

MAX_SEED = 2**63 - 1


class Exhausted(StudyError):
    """Every setting in the space has been tried."""


class Study(Results):
    """Proposes settings, learns from their results, and keeps both in a journal and in MLflow.

    Args:
        space: A dict of `Real`, `Int` and `Choice` parameters, or a hyperopt space.
        constraints: What every setting must keep: conditions such as "a + b <= 1", or functions
            from the parameters to True or False.
        name: With a name, the same study again resumes. Without one it is always new.
        store: The folder for `mlflow.db` and `mlruns/`. None keeps everything in memory.
        direction, objectives, limits, noisy: What is sought; see `Goal`.
        sampler: "gp", "botorch", "tpe", "sobol", "random" or a `Sampler`.
        warm_start: Studies, names of studies or MLflow experiments, or `Experiment`s to learn from.
        starts: Settings to try first, after the space's defaults. They may be partial.
        edited: What to do if the objective's code has changed: "continue" or "afresh".
        mirror: False keeps the journal and leaves MLflow to a later `tuner sync`.
        about: The problem and the data behind the objective.
    """

    def __init__(
        self,
        space: Any,
        *,
        constraints: Constraints = None,
        name: str | None = None,
        store: str | os.PathLike[str] | None = ".",
        seed: int = 0,
        direction: str = "minimize",
        sampler: str | Sampler = "gp",
        objectives: Sequence[str] | Mapping[str, str] | None = None,
        limits: Mapping[str, Any] | None = None,
        noisy: bool | None = None,
        warm_start: Any = None,
        starts: Iterable[Mapping[str, Any]] = (),
        edited: Edited | None = None,
        mirror: bool = True,
        about: About | None = None,
    ) -> None:
        self.space = as_space(space, constraints)
        self.goal = Goal(direction, objectives, limits, noisy)
        self.sampler = make_sampler(sampler)
        self.seed = check_whole("seed", seed, 0, MAX_SEED)
        self.stopped: Stop | None = None
        self._starts = _starting(self.space, starts)
        self._store = None if store is None else Path(store).expanduser().resolve()
        self._mirror = check_switch("mirror", mirror) and mirror_is_on()
        self._edited = edited
        self._resumable = name is not None and store is not None
        self._entered = False
        self._loops: list[Loop] = []
        self._curves: dict[int, LearningCurve] = {}
        self._loans: dict[int, ExitStack] = {}
        sources = warm.sources(warm_start)
        rules = [_describe(constraint.given) for constraint in self.space.constraints]
        header = new_header(
            name, self.space, rules, self.goal, self.sampler, self.seed, sources, about or About()
        )
        for note in self.space.notes:
            say(note)
        self._begin(header, lambda: warm.gather(sources, self.space, self.goal, self._store))

    def ask(self) -> Trial:
        """The next trial to run: one that a process has left unfinished, or else a new one."""
        if trials := self.ask_many(1):
            return trials[0]
        raise Exhausted(
            f"The space is exhausted: every setting in it has been tried, in {len(self.trials)} "
            "trials. Use ask_many, which returns an empty list then, or widen the space."
        )

    def ask_many(self, count: int) -> list[Trial]:
        """`count` trials that spread out, or fewer if the space holds no more."""
        check_whole("count", count, 0, MAX_TRIALS)
        with self._storage.turn():
            asker = self._storage.asker()
            trials = self._coordinator.claim_unfinished(asker, count, MAX_TRIALS)
            if count > len(trials):
                trials += self._coordinator.propose(asker, count - len(trials))
            for trial in trials:
                self._forget(trial.number)
                loan = self._loans[trial.number] = ExitStack()
                trial.params = loan.enter_context(lent(trial.params, self.space.options))
            return trials

    def tell(self, trial: Trial | int, value: Any) -> Trial:
        """Record a trial's result: a number, a dict of metrics or a `Result`.

        None, NaN, an infinity or an exception makes it a failed trial.
        """
        with self._storage.turn():
            own, outcome = self._own(trial), self._coordinator.reader.read(value)
            curve = self._curves.get(own.number)
            self._finish(own, curve.added_to(outcome) if curve else outcome)
            return own

    def prune_if_behind(
        self, trial: Trial | int, value: Any, step: float | None = None, *, leaders: bool = False
    ) -> bool:
        """Report a trial's intermediate value. If it is not worth finishing, end it as pruned.

        `step`, such as the epoch, says which values of other trials it is compared with. Without
        it the reports are counted. With `leaders`, most trials that are ahead are pruned too, as
        in `optimize`, and a later `ask` promotes the best. Leave it out for the last 15 or so.
        """
        value, own_step = split_step(value)
        step = own_step if step is None else as_step(step)
        with self._storage.turn():
            own, reported = self._own(trial), self._coordinator.reader.read_step(value)
            if own.number not in self._curves:
                trials = self._storage.state.as_asked()
                rule = stopping_rule(self.space, self.goal, trials, trials[own.number], not leaders)
                self._curves[own.number] = LearningCurve(rule)
            if ending := self._curves[own.number].report(reported, step):
                self._finish(own, ending)
            return ending is not None

    def add(self, params: Mapping[str, Any], value: Any, origin: str = "added") -> Trial:
        """Record a result that was obtained elsewhere."""
        return self._coordinator.add(
            self.space.check_feasible(params), self._coordinator.reader.read(value), origin
        )

    @suggesting_keywords
    def optimize(
        self,
        objective: Any,
        trials: int | None = None,
        *,
        timeout: float | None = None,
        target: float | None = None,
        callbacks: Sequence[Callable[[Study, Trial], Any]] | None = None,
        workers: int | None = None,
        executor: Any = None,
        trial_timeout: float | None = None,
        isolate: bool = False,
        prune: bool = False,
        stop_early: bool = False,
        looks: Looks | None = None,
        progress: bool = True,
    ) -> Self:
        """Run trials until the study holds `trials`. `stopped` then says why it ended.

        Other processes may run the same study at the same time, and share the budget. MLflow is
        complete on return, or inside a `with` block at the block's end.

        Args:
            trials: How many trials the study should hold in the end, earlier ones included.
            timeout: Seconds after which no trial is started.
            target: Stop once a trial within the limits has this value, or a better one.
            callbacks: Functions to call with the study and each trial that ends here. They may
                call `stop`.
            workers: How many trials run at once. More than one run in processes of their own.
            executor: A `concurrent.futures` executor, a Dask client or a scheduler's address.
            trial_timeout: Seconds after which a trial is ended and recorded as failed.
            isolate: Use another process even for one worker, so that a crash costs one trial.
            prune: End trials early by their learning curves, and finish only the most promising.
            stop_early: Stop when the sampler expects no more gain.
            looks: Cheap first looks, for a batch objective.
            progress: Show the progress on standard error.
        """
        given = locals()
        options = Options(**{field.name: given[field.name] for field in fields(Options)})
        options.check(objective, self.space, self.goal)
        if isinstance(objective, Command):
            searched = (name for name, one in self.space.parameters.items() if one.size != 1)
            for name in objective.leaves_out(n for n in searched if n not in self.space.parents):
                say(f"The command never gets {name!r}, which is searched. Add {{{name}}} to it.")
        try:
            self._take_code(objective)
            self._run(objective, options)
            if (found := self.recommendation) and not self.goal.feasible(found.trial):
                say(f"No trial keeps the limits. The best, {found.trial.number}, comes nearest.")
            for hint in [] if is_batched(objective) else self.hints:
                say(hint)
        finally:
            if not self._entered:
                self.close()
        return self

    def stop(self) -> None:
        """Make `optimize` start no more trials. Call it from a callback or from another thread."""
        for loop in list(self._loops):
            loop.stop()

    def conclude(
        self,
        findings: Any,
        metrics: Mapping[str, float | None] | None = None,
        curves: Mapping[str, conclusion.Curve] | None = None,
        artifacts: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        """Journal a verdict (any JSON), and give the parent run its figures, curves and files.

        A curve is its values, or a dict from step to value.
        """
        with self._storage.held():
            conclusion.conclude(self._storage, findings, metrics or {}, curves or {})
            self.attach(*artifacts)

    @contextmanager
    def concluding(self) -> Iterator[bool]:
        """Hold the study still while it is judged. Other processes wait at their next turn.

        It gives False if another process has judged the same trials since this one joined.
        """
        with self._storage.turn():
            closing = self._storage.state.closing or {}
            needed = closing is self._first_closing or not closing.get("judged")
            yield needed
            self._storage.sign_off(judged=needed)

    def close(self) -> None:
        """Wait until MLflow has every trial. Exiting Python does so too."""
        self._storage.close()

    def __enter__(self) -> Self:
        self._entered = True
        return self

    def __exit__(self, *error: object) -> None:
        self._entered = False
        self.close()

    def _begin(self, header: Record, prior: Callable[[], list[Record]]) -> None:
        if self._store is None:
            folder, state = None, StudyState(folders.temporary(header["id"]), self.space.check)
            state.apply({**header, "prior": prior()})
        else:
            folder = find_or_create(self._store, header, self.space, self._edited, prior)
            state = StudyState(folder, self.space.check)
        mirroring = Mirroring() if self._mirror else None
        self._take(JournalStorage(state, folder, mirroring, self._summary))
        known = warm.restore(state.header["prior"], self.space)
        proposals = ProposalQueue(
            self.space, self.goal, self.sampler, self.seed, self._starts, known
        )
        self._coordinator = Coordinator(proposals, self._storage, mirroring)
        self._storage.take_over()
        self._header = header
        with self._storage.turn():
            if header["code"] not in (None, state.code):
                self._storage.write({"event": "code", "code": header["code"]})
            self._storage.release_the_dead()
            self._first_closing = state.closing
        if state.trials:
            verb = "Joining" if state.owners else "Resuming"
            say(
                f"{verb} {self.name!r}, which has {counted(len(state.finished), 'finished trial')}."
            )
        if state.owners:  # The others would wait while it loads during a turn.
            self.sampler.prepare()

    def _run(self, objective: Any, options: Options) -> None:
        def recorded(trial: Trial) -> None:
            for callback in options.callbacks or ():
                callback(self, trial)

        with self._storage.turn():
            loop = Loop(self._coordinator, objective, options, recorded)
        self._loops.append(loop)
        try:
            self.stopped = loop.run()
        finally:
            self._loops.remove(loop)

    def _take_code(self, objective: Any) -> None:
        """Check the objective's code against the journal, unless `about` already gave its hash.

        If it was edited, the study may move to another version.
        """
        if self._header["code"] or not self._resumable:
            return
        state, code = self._storage.state, code_of(objective)
        if not code or code == state.code:
            return
        if unedited(state.code, code):
            self._storage.write({"event": "code", "code": code})
            return
        self.close()
        header = self._header
        self._begin(renewed(header, code), lambda: list(state.header["prior"]))
        self._header = header

    def _finish(self, trial: Trial, outcome: Outcome) -> None:
        self._coordinator.record(trial.number, outcome)
        self._forget(trial.number)

    def _forget(self, number: int) -> None:
        """Drop what is kept for a trial that was asked for by hand."""
        self._curves.pop(number, None)
        self._loans.pop(number, ExitStack()).close()


def _describe(constraint: Any) -> str:
    """A constraint as text that changes whenever it does."""
    if isinstance(constraint, str):
        return constraint
    return f"{label(constraint)} ({code_of(constraint)})"


def _starting(space: Space, starts: Iterable[Mapping[str, Any]]) -> list[Proposal]:
    queue = [Proposal(defaults, "default")] if (defaults := space.defaults()) else []
    for start in starts:
        if not isinstance(start, Mapping):
            raise InputError(f"starts holds {start!r}. Give a list of dicts of parameters.")
        queue.append(Proposal(space.check_feasible({**start, **space.complete(start)}), "start"))
    return queue
