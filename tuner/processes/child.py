"""Guarded processes, and the two ends of a pipe to one."""

from __future__ import annotations

import gc
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

# The child imports one module of ours. Unlike multiprocessing, it never runs the user's script.
_START = """
import json, sys
sys.path[:] = json.loads(sys.argv.pop())
from tuner.processes.child import to_owner
owner = to_owner()
import {0}
{0}.serve(owner)
"""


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


class Guarded:
    """A program that ends when this process does, along with everything that it started."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        """`options` are those of `subprocess.Popen`."""
        guard = [sys.executable, "-P", str(Path(__file__).with_name("guard.py")), str(os.getpid())]
        # In a session of its own, as Ctrl-C is for the owner alone to act on.
        self.process = subprocess.Popen([*guard, *command], start_new_session=True, **options)

    def kill(self) -> None:
        """End it now. Any thread may call this."""
        while self.process.poll() is None:
            kill_descendants(self.process.pid)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(0.1)


class Child(Guarded, Channel):
    """A process that runs `serve(channel)` of one of our modules."""

    def __init__(self, module: str, env: Mapping[str, str], quiet: bool = False) -> None:
        path = json.dumps([str(Path(entry).absolute()) for entry in sys.path])
        Guarded.__init__(
            self,
            [sys.executable, "-P", "-c", _START.format(module), path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else None,
            env=env,
        )
        assert self.process.stdin and self.process.stdout
        Channel.__init__(self, self.process.stdout, self.process.stdin)

    def hang_up(self) -> None:
        """Tell the child that nothing more is coming."""
        with suppress(OSError):
            self._outgoing.close()

    def end(self, grace: float = 0.0) -> int:
        """Give the child `grace` seconds to exit by itself, end it, and return its exit code."""
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(grace)
        finally:
            self.kill()
            self.hang_up()
            self._incoming.close()
        return self.process.returncode


def kill_descendants(pid: int) -> None:
    import psutil

    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()


def collect_seldom() -> None:
    """For a process of our own: a tenth of importing PyTorch is the search for garbage."""
    gc.set_threshold(20_000, 20, 100)


def to_owner() -> Channel:
    """The child's end. From now on it reads nothing else, and prints to standard error."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return Channel(incoming, outgoing)
