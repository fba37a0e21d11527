"""Child processes that never outlive their parent, nor leave children of their own."""

from tuner.processes.child import Child, Guarded, channel

__all__ = ["Child", "Guarded", "channel"]
