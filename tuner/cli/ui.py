"""`tuner ui`: MLflow's UI, opened on a study's runs table."""

from __future__ import annotations

import sys
import webbrowser
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from tuner.cli.options import add_store
from tuner.cli.output import Output, show
from tuner.errors import InputError, StudyError
from tuner.notes import say

USUAL_PORT = 5000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="a study (default: the one last worked on)")
    add_store(parser)
    parser.add_argument("--port", type=int, help=f"default: {USUAL_PORT}, or else any free one")


def run(args: Namespace) -> None:
    from tuner.mirror import destination, server
    from tuner.mirror.place import Place, link
    from tuner.mirror.syncing import sync
    from tuner.storage import folders

    folder = folders.find(args.store, args.name) if args.name else folders.latest(args.store)
    store = folders.store_of(folder)
    uri = destination.Destination.of(store).uri
    port = server.free_port(args.port) if args.port is not None else None
    say("Bringing MLflow up to date.")
    others = [other for other in folders.every_version(store) if other != folder]
    ours, *rest = sync(store, [folder, *others])  # The UI shows every study in the store.
    if ours.problem or not (place := Place.wait(folder)):
        raise StudyError(f"The study could not be mirrored: {ours.problem}")
    for other, report in zip(others, rest, strict=True):
        if report.problem:
            say(f"MLflow is behind for {other}: {report.problem}")
    if destination.database_file(place.uri):  # It may stand in for the user's own database.
        uri = place.uri
    if not destination.is_database(uri):
        _open(link(folder) or f"Experiment {place.experiment} at {place.uri}", args.json)
        return
    with suppress(InputError):
        port = port or server.free_port(USUAL_PORT)
    port = port or server.free_port()
    say("Starting MLflow. Ctrl-C stops it.")
    with suppress(KeyboardInterrupt), server.serving(uri, store, port) as running:
        _open(link(folder, f"http://{server.HOST}:{port}"), args.json)
        raise StudyError(f"MLflow's UI has stopped, with exit code {running.process.wait()}.")


def _open(link: str | None, as_json: bool) -> None:
    show(Output({"link": link}, str(link)), as_json=as_json)
    if link and link.startswith("http") and sys.stdout.isatty():
        webbrowser.open(link)
