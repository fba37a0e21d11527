"""The kinds of `[problem]`, and the passage from one to its task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from oco_core.errors import OcoError
from oco_core.kinds import Kinds
from tuner.errors import InputError, StudyError, nearest
from tuner.studyfile.document import StudyFile
from tuner.studyfile.tables import Table, read_table

if TYPE_CHECKING:
    from tuner.oco.task import OcoTask


class Problem(Table, ABC):
    """The keys of one kind of `[problem]`. Any subclass in this package with a `kind` is found."""

    kind: ClassVar[str]
    example: ClassVar[dict[str, dict[str, Any]]] = {}
    """The tables of a study that runs as it is, beyond the kind, for `tuner new`."""

    @abstractmethod
    def task(self, file: StudyFile) -> "OcoTask":
        """Read the data and the other tables, and refuse whatever cannot work."""


PROBLEMS: Kinds[Problem] = Kinds("tuner.oco", Problem)


def load_problem(file: StudyFile) -> "OcoTask":
    """The task for a study file that has a `[problem]`."""
    file.refuse("space", because="beside [problem]; ranges go in [algorithm] and [predictor]")
    if file.head.direction != "minimize":
        raise InputError(f"{file.place} has direction = 'maximize', but a cost is minimised.")
    keys = file.table("problem")
    where = file.where("problem")
    with blaming(where):
        cls = PROBLEMS.find(str(keys.pop("kind", "tracking")), file.folder)
        task = read_table(cls, keys, where).task(file)
    known = ["loss", "value", *task.metrics]
    for name in (*(file.head.objectives or ()), *(file.head.limits or ())):
        if task.metrics and name not in known:
            raise InputError(
                f"{file.place} names the metric {name!r}, which this problem does not have. "
                f"{nearest(name, known)}It has {', '.join(task.metrics)}."
            )
    return task


def located(trace: Any, folder: Path) -> Any:
    """A path relative to the study file; an array or a data frame as it is."""
    return folder / Path(trace).expanduser() if isinstance(trace, str | Path) else trace


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Turn the library's refusals into errors that name the place in the study file."""
    try:
        yield
    except OcoError as error:
        raise InputError(f"{where}: {error}") from None


@contextmanager
def running() -> Iterator[None]:
    """Turn the failure of a rollout into an error that the command line shows plainly."""
    try:
        yield
    except OcoError as error:
        raise StudyError(f"The simulation failed: {error}") from None
