"""Tuning a controller for every series of a file."""

from tuner.fleet.results import Fleet
from tuner.fleet.running import run_each

__all__ = ["Fleet", "run_each"]
