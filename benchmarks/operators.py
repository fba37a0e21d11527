"""Is a grid operator's own forecast worth using? Each row is one contender in the verdict of a
40-trial study, with its cost on the held-out last quarter of the trace above the offline optimum's.
The lookahead of each baseline is chosen on the tuning rounds. In brackets is the 95% interval of
the contender's cost less the tuned controller's, as a share of the latter.

ERCOT is hourly demand in Texas in 2018, and RTE quarter-hourly demand in France in December 2021,
each with a day-ahead forecast taken as known 12 hours ahead, and a switching cost of 2,000. Elexon
is half-hourly British wind output in January 2024, up to its last issue of hourly forecasts,
with a switching cost of 1,000. Sources: US EIA Form 930, compiled by Ruggles, Farnham and Wongel;
RTE éCO2mix; contains BMRS data © Elexon Limited copyright and database right 2024.
"""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import tomli_w

import tuner
from benchmarks.harness import SHARED_DATA, Figure
from tuner.findings import Findings

STUDIES = {
    "ERCOT": (
        "eia930_ercot_2018.csv",
        {"column": "demand (MW)", "switching_cost": 2000.0},
        {"column": "forecast demand (MW)", "lead": "12h"},
    ),
    "RTE": (
        "rte_eco2mix_2021_12.csv",
        {"column": "Consommation (MW)", "switching_cost": 2000.0},
        {"column": "Prévision J-1 (MW)", "lead": "12h"},
    ),
    "Elexon": (
        "elexon_wind_actuals.csv",
        {"column": "generation", "switching_cost": 1000.0, "until": "2024-01-22"},
        {"file": str(SHARED_DATA / "elexon_wind_forecasts.csv")},
    ),
}


def verdict(trace: str, problem: dict, forecast: dict) -> Findings:
    problem = {"kind": "tracking", "trace": str(SHARED_DATA / trace), **problem}
    content = {"trials": 40, "problem": problem, "forecast": forecast}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.toml")
        path.write_text(tomli_w.dumps(content), encoding="utf-8")
        return Findings.model_validate(tuner.load(path).run(None).findings)


def run() -> Iterable[Figure]:
    for name, study in STUDIES.items() if SHARED_DATA.is_dir() else ():
        rows = verdict(*study).rows
        for row in (row for row in rows if row.params and row.loss is not None):
            detail = f"{row.params['algorithm.kind']} on {row.params['predictor.kind']}"
            if row.saving and (tuned := rows[0].loss):
                least = max(row.saving.low / tuned, -1)  # No cost is negative.
                detail += f" ({least:+.0%} to {row.saving.high / tuned:+.0%})"
            excess = 100 * (row.metrics["competitive_ratio"] - 1)
            yield Figure(f"{name}: {row.label}", excess, "%", detail=detail)
