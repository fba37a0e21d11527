"""`tuner run`: tune, and end with a verdict."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.cli.options import add_running
from tuner.cli.output import Output, paragraphs, table
from tuner.cli.source import add_source, read_source
from tuner.mirror.place import LOCAL_UI
from tuner.mirror.process import standby

if TYPE_CHECKING:
    from tuner.report.tables import TextTable
    from tuner.study import Study
    from tuner.studyfile.document import StudyFile


def add_arguments(parser: ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument("--trials", type=int, help="how many in all, earlier ones included")
    parser.add_argument("--timeout", type=float, help="seconds after which no trial starts")
    parser.add_argument("--target", type=float, help="stop once a trial has this value or better")
    parser.add_argument("--trial-timeout", type=float, help="seconds that one trial may take")
    parser.add_argument(
        "--incumbent",
        type=Path,
        metavar="CONTROLLER.json",
        help="the controller in service, to be judged too and kept unless it is clearly beaten",
    )
    parser.add_argument("--each", action="store_true", help="tune a controller for each series")
    add_running(parser)


def run(args: Namespace) -> Output:
    file = read_source(args)
    file.refuse("sweep", because="in `tuner run`, which tunes once; `tuner compare` sweeps")
    with standby():  # MLflow loads in its own process while this one loads torch.
        from tuner.loading import load
        from tuner.report.summary import summary

        if args.each:
            return _each(file, args)
        study = load(file).run(
            args.store,
            workers=args.workers,
            executor=args.dask,
            trial_timeout=args.trial_timeout,
            edited=args.edited,
        )
    data = summary(study)
    return Output(data, _text(study, data))


def _each(file: StudyFile, args: Namespace) -> Output:
    from tuner.fleet import run_each

    if args.trial_timeout:
        file = file.with_values({"trial_timeout": args.trial_timeout})
    fleet = run_each(file, args.store, workers=args.workers, executor=args.dask, edited=args.edited)
    places = [["Controllers", str(fleet.csv)], ["Report", str(fleet.report)]]
    link = next(filter(None, (each.get("mlflow") for each in fleet.series.values())), None)
    link = link and link.partition("&searchFilter")[0]
    data: dict[str, Any] = {
        "name": fleet.name,
        "verdict": " ".join(fleet.verdict),
        "series": fleet.series,
    }
    data |= {"table": fleet.csv, "report": fleet.report, "mlflow": link}
    blocks = [
        *map(_block, filter(None, [fleet.table(), fleet.causes()])),
        paragraphs(fleet.verdict),
        table(places + _mlflow(link), (0, 1)),
    ]
    return Output(data, "\n\n".join(blocks))


def _mlflow(link: str | None) -> list[list[str]]:
    if link is None:
        return []
    return [["MLflow", "run `tuner ui`, and open " * link.startswith(LOCAL_UI) + link]]


def _text(study: Study, data: dict[str, Any]) -> str:
    """The report's tables, and last its verdict, which is what stays on the screen."""
    from tuner.report import study_tables as tables
    from tuner.report.causes import causes_table

    answer = study.answer
    assert answer.findings
    counts = ", ".join(answer.counts_in_words)
    if looks := sum(trial.share < 1 for trial in study.trials):
        counts += f"; cheap looks among them: {looks}"
    shown = [
        causes_table(study.trials),
        tables.setting_table(study, answer),
        tables.held_out_table(answer.findings),
        tables.series_table(answer.findings),
        *([tables.best_table(study, answer, with_settings=False)] if answer.front else []),
    ]
    files = ("controller", "tuned", "baseline", "report", "checkpoints")
    places = [[name.title(), str(data[name])] for name in files if data[name]]
    places += _mlflow(data["mlflow"]) + [["Its run", data["mlflow_run"]]] * bool(data["mlflow_run"])
    blocks = [f"Trials: {counts}.", *map(_block, filter(None, shown)), paragraphs(answer.sentences)]
    return "\n\n".join([*blocks, table(places, (0, 1))])


def _block(shown: TextTable) -> str:
    columns = [name.removeprefix("competitive ") for name in shown.columns]
    rows = [[f"  {name}", *cells] for name, *cells in [columns, *shown.rows]]
    return f"{shown.title}:\n{table(rows, shown.words)}"
