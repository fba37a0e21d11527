"""From the curves of searches to the epochs that ours needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from benchmarks.epochs.searches import PEER_EPOCHS, PEERS, our_curve, peer_curve
from benchmarks.harness import Figure
from benchmarks.yahpo import EPOCHS, YahpoTask
from tuner.space.parameters import Array

SEEDS = 10
FULL_EPOCHS = 60 * EPOCHS
PRUNED_EPOCHS = 40 * EPOCHS
WORKERS = 4


@cache
def scale(task: YahpoTask) -> tuple[float, float]:
    """The least and the median error of 2,000 random settings."""
    codes = task.space.draw(np.random.default_rng(0).random((2000, len(task.space.names))))
    errors = 1 - task.scenario.measure(task.data_set, map(task.space.decode, codes)).accuracy
    return float(errors.min()), float(np.median(errors))


def scores(tasks: Sequence[YahpoTask], seeds: int, search: Callable[..., Array]) -> Array:
    """(2, epochs) the mean and the median score over seeds, each averaged over the tasks."""
    found = []
    for task in tasks:
        least, median = scale(task)
        errors = np.array([search(task, seed=seed) for seed in range(seeds)])
        found.append((np.array([errors.mean(0), np.median(errors, 0)]) - least) / (median - least))
    return np.asarray(np.mean(found, axis=0))


def reaching(name: str, ours: Array, marks: Array, target: int | None, detail: str) -> Figure:
    """The epochs that the mean score needs, or infinity if it never reaches its mark."""
    mean, median = (
        float(np.argmax(row <= mark) + 1) if row[-1] <= mark else np.inf
        for row, mark in zip(ours, marks, strict=True)
    )
    detail = f"by medians {median:g}; the mark is {marks[0]:.3f}; {detail}"
    return Figure(name, mean, "epochs", target, at_most=True, detail=detail)


def figures(tasks: Sequence[YahpoTask], label: str) -> Iterator[Figure]:
    full = scores(tasks, SEEDS, partial(our_curve, epochs=FULL_EPOCHS, prune=False))
    pruned = scores(tasks, SEEDS, partial(our_curve, epochs=PRUNED_EPOCHS, prune=True))
    detail = ", ".join(
        f"{pruned[0, at - 1]:.3f} after {at} epochs ({full[0, at - 1]:.3f} unpruned)"
        for at in (400, FULL_EPOCHS // 3, PEER_EPOCHS, PRUNED_EPOCHS)
    )
    yield reaching(f"Our 60 full trials, {label}", pruned, full[:, -1], FULL_EPOCHS // 3, detail)

    ends = {
        (sampler, pruner): scores(tasks, seeds, partial(peer_curve, sampler=sampler, pruner=pruner))
        for (sampler, pruner), seeds in PEERS.items()
    }
    for sampler in ("GP", "TPE"):
        own = {peer: curves[:, -1] for peer, curves in ends.items() if peer[0] == sampler}
        detail = ", ".join(f"{p[1]} {end[0]:.3f} (seeds: {PEERS[p]})" for p, end in own.items())
        name = f"Optuna's {sampler} at its best after {PEER_EPOCHS} epochs, {label}"
        yield reaching(name, pruned, np.min([*own.values()], axis=0), 400, detail)

    shared = scores(
        tasks, SEEDS, partial(our_curve, epochs=PEER_EPOCHS, prune=True, workers=WORKERS)
    )
    name = f"Our 30 full trials on one worker, with {WORKERS} workers, {label}"
    detail = f"{shared[0, -1]:.3f} after {PEER_EPOCHS} epochs in all"
    yield reaching(name, shared, full[:, PEER_EPOCHS - 1], None, detail)
