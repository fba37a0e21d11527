from hyperopt import hp
from hyperopt.pyll import scope

import tuner


def test_an_expression_that_raises_fails_one_trial_and_not_the_study():
    space = {"inverse": 1 / scope.int(hp.quniform("n", 0, 3, 1))}
    study = tuner.minimize(lambda p: p["inverse"], space, trials=4, store=None, progress=False)
    (failed,) = [trial for trial in study.trials if trial.state == "failed"]
    assert "ZeroDivisionError" in failed.error
    assert study.best.params == {"n": 3}
