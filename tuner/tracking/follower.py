"""The mirror's process: a thread for each study, which follows its journal."""

from __future__ import annotations

import math
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tuner.notes import redact
from tuner.processes import Channel
from tuner.tracking import client as mlflow
from tuner.tracking import databases
from tuner.tracking.destination import database_file, is_database
from tuner.tracking.following import Receipt
from tuner.tracking.mirror import Mirror

POLL_SECONDS = 0.02
RETRY_SECONDS = (0.2, 0.5, 1.0, 2.0, 5.0)
LAST_TRIES = 3
# How long a finished study waits for a server: a while, and a share of that again for each run
# written meanwhile. So a healthy server always gets everything, and a slow one cannot stall.
PATIENCE_SECONDS = (8.0, 60.0)
PATIENCE_PER_RUN = 0.04
SCHEMA_SECONDS = 120.0


class Follower(threading.Thread):
    """Keeps one study mirrored, through any failure, until told that the study is closed."""

    def __init__(self, folder: Path, uri: str, live: bool) -> None:
        super().__init__(daemon=True)
        self._folder = folder
        self._uri = uri
        self._receipt = Receipt()
        self._closed = threading.Event()
        self._given_up = False
        self._connecting = True
        if not live:
            self._closed.set()

    def run(self) -> None:
        mirror, failures, last_tries = None, 0, LAST_TRIES
        while last_tries and not self._given_up:
            live = not self._closed.is_set()
            try:
                mirror = mirror or self._attach()
                if self._catch_up(mirror, live) and not live:
                    return
                failures, pause = 0, POLL_SECONDS
            except Exception as error:
                # A request that failed may still have been carried out, so take stock afresh.
                mirror = None
                self._receipt.problem = _cause(error, self._uri)
                last_tries -= not live
                pause = RETRY_SECONDS[min(failures, len(RETRY_SECONDS) - 1)]
                failures += 1
            self._closed.wait(pause)

    def finish(self, patience: float) -> Receipt:
        """Wait for the last of the journal to be mirrored, or for as long as is reasonable."""
        self._closed.set()
        began = called = time.monotonic()
        before = self._receipt.written
        if database_file(self._uri) is not None:
            patience = math.inf  # SQLite gives up by itself.
        while self.is_alive():
            self.join(POLL_SECONDS)
            allowed = patience * (1 + PATIENCE_PER_RUN * (self._receipt.written - before))
            if self._connecting and is_database(self._uri) and self._receipt.problem is None:
                began = min(time.monotonic(), called + SCHEMA_SECONDS)  # It is making tables.
            if time.monotonic() - began > allowed:
                self._given_up = True
                return Receipt(self._receipt.written, self._receipt.problem or "it is too slow")
        return self._receipt

    def _attach(self) -> Mirror:
        client = mlflow.connect(self._uri)
        self._connecting = False
        return Mirror(client, self._uri, self._folder, self._receipt.notes)

    def _catch_up(self, mirror: Mirror, live: bool) -> bool:
        for _ in mirror.catch_up(live):
            self._receipt.written += 1
            if self._given_up or live == self._closed.is_set():
                return False
        self._receipt.problem = None
        return True


def _cause(error: Exception, uri: str) -> str:
    """The root of an error in a line. The layers above it repeat the address at length."""
    root: BaseException = error
    while (inner := root.__cause__ or root.__context__) is not None:
        root = inner
    return redact(" ".join(f"{type(root).__name__}: {root}".split()), uri)[:300]


def serve(owner: Channel) -> None:
    """Take orders until the pipe is closed."""
    databases.write_quickly()
    # If loading MLflow was slow, then this machine is busy and a server is not to blame.
    loading = time.time() - psutil.Process().create_time()
    patience = min(max(3 * loading, PATIENCE_SECONDS[0]), PATIENCE_SECONDS[1])
    followers: dict[Path, Follower] = {}
    with suppress(EOFError):
        while True:
            match owner.receive():
                case ("follow", folder, uri, live, current):
                    os.chdir(current)  # MLflow looks at it, and an earlier study's may be gone.
                    followers[folder] = Follower(folder, uri, live)
                    followers[folder].start()
                case ("finish", folder, patient):
                    receipt = followers.pop(folder).finish(math.inf if patient else patience)
                    databases.let_go()
                    owner.send((folder, receipt))
