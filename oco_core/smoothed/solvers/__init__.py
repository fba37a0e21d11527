"""Window solvers: exact where coordinates are separate, certified elsewhere."""
