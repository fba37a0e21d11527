"""Run the suites on one thread: `python -m benchmarks [SUITE ...]`."""

import argparse
import importlib
import inspect
import os
import pkgutil
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Figure, rounded

LONG = ("ablation", "bridges", "endurance", "epochs", "long_trace", "searches", "trials")
"""These take long, and run only when named."""


def suites() -> list[str]:
    """The modules here that offer `run`."""
    folder = Path(__file__).parent
    names = (module.name for module in pkgutil.iter_modules([str(folder)]))
    modules = (name for name in names if not name.startswith("_") and name not in LONG)
    return [n for n in modules if hasattr(importlib.import_module(f"benchmarks.{n}"), "run")]


def markdown(figures: list[Figure]) -> str:
    lines = ["| Measure | Figure | Target | Detail |", "|---|---|---|---|"]
    for figure in figures:
        unit = figure.unit if figure.unit in ("×", "%", "") else f" {figure.unit}"
        target = ""
        if figure.target is not None and figure.margin is not None:
            target = f"{'≤' if figure.at_most else '≥'} {rounded(figure.target)}{unit}"
            target += "" if figure.margin >= 1 else ", **missed**"
        lines.append(
            f"| {figure.name} | {rounded(figure.value)}{unit} | {target} | {figure.detail} |"
        )
    return "\n".join(lines)


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="*", help=f"default: all but {LONG}")
    args = parser.parse_args()
    everything: list[Figure] = []
    for suite in args.suite or suites():
        module = importlib.import_module(f"benchmarks.{suite}")
        figures = list(module.run())
        everything += [replace(figure, name=f"{suite}: {figure.name}") for figure in figures]
        section = (
            f"## {suite}\n\n`python -m benchmarks {suite}`\n\n"
            f"{inspect.getdoc(module)}\n\n{markdown(figures)}"
        )
        print(section, end="\n\n", flush=True)
    if len(args.suite) != 1:
        targets = [figure for figure in everything if figure.margin is not None]
        print("## Targets, worst first\n")
        print(markdown(sorted(targets, key=lambda figure: figure.margin or 0)))
        compared = [figure for figure in everything if figure.lead is not None]
        print("\n## Beside a peer, worst first\n")
        print(markdown(sorted(compared, key=lambda figure: figure.lead or 0)))


if __name__ == "__main__":
    main()
