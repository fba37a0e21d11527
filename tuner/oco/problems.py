"""The base of every `[problem]` table, and how a problem's faults are reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from oco_core.errors import OcoError
from tuner.errors import InputError, StudyError
from tuner.studyfile.tables import Table


class Problem(Table):
    """The keys of one kind of `[problem]`. Any subclass in this package with a `kind` is found."""

    kind: ClassVar[str]
    example: ClassVar[dict[str, dict[str, Any]]] = {}
    """The tables of a study that runs as it is, beyond the kind, for `tuner new`."""

    incumbent: str | Path | None = Field(
        None, description="the file of the controller in service, for the verdict to judge too"
    )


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
