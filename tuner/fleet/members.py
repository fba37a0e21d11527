"""From a study of a file with many series to a study of each."""

from tuner.errors import InputError
from tuner.notes import say
from tuner.oco.families import problem_class
from tuner.oco.problems import blaming
from tuner.oco.traces.reader import read_each
from tuner.oco.tracking.keys import SignalKeys
from tuner.studyfile.document import StudyFile
from tuner.studyfile.tables import read_table


def members(file: StudyFile) -> dict[str, StudyFile]:
    """A study for each series, by the series' name. The file is read only once."""
    file.refuse("sweep", "forecast", because="with --each")
    table, where = file.table("problem"), file.where("problem")
    if table.get("trace") is None or not issubclass(cls := problem_class(file), SignalKeys):
        raise InputError(f"{file.place}: --each needs a tracking or capacity study with a trace.")
    for key in table.keys() & {"incumbent", "current_column"}:
        raise InputError(
            f"{where} {key} has no use with --each, as it belongs to one series. Remove it."
        )
    table.pop("kind", None)
    keys = read_table(cls, table, where)
    with blaming(where):
        traces, notes = read_each(keys.source(file.folder), keys)
    for note in notes:
        say(note)
    shared = file.with_values(dict.fromkeys(["workers", "problem.column", "problem.series"]))
    return {
        name: shared.with_values({"name": f"{file.name}.{name}", "problem.trace": trace})
        for name, trace in traces.items()
    }
