"""The charts and remarks of a verdict on long-term constraints."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from tuner.findings import Chart, Series, number
from tuner.oco.constrained.scoring import Path, Scorer

MAX_LISTED = 8  # constraints named in one sentence


def charts(
    scorer: Scorer, paths: Mapping[str, Path], names: Sequence[str], prices: Tensor
) -> list[Chart]:
    """Cumulative regret and violation, the spread over scenarios, and the shadow prices."""
    stretch = scorer.stretch
    rounds = np.arange(stretch.rounds) + stretch.first + 1
    several = len(stretch.signal) > 1

    def cumulative(what: str, caption: str, values: Mapping[str, Tensor]) -> Chart:
        sums = {label: each.mean(0).cumsum(0).numpy(force=True) for label, each in values.items()}
        return Chart(
            key=f"cumulative_{what}",
            title=f"Cumulative {what}",
            x_label="round",
            y_label=f"{what} so far" + (", mean of scenarios" if several else ""),
            series=[Series.of(label, rounds, y) for label, y in sums.items()],
            caption=caption,
            stepped=True,
        )

    found = [
        cumulative(
            "regret",
            "Cost less that of the best fixed feasible action. A moving one can go below 0.",
            {label: path.regret for label, path in paths.items()},
        ),
        cumulative(
            "violation",
            "Clipped: slack in one round does not make up for excess in another.",
            {label: path.excess.sum(-1) for label, path in paths.items()},
        ),
    ]
    if several:
        found.append(_spread(scorer, paths, prices))
    return [*found, _shadow_prices(scorer, names)] if names else found


def _spread(scorer: Scorer, paths: Mapping[str, Path], prices: Tensor) -> Chart:
    return Chart(
        key="scenario_spread",
        kind="spread",
        title="Spread across fresh scenarios",
        x_label="setting",
        y_label="charged regret per round",
        series=[
            Series.of(label, [], scorer.losses(path.tally, prices).numpy(force=True))
            for label, path in paths.items()
        ],
    )


def _shadow_prices(scorer: Scorer, names: Sequence[str]) -> Chart:
    per_round = scorer.shadow_prices / scorer.stretch.rounds
    return Chart(
        key="shadow_prices",
        kind="bars",
        title="Shadow prices",
        x_label="constraint",
        y_label="saving per round, per unit of the limit",
        series=[Series.of("best fixed action", list(names), per_round.numpy(force=True))],
        caption="What one more unit of each limit saves the best fixed action; 0 if it has slack.",
    )


def remarks(scorer: Scorer, names: Sequence[str], prices: Tensor, chosen: bool) -> list[str]:
    """What the goal charges, and what each budget is worth."""
    if not names:
        return []
    if chosen:
        charge = f"{number(float(prices[0]))} a unit, as violation_price says"
    else:
        charge = f"a price high enough that cheating does not pay ({_listed(names, prices)})"
    per_round = scorer.shadow_prices / scorer.stretch.rounds
    worth = (
        "No constraint binds the best fixed action, so more of any budget is worth nothing to it."
    )
    if per_round.any():
        worth = (
            "One more unit of a limit would save the best fixed action, per round: "
            f"{_listed(names, per_round)}."
        )
    return [f"Charged regret is regret plus clipped violation at {charge}.", worth]


def _listed(names: Sequence[str], values: Tensor) -> str:
    pairs = sorted(zip(names, values.tolist(), strict=True), key=lambda pair: -pair[1])
    more = f", and {len(pairs) - MAX_LISTED} more" if len(pairs) > MAX_LISTED else ""
    return ", ".join(f"{name}: {number(value)}" for name, value in pairs[:MAX_LISTED]) + more
