"""A 95% interval for a mean, also of values that are correlated in time."""

import math

import numpy as np

from tuner.findings import Interval

MIN_DEGREES = 3
BLOCKS = 40


def mean_interval(values: np.ndarray, *, serial: bool) -> Interval:
    """Student's interval; if `serial`, with the long-run variance in place of the variance.

    That is the mean square of the series' lowest B cosine components, which are nearly
    independent, so that Student's t with B degrees of freedom still applies.
    """
    from scipy.special import stdtrit

    count, mean = len(values), float(np.mean(values))
    if count < 2:
        return Interval(mean=mean, low=-math.inf, high=math.inf)
    centred = values - mean
    if serial:
        from scipy.fft import dct

        degrees = _degrees(centred)
        variance = float(np.mean(dct(centred, norm="ortho")[1 : degrees + 1] ** 2))
    else:
        degrees, variance = count - 1, float(centred @ centred) / (count - 1)
    half = float(stdtrit(degrees, 0.975)) * math.sqrt(variance / count)
    return Interval(mean=mean, low=mean - half, high=mean + half)


def _degrees(centred: np.ndarray) -> int:
    """How many cosines to use: only those so slow that the spectrum is still flat there.

    The j-th has frequency πj/T. For an AR(1) series the spectrum halves at about 1 − ρ, and the
    components stop at a third of that. Slow drift can hide under fast noise, so there are also
    fewer the more the means of long blocks are correlated.
    """
    count = len(centred)
    flat = count * (1 - _correlation(centred)) / (3 * math.pi)
    blocks = np.array([block.mean() for block in np.array_split(centred, min(count, BLOCKS))])
    calm = BLOCKS / 2 * (1 - _correlation(blocks)) ** 2
    return min(max(int(min(flat, calm)), MIN_DEGREES), count - 1)


def _correlation(centred: np.ndarray) -> float:
    """At lag one; zero if it is negative."""
    energy = float(centred @ centred)
    return max(float(centred[1:] @ centred[:-1]) / energy, 0.0) if energy else 0.0
