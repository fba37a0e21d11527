"""Runs a command, and ends all that it started once it, or the process that wanted it, is gone.

    python guard.py OWNER_PID COMMAND...

A process of its own, because a trial stuck in compiled code can watch for nothing, and an
owner that is killed can tidy up nothing.
"""

import ctypes
import subprocess
import sys
from contextlib import suppress

WATCH_SECONDS = 0.05
PR_SET_CHILD_SUBREAPER = 36


def main(owner_id: int, command: list[str]) -> int:
    if sys.platform == "linux":
        # Orphans, daemons among them, become this process's children and so can be found.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(command)
    import psutil  # Only now, so that the command need not wait for it.

    with suppress(psutil.NoSuchProcess):
        owner = psutil.Process(owner_id)
        while child.poll() is None and owner.is_running() and owner.status() != "zombie":
            with suppress(subprocess.TimeoutExpired):
                child.wait(WATCH_SECONDS)
    code = child.poll() or 0
    while left := psutil.Process().children(recursive=True):
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(left, WATCH_SECONDS)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
