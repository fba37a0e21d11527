"""`tuner compare`: a leaderboard, with each contender tuned on an equal budget."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tuner.cli.options import add_running
from tuner.cli.output import Output, paragraphs, table
from tuner.cli.source import add_source, read_source
from tuner.mirror.process import standby
from tuner.outputs import check_output


def add_arguments(parser: ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument("--trials", type=int, help="the budget of each search")
    parser.add_argument(
        "--seeds",
        type=int,
        metavar="N",
        help="tune each contender N times, with different search seeds (default: 3)",
    )
    parser.add_argument(
        "--by",
        choices=["algorithm", "predictor"],
        help="whose kinds to compare (default: the first that lists several)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="also save it there, as .md, .csv, .tex or .html; may be repeated",
    )
    add_running(parser)


def run(args: Namespace) -> Output:
    file = read_source(args)
    for path in args.out:
        check_output(path, "comparison", file.data_files)
    with standby():  # MLflow loads in its own process while this one loads torch.
        from tuner.compare import compare, tables
        from tuner.compare.comparison import writer

        for path in args.out:
            writer(path)
        comparison = compare(
            file,
            args.store,
            by=args.by,
            seeds=args.seeds,
            workers=args.workers,
            executor=args.dask,
            edited=args.edited,
        )
    comparison.files += map(comparison.save, args.out)
    summary = {
        "name": comparison.name,
        "by": comparison.by,
        "trials": comparison.budget,
        "seeds": comparison.seeds,
        "verdict": " ".join(comparison.verdict),
        "sweep": comparison.sweep,
        "boards": [board.model_dump(exclude={"charts"}) for board in comparison.boards],
        "exponents": [exponent.model_dump() for exponent in comparison.exponents],
        "report": comparison.files[0],
        "files": comparison.files,
        "mlflow": comparison.link,
    }
    along = tables.growth if comparison.exponents else tables.changes
    shown = filter(None, (tables.leaderboard(comparison), along(comparison)))
    blocks = [f"{each.title}:\n{table([each.columns, *each.rows], each.words)}" for each in shown]
    blocks.append(paragraphs([tables.leaderboard(comparison).note]))
    places = [f"Saved   {path}" for path in comparison.files]
    if comparison.link:
        places.append(f"MLflow  {comparison.link}")
    text = "\n\n".join([*blocks, paragraphs(comparison.verdict), "\n".join(places)])
    return Output(summary, text)
