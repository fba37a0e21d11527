"""A tracking study's signals, divided into what tuning sees and what judges it."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from oco_core.errors import SettingError
from oco_core.predictors import History, Outside
from tuner.errors import InputError
from tuner.oco.traces import ForecastKeys
from tuner.oco.tracking.episode import Episode
from tuner.oco.tracking.keys import CostKeys, TrackingKeys
from tuner.studyfile.document import StudyFile
from tuner.studyfile.tables import read_table

if TYPE_CHECKING:
    from tuner.oco.noise import Noise
    from tuner.oco.traces import Forecasts, Trace

MIN_TUNING, MIN_HELD_OUT = 20, 10
"""The fewest scored readings from which anything can be learned, or judged."""


@dataclass(eq=False)
class Data:
    """Where signals come from.

    Attributes:
        draw: Gives signals (S, T, n) and their outside forecasts, if any: those to tune on, or
            with True those to judge on.
        trace: The user's trace, whose later rounds judge. Without one, fresh scenarios do.
        supplied: Whether outside forecasts are what the predictor should work on.
        identity: The data set's "name", "hash" and "rows".
    """

    keys: TrackingKeys
    draw: Callable[[bool], tuple[Tensor, Outside | None]]
    trace: Trace | None = None
    noise: Noise | None = None
    supplied: bool = False
    identity: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def _seen(self) -> Episode:
        return episode(self.keys, *self.draw(False))

    @cached_property
    def split(self) -> int:
        """How many rounds tuning sees."""
        return tuning_rounds(self._seen.rounds, self.keys) if self.trace else self._seen.rounds

    @cached_property
    def history(self) -> History:
        return History(self._seen.signal[:, : self.split], self._seen.outside)

    @cached_property
    def warm_up(self) -> int:
        """The same for every setting, so that all are scored on the same rounds."""
        if self.keys.warm_up is None:
            seasons = max(self.history.seasons) if self.split > MIN_TUNING else 1
            return min(max(2 * seasons if seasons > 1 else 0, self.split // 10), self.split // 3)
        if self.keys.warm_up >= self._seen.rounds:
            raise SettingError(
                f"warm_up = {self.keys.warm_up} leaves none of the {self._seen.rounds} rounds to "
                "score. Lower it."
            )
        return self.keys.warm_up

    @cached_property
    def whole(self) -> Episode:
        return replace(self._seen, first=self.warm_up)

    @cached_property
    def tuning(self) -> Episode:
        return replace(self.whole, signal=self.whole.signal[:, : self.split])

    @cached_property
    def held_out(self) -> Episode:
        """Run from round one, as a controller in service would have been, and scored late."""
        fresh = episode(self.keys, *self.draw(True))
        return replace(fresh, first=self.split if self.trace else self.warm_up)

    def check_tunable(self, where: str) -> None:
        if not self.trace and self.split > self.warm_up:
            return
        present = ~self._seen.signal[0].isnan().all(-1)
        tuning = int(present[self.warm_up : self.split].sum())
        held_out = int(present[self.split :].sum())
        if tuning < MIN_TUNING or held_out < MIN_HELD_OUT:
            raise InputError(
                f"{where}: the trace is too short to split. Its {len(present)} rounds leave "
                f"{tuning} readings to tune on, after a warm-up of {self.warm_up}, and {held_out} "
                f"to judge on; at least {MIN_TUNING} and {MIN_HELD_OUT} are needed. Give a longer "
                "trace, or change held_out or warm_up. `tuner simulate` takes any length."
            )


def read_data(file: StudyFile, keys: TrackingKeys, device: torch.device) -> Data:
    """From the trace, `[forecast]` and `[noise]`, whichever the study has."""
    if keys.trace is None:
        file.refuse("forecast", because="without a trace")
        if "noise" not in file.content:
            raise InputError(
                f'{file.where("problem")} has no signal to follow. Give trace = "load.csv", or '
                "add a [noise] table to generate one."
            )
        return _generated(file, Data(keys, partial(_recorded, torch.empty(0), None)), device)
    from tuner.oco.traces import read_forecasts, read_trace

    source = keys.trace
    if isinstance(source, str | os.PathLike):
        source = file.folder / Path(source).expanduser()
    trace = read_trace(source, keys)
    _check_columns(file, keys, trace)
    name = source.name if isinstance(source, Path) else "trace"
    identity = {"name": name, "hash": trace.digest, "rows": len(trace.values)}
    notes, logged = list(trace.notes), None
    if "forecast" in file.content:
        stated = read_table(ForecastKeys, file.table("forecast"), file.where("forecast"))
        forecasts = read_forecasts(stated, trace, source, keys, file.folder)
        logged = partial(_window, forecasts, device)
        identity["forecasts"] = forecasts.digest
        notes += forecasts.notes
    signal = torch.from_numpy(trace.values).to(device)
    draw = partial(_recorded, signal[None], logged)
    data = Data(keys, draw, trace, supplied=bool(logged), identity=identity, notes=notes)
    return _generated(file, data, device, signal, logged) if "noise" in file.content else data


def tuning_rounds(rounds: int, keys: TrackingKeys) -> int:
    return max(rounds - round(rounds * keys.held_out), 1)


def episode(keys: CostKeys, signal: Tensor, outside: Outside | None = None) -> Episode:
    """Signals (S, T, n) with the action that the study puts before them."""
    problem = keys.problem()
    if keys.initial is None:
        first = (~signal.isnan()).to(torch.int8).argmax(1, keepdim=True)
        observed = signal.gather(1, first)[:, 0].nan_to_num()
        _check_size(keys, signal.shape[-1])
        start = problem.default_start(observed)
    else:
        size = len(keys.K[0]) if keys.K else signal.shape[-1]
        start = signal.new_tensor(keys.initial)
        start = (start if start.dim() else start.expand(size)).expand(len(signal), -1)
    problem.check_data(signal, start)
    return Episode(problem, signal, start, outside)


def _generated(
    file: StudyFile,
    data: Data,
    device: torch.device,
    signal: Tensor | None = None,
    logged: Outside | None = None,
) -> Data:
    from tuner.oco.noise import read_noise

    keys = data.keys
    if signal is None:
        noise = read_noise(file, None, 0, None, len(keys.K) if keys.K else None, device)
    else:
        tuning = tuning_rounds(len(signal), keys)
        noise = read_noise(file, signal, tuning, logged, signal.shape[-1], device)
    draw = partial(_drawn, noise, file.head.seed)
    notes = [*data.notes, *noise.notes]
    return replace(data, draw=draw, noise=noise, supplied=noise.supplies, notes=notes)


def _check_columns(file: StudyFile, keys: TrackingKeys, trace: Trace) -> None:
    """Several series are followed together only if the user asked for them."""
    chosen = keys.column is not None or keys.K is not None or keys.series is not None
    if len(trace.columns) > 1 and not chosen and isinstance(keys.trace, str | os.PathLike):
        raise InputError(
            f"{keys.trace} has {len(trace.columns)} series of numbers: "
            f"{', '.join(map(repr, trace.columns[:12]))}{', ...' * (len(trace.columns) > 12)}. "
            "Name the one to follow with --column, or `column` in [problem], which takes a list."
        )


def _check_size(keys: CostKeys, entries: int) -> None:
    if keys.K and len(keys.K) != entries:
        raise SettingError(
            f"K has {len(keys.K)} rows, but the signal has {entries} columns. Give a row for each."
        )
    size = len(keys.K[0]) if keys.K else entries
    for name, bound in (("lower", keys.lower), ("upper", keys.upper)):
        if isinstance(bound, list) and len(bound) != size:
            raise SettingError(
                f"{name} has {len(bound)} entries, but the action has {size}. Give one number, or "
                "one for each coordinate."
            )


def _recorded(signal: Tensor, logged: Outside | None, fresh: bool) -> tuple[Tensor, Outside | None]:
    return signal, logged


def _drawn(noise: Noise, seed: int, fresh: bool) -> tuple[Tensor, Outside | None]:
    # Odd and even, so that no study is judged on what any seed tunes on.
    return noise.draw(2 * seed + fresh, noise.fresh_scenarios if fresh else noise.scenarios)


def _window(forecasts: Forecasts, device: torch.device, start: int, stop: int, leads: int) -> Tensor:
    return torch.from_numpy(forecasts.window(start, stop, leads)).to(device)[None]
