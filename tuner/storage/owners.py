"""Who is running each unfinished trial, and whether they are still alive.

An owner is one call of `optimize`, or one `Study` that is asked by hand. It holds the lock on a
file of its own, which the system frees when its process dies. So there is no heartbeat to miss and
no clock to trust: a trial may take any time, and a dead process is noticed at once.
"""

from __future__ import annotations

import uuid
from contextlib import suppress
from pathlib import Path

from tuner.storage.folders import LOCKS
from tuner.storage.locking import Lock, is_held

_LOOP, _BY_HAND = "loop", "ask"


class Owners:
    """The owners that one storage has made. With no folder, there can be no others."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self.own: dict[str, Lock | None] = {}

    def add(self, owner: str) -> None:
        """Bring an owner to life, until it is removed or this process ends."""
        lock = self.own[owner] = Lock(self._folder / LOCKS / owner) if self._folder else None
        if lock:
            lock.try_acquire()

    def remove(self, owner: str) -> None:
        """End one of our owners, or clear up after a dead one."""
        if lock := self.own.pop(owner, None):
            lock.close()
        if self._folder:
            with suppress(OSError):  # Another process may be looking at it, or have removed it.
                (self._folder / LOCKS / owner).unlink()

    def dead(self, with_trials: set[str]) -> list[str]:
        """The dead among the owners that have trials, and among those that have left a file."""
        if self._folder is None:
            return []
        files = {file.name for file in (self._folder / LOCKS).glob("*-*")}
        others = (with_trials | files) - self.own.keys()
        return [owner for owner in sorted(others) if not is_alive(self._folder, owner)]


def new_owner(by_hand: bool) -> str:
    """A name that no other owner has."""
    return f"{_BY_HAND if by_hand else _LOOP}-{uuid.uuid4().hex[:12]}"


def is_alive(folder: Path, owner: str) -> bool:
    return is_held(folder / LOCKS / owner)


def alive(folder: Path) -> set[str]:
    """The owners whose processes are living."""
    return {file.name for file in (folder / LOCKS).glob("*-*") if is_held(file)}


def is_by_hand(owner: str | None) -> bool:
    """Whether an owner's trials came from `ask`, and so may never be told."""
    return owner is not None and owner.startswith(_BY_HAND)
