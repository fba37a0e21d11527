"""How much memory a process has needed."""

from pathlib import Path


def peak_memory() -> int:
    """In bytes, by Linux's own record: `getrusage` would count a spawned process's parent too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
