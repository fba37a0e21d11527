"""Samplers by name."""

from __future__ import annotations

from collections.abc import Callable

from tuner.errors import InputError
from tuner.samplers.base import Sampler
from tuner.samplers.botorch.sampler import BoTorchSampler
from tuner.samplers.gp.sampler import GPSampler
from tuner.samplers.plain import RandomSampler, SobolSampler


def _tpe() -> Sampler:
    from tuner.samplers.tpe import TPESampler

    return TPESampler()


SAMPLERS: dict[str, Callable[[], Sampler]] = {
    "gp": GPSampler,
    "gp-pi": lambda: GPSampler("pi"),
    "tpe": _tpe,
    "sobol": SobolSampler,
    "random": RandomSampler,
    "botorch": BoTorchSampler,
}


def make_sampler(sampler: str | Sampler | None = None) -> Sampler:
    """The sampler of that name, "gp" by default; a `Sampler` is returned as it is."""
    if isinstance(sampler, Sampler):
        return sampler
    name = "gp" if sampler is None else sampler
    if not isinstance(name, str) or name not in SAMPLERS:
        raise InputError(f"There is no sampler {sampler!r}. Choose from {', '.join(SAMPLERS)}.")
    return SAMPLERS[name]()
