"""Rewrite docs/reference.md from the declarations: `python -m scripts.reference`."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from oco_core import capacity, constrained, predictors, smoothed
from oco_core.hyper import Hyper, Linear, Log, Options, Times, hypers
from oco_core.kinds import Kinds
from tuner.oco.constrained.problem import ConstrainedProblem
from tuner.oco.families import PROBLEMS
from tuner.oco.noise import NoiseKeys
from tuner.oco.traces import ForecastKeys, TraceKeys
from tuner.oco.tracking.keys import CostKeys, SignalKeys
from tuner.studyfile.document import Head
from tuner.studyfile.objective import ObjectiveKeys
from tuner.studyfile.tables import Table
from tuner.studyfile.template import inline

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
OPENING = """# Reference: every key, algorithm and predictor

`python -m scripts.reference` writes this page from the declarations in the source.
[Study files](study-files.md) explains the syntax."""
SHARED = {
    CostKeys: "Costs of the smoothed family",
    ConstrainedProblem: "Keys of the constrained family",
    SignalKeys: "Splitting and screening a trace",
    TraceKeys: "Reading a trace",
}


def page() -> str:
    parts = [OPENING, "## Top-level keys", keys(Head), "## [problem]"]
    for kind, cls in PROBLEMS.items():
        bases = [base for base in SHARED if issubclass(cls, base)]
        links = [f"[{SHARED[b].lower()}](#{SHARED[b].lower().replace(' ', '-')})" for b in bases]
        also = f" See also {' and '.join(links)}." if links else ""
        parts += [f"### {kind}", summary(cls) + also, keys(cls, bases)]
    for base, title in SHARED.items():
        parts += [f"### {title}", keys(base, [b for b in SHARED if b in base.__mro__[1:]])]
    for title, table in (
        ("noise", NoiseKeys),
        ("forecast", ForecastKeys),
        ("objective", ObjectiveKeys),
    ):
        parts += [f"## [{title}]", keys(table)]
    parts += ["## [algorithm], smoothed family", *kinds(smoothed.ALGORITHMS)]
    parts += ["## [algorithm], capacity family", *kinds(capacity.ALGORITHMS)]
    parts += ["## [algorithm], constrained family", *kinds(constrained.ALGORITHMS)]
    parts += ["## [predictor]", *kinds(predictors.PREDICTORS)]
    return "\n\n".join(parts) + "\n"


def keys(cls: type[Table], bases: Iterable[type[Table]] = ()) -> str:
    inherited = {key for base in bases for key in base.model_fields}
    rows = []
    for key, field in cls.model_fields.items():
        if key not in inherited:
            default = "required" if field.is_required() else code(field.default)
            rows.append([f"`{key}`", default, field.description or ""])
    return grid(["Key", "Default", "Meaning"], rows)


def kinds(registry: Kinds[Any]) -> Iterator[str]:
    """Each kind's keys. One that an earlier kind declares in the same way is only named."""
    first: dict[tuple[str, ...], str] = {}
    for kind, cls in registry.items():
        yield from (f"### {kind}", summary(cls))
        rows, shared = [], defaultdict(list)
        for key, declared in hypers(cls).items():
            row = [f"`{key}`", *declaration(declared), declared.doc]
            if (owner := first.setdefault(tuple(row), kind)) == kind:
                rows.append(row)
            else:
                shared[owner].append(row[0])
        if rows:
            yield grid(["Key", "Default", "Searched over", "Must be", "Meaning"], rows)
        if shared:
            named = (f"{', '.join(names)} as `{owner}` does" for owner, names in shared.items())
            yield f"It takes {', and '.join(named)}."


def declaration(declared: Hyper) -> list[str]:
    search = declared.search
    if isinstance(search, Linear | Log | Times):
        scale = {Linear: "", Log: ", log", Times: " times the default"}[type(search)]
        searched = f"{search.low:g} to {search.high:g}{scale}"
    elif isinstance(search, Options):
        searched = str(search)
    else:
        searched = "not searched" if search is None else "from the data"
    default = "from the data" if callable(declared.default) else code(declared.default)
    return [default, searched, str(declared.valid)]


def summary(cls: type) -> str:
    return " ".join((inspect.getdoc(cls) or "").split("\n\n")[0].split())


def code(value: Any) -> str:
    return "" if value is None else f"`{inline(value)}`"


def grid(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(c.replace("|", r"\|") for c in line) + " |" for line in lines
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
