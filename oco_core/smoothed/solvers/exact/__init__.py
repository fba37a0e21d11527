"""Exact solvers for one coordinate."""
