"""Counting the causes of failed trials."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tuner.notes import counted
from tuner.report.canvas import shortened
from tuner.report.tables import TextTable
from tuner.trial import Trial

MAX_CAUSES = 50
_NUMBER = re.compile(
    r"""
    (?P<code>
        \b(?:https?|status|code|errno|error|signal|exit(?:ed)?)\b[\s:=(\[]*-?\d+(?![.\d]\d)
      | (?<![\w.])(?<!line\ )[45]\d\d(?![\w]|\.\d|\ ?[kmg]i?b\b|\ ?m?s\b)  # An HTTP status.
    )
  | \b(?:0x[0-9a-f]+|(?=[a-f-]*\d)[0-9a-f][0-9a-f-]{7,})\b(?!\.\d)  # An address, a hash or a UUID.
  | -?\d+(?:\.\d+)?(?:e[-+]?\d+)?
    """,
    re.IGNORECASE | re.VERBOSE,
)


def causes_table(trials: Sequence[Trial]) -> TextTable:
    """Show why trials failed, with the commonest cause first."""
    causes = defaultdict(list)
    for trial in trials:
        if trial.state == "failed":
            causes[_cause(trial)].append(trial)
    groups = sorted(causes.values(), key=len, reverse=True)
    rows = [
        [f"{len(group):,}", str(group[0].number), shortened(group[0].error, 600)]
        for group in groups[:MAX_CAUSES]
    ]
    if rest := groups[MAX_CAUSES:]:
        more = f"{counted(len(rest), 'more cause')}; `tuner list NAME --csv OUT.csv` gives them all"
        rows.append([f"{sum(map(len, rest)):,}", str(min(g[0].number for g in rest)), more])
    note = "Messages that differ only in a quantity count as one cause, and the first is shown."
    return TextTable("Why trials failed", ["trials", "first", "cause"], rows, note, words=(2,))


def _cause(trial: Trial) -> str:
    """A trial's error without its quantities. A status or an error code is part of the cause."""
    own = {str(value) for value in (trial.number, *trial.params.values())}
    return _NUMBER.sub(
        lambda found: found[0] if found["code"] and found[0] not in own else "", trial.error or ""
    )
