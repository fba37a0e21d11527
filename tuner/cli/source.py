"""What `run` and `simulate` work on: a study file, or a trace with a few options."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tuner.errors import InputError
from tuner.oco.traces import add_trace_options, trace_options
from tuner.studyfile.document import StudyFile


def add_source(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="STUDY.toml|TRACE")
    parser.add_argument(
        "--switching-cost", type=float, metavar="B", help="the cost of moving the action by one"
    )
    parser.add_argument("--seed", type=int, help="the seed of the search and of generated data")
    add_trace_options(parser)


def read_source(args: Namespace) -> StudyFile:
    """The study that the arguments describe. Options override a study file's keys."""
    path: Path = args.file
    problem = trace_options(args)
    if args.switching_cost is not None:
        problem["switching_cost"] = args.switching_cost
    if ".toml" in map(str.lower, path.suffixes):
        file = StudyFile.read(path)
    elif not path.expanduser().exists():
        raise InputError(f"{path} does not exist. Give the path of a study file or a trace.")
    elif args.switching_cost is None:
        raise InputError(
            f"A trace such as {path} needs --switching-cost B: what it costs to move the action "
            "by one, where missing the trace by e costs e²/2. A study file's name ends in .toml."
        )
    else:
        table = {"kind": "tracking", "trace": str(path)}
        file = StudyFile({"name": path.stem, "problem": table})
    changes = {f"problem.{key}": value for key, value in problem.items()}
    return file.with_values(changes if args.seed is None else {**changes, "seed": args.seed})
