"""A tuned controller, run live a round at a time and saved as JSON."""

from oco_core.controller.live import Controller

__all__ = ["Controller"]
