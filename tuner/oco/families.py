"""The kinds of `[problem]`, and the family that each belongs to."""

from typing import Any

from oco_core.kinds import Kinds
from tuner.errors import InputError, nearest
from tuner.oco.capacity.evidence import CapacityEvidence
from tuner.oco.capacity.family import CapacityFamily
from tuner.oco.capacity.keys import CapacityKeys
from tuner.oco.constrained.evidence import ConstrainedEvidence
from tuner.oco.constrained.family import ConstrainedFamily
from tuner.oco.constrained.problem import ConstrainedProblem
from tuner.oco.evidence import Evidence
from tuner.oco.family import Family
from tuner.oco.problems import Problem, blaming
from tuner.oco.task import OcoTask
from tuner.oco.tracking.adversarial import AdversarialEvidence, AdversarialFamily
from tuner.oco.tracking.evidence import TrackingEvidence
from tuner.oco.tracking.family import TrackingFamily
from tuner.oco.tracking.keys import AdversarialKeys, TrackingKeys
from tuner.studyfile.document import StudyFile
from tuner.studyfile.tables import read_table

FAMILIES: dict[type[Problem], tuple[type[Family], type[Evidence[Any]]]] = {
    TrackingKeys: (TrackingFamily, TrackingEvidence),
    CapacityKeys: (CapacityFamily, CapacityEvidence),
    AdversarialKeys: (AdversarialFamily, AdversarialEvidence),
    ConstrainedProblem: (ConstrainedFamily, ConstrainedEvidence),
}
"""For each base class of problems, its family, and what its verdict says and draws."""
PROBLEMS: Kinds[Problem] = Kinds("tuner.oco", Problem)


def problem_class(file: StudyFile) -> type[Problem]:
    with blaming(file.where("problem")):
        return PROBLEMS.find(str(file.table("problem").get("kind", "tracking")), file.folder)


def load_problem(file: StudyFile) -> OcoTask:
    """The task for a study file that has a `[problem]`. Whatever cannot work is refused."""
    file.refuse("space", because="beside [problem]; ranges go in [algorithm] and [predictor]")
    if file.head.direction != "minimize":
        raise InputError(f"{file.place} has direction = 'maximize', but a cost is minimised.")
    table, where = file.table("problem"), file.where("problem")
    cls = problem_class(file)
    table.pop("kind", None)
    with blaming(where):
        if not (bases := [base for base in cls.__mro__ if base in FAMILIES]):
            known = " or ".join(base.__name__ for base in FAMILIES)
            raise InputError(f"{where}: {cls.__name__} must derive from {known}.")
        family, evidence = FAMILIES[bases[0]]
        task = OcoTask(family(file, read_table(cls, table, where)), evidence)
    metrics = task.family.metrics
    for name in (*(file.head.objectives or ()), *(file.head.limits or ())):
        if name not in ("loss", "value", *metrics):
            raise InputError(
                f"{file.place} names the metric {name!r}, which this problem does not have. "
                f"{nearest(name, metrics)}It has {', '.join(metrics)}."
            )
    return task
