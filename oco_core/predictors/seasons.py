"""Find the lengths of the seasons in a trace.

A season of m rounds puts lines in the spectrum at the multiples of 1 / m. Each line is measured
against the spectrum around it, so trends, drifts and coloured noise, which make no lines, are not
taken for seasons. The strongest season is removed and the search repeated, which finds a week
behind a day. Whole-number lengths are then settled, and ranked, by how well they fit.
"""

import math
from collections.abc import Iterable
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

MOST_VALUES = 2**19  # Only this many of the latest values are read: a year of minutes.
MOST_SEASONS = 3
FEWEST_CYCLES = 2.5
HARMONICS = 24
OVERSAMPLING = 8
CHARGE = 2.5  # for each number fitted, in variances of the noise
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
    error = cache(lambda season: _fit(whitened, season)[1])
    none = error(1)
    found = [season for season in _search(whitened) if error(season) < none]
    if not found:
        return (1,)

    def shortest_of_the_best(seasons: Iterable[int]) -> int:
        seasons = list(seasons)
        least = min(map(error, seasons))
        return min(
            season for season in seasons if error(season) <= least + 0.003 * abs(none - least)
        )

    best = shortest_of_the_best(length for season in found for length in _divisors(season))
    # A jagged profile spreads over so many lines that the spectrum may show only a part of it.
    multiples = range(best, min(12 * best, int(whitened.shape[1] / FEWEST_CYCLES)) + 1, best)
    longer = [season for season in multiples if error(season) < 0.85 * error(best) - 1e-3 * none]
    best = shortest_of_the_best(longer) if longer else best

    others = {season for season in found if not _related(season, best)}
    if parts := _divisors(best)[1:]:
        others.add(shortest_of_the_best(parts))
    useful = [season for season in others if none - error(season) > 0.4 * (none - error(best))]
    ranked = (best, *sorted(useful, key=error))[:MOST_SEASONS]
    return ranked if error(best) < 0.8 * none else (*ranked, 1)


def _search(series: Array) -> list[int]:
    """Take out the strongest season, again and again, while one stands out."""
    found: list[int] = []
    rest = series
    while len(found) < MOST_SEASONS and np.nanvar(rest) > 1e-3 * np.nanvar(series):
        season = _strongest(rest)
        if season is None:
            break
        found.append(season)
        rest = (
            rest - np.tile(_fit(rest, season)[0], -(-rest.shape[1] // season))[:, : rest.shape[1]]
        )
    return found


def _divisors(season: int) -> list[int]:
    """The season and its larger divisors, longest first."""
    return [season // k for k in range(1, HARMONICS + 1) if season % k == 0 and season > k]


def _related(one: int, other: int) -> bool:
    """Whether one is nearly a multiple of the other, and so an echo of it."""
    ratio = max(one, other) / min(one, other)
    return abs(ratio - round(ratio)) < 0.1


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
    errors = {length: _fit(series, length)[1] for length in (*usual, *near) if 2 * length <= rounds}
    least = min(errors.values())
    # What chance can add to the true length's error, and what a season that varies can.
    slack = 12 * least / np.isfinite(series).sum() + 0.005 * (np.nanvar(series) - least)
    return min(errors, key=lambda length: errors[length] - max(0.0, slack) * (length in usual))


def _fit(series: Array, season: int) -> tuple[Array, float]:
    """The profile (channels, season), with as many harmonics as pay their way, and its error.

    The error is the mean square left over, plus a charge for each harmonic (Mallows' Cp).
    """
    padded = np.pad(series, ((0, 0), (0, -series.shape[1] % season)), constant_values=np.nan)
    cycles = padded.reshape(len(series), -1, season)
    counts = np.isfinite(cycles).sum(1)
    means = np.nansum(cycles, 1) / np.maximum(counts, 1)
    within = np.nansum((cycles - means[:, None]) ** 2)
    charge = 2 * CHARGE * len(series) * within / max(1, counts.sum() - (counts > 0).sum())
    lines = np.fft.rfft(means)
    savings = 2 * counts.mean() / season * (np.abs(lines) ** 2).sum(0)
    harmonics = int((savings - charge).cumsum().argmax())
    profile = np.fft.irfft(lines[:, : harmonics + 1], season)
    left = within + (counts * (means - profile) ** 2).sum()
    return profile, float((left + charge * harmonics) / counts.sum())
