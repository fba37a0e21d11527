"""`tuner list`: the studies in a store, or the trials of one."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tuner.cli.options import add_store, add_version
from tuner.cli.output import Output, paragraphs, table
from tuner.errors import InputError
from tuner.notes import say

_COUNTS = ("infeasible", "failed", "pruned", "withdrawn", "interrupted", "queued", "running")
_DIGITS = 6
_TOO_WIDE = ("started", "error")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="show this study's trials")
    add_store(parser)
    add_version(parser)
    parser.add_argument("--csv", type=Path, metavar="OUT.csv", help="also write the trials there")


def run(args: Namespace) -> Output:
    if args.name:
        return _trials(args)
    if args.csv or args.version:
        raise InputError("--csv and --version apply to one study. Name it: tuner list NAME.")
    return _studies(args.store)


def _studies(store: Path) -> Output:
    from tuner.cli import listing
    from tuner.storage import folders

    studies = []
    for folder in folders.every_version(store):
        try:
            studies.append(listing.summary(folder))
        except InputError as error:  # One unreadable journal must not hide the others.
            say(str(error))
    counts = [count for count in _COUNTS if any(study[count] for study in studies)]
    rows = [
        [
            study["name"],
            study["status"],
            *(str(study[count]) for count in ("version", "trials", *counts)),
            _best(study["best"]),
            study["updated"][:16],
        ]
        for study in studies
    ]
    columns = ["study", "status", "version", "trials", *counts, "best", "updated"]
    text = table([columns, *rows], left=(0, 1))
    return Output({"studies": studies}, text if rows else f"No study in {store.absolute()}.")


def _best(best: dict[str, Any] | None) -> str:
    if best is None:
        return ""
    return _cells([best["value"]])[0] if best["feasible"] else "none feasible"


def _trials(args: Namespace) -> Output:
    from tuner.answer import Answer
    from tuner.storage import export, folders
    from tuner.storage.state import StudyState

    folder = folders.find(args.store, args.name, args.version)
    answer = Answer(StudyState.load(folder), folder)
    trials, best = answer.state.trials, answer.best and answer.best.trial
    if args.csv:
        try:
            export.write_csv(args.csv, trials)
        except InputError as error:
            raise InputError(f"--csv {error}") from None
        except OSError as error:
            raise InputError(f"--csv {args.csv}: {error.strerror}. Name another file.") from None
    names, rows = export.trial_table(trials)
    for trial, row in zip(trials, rows, strict=True):
        row[names.index("state")] = answer.mark(trial) + " (best)" * (trial is best)
    shown = [
        [name.partition(".")[2] or name, *_cells(cells)]
        for name, *cells in zip(names, *rows, strict=True)
        if name not in _TOO_WIDE and any(cell is not None for cell in cells)
    ]
    listed = [
        {k: v for k, v in vars(trial).items() if k not in ("carry", "_path")}
        | {"folder": trial.folder if trial.state != "running" else None, "mark": answer.mark(trial)}
        for trial in trials
    ]
    blocks = [table(list(zip(*shown, strict=True)), left=(0, 1)), paragraphs(answer.sentences)]
    data = {"name": args.name, "status": answer.status, "best": best and best.number}
    return Output(data | {"trials": listed}, "\n\n".join(blocks).lstrip())


def _cells(column: Sequence[Any]) -> list[str]:
    """A column as text, with enough digits to tell its numbers apart however narrow its range."""
    from tuner.answer import RESOLUTION
    from tuner.findings import digits_to_tell

    numbers = [value for value in column if isinstance(value, float)] or [0.0]
    step = RESOLUTION * (max(numbers) - min(numbers))

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.{max(_DIGITS, digits_to_tell(value, [value - step, value + step]))}g}"
        text = "" if value is None else str(value)
        return text if text.isprintable() else repr(text)

    return list(map(cell, column))
