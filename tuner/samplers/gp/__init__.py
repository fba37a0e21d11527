"""The default sampler: a Gaussian process and log expected improvement."""

from tuner.samplers.gp.sampler import GPSampler

__all__ = ["GPSampler"]
