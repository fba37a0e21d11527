"""Child processes that never outlive their parent, nor leave children of their own."""

from tuner.processes.child import Channel, Child, Guarded, collect_seldom, kill_descendants

__all__ = ["Channel", "Child", "Guarded", "collect_seldom", "kill_descendants"]
