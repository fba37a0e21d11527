"""The exact solver, by hold bands."""
