"""A line about each study in a store."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import Any

from tuner.answer import Answer
from tuner.mirror.place import link
from tuner.storage import folders
from tuner.storage.state import StudyState


def summary(folder: Path) -> dict[str, Any]:
    """What a version holds, as JSON."""
    state = StudyState.load(folder)
    answer = Answer(state, folder)
    best, last = answer.best, state.finished[-1].finished if state.finished else None
    updated = datetime.fromtimestamp(last or state.header["time"]).astimezone()
    return {
        "name": state.header["name"],
        "version": folders.version_number(folder),
        "status": answer.status,
        "trials": len(state.trials),
        **answer.totals,
        "best": best
        and {
            "number": best.trial.number,
            "value": best.value,
            "params": best.trial.params,
            "feasible": answer.goal.feasible(best.trial),
        },
        "updated": updated.isoformat(sep=" ", timespec="seconds"),
        "changes": state.header["changes"],
        "folder": str(folder),
        "link": link(folder),
    }
