"""The options that several commands share."""

from argparse import ArgumentParser
from pathlib import Path


def add_store(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--store", type=Path, default=Path(), help="the folder with mlflow.db and mlruns/"
    )


def add_version(parser: ArgumentParser) -> None:
    parser.add_argument("--version", type=int, help="of the study (default: the last worked on)")


def add_running(parser: ArgumentParser) -> None:
    parser.add_argument("--name", help="the study's name (default: the file's)")
    parser.add_argument("--workers", type=int, help="how many trials run at once")
    parser.add_argument("--dask", metavar="ADDRESS", help="run trials on this Dask scheduler")
    parser.add_argument(
        "--edited", choices=["continue", "afresh"], help="how to go on after an edit to your code"
    )
    add_store(parser)
