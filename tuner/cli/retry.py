"""`tuner retry`: forget the outcomes of some trials, so that the next run repeats them."""

from argparse import ArgumentParser, Namespace

from tuner.cli.options import add_store, add_version
from tuner.cli.output import Output


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", help="the study")
    parser.add_argument("numbers", nargs="+", type=int, metavar="NUMBER", help="its trials")
    add_store(parser)
    add_version(parser)


def run(args: Namespace) -> Output:
    return revise(args, "retry", "Run the study again to repeat")


def revise(args: Namespace, method: str, advice: str) -> Output:
    """Call a method of the study with the trials' numbers."""
    from tuner.results import Results

    study = Results.open(args.name, args.store, args.version)
    getattr(study, method)(*args.numbers)
    numbers = ", ".join(map(str, args.numbers))
    text = f"{advice} trial{'s' * (len(args.numbers) > 1)} {numbers}."
    if found := study.recommendation:
        text += f" The best is now trial {found.trial.number}, with {study.answer.best_value}."
    best = found and {"number": found.trial.number, "value": found.value}
    return Output({"name": study.name, "numbers": args.numbers, "best": best}, text)
