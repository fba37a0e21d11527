"""How many epochs a search with pruning needs, on the LCBench surrogates of YAHPO Gym.

A full run has 52 epochs, and only finished runs count. A search's score is its least error so far,
scaled so that the median of 2,000 random settings is 1 and their best is 0. Scores are averaged
over tasks and seeds, and a figure is the epoch at which that mean reaches a mark. A mean is
dominated by the searches that get stuck, so the median over seeds is given too.

We have ten seeds, and are tuned on other seeds of the tasks that are not set aside. The peers are
Optuna's TPE with each pruner at its defaults, and its GP on three seeds. The GP runs without a
pruner, since with one a search takes minutes. The peers' curves are kept in
`benchmarks/trials/recorded/`.
"""

from collections.abc import Iterable

from benchmarks.harness import Figure


def run() -> Iterable[Figure]:
    from benchmarks.epochs.figures import figures
    from benchmarks.yahpo import LCBENCH, yahpo_tasks

    for aside, label in ((True, "set aside"), (False, "tuned on")):
        if tasks := [t for t in yahpo_tasks() if t.scenario is LCBENCH and t.aside == aside]:
            yield from figures(tasks, f"{len(tasks)} tasks {label}")
