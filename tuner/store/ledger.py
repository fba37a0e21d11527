"""The right to write to a study: its lock, its open journal and its mirror."""

from __future__ import annotations

import atexit
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tuner.errors import StudyError
from tuner.store import folders
from tuner.store.history import History
from tuner.store.journal import Reader, Record, Writer, encode, unwritable
from tuner.store.locking import locked
from tuner.tracking.destination import Destination
from tuner.tracking.following import following
from tuner.tracking.provenance import versions

_open: dict[Path, Ledger] = {}


class Ledger:
    """Keeps a history, in the journal of `folder` unless that is None.

    The first write opens it, and so does one after `close`, which first takes in what others
    wrote meanwhile.

    Attributes:
        destination: The MLflow that mirrors it while it is open, if any.
        busy: Whether trials are being run, so that no other ledger may take over.
    """

    def __init__(
        self, history: History, folder: Path | None, mirror: bool, summary: Callable[[], Record]
    ) -> None:
        """`summary` gives what the closing record says of the best trial."""
        self.history = history
        self.folder = folder
        self.destination: Destination | None = None
        self.busy = False
        self._mirror = mirror
        self._summary = summary
        self._writer: Writer | None = None
        self._held = ExitStack()
        if folder is not None:
            self._reader = Reader(folder)
            history.catch_up(self._reader)

    @property
    def is_open(self) -> bool:
        return self._writer is not None

    def open(self) -> None:
        """Take the study, or refuse if another process is working on it."""
        if self.folder is None or self.is_open:
            return
        # As when a notebook's cell is run again, with the earlier Study still about.
        if (earlier := _open.get(self.folder)) and not earlier.busy:
            earlier.close()
        with ExitStack() as held:
            held.enter_context(locked(self.folder, self.history.header["name"]))
            self.history.catch_up(self._reader)
            if self._mirror:
                self.destination = Destination.of(folders.store_of(self.folder))
            self._writer = Writer(self._reader)
            held.callback(self._release)
            _open[self.folder] = self
            within = self.destination and self.destination.within
            self.write({"event": "open", "within": within, "versions": versions()})
            if self.destination:
                held.enter_context(following(self.folder, self.destination))
            self._held = held.pop_all()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Open it for a while, and leave it as it was found."""
        was_open = self.is_open
        self.open()
        try:
            yield
        finally:
            if not was_open:
                self.close()

    def write(self, record: Record) -> None:
        """Journal a record, and only then take it in, just as a later reader would."""
        self.open()
        line = encode({"time": time.time(), **record})
        if self._writer is None:
            self.history.apply(json.loads(line))
            return
        try:
            self._writer.append(line)
        except OSError as error:
            raise unwritable(self._reader.path, error, record) from None
        self.history.catch_up(self._reader)

    def close(self) -> None:
        """Wait for the mirror, and let go of the study."""
        if not self.is_open:
            return
        with self._held:
            try:
                self.write({"event": "close", **self._summary()})
            except StudyError:
                return  # No result is in this record, and a full disk has been reported already.

    def _release(self) -> None:
        if self._writer is not None and self.folder is not None:
            self._writer.close()
            _open.pop(self.folder, None)
        self._writer = None


@atexit.register
def _close_all() -> None:
    for ledger in list(_open.values()):
        ledger.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)
