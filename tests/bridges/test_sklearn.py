import pickle

import joblib
import numpy as np
import pytest
import scipy.stats
import sklearn
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

import tuner

X, Y = load_diabetes(return_X_y=True)
ALPHA = {"alpha": tuner.Real(1e-4, 100, log=True)}


def assert_as_a_grid_search(search, *data, **params):
    """scikit-learn, given the same candidates, reports the same."""
    shared = search.get_params(deep=False).keys() & GridSearchCV(None, {}).get_params().keys()
    ours = search.fit(*data, **params).cv_results_
    grid = [{name: [value] for name, value in each.items()} for each in ours["params"]]
    oracle = GridSearchCV(param_grid=grid, **{name: getattr(search, name) for name in shared})
    theirs = oracle.fit(*data, **params).cv_results_
    assert ours.keys() == theirs.keys()
    for key in (key for key in ours if not key.endswith("_time")):
        np.testing.assert_array_equal(ours[key], theirs[key], key)
    assert getattr(search, "best_params_", None) == getattr(oracle, "best_params_", None)


def test_it_finds_what_a_fine_grid_finds_and_survives_clone_and_pickle():
    search = clone(tuner.SearchCV(Ridge(), ALPHA, trials=12, cv=3)).fit(X, Y)
    grid = GridSearchCV(Ridge(), {"alpha": np.logspace(-4, 2, 60)}, cv=3).fit(X, Y)
    assert search.best_score_ == pytest.approx(grid.best_score_, abs=1e-4)
    assert len(search.cv_results_["params"]) == 12
    expected = Ridge(**search.best_params_).fit(X, Y).predict(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), expected)


def test_no_candidate_breaks_a_constraint():
    space = {"alpha": [1, 2, 3], "max_iter": [2, 3]}
    search = clone(tuner.SearchCV(Ridge(), space, constraints="alpha < max_iter", cv=2)).fit(X, Y)
    tried = sorted(tuple(params.values()) for params in search.cv_results_["params"])
    assert tried == [(1, 2), (1, 3), (2, 3)]


def test_a_pipeline_with_lists_distributions_conditions_and_whole_steps():
    space = {
        "scale": ["passthrough", StandardScaler()],
        "svc__C": scipy.stats.loguniform(1e-2, 1e2),
        "svc__kernel": np.array(["rbf", "poly"]),
        "svc__degree": tuner.Int(2, 4, when={"svc__kernel": "poly"}),
    }
    pipeline = Pipeline([("scale", StandardScaler()), ("svc", SVC())])
    search = tuner.SearchCV(pipeline, space, 8, cv=3, return_train_score=True)
    assert_as_a_grid_search(search, *load_iris(return_X_y=True))
    assert search.cv_results_["param_svc__degree"].mask.any()
    assert not hasattr(space["scale"][1], "mean_")


@pytest.mark.filterwarnings("ignore:The scoring")
@pytest.mark.parametrize("refit", ["neg_max_error", False])
def test_several_scorers_groups_and_weights(refit):
    options = {"scoring": ["r2", "neg_max_error"], "refit": refit, "cv": GroupKFold(3)}
    params = {"groups": np.arange(len(Y)) % 7, "sample_weight": 1.0 + np.arange(len(Y)) % 3}
    several = tuner.SearchCV(Ridge(), ALPHA, 7, **options)
    assert_as_a_grid_search(several, X, Y, **params)
    one = clone(several).set_params(scoring=refit or "r2", refit=True).fit(X, Y, **params)
    assert several.cv_results_["params"] == one.cv_results_["params"]


def test_metadata_is_routed():
    with sklearn.config_context(enable_metadata_routing=True):
        ridge = Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        params = {"groups": np.arange(len(Y)) % 7, "sample_weight": 1.0 + np.arange(len(Y)) % 3}
        assert_as_a_grid_search(tuner.SearchCV(ridge, ALPHA, 4, cv=GroupKFold(3)), X, Y, **params)


@pytest.mark.filterwarnings("ignore:One or more of the")
@pytest.mark.parametrize("error_score", [np.nan, -7.0])
@pytest.mark.parametrize("scoring", [None, ["r2", "neg_max_error"]])
def test_candidates_that_fail_get_the_error_score(error_score, scoring):
    space = {"alpha": tuner.Choice([-2.0, -1.0, 0.1, 1.0], default=-1.0)}
    search = tuner.SearchCV(Ridge(), space, cv=2, error_score=error_score, scoring=scoring)
    with pytest.warns(FitFailedWarning) as caught:
        assert_as_a_grid_search(search.set_params(refit="r2" if scoring else True), X, Y)
    assert any("2 of 4 candidates failed" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ({"alpha": [-1.0, 1.0]}, {"error_score": "raise"}, "'alpha' parameter of Ridge"),
        ({"alpha": [-1.0, -2.0]}, {}, "(?s)Every candidate failed.*'alpha' parameter"),
        ({"alhpa": [1.0, 2.0]}, {}, "Invalid parameter 'alhpa'"),
        (ALPHA, {"trials": 0}, "trials = 0"),
    ],
)
def test_what_cannot_work_is_refused(space, options, message):
    with pytest.raises(ValueError, match=message):
        tuner.SearchCV(Ridge(), space, **options).fit(X, Y)


def test_a_splitter_without_a_seed_gives_every_candidate_the_same_splits():
    search = tuner.SearchCV(Ridge(), {"max_iter": [10, 20, 30]}, cv=KFold(3, shuffle=True))
    assert len(set(search.fit(X, Y).cv_results_["split0_test_score"])) == 1


def test_more_jobs_than_splits_and_nesting(tmp_path):
    with joblib.parallel_config("threading"):
        assert_as_a_grid_search(tuner.SearchCV(Ridge(), ALPHA, 7, cv=2, n_jobs=4), X, Y)
    search = tuner.SearchCV(Ridge(), ALPHA, 5, cv=2, store=tmp_path)
    scores = cross_val_score(search, X, Y, cv=KFold(2))
    train, test = next(KFold(2).split(X))
    assert scores[0] == search.fit(X[train], Y[train]).score(X[test], Y[test])
    assert len(list(tmp_path.rglob("journal.jsonl"))) == 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("estimator", "name"), [(Ridge(), "alpha"), (LogisticRegression(), "C")])
def test_it_passes_the_estimator_checks_that_a_grid_search_passes(estimator, name):
    def passed(search):
        results = check_estimator(search, on_fail=None)
        return {result["check_name"] for result in results if result["status"] == "passed"}

    options = {"cv": 2, "error_score": "raise"}
    ours = passed(tuner.SearchCV(estimator, {name: tuner.Real(0.1, 1)}, 2, **options))
    assert passed(GridSearchCV(estimator, {name: [0.1, 1]}, **options)) - ours == set()
    assert len(ours) > 40
