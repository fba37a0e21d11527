"""The description of a study's run: its verdict in words, unless somebody has written their own."""

import re
from collections.abc import Mapping

from tuner.answer import Answer
from tuner.findings import told_apart
from tuner.notes import counted
from tuner.storage.folders import digest

DESCRIPTION_TAG = "mlflow.note.content"
DESCRIBED_TAG = "tuner.described"
"""The hash of the description that we last wrote."""
MAX_FRONT = 30


def markdown(answer: Answer) -> str:
    """The answer's sentences, and the Pareto front if there is one."""
    blocks = list(map(_plain, answer.sentences))
    if front := answer.front:
        names = list(answer.goal.objectives)
        rows = [["trial", *map(_plain, names)], ["---"] * (len(names) + 1)]
        rows += [
            [str(trial.number), *(told_apart(answer.goal.measured(trial, name)) for name in names)]
            for trial in front[:MAX_FRONT]
        ]
        blocks.append(f"The Pareto front has {counted(len(front), 'trial')}:")
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return "\n\n".join(blocks)


def tags(wanted: str, present: Mapping[str, str]) -> dict[str, str]:
    """The tags that describe a run which has the tags `present`."""
    description = present.get(DESCRIPTION_TAG)
    if description and digest(description) != present.get(DESCRIBED_TAG):
        return {DESCRIPTION_TAG: description}
    return {DESCRIPTION_TAG: wanted, DESCRIBED_TAG: digest(wanted)}


def _plain(words: str) -> str:
    """Text that MLflow's Markdown will show as it is."""
    return re.sub(r"[&<>\\`*_\[\]|~#]", lambda sign: f"&#{ord(sign[0])};", " ".join(words.split()))
