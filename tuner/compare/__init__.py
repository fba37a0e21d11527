"""Fair leaderboards: each contender tuned on the same budget, and judged on the same fresh data."""

from tuner.compare.comparison import Comparison
from tuner.compare.running import compare

__all__ = ["Comparison", "compare"]
