"""Running a recurrence over many rounds in few sequential calls, by multiple shooting.

A call costs about the same for one lane as for a hundred. So the rounds are cut into stretches that
run in parallel, each from a guessed start. A stretch whose start was wrong is run again, but only
until it rejoins its earlier path, which controllers soon do. The result equals that of the plain
loop up to rounding, and at worst takes as many calls.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from oco_core.gradients import wants_gradient
from oco_core.smoothed.gradients import chained, change

Step = Callable[[Tensor, Tensor], Tensor]

CALL_SIZE = 4096  # Processing this many numbers costs about as much as a call's overhead.
_USUAL_RERUN = 32  # The typical number of steps before a rerun rejoins its earlier path.
_SHORTEST = 8
_REJOINED = 1e-13


def run_in_parallel(
    step: Step,
    inputs: Tensor,
    start: Tensor,
    width: float = CALL_SIZE,
    precision: float = 0.0,
    parameters: tuple[Any, ...] = (),
) -> Tensor:
    """Apply `step` along `inputs` (lanes, rounds, ...) from `start` (lanes, d).

    `step(input, state)` gives actions (lanes, keep, d), the last of which is the next state, and
    `width` lanes cost it as much as its fixed overhead. The result is (lanes, rounds, keep, d).

    A step that is not exact gives its `precision`, as a share of the range of its actions. The
    result has a gradient if `inputs`, `start` or any of the `parameters` that `step` uses does.
    """
    with torch.inference_mode():  # This lowers the overhead of the many small operations.
        actions = _in_stretches(step, inputs, start, width, precision)
    actions = actions.clone()
    if not wants_gradient(inputs, start, *parameters):
        return actions
    # Linearise all the steps at once, about the states that are now known.
    states = torch.cat([start.detach()[:, None], actions[:, :-1, -1]], 1).flatten(0, 1)
    again = step(inputs.flatten(0, 1), states.requires_grad_())
    rows = [torch.autograd.grad(x.sum(), states, retain_graph=True)[0] for x in again.flatten(1).T]
    responses = torch.stack(rows, 1).view(*actions.shape, -1)
    return actions + chained(responses, change(again).view_as(actions), change(start))


def _in_stretches(
    step: Step, inputs: Tensor, start: Tensor, width: float, precision: float
) -> Tensor:
    lanes, rounds = inputs.shape[:2]
    # This length minimises (length + rerun) calls times the cost of each, width + their lanes.
    length = max(math.ceil(math.sqrt(rounds * _USUAL_RERUN * lanes / width)), _SHORTEST)
    stretches = -(-rounds // length)
    if stretches < 4:
        return _loop(step, inputs, start)
    length = -(-rounds // stretches)
    padded = torch.arange(stretches * length, device=inputs.device).clamp_(max=rounds - 1)
    inputs = inputs[:, padded].reshape(lanes * stretches, length, *inputs.shape[2:])
    entries = start.repeat_interleave(stretches, 0)
    actions = _loop(step, inputs, entries)
    slack = actions.new_zeros(len(actions))
    if precision:
        slack = precision * (actions.amax((1, 2)) - actions.amin((1, 2))).amax(1)
    for _ in range(stretches - 1):
        exits = actions[:, -1, -1].view(lanes, stretches, -1)
        corrected = torch.cat([start[:, None], exits[:, :-1]], 1).flatten(0, 1)
        wrong = _differ(corrected, entries, slack).nonzero()[:, 0]
        if not len(wrong):
            break
        entries[wrong] = corrected[wrong]
        _rerun(step, inputs, actions, wrong, corrected[wrong], slack)
    return actions.view(lanes, -1, *actions.shape[2:])[:, :rounds]


def _loop(step: Step, inputs: Tensor, state: Tensor) -> Tensor:
    actions = []
    for given in inputs.unbind(1):
        actions.append(step(given, state))
        state = actions[-1][:, -1]
    return torch.stack(actions, 1)


def _rerun(
    step: Step, inputs: Tensor, actions: Tensor, wrong: Tensor, state: Tensor, slack: Tensor
) -> None:
    for t in range(inputs.shape[1]):
        fresh = step(inputs[wrong, t], state)
        astray = _differ(fresh[:, -1], actions[wrong, t, -1], slack[wrong])
        actions[wrong, t] = fresh
        wrong, state = wrong[astray], fresh[astray, -1]
        if not len(wrong):
            return


def _differ(first: Tensor, second: Tensor, slack: Tensor) -> Tensor:
    return (first - second).abs().amax(-1) > _REJOINED * first.abs().amax(-1) + slack
