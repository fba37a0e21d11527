"""A rollout's gradient is that of finite differences, or else it is refused."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

from oco_core.constrained import (
    ALGORITHMS,
    ConstraintFunction,
    Constraints,
    LinearModelLoss,
    LogWealthLoss,
    Loss,
    Setting,
    Simplex,
    simulate,
    simulation,
)
from oco_core.errors import SettingError
from oco_core.hyper import build, fill, hypers
from oco_core.predictors import PREDICTORS, History, future
from tests.constrained.convex import Budget, Distance, Norms, SoftWorst
from tests.constrained.problems import needs_simplex, play, random_setting, tensor

ROUNDS = 8
FORMS = {
    "box": {},
    "wide box": {"size": 8, "rows": 4},
    "ball": {"shape": "ball", "curved": True},
    "simplex": {"shape": "simplex", "loss": LogWealthLoss(), "switching_cost": 0.1},
    "limits": {"varying": "limits"},
    "rows": {"varying": "rows", "loss": SoftWorst()},
    "rows on a ball": {"varying": "rows", "shape": "ball"},
    "kinked loss": {"loss": Distance()},
    "table": {"loss": LinearModelLoss("huber", l1=0.1, l2=0.1)},
    "function": {},
    "varying function": {},
    "none": {},
}
PROJECTING = {"ogd", "optimistic", "ftrl", "ader", "clipped-queue", "predictive-queue", "recoo"}


def problem(form):
    rng = np.random.default_rng(0)
    setting = random_setting(rng, **{"size": 3, "rows": 2, "horizon": ROUNDS} | FORMS[form])
    changes = {
        "function": {"constraints": Norms()},
        "varying function": {"constraints": Budget(), "expected": [0.4]},
        "none": {"constraints": None},
    }
    setting = replace(setting, **changes.get(form, {}))
    noise = tensor(rng.normal(size=(2, 2, ROUNDS, len(setting.default_observation))))
    noise[..., setting.cost_size :] *= 0.03
    noise[..., : setting.cost_size] *= 0.3 if form == "simplex" else 2
    return setting, *(setting.default_observation + noise)


def assert_right(outcome, inputs):
    """Compare the derivative in each input, along a random direction, with central differences."""
    leaves = {name: value.clone().requires_grad_() for name, value in inputs.items()}
    gradients = torch.autograd.grad(outcome(leaves), list(leaves.values()), materialize_grads=True)
    rng = np.random.default_rng(1)
    for (name, value), gradient in zip(inputs.items(), gradients, strict=True):
        nudge = 1e-6 * value.abs().mean() * tensor(rng.normal(size=value.shape))
        up, down = (outcome(inputs | {name: value + sign * nudge}) for sign in (1, -1))
        expected, found = float(up - down) / 2, float((gradient * nudge).sum())
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-11), name
    return dict(zip(inputs, gradients, strict=True))


def score(rollout):
    tally = rollout.tally
    return (tally.cost + 0.7 * tally.violation + 0.2 * tally.signed.sum(-1)).sum()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ALGORITHMS)
def test_the_gradient_in_hints_signal_and_hyperparameters_is_right_or_refused(
    kind, form, monkeypatch
):
    monkeypatch.setattr(simulation, "CHUNK_ROUNDS", 5)
    setting, signal, hints = problem(form)
    if needs_simplex(kind) and form == "none":
        setting = Setting(domain=Simplex.of(3), horizon=ROUNDS, gradient_bound=3.0)
    try:
        values = fill(ALGORITHMS[kind], setting)
        ALGORITHMS[kind](**values).check(setting)
    except SettingError:
        return  # The algorithm does not take this form at all.
    real = {
        k: tensor(v or 0.2) for k, v in values.items() if isinstance(v, float) and k != "explore"
    }

    def outcome(given):
        return score(play(setting, kind, **given))

    inputs = real | {"signal": signal, "hints": hints}
    by_bundle = kind in PROJECTING and "function" in form
    if by_bundle or kind == "ons" or (kind == "adagrad" and form != "none"):
        with pytest.raises(SettingError, match="cannot be differentiated"):
            assert_right(outcome, inputs)
    else:
        gradients = assert_right(outcome, inputs)
        assert gradients["hints"].any() == (ALGORITHMS[kind].hinted and form != "kinked loss")


@pytest.mark.parametrize("kind", ["ogd", "predictive-queue"])
def test_each_lane_has_the_gradient_of_its_own_step_and_of_the_defaults_that_follow_it(kind):
    setting, signal, hints = problem("box")
    start = tensor([0.01, -0.02, 0]).expand(3, 2, -1)

    def outcome(given):
        return score(play(setting, kind, signal, hints, **given))

    assert assert_right(outcome, {"step": tensor([0.05, 0.3, 0.7]), "start": start})["step"].all()


@pytest.mark.parametrize("kind", PREDICTORS)
def test_the_gradient_through_a_predictor_is_right_or_refused(kind):
    setting, signal, hints = problem("box")
    cls, history = PREDICTORS[kind], History(signal, future(hints), leads=1)
    algorithm, values = build(ALGORITHMS["predictive-queue"], setting), fill(cls, history)
    real = {
        k: tensor(0.8 * values[k] or 0.1) for k, declared in hypers(cls).items() if declared.real
    }
    inputs = {"signal": signal, "hints": hints, **real}

    def outcome(given):
        own = cls(**values | {key: given[key] for key in real})
        return score(
            simulate(setting, algorithm, own, given["signal"], None, future(given["hints"]))
        )

    if getattr(cls, "differentiable", False):
        assert_right(outcome, inputs)
    else:
        with pytest.raises(SettingError, match="has no gradient"):
            assert_right(outcome, inputs)


@pytest.mark.parametrize("name", ["weight", "radius"])
def test_the_gradient_reaches_a_field_of_ones_own_loss_or_constraint(name):
    @dataclass(frozen=True)
    class Weighted(Loss):
        weight: torch.Tensor

        def value(self, x, observed):
            return self.weight * (x - observed).square().sum()

    class Within(ConstraintFunction):
        def __init__(self, radius):
            self.radius = radius

        def value(self, x):
            return x.norm() - self.radius

    setting, signal, _ = problem("none")
    fields = {"weight": tensor(0.7), "radius": tensor(0.1)}

    def outcome(given):
        weight, radius = (fields | given).values()
        own = replace(setting, loss=Weighted(weight), constraints=Within(radius))
        return score(play(own, "yu-neely-wei", signal, step=0.1, penalty=1.0))

    assert assert_right(outcome, {name: fields[name]})[name]


def test_forward_mode_is_refused_since_it_would_miss_the_decisions():
    setting, signal, hints = problem("none")
    with forward_ad.dual_level(), pytest.raises(SettingError, match="no forward-mode"):
        play(setting, "ogd", forward_ad.make_dual(signal, hints))


def test_a_form_whose_gradient_could_be_wrong_is_refused():
    class Own(ALGORITHMS["ogd"]):
        def decide(self, setting, state, hint):
            return state.action, state

    class OwnPredictor(PREDICTORS["supplied"]):
        def forecast(self, state, leads, outside=None):
            return outside

    @dataclass(frozen=True)
    class OwnGradient(Distance):
        def gradient(self, x, observed):
            return (x - observed).sign()

    (setting, signal, hints), step = problem("box"), tensor(0.1).requires_grad_()
    rows, simplex = setting.constraints, problem("simplex")
    optimistic, live = build(ALGORITHMS["optimistic"], setting), future(hints.requires_grad_())
    rollouts = {
        "Own,": lambda: simulate(
            setting, Own(step=0.1), PREDICTORS["supplied"](), signal, None, live
        ),
        "OwnPredictor": lambda: simulate(setting, optimistic, OwnPredictor(), signal, None, live),
        "OwnGradient": lambda: play(replace(setting, loss=OwnGradient()), "ogd", signal, step=step),
        "explore": lambda: play(setting, "bandit", signal, explore=step / 10),
        "entropic": lambda: play(
            simplex[0], "clipped-queue", simplex[1], geometry="entropic", step=step
        ),
        "its setting": lambda: play(
            replace(setting, constraints=Constraints(rows.A, rows.b + step)), "ogd", signal
        ),
    }
    for cause, rollout in rollouts.items():
        with pytest.raises(
            SettingError, match=f"cannot be differentiated.*{cause}|{cause}.*cannot be diff"
        ):
            rollout()
        with torch.no_grad():
            assert rollout().tally.cost.isfinite().all()
    with pytest.raises(SettingError, match="no second derivative"):
        torch.autograd.grad(score(play(setting, "ogd", signal, step=step)), step, create_graph=True)


def test_a_rollout_that_needs_no_gradient_records_nothing_and_decides_the_same():
    setting, signal, hints = problem("wide box")
    plain = play(setting, "predictive-queue", signal, hints)
    tracked = play(setting, "predictive-queue", signal, hints.clone().requires_grad_())
    assert plain.algorithm_state.action.is_inference() and tracked.decisions.requires_grad
    assert torch.equal(plain.decisions, tracked.decisions)
