"""Marking, in MLflow, the versions of a study that another has superseded."""

from contextlib import suppress
from pathlib import Path

from tuner.answer import Answer
from tuner.errors import InputError
from tuner.mirror import client as mlflow
from tuner.mirror import records
from tuner.mirror.description import DESCRIBED_TAG, DESCRIPTION_TAG
from tuner.mirror.destination import STUDY_TAG
from tuner.mirror.records import FINGERPRINT_TAG, NAME_TAG, STATE_TAG, SUPERSEDED_TAG
from tuner.storage import folders
from tuner.storage.state import StudyState

_CHANGED = (SUPERSEDED_TAG, records.STATUS_TAG, records.ADVICE_TAG, DESCRIPTION_TAG, DESCRIBED_TAG)


def mark_superseded(client: mlflow.MlflowClient, experiment: str, folder: Path) -> None:
    """If `folder` holds the current version of its study, say so on the runs of the others."""
    others = [other for other in folders.versions(folder.parent) if other != folder]
    if not others or folders.current(folder.parent) != folder:
        return
    runs = mlflow.runs(client, [experiment], f"tags.`{FINGERPRINT_TAG}` != ''")
    parents = {run.data.tags.get(STUDY_TAG): run for run in runs}
    for other in others:
        with suppress(InputError):  # A damaged journal is reported when it is itself wanted.
            run = parents.get(folders.header(other)["id"])
            if run and run.data.tags.get(SUPERSEDED_TAG) != str(folders.version_number(folder)):
                _mark(client, run, other)


def _mark(client: mlflow.MlflowClient, run: mlflow.Run, folder: Path) -> None:
    answer = Answer(StudyState.load(folder), folder)
    if answer.successor is None:  # It is running.
        return
    entry = records.parent_entry(answer, folders.version_number(folder), False, run.data.tags)
    tags = {tag: entry.tags[tag] for tag in _CHANGED if tag in entry.tags}
    # Its state is blanked, so that its own mirror writes it anew if it is ever resumed.
    tags |= {NAME_TAG: entry.name, STATE_TAG: ""}
    batch = [mlflow.RunTag(*item) for item in tags.items()]
    client.log_batch(run.info.run_id, tags=batch, synchronous=True)
