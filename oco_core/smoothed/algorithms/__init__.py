"""The smoothed algorithms. Any class here that states a `kind` can be named in a study file."""
