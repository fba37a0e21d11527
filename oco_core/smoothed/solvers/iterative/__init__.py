"""The certified solver for coupled coordinates and for quadratic switching."""
