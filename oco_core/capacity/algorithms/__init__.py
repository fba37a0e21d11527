"""The algorithms that order capacity, found by their `kind`."""
