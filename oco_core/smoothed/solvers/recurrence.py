"""Run a step that depends on its own last result over many rounds, in few sequential calls.

A call costs much the same for one lane as for a hundred. So the rounds are cut into stretches
that run side by side, each from a guessed start. A stretch whose start turns out wrong is run
again, but only until it rejoins its earlier path, which controllers soon do. The result is that
of the plain loop to within rounding, and at worst takes as many calls.
"""

from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[[Tensor, Tensor], Tensor]

_SHORTEST_STRETCH = 32
_REJOINED = 1e-13


def recur(step: Step, inputs: Tensor, start: Tensor, width: int) -> Tensor:
    """Apply `step` along `inputs` (lanes, rounds, ...) from `start` (lanes, d), `width` at once.

    `step(input, state)` gives actions (lanes, keep, d), the last of which is the next state, and
    must accept an input of NaN. The result is (lanes, rounds, keep, d).
    """
    lanes, rounds = inputs.shape[:2]
    stretches = min(width // lanes, rounds // _SHORTEST_STRETCH)
    if stretches < 4:
        return _loop(step, inputs, start)
    length = -(-rounds // stretches)
    padding = inputs.new_full((lanes, stretches * length - rounds, *inputs.shape[2:]), torch.nan)
    inputs = torch.cat([inputs, padding], 1).view(lanes * stretches, length, *inputs.shape[2:])
    entries = start.repeat_interleave(stretches, 0)
    actions = _loop(step, inputs, entries)
    for _ in range(stretches - 1):
        exits = actions[:, -1, -1].view(lanes, stretches, -1)
        corrected = torch.cat([start[:, None], exits[:, :-1]], 1).flatten(0, 1)
        wrong = _apart(corrected, entries).nonzero()[:, 0]
        if not len(wrong):
            break
        entries[wrong] = corrected[wrong]
        _rerun(step, inputs, actions, wrong, corrected[wrong])
    return actions.view(lanes, -1, *actions.shape[2:])[:, :rounds]


def _loop(step: Step, inputs: Tensor, state: Tensor) -> Tensor:
    actions = []
    for given in inputs.unbind(1):
        actions.append(step(given, state))
        state = actions[-1][:, -1]
    return torch.stack(actions, 1)


def _rerun(step: Step, inputs: Tensor, actions: Tensor, wrong: Tensor, state: Tensor) -> None:
    for t in range(inputs.shape[1]):
        fresh = step(inputs[wrong, t], state)
        astray = _apart(fresh[:, -1], actions[wrong, t, -1])
        actions[wrong, t] = fresh
        wrong, state = wrong[astray], fresh[astray, -1]
        if not len(wrong):
            return


def _apart(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).abs().amax(-1) > _REJOINED * first.abs().amax(-1)
