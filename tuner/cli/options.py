"""The options of every command that runs trials."""

from argparse import ArgumentParser


def add_running(parser: ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, help="how many trials run at once")
    parser.add_argument("--dask", metavar="ADDRESS", help="run trials on this Dask scheduler")
    parser.add_argument(
        "--edited", choices=["continue", "afresh"], help="how to go on after an edit to your code"
    )
    parser.add_argument("--store", default=".", help="the folder for mlflow.db and mlruns/")
