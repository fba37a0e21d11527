"""Capacity management as a study: its keys, its scores and its verdict."""
