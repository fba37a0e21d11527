"""What the tests of studies share."""

import subprocess
import sys
import textwrap
import time

import numpy as np
import psutil

import tuner
from tuner.samplers import Proposal, Sampler

SPACE = {"x": tuner.Real(-1, 1), "n": tuner.Int(1, 9)}


class Nearby(Sampler):
    """Proposes near the best so far. Quick, and any slip in the history changes its sequence."""

    def suggest(self, space, goal, trials, count, seed, prior=()):
        known = [trial for trial in (*prior, *trials) if trial.state == "complete"]
        best = min(known, key=goal.rank, default=None)
        rng = np.random.default_rng([seed, len(trials), len(known), count])
        carried = sum(trial.carry["size"] for trial in trials if trial.carry)
        proposals = []
        for _ in range(count):
            x = (best.params["x"] if best else 0.5) + rng.normal() * 0.2 + 1e-3 * carried
            ends = space.parameters["x"].low, space.parameters["x"].high
            params = space.complete({"x": float(np.clip(x, *ends))})
            proposals.append(Proposal(params, "nearby", {"size": rng.uniform()}))
        return proposals


def bowl(params):
    return params["x"] ** 2


def search(objective=bowl, space=SPACE, trials=6, **options):
    options = {"store": None, "sampler": Nearby(), "progress": False, **options}
    return tuner.minimize(objective, space, trials, **options)


def sequence(study):
    return [(trial.number, trial.params, trial.state, trial.value) for trial in study.trials]


def start_script(folder, source, *arguments, **options):
    """Run a script as a user would, with no `__main__` guard."""
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, script, *arguments], cwd=folder, **pipes, **options)


def run_script(folder, source, *arguments, **options):
    process = start_script(folder, source, *arguments, **options)
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return out


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
