"""Find the lengths of the seasons in a trace.

A season of m rounds puts lines in the spectrum at the multiples of 1 / m. Each line is measured
against the spectrum around it, so trends, drifts and coloured noise, which make no lines, are not
taken for seasons. The strongest season is removed and the search repeated, which finds a week
behind a day. Whole-number lengths are then settled by leave-one-season-out error.
"""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

MOST_VALUES = 2**19  # Only this many of the latest values are read: a year of minutes.
MOST_SEASONS = 3
FEWEST_CYCLES = 2.5
HARMONICS = 24
OVERSAMPLING = 8
# Lengths that clocks and calendars give. A weak season cannot be told from its neighbours, and
# then one of these is the better guess.
DAYS = (24, 48, 96, 144, 288, 720, 1440, 2880, 8640, 86400)
CALENDAR = (7, 12, 52, 60, 365, 3600, 8760, 17520, *DAYS, *(7 * day for day in DAYS))


def find_seasons(series: Array) -> tuple[int, ...]:
    """The seasons of `series` (channels, T), which may hold NaN, best first.

    The last is 1, for no season, unless a season clearly does better than none.
    """
    whitened = _whiten(series)
    if whitened is None:
        return (1,)
    found: set[int] = set()
    rest = whitened
    while len(found) < MOST_SEASONS and (season := _strongest(rest)) and season not in found:
        found |= _with_divisor(whitened, season)
        rest = rest - _phase_means(rest, season)[0]
        if np.nanvar(rest) < 1e-3 * np.nanvar(whitened):
            break
    ranked = sorted(found, key=lambda season: _error(whitened, season))[:MOST_SEASONS]
    clear = ranked and _error(whitened, ranked[0]) < 0.8 * _error(whitened, 1)
    return tuple(ranked) if clear else (*ranked, 1)


def _whiten(series: Array) -> Array | None:
    """Clip spikes, and remove the trend and the dependence on the round before."""
    series = series[:, -MOST_VALUES:]
    series = series[np.isfinite(series).sum(1) >= 10]
    channels = []
    for values in series[: max(1, MOST_VALUES // max(1, series.shape[1]))]:
        seen = np.flatnonzero(np.isfinite(values))
        known = _clip_spikes(values[seen] - np.median(values[seen]))
        size = np.abs(known).max()
        if size <= 1e-13 * np.abs(values[seen]).max():
            continue
        known = known / size
        known -= np.polynomial.Polynomial.fit(seen, known, 1)(seen)
        # Bridging gaps keeps lone values usable; the gaps themselves are blanked again below.
        bridged = np.interp(np.arange(len(values)), seen, known)
        memory = max(0.0, bridged[1:] @ bridged[:-1] / (bridged @ bridged + 1e-300))
        changes = _clip_spikes((bridged[1:] - memory * bridged[:-1])[seen[1:] - 1])
        if changes.std() > 1e-9:
            channel = np.full(len(values), np.nan)
            channel[seen[1:]] = (changes - changes.mean()) / changes.std()
            channels.append(channel)
    return np.stack(channels) if channels else None


def _clip_spikes(values: Array) -> Array:
    low, high = np.quantile(values, [0.05, 0.95])
    width = high - low
    if width <= 1e-9 * np.ptp(values):  # Nothing but spikes: they are the signal.
        return values
    clipped: Array = values.clip(low - width, high + width)
    return clipped


def _strongest(series: Array) -> int | None:
    """The season whose lines stand out most, if they stand out more than chance allows."""
    rounds = series.shape[1]
    lengths = np.arange(2, int(rounds / FEWEST_CYCLES) + 1)
    lines = _line_strengths(np.nan_to_num(series))
    total, score = np.zeros(len(lengths)), np.zeros(len(lengths))
    for harmonic in range(1, HARMONICS + 1):
        long_enough = slice(2 * harmonic - 2, None)
        places = np.rint(2 * (len(lines) - 1) * harmonic / lengths[long_enough]).astype(int)
        total[long_enough] += lines[places]
        # Under noise the strengths are exponential with mean one. This is the log of the
        # likelihood ratio for a greater mean, less a charge for each line claimed.
        mean = np.maximum(total[long_enough] / harmonic, 1.0)
        evidence = harmonic * (mean - 1.5 - np.log(mean))
        score[long_enough] = np.maximum(score[long_enough], evidence)
    if score.max() < 8 + math.log(rounds):
        return None
    return _settle(series, int(lengths[score.argmax()]))


def _line_strengths(series: Array) -> Array:
    """The periodogram over its own local level, at frequencies from 0 to 1/2."""
    rounds = series.shape[1]
    size = 2 ** math.ceil(math.log2(min(OVERSAMPLING * rounds, 4 * MOST_VALUES)))
    power = (np.abs(np.fft.rfft(series, size)) ** 2).mean(0)
    per_cycle = size / rounds
    edges = [0]
    while edges[-1] < len(power):
        edges.append(edges[-1] + max(round(4 * per_cycle), edges[-1] // 8))
    bands = [slice(low, high) for low, high in pairwise(edges)]
    # Overlapping medians: wide enough that a line and its skirts cannot raise their own level.
    levels = [
        np.median(power[bands[max(0, k - 2)].start : bands[min(k + 2, len(bands) - 1)].stop])
        for k in range(len(bands))
    ]
    centres = [(band.start + band.stop) / 2 for band in bands]
    level = np.interp(np.arange(len(power)), centres, levels) / math.log(2)
    # Noise that is nearly white by now has no deep valleys: what rises from one is leakage.
    strengths: Array = power / np.maximum(level, min(0.5 * np.median(power), power.mean()) + 1e-300)
    return strengths


def _settle(series: Array, rough: int) -> int:
    """The best whole length near `rough`, which the spectrum gives only to within a blur."""
    rounds = series.shape[1]
    blur = max(1.0, 0.25 * rough**2 / rounds)
    near = range(max(2, rough - min(3, int(blur))), rough + min(3, int(blur)) + 1)
    usual = [length for length in CALENDAR if abs(length - rough) <= blur]
    # Lengths that fit equally well differ in their error by about this share, through chance.
    luck = 4 * math.sqrt(rough) / np.isfinite(series).sum() * math.sqrt(len(series))
    return min(
        (length for length in (*usual, *near) if 2 * length <= rounds),
        key=lambda length: _error(series, length) * (1 - 1.5 * luck * (length in usual)),
    )


def _with_divisor(series: Array, season: int) -> set[int]:
    """`season`, and the divisor that holds most of it; only that one, if it holds it all."""
    divisors = [season // k for k in range(2, HARMONICS + 1) if season % k == 0 and season > k]
    errors = {length: _error(series, length) for length in divisors}
    if not errors:
        return {season}
    best = min(errors, key=errors.__getitem__)
    whole, none = _error(series, season), _error(series, 1)
    if errors[best] > none - 0.3 * abs(none - whole):
        return {season}
    if errors[best] <= whole + 1e-3 * none:
        return _with_divisor(series, best)
    return {season, best}


def _phase_means(series: Array, season: int) -> tuple[Array, Array]:
    """For each entry, the mean and the number of the values present at its phase."""
    channels, rounds = series.shape
    padded = np.pad(series, ((0, 0), (0, -rounds % season)), constant_values=np.nan)
    cycles = padded.reshape(channels, -1, season)
    counts = np.isfinite(cycles).sum(1).astype(float)
    means = np.nansum(cycles, 1) / np.maximum(counts, 1)
    return np.tile(means, cycles.shape[1])[:, :rounds], np.tile(counts, cycles.shape[1])[:, :rounds]


def _error(series: Array, season: int) -> float:
    """The mean squared error of foretelling each value by the others at its phase."""
    means, counts = _phase_means(series, season)
    errors = np.where(counts > 1, (series - means) * counts / np.maximum(counts - 1, 1), series)
    return float(np.nanmean(errors**2))
