"""PyTorch's process-wide settings, as BoTorch needs them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tuner.samplers.gp.posterior import one_thread


@contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """Run seeded, quietly and on one thread of the CPU, and restore the caller's settings after."""
    threads = torch.get_num_threads()
    with (
        warnings.catch_warnings(action="ignore"),
        torch.random.fork_rng(devices=[], device_type="cpu"),
        torch.device("cpu"),
        torch.inference_mode(False),
        torch.enable_grad(),
        one_thread(),
    ):
        torch.default_generator.manual_seed(seed)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
