"""Studies of the smoothed family: following a signal with switching costs."""
