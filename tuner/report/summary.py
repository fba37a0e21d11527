"""A judged study as plain data, which is what `tuner run --json` prints."""

from pathlib import Path
from typing import Any

from tuner.findings import Findings
from tuner.mirror.place import run_link
from tuner.results import Results
from tuner.trial import Trial


def summary(study: Results) -> dict[str, Any]:
    """Raises StudyError, with the cause, if every trial failed."""
    best = study.best
    findings = Findings.model_validate(study.findings)

    def shown(trial: Trial) -> dict[str, Any]:
        params = study.space.to_json(trial.params)
        return {"number": trial.number, "params": params, "value": trial.value}

    def kept(name: str) -> Path | None:
        return study.folder / name if study.folder and (study.folder / name).exists() else None

    answer = study.answer
    return {
        "name": study.name,
        "best": {**shown(best), "setting": findings.setting, "metrics": best.metrics},
        **{state: answer.totals[state] for state in ("complete", "infeasible", "failed", "pruned")},
        "stopped": getattr(study, "stopped", None),
        "verdict": findings.headline,
        "recommended": findings.recommended,
        "rival": findings.rival and findings.rival.model_dump(),
        "remarks": findings.remarks,
        "held_out": {row.key: row.loss for row in findings.rows} or None,
        "contenders": [row.model_dump() for row in findings.rows],
        "by_series": [row.model_dump() for row in findings.series],
        **findings.figures,
        "pareto": [{**shown(trial), "metrics": trial.metrics} for trial in answer.front],
        "controller": kept("controller.json"),
        "tuned": kept("controller-tuned.json"),
        "baseline": kept("controller-baseline.json"),
        "report": kept("report.html"),
        "checkpoints": best.folder if best.folder and best.folder.exists() else None,
        "mlflow": study.link,
        "mlflow_run": study.folder and run_link(study.folder),
    }
