"""A 95% interval for a mean difference, also of costs that are skewed and correlated in time."""

import math

import numpy as np

from tuner.findings import Interval

MIN_DEGREES = 3
BLOCKS = 40
STRETCHES, WILD_STRETCHES = 20, 2.5
STEADY = 0.25
NORMAL_QUANTILE = 1.96


def mean_interval(
    values: np.ndarray, *, serial: bool, earlier: np.ndarray | None = None
) -> Interval:
    """Student's interval, or if `serial` one that suits the rounds of a trace.

    Calm rounds say nothing of the bursts that they lack. So the interval also leaves room for a
    few more of the wildest stretch among the `earlier` values, whose own mean plays no part.
    """
    count, mean = len(values), float(np.mean(values))
    if count < 2:
        return Interval(mean=mean, low=-math.inf, high=math.inf)
    if serial:
        below, above = _serial_margins(values)
    else:
        below = above = _student(count - 1) * float(np.std(values, ddof=1)) / math.sqrt(count)
    if earlier is not None and len(earlier) > (length := max(count // STRETCHES, 1)):
        totals = np.append(0.0, (earlier - earlier.mean()).cumsum())
        shifts = WILD_STRETCHES * (totals[length:] - totals[:-length]) / count
        below, above = max(below, -shifts.min()), max(above, shifts.max())
    return Interval(mean=mean, low=mean - below, high=mean + above)


def is_steady(costs: np.ndarray) -> bool:
    """Whether costs are spread over many rounds, as squared normal errors are, and not a few."""
    return bool(np.abs(costs).sum() ** 2 >= STEADY * len(costs) * (costs @ costs))


def within(interval: Interval, least: float, most: float) -> Interval:
    """An interval cut to the values that are possible."""
    mean = interval.mean
    low, high = max(interval.low, min(least, mean)), min(interval.high, max(most, mean))
    return interval.model_copy(update={"low": low, "high": high})


def _serial_margins(values: np.ndarray) -> tuple[float, float]:
    """How far the interval reaches below the mean, and above it.

    The skewed margins never reach zero if no block shows a loss, even if just one shows a gain.
    So towards zero they are at least Student's, unless the blocks' signed ranks rule it out.
    """
    # Skew hides dependence from a correlation, but not from that of the ranks.
    degrees = min(_degrees(values), _degrees(_ranks(values)))
    blocks = _block_means(values)
    below, above = _skewed_margins(blocks, degrees)
    signed = np.sign(blocks) * _ranks(np.abs(blocks))
    rank_sum, by_chance = signed.sum(), NORMAL_QUANTILE * np.linalg.norm(signed)
    plain = _student(degrees) * float(np.linalg.norm(_slow(blocks, degrees)))
    if blocks.mean() > 0:
        return below if rank_sum > by_chance else max(below, plain), above
    return below, above if rank_sum < -by_chance else max(above, plain)


def _skewed_margins(blocks: np.ndarray, degrees: int) -> tuple[float, float]:
    """The mean is the gain in some blocks less the loss in the others.

    Neither can be negative, and a wild stretch raises its standard error along with it, so each
    gets Student's interval on a log scale. The two are joined by the method of variance estimates
    recovery (MOVER), which tends to the plain interval as their relative errors get small.
    """
    parts = np.stack([blocks, -blocks]).clip(min=0)
    cosines = _slow(parts, degrees)
    means, errors = parts.mean(1), np.linalg.norm(cosines, axis=1)
    correlation = cosines[0] @ cosines[1] / (errors.prod() or 1.0)
    relative = errors / np.where(means > 0, means, 1.0)
    reach = _student(degrees) * relative.clip(max=1.0)  # One block that holds it all gives 1.
    less, more = -means * np.expm1(-reach), means * np.expm1(reach)

    def joined(gain: float, loss: float) -> float:
        return math.sqrt(max(gain**2 + loss**2 - 2 * correlation * gain * loss, 0.0))

    return joined(less[0], more[1]), joined(more[0], less[1])


def _slow(rows: np.ndarray, degrees: int) -> np.ndarray:
    """Each row's slowest cosine components, scaled so that their norm is its mean's error.

    They are nearly independent, so their number gives the degrees of freedom.
    """
    from scipy.fft import dct

    cosines: np.ndarray = dct(rows, norm="ortho")
    return cosines[..., 1 : degrees + 1] / math.sqrt(degrees * rows.shape[-1])


def _ranks(values: np.ndarray) -> np.ndarray:
    """How many values are less than each."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts)[places])


def _student(degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


def _block_means(values: np.ndarray) -> np.ndarray:
    """Blocks are of one length, so a round on the border of two is shared between them."""
    count = len(values)
    borders, length = np.linspace(0, count, min(count, BLOCKS) + 1, retstep=True)
    totals = np.interp(borders, np.arange(count + 1), np.append(0.0, values.cumsum()))
    return np.asarray(np.diff(totals) / length)


def _degrees(values: np.ndarray) -> int:
    """How many cosines to use: only those so slow that the spectrum is still flat there.

    The j-th has frequency πj/T. For an AR(1) series the spectrum halves at about 1 − ρ, and the
    components stop at a third of that. Slow drift can hide under fast noise, so there are also
    fewer the more the means of long blocks are correlated.
    """
    count, centred = len(values), values - values.mean()
    flat = count * (1 - _correlation(centred)) / (3 * math.pi)
    calm = BLOCKS / 2 * (1 - _correlation(_block_means(centred))) ** 2
    return min(max(int(min(flat, calm)), MIN_DEGREES), count - 1)


def _correlation(centred: np.ndarray) -> float:
    """At lag one; zero if it is negative."""
    energy = float(centred @ centred)
    return max(float(centred[1:] @ centred[:-1]) / energy, 0.0) if energy else 0.0
