"""Where trials are handed out and their outcomes taken in, by hand or by the loop."""

from __future__ import annotations

from typing import Any

from tuner.errors import InputError
from tuner.execution.outcomes import Outcome, ResultReader
from tuner.execution.proposals import Looks, ProposalQueue
from tuner.mirror.process import Mirroring
from tuner.mirror.trial_logs import LogTarget
from tuner.redaction import redact
from tuner.samplers import Deadline
from tuner.storage.journal_storage import JournalStorage
from tuner.storage.state import without_blanks
from tuner.trial import Params, Trial

_NO_LOOKS = Looks(0, 1.0)


class Coordinator:
    """Hands out the queue's proposals as trials, and journals them.

    Each method takes a turn of the storage, so threads and processes may share a study.
    """

    def __init__(
        self, proposals: ProposalQueue, storage: JournalStorage, mirroring: Mirroring | None
    ) -> None:
        self._mirroring = mirroring
        self.proposals = proposals
        self.goal = proposals.goal
        self.storage = storage
        self.state = storage.state
        self.name: str = storage.state.header["name"]
        self.reader = ResultReader.of(proposals.goal)

    def claim_unfinished(self, owner: str, count: int, below: float) -> list[Trial]:
        """Up to `count` unfinished trials, of one share, that no living process is working on."""
        with self.storage.turn():
            self.storage.release_the_dead()
            free = (t for t in self.state.running if t.number not in self.state.owners)
            left = [trial for trial in free if trial.number < below]
            taken = [trial for trial in left if trial.share == left[0].share][:count]
            if numbers := [trial.number for trial in taken]:
                self.storage.write({"event": "claim", "numbers": numbers, "owner": owner})
            return taken

    def propose(
        self,
        owner: str,
        count: int,
        lanes: int = 1,
        looks: Looks = _NO_LOOKS,
        closing: bool = False,
        deadline: Deadline | None = None,
    ) -> list[Trial]:
        """Up to `count` new trials, journalled before anyone sees them."""
        with self.storage.turn():
            trials = self.state.trials
            first, as_asked = len(trials), self.state.as_asked()
            fields = {"share": looks.share if first < looks.count else None, "owner": owner}
            upcoming = self.proposals.upcoming(as_asked, count, lanes, looks, closing, deadline)
            for params, origin, carry in upcoming:
                self._write_new("ask", params, {"origin": origin, "carry": carry, **fields})
            return trials[first:]

    def record(self, number: int, outcome: Outcome) -> None:
        """Journal how a running trial ended."""
        with self.storage.turn():
            if (state := self.state.trials[number].state) != "running":
                raise InputError(
                    f"Trial {number} is already {state}, and is told only once. To replace its "
                    f"result, call retry({number}) first. To record a second result for its "
                    "setting, use add(params, value)."
                )
            fields = without_blanks(self._fields(outcome))
            self.storage.write({"event": "tell", "number": number, **fields})

    def retry(self, trials: list[Trial]) -> None:
        """Make finished trials unfinished again, so that they are run once more."""
        with self.storage.turn():
            # Another process may have retried some of them already.
            numbers = [trial.number for trial in trials if self.state.trials[trial.number] is trial]
            self.storage.write({"event": "retry", "numbers": numbers})

    def add(self, params: Params, outcome: Outcome, origin: str) -> Trial:
        """Journal a trial that is already over."""
        with self.storage.turn():
            self._write_new("add", params, {"origin": origin, **self._fields(outcome)})
            return self.state.trials[-1]

    def log_target(self, names: set[str]) -> LogTarget | None:
        """Where the objective's own MLflow logs belong, given the `names` in its code."""
        destination = self._mirroring.destination if self._mirroring else None
        folder = self.storage.folder
        if destination is None or folder is None:
            return None
        return LogTarget(
            destination,
            folder,
            self.state.header["id"],
            self.state.experiment,
            "active_run" in names and "start_run" not in names,
        )

    def redact(self, error: str | None) -> str | None:
        """An objective's error without the secrets that the space gave it."""
        return error and redact(error, self.proposals.space.secrets)

    def _fields(self, outcome: Outcome) -> dict[str, Any]:
        return {**vars(outcome), "error": self.redact(outcome.error)}

    def _write_new(self, event: str, params: Params, fields: dict[str, Any]) -> None:
        setting = {"number": len(self.state.trials), "params": self.proposals.space.to_json(params)}
        self.storage.write({"event": event, **setting, **without_blanks(fields)})
