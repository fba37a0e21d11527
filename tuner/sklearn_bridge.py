"""Our search as a scikit-learn estimator. It needs the `sklearn` extra.

scikit-learn's own base class does the fitting, scoring and refitting, so `SearchCV` follows the
conventions of `RandomizedSearchCV`. Only the choice of candidates is ours.
"""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import check_random_state

from tuner.execution.options import MAX_TRIALS, check_whole
from tuner.samplers import Sampler
from tuner.space import Choice, Constraints, as_space
from tuner.study import Study

Fit = dict[str, Any]
"""scikit-learn's record of one candidate on one split: its scores, its times and any error."""


class SearchCV(BaseSearchCV):
    """Searches an estimator's parameters by cross-validation, learning from each result.

    Args:
        space: A dict from parameter names, such as "svc__C", to `Real`, `Int` or `Choice`
            parameters, lists of options, or SciPy's uniform and log-uniform distributions.
        trials: How many candidates to try.
        constraints, sampler: As for `Study`.
        store: A folder in which each `fit` is kept as a new study, and mirrored to MLflow.
        scoring: With several scorers, the search follows the one that `refit` names, or else the
            first.
        n_jobs: The splits of a candidate are fitted side by side. Jobs beyond that fit several
            candidates at once, which changes the search.

    The other arguments, and the attributes after `fit`, are those of `RandomizedSearchCV`.
    """

    def __init__(
        self,
        estimator: Any,
        space: Any,
        trials: int = 30,
        *,
        constraints: Constraints = None,
        sampler: str | Sampler = "gp",
        store: str | os.PathLike[str] | None = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: bool | str | Callable[..., int] = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = 0,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        super().__init__(
            estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.space = space
        self.trials = trials
        self.constraints = constraints
        self.sampler = sampler
        self.store = store
        self.random_state = random_state

    def _run_search(self, evaluate_candidates: Callable[..., dict[str, Any]]) -> None:
        budget = check_whole("trials", self.trials, 1, MAX_TRIALS)
        splits, cv = self.n_splits_, _SameSplits(self._checked_cv_orig)
        at_once = max(1, effective_n_jobs(self.n_jobs) // max(splits, 1))
        candidates: list[dict[str, Any]] = []
        fits: list[Fit | None] = []
        results = failure = None
        with self._study() as study:
            while batch := study.ask_many(min(at_once, budget - len(candidates))):
                candidates += [dict(trial.params) for trial in batch]
                try:
                    results = evaluate_candidates(candidates[-len(batch) :], cv=cv)
                    fits += results["fits"][-len(batch) * splits :]
                except ValueError as error:
                    # scikit-learn gives up if all of one call's fits fail, but others may not.
                    if self.error_score == "raise" or "fits failed" not in str(error):
                        raise
                    failure = error
                    fits += [None] * (len(batch) * splits)
                for trial in batch:
                    own = fits[trial.number * splits :][:splits]
                    study.tell(trial, self._mean_score(own))
        if results is None:
            raise ValueError(f"Every candidate failed. The last:\n{failure}")
        if failure:
            counts = f"{fits.count(None) // splits} of {len(candidates)}"
            said = str(failure).rpartition("-" * 80)[2]
            warnings.warn(f"{counts} candidates failed. The last:{said}", FitFailedWarning, 2)
        failed = self._failed_fit(results.pop("fits")[0])
        results.update(super()._format_results(candidates, splits, [f or failed for f in fits]))

    def _format_results(self, candidates: Any, splits: int, fits: Any, more: Any = None) -> Any:
        """Hand the fits to `_run_search`, which fills this dict in once the search is over."""
        return {"fits": fits}

    def _study(self) -> Study:
        space, seed = self.space, self.random_state
        if isinstance(space, Mapping):
            listed = (name for name in space if isinstance(space[name], _LISTS))
            space = {**space, **{name: Choice(space[name]) for name in listed}}
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        space = as_space(space, self.constraints)
        return Study(space, store=self.store, seed=seed, direction="maximize", sampler=self.sampler)

    def _mean_score(self, fits: list[Fit | None]) -> float:
        """A candidate's score, or NaN if any of its fits failed, whatever `error_score` is."""
        scores = []
        for fit in fits:
            score = math.nan if fit is None or fit["fit_error"] else fit["test_scores"]
            if isinstance(score, Mapping):
                score = score[self.refit if self.refit in list(score) else next(iter(score))]
            scores.append(float(score))
        return sum(scores) / len(scores)

    def _failed_fit(self, like: Fit) -> Fit:
        scores: Any = self.error_score
        if isinstance(like["test_scores"], Mapping):
            scores = dict.fromkeys(like["test_scores"], self.error_score)
        failed = {"test_scores": scores, "train_scores": scores, "fit_time": 0.0, "score_time": 0.0}
        return {key: failed.get(key, value) for key, value in like.items()}


_LISTS = (list, tuple, range, np.ndarray)


class _SameSplits:
    """Gives every candidate the same splits, even if the splitter shuffles without a seed."""

    def __init__(self, cv: Any) -> None:
        self._cv = cv
        self._splits: list[Any] = []

    def split(self, *data: Any, **metadata: Any) -> list[Any]:
        self._splits = self._splits or list(self._cv.split(*data, **metadata))
        return self._splits
