"""`tuner report`: rebuild a study's report from its journal."""

from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path

from tuner.cli.options import add_store, add_version
from tuner.cli.output import Output
from tuner.mirror.process import standby


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "study", nargs="?", metavar="NAME|STUDY.toml", help="default: the study last worked on"
    )
    add_store(parser)
    add_version(parser)
    parser.add_argument("--out", type=Path, metavar="OUT.html", help="write it there instead")


def run(args: Namespace) -> Output:
    from tuner.results import Results

    study = Results.open(_name(args), args.store, args.version)
    # MLflow loads in its own process while this one draws, and not before a wrong name is refused.
    with nullcontext() if args.out else standby():
        from tuner.report import write_report

        path = write_report(study, args.out)
        # Writing to a superseded version's journal would make it the current one again.
        if args.out is None and study.answer.successor is None:
            study.attach(path)
    return Output({"name": study.name, "report": path}, str(path))


def _name(args: Namespace) -> str:
    from tuner.storage import folders
    from tuner.studyfile.document import StudyFile

    if args.study is None:
        return str(folders.header(folders.latest(args.store))["name"])
    is_file = args.study.lower().endswith(".toml") and Path(args.study).is_file()
    return StudyFile.read(args.study).name if is_file else str(args.study)
