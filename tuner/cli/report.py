"""`tuner report`: rebuild the report of a study or a fleet from the journals."""

from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path

from tuner.cli.options import add_store, add_version
from tuner.cli.output import Output
from tuner.errors import InputError
from tuner.mirror.process import standby
from tuner.outputs import check_output


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "study", nargs="?", metavar="NAME|STUDY.toml", help="default: the study last worked on"
    )
    add_store(parser)
    add_version(parser)
    parser.add_argument("--out", type=Path, metavar="OUT.html", help="write it there instead")


def run(args: Namespace) -> Output:
    from tuner.results import Results

    name = _given_name(args)
    if args.version is None and (folder := _fleet_folder(args.store, name)):
        return _fleet_report(folder, args)
    study = Results.open(_study_name(args.store, name), args.store, args.version)
    # MLflow loads in its own process while this one draws, and not before a wrong name is refused.
    with nullcontext() if args.out else standby():
        from tuner.report import write_report

        path = write_report(study, args.out)
        # Writing to a superseded version's journal would make it the current one again.
        if args.out is None and study.answer.successor is None:
            study.attach(path)
    return Output({"name": study.name, "report": path}, str(path))


def _fleet_report(folder: Path, args: Namespace) -> Output:
    from tuner.fleet import Fleet
    from tuner.report.page import save

    fleet = Fleet.open(folder, args.store)
    if args.out:
        path = save(check_output(args.out, "report"), fleet.html())
    else:
        fleet.save()
        path = fleet.report
    return Output({"name": fleet.name, "report": path}, str(path))


def _given_name(args: Namespace) -> str | None:
    from tuner.studyfile.document import StudyFile

    given: str | None = args.study
    is_file = given and given.lower().endswith(".toml") and Path(given).is_file()
    return StudyFile.read(args.study).name if is_file else given


def _fleet_folder(store: Path, name: str | None) -> Path | None:
    """The folder of the fleet that is meant, unless a study that fits has been worked on since."""
    from tuner.storage import folders

    if name is None:
        fleets, studies = folders.every_fleet(store), list(folders.every_version(store))
    else:
        fleets, studies = [folders.fleet(store, name)], folders.versions(folders.home(store, name))
    studied = max(map(folders.last_written, studies), default=0)
    records = [file for folder in fleets if (file := folder / folders.FLEET_FILE).exists()]
    last = max(records, key=lambda file: file.stat().st_mtime, default=None)
    return last.parent if last and last.stat().st_mtime >= studied else None


def _study_name(store: Path, name: str | None) -> str:
    from tuner.storage import folders

    if name is None:
        return str(folders.header(folders.latest(store))["name"])
    page = folders.comparison(store, name) / "comparison.html"
    if page.exists() and not folders.versions(folders.home(store, name)):
        raise InputError(
            f"{name!r} is a comparison, whose page is {page}. The same `tuner compare` command "
            "rebuilds that, and repeats no trial."
        )
    return name
