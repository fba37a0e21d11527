"""From one study file to a study for each contender at each point of the sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, cast

from tuner.compare.sweep import MAX_STUDIES, Point, Sweep, point_text
from tuner.errors import InputError
from tuner.loading import load
from tuner.oco.task import OcoTask
from tuner.space.constraints import Constraint
from tuner.storage.header import MAX_NAME_LENGTH
from tuner.studyfile.document import StudyFile

COMPARED = ("algorithm", "predictor")
DEFAULT_SEEDS, MAX_SEEDS = 3, 100


@dataclass(frozen=True)
class Contenders:
    """The algorithms or predictors that are compared.

    Attributes:
        by: The table whose kinds are compared.
        keys: For each kind, the keys that it takes.
        seeds: How many times each is tuned.
        constraints: The file's. A kind keeps those that name no key of other kinds alone.
    """

    file: StudyFile
    sweep: Sweep
    by: str
    keys: dict[str, set[str]]
    seeds: int
    constraints: Sequence[Constraint]

    @classmethod
    def read(cls, file: StudyFile, by: str | None, seeds: int | None) -> Self:
        """Read the contenders from a study file, and check that all of their studies load."""
        if "problem" not in file.content:
            raise InputError(
                f"{file.place} has no [problem], so it has no algorithms or predictors to compare. "
                "Tune an [objective] with `tuner run`."
            )
        seeds = DEFAULT_SEEDS if seeds is None else seeds
        if type(seeds) is not int or not 1 <= seeds <= MAX_SEEDS:
            raise InputError(f"seeds is {seeds!r}. Give a whole number from 1 to {MAX_SEEDS}.")
        sweep, by = Sweep.read(file), _compared(file, by)
        if f"{by}.kind" in sweep.values:
            raise InputError(
                f"{file.where('sweep')} sweeps {by}.kind, but those are the contenders. List them "
                f"as kind = [...] in [{by}]."
            )
        _check_size(file, sweep.size)
        first = {key: values[0] for key, values in sweep.values.items()}
        whole = _load(file.with_values({**first, "sweep": None}), first)
        part = next(part for part in whole.family.components if part.section == by)
        keys = {kind: {"kind", *part.values({part.name("kind"): kind})[1]} for kind in part.classes}
        _check_size(file, sweep.size * len(keys))
        contenders = cls(file, sweep, by, keys, seeds, whole.constrained(whole.space).constraints)
        # Each is loaded again when its turn comes, so that only one holds its data at a time.
        for point in sweep.points:
            for kind in keys:
                contenders.task(kind, point)
        return contenders

    def task(self, kind: str, point: Point) -> OcoTask:
        """Load one kind alone, so that it is searched over its own ranges and not everyone's."""
        file = self.file.with_values({**point, "sweep": None})
        table = {key: value for key, value in file.table(self.by).items() if key in self.keys[kind]}
        changes = {self.by: {**table, "kind": kind}, "name": self.study_name(kind, point)}
        others = {f"{self.by}.{k}" for keys in self.keys.values() for k in keys - self.keys[kind]}
        kept = [one.given for one in self.constraints if others.isdisjoint(one.names)]
        return _load(file.with_values({**changes, "constraints": kept or None}), point)

    def searches(self, kind: str, point: Point) -> dict[int, str]:
        """Name a contender's study at each search seed. The first has the contender's own name."""
        first, *later = ((self.file.head.seed + at) % 2**63 for at in range(self.seeds))
        names = {seed: self.study_name(kind, {**point, "seed": seed}) for seed in later}
        return {first: self.study_name(kind, point), **names}

    def study_name(self, kind: str, point: Point) -> str:
        """Name a study as in "taxi/mpc/rounds=1000". Two whose names are cut alike stay apart."""
        values = (point_text({key: value}) for key, value in point.items())
        parts = [self.file.name[:100], kind, *(v.replace(" ", "").replace(",", "") for v in values)]
        return "/".join(parts)[:MAX_NAME_LENGTH]


def _compared(file: StudyFile, by: str | None) -> str:
    if by is None:
        kinds = {section: file.table(section).get("kind") for section in COMPARED}
        several = (name for name, given in kinds.items() if isinstance(given, list) and given[1:])
        return next(several, "algorithm")
    if by not in COMPARED:
        raise InputError(
            f'by = {by!r} is not a table with kinds. Write "algorithm" or "predictor".'
        )
    return by


def _check_size(file: StudyFile, studies: int) -> None:
    if studies > MAX_STUDIES:
        raise InputError(
            f"{file.where('sweep')} asks for {studies:,} studies or more, and the limit is "
            f"{MAX_STUDIES}. Sweep fewer values, or split the sweep between files."
        )


def _load(file: StudyFile, point: Point) -> OcoTask:
    try:
        task = load(file)
        task.check_tunable()
    except InputError as error:
        if not point:
            raise
        raise InputError(f"{error} That is where [sweep] has {point_text(point)}.") from None
    return cast(OcoTask, task)
