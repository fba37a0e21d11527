"""The one loop that runs trials, whether in this process, in workers or on a cluster."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, Literal

from tuner.errors import StudyError
from tuner.execution.cluster import RECOUNT_SECONDS
from tuner.execution.code_hash import names_in
from tuner.execution.coordinator import Coordinator
from tuner.execution.fidelity import LAST_PROMOTIONS, promoted_trial, stopping_rule
from tuner.execution.jobs import Job, is_batched
from tuner.execution.options import MAX_TRIALS, Options
from tuner.execution.outcomes import Outcome
from tuner.execution.progress import Show, showing
from tuner.execution.proposals import Looks, trial_limit
from tuner.execution.runners import Runner, runner_for
from tuner.execution.serialisation import ObjectiveSender
from tuner.execution.tally import Tally
from tuner.notes import counted, say
from tuner.samplers import Deadline
from tuner.storage.locking import polling
from tuner.storage.owners import is_by_hand, new_owner
from tuner.trial import Trial

Stop = Literal["budget", "time", "exhausted", "converged", "target", "asked"]

FAILURES_BEFORE_STOPPING = 8
LAST_FAILURES = 4  # A study that ends on this many is checked for an outage too.
FAILURES_SHOWN = 3
# A trial that was running this often when the process died may well be what killed it.
DEATHS_BEFORE_ISOLATION = 2
# Settings are proposed ahead of need once the sampler takes this share of a trial's time. For
# slower trials it is better to wait, and propose with every result in hand.
PROPOSING_SHARE = 0.005
# With nothing left to start, a process looks at the trials of the others at least this often.
LONGEST_PAUSE = 1.0
QUIET_WAIT_SECONDS = 5.0
CLOSING_SHARE = 0.8  # After this share of a timeout, leading trials are no longer put off.

_REASONS: dict[Stop, str] = {
    "time": "the time is up",
    "exhausted": "the space is exhausted, as every setting in it has been tried",
    "converged": "further trials are expected to gain nothing",
    "target": "the target is reached",
    "asked": "`stop` was called",
}


class Loop:
    """Keeps every worker supplied, and records each outcome as it arrives.

    Loops in other processes may be working on the same study. Each takes its trials in a turn of
    the storage, so they share the budget.
    """

    def __init__(
        self,
        coordinator: Coordinator,
        objective: Any,
        options: Options,
        recorded: Callable[[Trial], None],
    ) -> None:
        """`recorded` is called with each trial of this loop, once its outcome is journalled."""
        self._coordinator = coordinator
        self._state = coordinator.state
        parameters = coordinator.proposals.space.parameters.values()
        self._changeable = {id(option) for option in coordinator.proposals.space.options}
        self._names = names_in(objective)
        self._sender = ObjectiveSender(
            objective, [o for p in parameters for o in getattr(p, "options", ())], self._names
        )
        self._options = options
        self._recorded = recorded
        self._owner = new_owner(by_hand=False)
        self._log_target = coordinator.log_target(self._names)
        self._trials = coordinator.state.trials
        self._lanes: int = objective.lanes if is_batched(objective) else 1
        self._looks = self._fitted(options.looks)
        self._limit = trial_limit(self._trials, options.budget, self._looks)
        self._began = time.monotonic()
        self._in_flight: dict[Future[list[Outcome]], list[Trial]] = {}
        self._stop: Stop | None = None
        self._exhausted = False
        self._tally = Tally(self._state, coordinator.goal)
        self._failures: list[Trial] = []
        latest = takewhile(lambda trial: trial.state == "failed", reversed(self._state.finished))
        self._failures_in_a_row = list(latest)[::-1]
        self._failures_to_check = FAILURES_BEFORE_STOPPING
        self._proposal_seconds = self._trial_seconds = 0.0

    def stop(self) -> None:
        """Start no more trials. Any thread may call this."""
        self._stop = self._stop or "asked"

    def run(self) -> Stop:
        """Run until there is a reason to stop, and give it."""
        storage = self._coordinator.storage
        try:
            storage.register(self._owner)
            self._run()
        finally:
            storage.release(self._owner)
        stop = self._stop or ("exhausted" if self._exhausted else "budget")
        if stop in _REASONS:
            say(f"Stopped after {counted(len(self._trials), 'trial')}: {_REASONS[stop]}.")
            space, goal = self._coordinator.proposals.space, self._coordinator.goal
            if stop != "target" and promoted_trial(space, goal, self._state.as_asked(), True):
                say(
                    "A pruned trial is forecast to beat the best. To run its setting in full, "
                    f"resume the study with trials={len(self._trials) + 1}."
                )
        elif self._tally.failed and not (self._any_result() or self._failures):
            say(
                "Every trial failed in an earlier run, and failed trials count. If the cause is "
                "mended, ask for more trials or give the study another name."
            )
        return stop

    def _run(self) -> None:
        jobs = (self._limit - len(self._state.finished)) / self._lanes
        with (
            runner_for(self._sender, self._options, jobs) as runner,
            showing(self._coordinator.name, self._options.progress) as show,
        ):
            try:
                self._show(show)
                if self._log_target and ("mlflow" in sys.modules or "mlflow" in self._names):
                    self._log_target.wait()  # Now, so that no trial's clock counts it.
                if runner.width() > 1 and jobs > runner.width():
                    # While the workers start. Later, all of them would sit waiting for it.
                    self._coordinator.proposals.sampler.prepare()
                while self._supply(runner) or self._wait_for_others(runner, show):
                    if not any(future.done() for future in self._in_flight):
                        wait(self._in_flight, RECOUNT_SECONDS, return_when=FIRST_COMPLETED)
                    self._collect()
                    self._show(show)
                self._show(show)
                failing = len(self._failures_in_a_row) >= LAST_FAILURES
                if failing and self._failures and self._tally.complete:
                    self._check_for_outage(runner)
            finally:
                self._keep_finished()

    def _fitted(self, looks: Looks | None) -> Looks:
        """The cheap looks, with no more of them than the space has settings."""
        if looks is None:
            return Looks(0, 1.0)
        return Looks(
            min(looks.count, self._coordinator.proposals.space.size or MAX_TRIALS), looks.share
        )

    def _supply(self, runner: Runner) -> bool:
        """Start what there is room for, and say whether anything is under way."""
        if not self._in_flight and self._suspects_outage():
            self._check_for_outage(runner)
        width = runner.width()
        if width > 1 and self._proposal_seconds > PROPOSING_SHARE * self._trial_seconds > 0:
            width += math.ceil(width / 2)
        while (room := width - len(self._in_flight)) > 0 and (batch := self._next(room)):
            for at in range(0, len(batch), self._lanes):
                trials = batch[at : at + self._lanes]
                self._start(runner, trials)
        if not self._in_flight and self._all_have_failed():
            last = self._failures[-1]
            if self._awaited():  # The fault may be this machine's, so let the others try.
                self._coordinator.retry(self._failures)
            raise StudyError(
                f"The first {len(self._failures)} trials all failed, so the study has stopped. "
                f"Trial {last.number}, with {last.params}:\n{last.error}\nMend the objective, or "
                "narrow the space to where it works, and run again."
            )
        return bool(self._in_flight)

    def _wait_for_others(self, runner: Runner, show: Show) -> bool:
        """Wait for the trials of other processes. True if one fell to this loop meanwhile."""
        said = False
        for waited in polling(LONGEST_PAUSE):
            if self._supply(runner):
                return True
            if self._stop or not (awaited := self._awaited()):
                break
            if waited > QUIET_WAIT_SECONDS and not said:
                said = True
                say(
                    f"Waiting for {counted(awaited, 'trial')} of other processes, in case one dies."
                )
            self._show(show)
        return False

    def _awaited(self) -> int:
        """How many unfinished trials are within the budget, and were not asked for by hand."""
        owners, running = self._state.owners, self._state.running
        return sum(t.number < self._limit and not is_by_hand(owners.get(t.number)) for t in running)

    def _next(self, room: int) -> list[Trial]:
        """Take trials for up to `room` jobs: unfinished ones first, and else new ones."""
        coordinator, proposals = self._coordinator, self._coordinator.proposals
        with coordinator.storage.turn():
            self._tally.update()
            self._stop = self._stop or self._reason_to_stop()
            if self._stop or self._all_have_failed() or self._suspects_outage():
                return []
            count = room if self._lanes == 1 else self._lanes
            if again := coordinator.claim_unfinished(self._owner, count, self._limit):
                return again
            count = int(min(count, self._limit - len(self._trials)))
            choosing_best_look = len(self._trials) == self._looks.count > 0
            if count <= 0 or ((choosing_best_look or self._exhausted) and self._awaited()):
                return []
            if self._options.stop_early and proposals.sampler.converged(
                proposals.space, proposals.goal, self._trials
            ):
                self._stop = "converged"
                return []
            began = time.monotonic()
            closing = self._is_closing(len(self._trials) + count)
            batch = coordinator.propose(
                self._owner, count, self._lanes, self._looks, closing, self._deadline()
            )
            self._proposal_seconds = (self._proposal_seconds + time.monotonic() - began) / 2
            self._exhausted = not batch
            return batch

    def _is_closing(self, held: int) -> bool:
        """Whether a study of so many trials is so near its end that leaders must be finished."""
        spent = (time.monotonic() - self._began) / (self._options.timeout or math.inf)
        return held > self._limit - LAST_PROMOTIONS or spent > CLOSING_SHARE

    def _deadline(self) -> Deadline | None:
        if (timeout := self._options.timeout) is None:
            return None
        left = timeout - (time.monotonic() - self._began)
        trials = (self._limit - len(self._trials)) / (self._options.workers or 1)
        return Deadline(left, left / timeout, trials)

    def _reason_to_stop(self) -> Stop | None:
        timeout, target = self._options.timeout, self._options.target
        if target is not None and self._tally.has_reached(target):
            return "target"
        return "time" if timeout is not None and time.monotonic() - self._began >= timeout else None

    def _start(self, runner: Runner, trials: list[Trial]) -> None:
        try:
            job = self._job(trials)
        except Exception as error:  # A hyperopt space may hold any expression.
            self._record(trials, [Outcome.failure(error) for _ in trials])
            return
        deaths = max(self._state.deaths[trial.number] for trial in trials)
        self._in_flight[runner.submit(job, deaths >= DEATHS_BEFORE_ISOLATION)] = trials

    def _job(self, trials: list[Trial]) -> Job:
        coordinator, first, rule = self._coordinator, trials[0], None
        if self._options.prune:
            # A leader must not be put off if it may still be running at the last promotions.
            held = max(first.number + len(self._state.running), len(self._trials))
            closing = self._is_closing(held)
            space, asked = coordinator.proposals.space, self._state.as_asked()
            rule = stopping_rule(space, coordinator.goal, asked, first, closing)
        return Job(
            [coordinator.proposals.space.argument(trial.params) for trial in trials],
            coordinator.reader,
            first.share,
            rule,
            first.number,
            [v for trial in trials for v in trial.params.values() if id(v) in self._changeable],
            self._log_target,
            folder=first._path,
            attempt=self._state.reruns[first.number] + 1,
            listener=partial(_extend_curve, first),
        )

    def _check_for_outage(self, runner: Runner) -> None:
        """Tell a broken objective from a region where it fails, by a setting that worked before.

        If that fails too, the latest failures say nothing about their settings. They are marked to
        be run again, and this process stops.
        """
        complete = (self._trials[number] for number in sorted(self._tally.complete))
        worked = min(complete, key=lambda trial: trial.duration or 0.0)
        # It must not touch that trial's checkpoints, curve or logs.
        job = replace(self._job([worked]), pruning=None, folder=None, attempt=0, listener=None)
        (outcome,) = runner.submit(job, False).result()
        failures = self._failures_in_a_row
        if outcome.state != "failed":
            self._failures_to_check = 2 * len(failures)
            return
        self._coordinator.retry(failures)
        raise StudyError(
            f"The last {len(failures)} trials failed, and now so does the setting of trial "
            f"{worked.number}, which worked before:\n{self._coordinator.redact(outcome.error)}\n"
            "Something that the objective needs may be down. Mend it and run the study again: "
            "those trials will then be run again."
        )

    def _collect(self) -> None:
        for future in [future for future in self._in_flight if future.done()]:
            outcomes = future.result()
            self._record(self._in_flight.pop(future), outcomes)

    def _keep_finished(self) -> None:
        """After Ctrl-C or an error, record what has arrived and leave the rest to be run again."""
        self._recorded = lambda trial: None
        for future, trials in self._in_flight.items():
            if future.done() and not future.cancelled() and future.exception() is None:
                self._record(trials, future.result())

    def _record(self, trials: list[Trial], outcomes: list[Outcome]) -> None:
        told = []
        with self._coordinator.storage.turn():
            for trial, outcome in zip(trials, outcomes, strict=True):
                # Someone else may have told or withdrawn it meanwhile.
                if trial is self._trials[trial.number] and trial.state == "running":
                    self._coordinator.record(trial.number, outcome)
                    told.append(trial)
            self._tally.update()
        self._trial_seconds = (self._trial_seconds + sum(o.seconds or 0.0 for o in outcomes)) / 2
        for trial in told:
            if trial.state == "failed":
                self._failures.append(trial)
                self._failures_in_a_row.append(trial)
                if len(self._failures) <= FAILURES_SHOWN:
                    say(f"Trial {trial.number} failed: {str(trial.error).splitlines()[0]}")
            else:
                self._failures_in_a_row = []
            self._recorded(trial)

    def _any_result(self) -> bool:
        return bool(self._tally.complete or self._tally.pruned)

    def _suspects_outage(self) -> bool:
        failing = len(self._failures_in_a_row) >= self._failures_to_check
        return failing and bool(self._tally.complete)

    def _all_have_failed(self) -> bool:
        return not self._any_result() and len(self._failures) >= FAILURES_BEFORE_STOPPING

    def _show(self, show: Show) -> None:
        done, best = len(self._state.finished), self._tally.best
        state = f"{done} of {self._limit} trials" if self._options.budget else f"{done} trials"
        if best is not None:
            # Under noise the best draw is partly luck, and need not be the trial recommended.
            goal = self._coordinator.goal
            word = "best draw" if goal.noisy or best.stderr else "best"
            word = word if goal.feasible(best) else "none feasible, nearest"
            state += f", {word} {best.value:.6g} (trial {best.number})"
        if self._tally.failed:
            state += f", {len(self._tally.failed)} failed"
        spent = (time.monotonic() - self._began) / (self._options.timeout or math.inf)
        show(max(spent, done / max(self._limit, 1)), state)


def _extend_curve(trial: Trial, step: float, value: float) -> None:
    """Show a running trial's latest value in the study. The journal gets its curve when it ends."""
    if trial.state == "running":
        trial.steps.append(step)
        trial.intermediate.append(value)
