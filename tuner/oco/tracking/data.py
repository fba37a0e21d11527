"""A tracking study's signals: its trace, its `[forecast]` and its `[noise]`, whichever it has."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oco_core.controller.monitors import CostAlarm, PhaseCheck
from oco_core.noise import Scenarios
from oco_core.predictors import History
from oco_core.screen import Screen
from tuner.errors import InputError
from tuner.oco import traces
from tuner.oco.forecast_sources import LoggedForecasts, OfScenarios
from tuner.oco.noise import Noise, NoiseKeys, build_noise
from tuner.oco.split import Episode, Split, describe_trace
from tuner.oco.tracking.keys import SignalKeys
from tuner.oco.tracking.screening import first_screen, screened, set_aside
from tuner.studyfile.document import StudyFile
from tuner.studyfile.tables import read_table

SERIES_SHOWN = 12
TOO_SHORT_FOR_SEASONS = 20


class Signals:
    """Reads or draws the signals, and screens and splits them.

    Args:
        rows: How many series the problem takes, if it says.
        floor: Whether actions are kept from being negative while the trace is not.

    Attributes:
        history: The tuning data, from which predictors take their defaults.
        trace: The user's trace; None for generated data.
        identity: The data set's "name", "hash" and "rows".
    """

    def __init__(
        self, file: StudyFile, keys: SignalKeys, device: torch.device, rows: int | None, floor: bool
    ) -> None:
        self._keys, self._seed, self._device = keys, file.head.seed, device
        self.noise: Noise | None = None
        self.trace: traces.Trace | None = None
        self._rows, self._floor = rows, floor
        self._screens: dict[int, Screen] = {}
        self.identity: dict[str, Any] = {}
        self.notes: list[str] = []
        self._recorded: Tensor | None = None
        self._logged: LoggedForecasts | None = None
        self._tuning_rounds: int | None = None
        trace = None
        if (source := keys.source(file.folder)) is not None:
            trace = self._read(file, source)
        else:
            file.refuse("forecast", because="without a trace")
        if "noise" in file.content:
            if self._recorded is not None and keys.screen:
                self._recorded = self._screened(Episode(self._recorded[None]), 1).signal[0]
            seen = self._drawn(self._read_noise(file).tuning(self._seed))
            if file.table("noise")["kind"] == "fitted":
                trace = None  # The model stands in for the trace, and fresh scenarios judge.
        elif self._recorded is not None:
            seen = self._as_recorded(self._recorded)
        else:
            raise InputError(
                f'{file.where("problem")} has no signal to follow. Give trace = "load.csv", or '
                "add a [noise] table to generate one."
            )
        self.split = Split(
            seen,
            trace=trace,
            held_out=keys.held_out,
            warm_up=self._warm_up,
            folds=keys.folds,
            fresh=self._fresh if self.noise else None,
            screen=(lambda episode: episode) if self.noise else self._screened,
        )
        self.set_aside = set_aside(self.trace, self.served) if self.trace else ""
        self.notes += filter(None, [self.set_aside])

    @cached_property
    def served(self) -> Episode:
        """What a controller has seen when it goes live: the user's trace, not a stand-in for it."""
        return (
            self._screened(self._drawn_served().select(slice(1)))
            if self.noise
            else self.split.whole
        )

    @property
    def study_marks(self) -> dict[str, Any]:
        """What tells the study from one of the same tables that believes every reading."""
        if self.trace is None:
            return {}
        shown = (self.served if self.noise else self.split.tuning).shown[0]
        count = int(shown.isnan().sum() - np.isnan(self.trace.values[: len(shown)]).sum())
        return {"readings set aside": count} if count else {}

    def safeguards(self, held_out: Tensor | None) -> dict[str, Any]:
        """The screen and the monitors of a controller that has been through `served`."""
        signal, history = self.served.shown[0], self.history
        return {
            "screen": self._screens.get(len(signal)),
            "alarm": None if held_out is None else CostAlarm.of(held_out, history.short_season),
            "phase": PhaseCheck.of(signal, history.season, history.short_season),
        }

    def _screened(self, episode: Episode, season: int | None = None) -> Episode:
        if not self._keys.screen:
            return episode
        opening = episode.signal[0, : self._tuning_rounds]
        floor = self._floor and self.trace is not None
        screen = first_screen(opening, season or self.history.short_season, floor=floor)
        episode, self._screens[episode.rounds] = screened(episode, screen)
        return episode

    def _drawn_served(self) -> Episode:
        if self._recorded is None or self.noise is None or self.noise.base_is_truth:
            return self.split.whole
        if self._logged:
            return self._as_recorded(self._recorded)
        errors = self.noise.model.draw(self._recorded, 1, self._seed)
        return self._drawn(errors.about(self._recorded))

    def _warm_up(self, tuning: Episode) -> int:
        """Find the seasons, and give a warm-up that is the same for every setting."""
        if self.noise and self.noise.base_is_truth:
            tuning = tuning.select(0)  # Copies of one trace would pass for more evidence.
        self._tuning_rounds = tuning.rounds
        shown = tuning.signal if self.noise else self._screened(tuning, 1).shown
        self.history = History(shown, tuning.outside)
        if self._keys.warm_up is not None:
            return self._keys.warm_up
        season = max(self.history.seasons) if tuning.rounds > TOO_SHORT_FOR_SEASONS else 1
        return min(max(2 * season if season > 1 else 0, tuning.rounds // 10), tuning.rounds // 3)

    def for_training(self) -> Episode:
        """Scenarios from the noise model that are neither the tuning nor the held-out ones."""
        assert self.noise
        return self._drawn(self.noise.training(self._seed))

    def _fresh(self) -> Episode:
        assert self.noise
        return self._drawn(self.noise.held_out(self._seed))

    def _read(self, file: StudyFile, source: Any) -> traces.Trace:
        self.trace = trace = traces.read_trace(source, self._keys, outliers=not self._keys.screen)
        self._recorded = torch.from_numpy(trace.values)
        self.identity = describe_trace(source, trace)
        self.notes += trace.notes
        if isinstance(source, Path):
            _check_series(source, self._keys, self._rows, trace.columns)
        if "forecast" in file.content:
            stated = read_table(traces.ForecastKeys, file.table("forecast"), file.where("forecast"))
            forecasts = traces.read_forecasts(stated, trace, source, self._keys, file.folder)
            self.identity["forecasts"] = forecasts.digest
            self.notes += forecasts.notes
            self._logged = LoggedForecasts(forecasts)
        return trace

    def _read_noise(self, file: StudyFile) -> Noise:
        where = file.where("noise")
        self.noise = build_noise(
            read_table(NoiseKeys, file.table("noise"), where),
            where,
            trace=self._recorded,
            forecasts=self._logged,
            forecast_leads=self._logged.forecasts.leads if self._logged else 0,
            dimensions=self._rows,
        )
        self.notes += self.noise.notes
        return self.noise

    def _as_recorded(self, recorded: Tensor) -> Episode:
        outside = self._logged and OfScenarios(replace(self._logged, device=self._device), None)
        return Episode(recorded[None].to(self._device), outside)

    def _drawn(self, scenarios: Scenarios) -> Episode:
        scenarios = scenarios.to(self._device)
        return Episode(scenarios.signal, scenarios.outside)


def _check_series(path: Path, keys: SignalKeys, rows: int | None, columns: tuple[str, ...]) -> None:
    """Several series are followed together only if the user asked for them."""
    from tuner.oco.traces.table import quoted

    if len(columns) > 1 and keys.column is None and keys.series is None:
        if rows == len(columns):
            return
        remedy = (
            "Name the one to follow with --column, or with `column` in [problem], which also "
            "takes a list."
        )
        if rows == 1:
            remedy = "Name the load with `column` in [problem], or tune every series with --each."
        elif rows:
            remedy = f"K has {rows} rows. Give it one for each series, or list {rows} in `column`."
        names = quoted(columns, SERIES_SHOWN)
        raise InputError(f"{path} has {len(columns)} series of numbers: {names}. {remedy}")
