"""Settings as points of a Euclidean space, in which the kernel measures distance."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from tuner.space import Choice, Space
from tuner.space.parameters import Array

_ONE_HOT_WIDTH = 64


class Features:
    """Maps (m, d) codes to (m, D) points.

    A range is one column, centred on zero; where inactive it sits at its usual value. A choice is
    a block in which any two options are one apart, and a choice of numbers also gets a column
    for their rank. Each column belongs to a group, which has one lengthscale. The last group is
    the source of an observation: zero for a full trial of this study.

    Attributes:
        group: (D,) the group of each column.
        usual: (d,) the codes of the defaults.
        has_defaults: Whether the user gave any.
        ranges: The indices of the ranges that vary, which are also the first columns.
        choices: The indices of the choices that vary.
        low, span: The least value and the extent of each column but those of the source.
    """

    def __init__(self, space: Space) -> None:
        parameters = [space.parameters[name] for name in space.names]
        varying = [index for index, p in enumerate(parameters) if p.size != 1]
        self.ranges = [i for i in varying if not isinstance(parameters[i], Choice)]
        self.choices = [i for i in varying if isinstance(parameters[i], Choice)]
        self.usual = np.array([p.encode(p.usual()) for p in parameters])
        self.has_defaults = bool(space.defaults())
        self._tables = [
            (index, table)
            for index, parameter in enumerate(parameters)
            if isinstance(parameter, Choice) and parameter.size > 1
            for table in _tables(parameter)
        ]
        widths = [1] * len(self.ranges) + [table.shape[1] for _, table in self._tables] + [2]
        self.group = np.repeat(np.arange(len(widths)), widths)
        self.groups = len(widths)
        columns = [np.full((2, len(self.ranges)), [[-0.5], [0.5]]), *(t for _, t in self._tables)]
        self.low = np.concatenate([table.min(axis=0) for table in columns])
        self.span = np.concatenate([np.ptp(table, axis=0) for table in columns])

    def __call__(self, codes: Array) -> Array:
        points = np.zeros((len(codes), len(self.group)))
        filled = np.where(np.isnan(codes), self.usual, codes)
        start = len(self.ranges)
        # Observations may lie beyond a range, but not so far as to swamp the distances.
        points[:, :start] = filled[:, self.ranges].clip(-1, 2) - 0.5
        for index, table in self._tables:
            points[:, start : start + table.shape[1]] = table[filled[:, index].astype(int)]
            start += table.shape[1]
        return points

    def in_unit_cube(self, points: Array) -> Array:
        """Points without their source, and with each column scaled to [0, 1]."""
        return np.asarray((points[:, : len(self.low)] - self.low) / self.span)


features_of = lru_cache(maxsize=4)(Features)


def _tables(choice: Choice) -> list[Array]:
    """For each group of a choice, a row for each option."""
    if choice.size <= _ONE_HOT_WIDTH:
        apart = np.eye(choice.size) / np.sqrt(2)
    else:  # Random signs are nearly orthogonal, in far fewer columns.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (choice.size, _ONE_HOT_WIDTH))
        apart = signs / np.sqrt(2 * _ONE_HOT_WIDTH)
    if not choice.ordered:
        return [apart]
    rank = np.argsort(np.argsort(np.array(choice.options, dtype=float)))
    return [(rank / (choice.size - 1) - 0.5)[:, None], apart / 4]
