"""The two ends of a pipe to a guarded Python process."""

from __future__ import annotations

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

# The child imports one module of ours. Unlike multiprocessing, it never runs the user's script.
_START = "import json, sys; sys.path[:] = json.loads(sys.argv.pop()); import {0}; {0}.serve()"


class Channel:
    """Messages in both directions. `receive` raises EOFError once the other side is gone."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    def send(self, message: Any) -> None:
        # If the other side is gone, the next `receive` says so.
        with suppress(OSError, ValueError):
            pickle.dump(message, self._outgoing)
            self._outgoing.flush()

    def receive(self) -> Any:
        try:
            return pickle.load(self._incoming)
        except (pickle.UnpicklingError, ValueError) as error:
            raise EOFError from error


class Child(Channel):
    """A process that runs `serve()` of a module."""

    def __init__(self, module: str, env: Mapping[str, str], quiet: bool = False) -> None:
        guard = [sys.executable, "-P", str(Path(__file__).with_name("guard.py")), str(os.getpid())]
        path = json.dumps([str(Path(entry).absolute()) for entry in sys.path])
        self._guard = subprocess.Popen(
            [*guard, sys.executable, "-P", "-c", _START.format(module), path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else None,
            env=env,
            start_new_session=True,  # Ctrl-C is for the owner alone to act on.
        )
        assert self._guard.stdin and self._guard.stdout
        super().__init__(self._guard.stdout, self._guard.stdin)

    def hang_up(self) -> None:
        """Tell the child that nothing more is coming."""
        with suppress(OSError):
            self._outgoing.close()

    def kill(self) -> None:
        """End the child and all that it started. Any thread may call this."""
        import psutil

        while self._guard.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for process in psutil.Process(self._guard.pid).children(recursive=True):
                    process.kill()
            with suppress(subprocess.TimeoutExpired):
                self._guard.wait(0.1)

    def end(self, grace: float = 0.0) -> int:
        """Give the child `grace` seconds to exit by itself, end it, and return its exit code."""
        try:
            with suppress(subprocess.TimeoutExpired):
                self._guard.wait(grace)
        finally:
            self.kill()
            self.hang_up()
            self._incoming.close()
        return self._guard.returncode


def channel() -> Channel:
    """The child's end. From now on it reads nothing else, and prints to standard error."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return Channel(incoming, outgoing)
