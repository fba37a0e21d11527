"""Whether a study is one that the store already holds, and if not, what has changed."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

from filelock import FileLock

from tuner.errors import InputError
from tuner.notes import counted, say
from tuner.space import Space
from tuner.storage import folders
from tuner.storage.inheritance import differs_in_space_alone, inherited
from tuner.storage.journal import Record, unwritable
from tuner.storage.state import StudyState

Edited = Literal["continue", "afresh"]
MAX_CHANGES_SHOWN = 6


def find_or_create(
    store: folders.Store,
    header: Record,
    space: Space,
    edited: Edited | None,
    prior: Callable[[], list[Record]],
) -> Path:
    """The folder of the study that `header` describes: the one to resume, or else a new one."""
    if edited not in (None, *get_args(Edited)):
        raise InputError(f'edited = {edited!r}. Write "continue" or "afresh".')
    home = folders.home(store, header["name"])
    if folder := _matching_version(home, header, edited):
        return folder
    header = {**header, "prior": prior()}
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "lock"):
            # Another process may have made it meanwhile.
            folder = _matching_version(home, header, edited)
            return folder or _new_version(home, header, space, edited)
    except OSError as error:
        raise unwritable(home, error) from None


def _matching_version(study_home: Path, header: Record, edited: Edited | None) -> Path | None:
    """The version to resume, or None if a new one must be made."""
    newest_first = reversed(folders.versions(study_home))
    same = [folder for folder in newest_first if folder.name.endswith(header["fingerprint"])]
    if not same or header["code"] is None:
        return next(iter(same), None)
    states = {folder: StudyState.load(folder) for folder in same}
    for folder, state in states.items():
        if unedited(state.code, header["code"]):
            return folder
    finished = states[same[0]].finished
    results = sum(trial.state != "failed" for trial in finished)
    if edited == "continue" or not (edited or finished):
        return same[0]
    # The failures of an objective since mended would use up the budget and mislead the sampler.
    if edited == "afresh" or not results:
        return None
    raise _edit_refused(header["name"], results)


def _new_version(study_home: Path, header: Record, space: Space, edited: Edited | None) -> Path:
    """Make a version, with the earlier ones' trials if only the space has changed."""
    name = header["name"]
    earlier = sorted(folders.versions(study_home), key=folders.last_written)[::-1]
    if not earlier:
        return folders.create(study_home, header)
    last = folders.header(earlier[0])["identity"]
    header["changes"] = changes(last, header["identity"]) or "the objective was edited"
    related = _same_but_for_the_space(earlier, header)
    code = header["code"]
    sources = [pair for pair in related if code and unedited(pair[1].code, code)]
    is_edit = bool(code) and not sources
    sources = sources or [pair for pair in related if pair[1].code == related[0][1].code]
    kept = [] if is_edit and edited == "afresh" else inherited(sources, space)
    if kept and is_edit and edited is None:
        raise _edit_refused(name, len(kept))
    if kept:
        header["code"] = code or sources[0][1].code
        say(
            f"Study {name!r} has a new space: {header['changes']}. It keeps the "
            f"{counted(len(kept), 'earlier trial')} within it, which count in the budget."
        )
    else:
        added = related and space.parameters.keys() - last["space"].keys()
        say(
            f"Study {name!r} starts anew, and keeps its earlier trials apart: {header['changes']}."
            + (" To keep them, give a new parameter the default that they had." if added else "")
        )
    return folders.create(study_home, header, *kept)


def _same_but_for_the_space(versions: list[Path], header: Record) -> list[tuple[Path, StudyState]]:
    related = []
    for folder in versions:
        with suppress(InputError):  # A damaged version is refused only if it is the one wanted.
            if differs_in_space_alone(folders.header(folder)["identity"], header["identity"]):
                related.append((folder, StudyState.load(folder)))
    return related


def _edit_refused(name: str, results: int) -> InputError:
    """An edit to the objective may or may not change its results, and only the user knows."""
    return InputError(
        f"The objective of study {name!r} has been edited since its {results} results were "
        "recorded: its code, a constant that it reads, or an argument bound to it. "
        'If they still hold, continue: pass --edited continue, or edited="continue" '
        "in Python. If not, start afresh, which keeps them apart: --edited afresh, or "
        'edited="afresh".'
    )


def unedited(stored: str | None, code: str) -> bool:
    """Whether a code hash agrees with what a journal has of it, which may be its first part."""
    return stored in (None, code, code.partition("-")[0])


def changes(old: Any, new: Any) -> str:
    """What differs between two identities, in words."""
    # The study file's tables are kept under "problem", and are named as the file has them.
    found = [text.removeprefix("problem.") for text in _differences(old, new, "")]
    more = len(found) - MAX_CHANGES_SHOWN
    return "; ".join(found[:MAX_CHANGES_SHOWN]) + (f"; and {more} more" if more > 0 else "")


def _differences(old: Any, new: Any, place: str) -> Iterator[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            inner = f"{place}.{key}" if place else key
            if key not in old or key not in new:
                yield f"{inner} was {'added' if key in new else 'removed'}"
            else:
                yield from _differences(old[key], new[key], inner)
    elif folders.digest(old) != folders.digest(new):
        yield f"{place} was {_brief(old)} and is now {_brief(new)}"


def _brief(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else text[:57] + "..."
