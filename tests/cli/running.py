"""Running the command in this process, and the small files that tests give it."""

import contextlib
import io
import json
from typing import NamedTuple

import numpy as np

from tuner.cli.main import main


class Done(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


def tuner(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    return Done(code, out.getvalue(), err.getvalue())


def daily_load(rounds=480, seed=0):
    noise = np.random.default_rng(seed).normal(0, 4, rounds)
    return 100 + 30 * np.sin(2 * np.pi * np.arange(rounds) / 24) + noise


def write_trace(path, values):
    path.write_text("value\n" + "\n".join(repr(float(value)) for value in values) + "\n")
    return path
