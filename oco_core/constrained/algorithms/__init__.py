"""Algorithms for long-term constraints. A class added to this package is found by its `kind`."""
