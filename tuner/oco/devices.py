"""The device that a study's rollouts run on."""

import torch

from tuner.errors import InputError
from tuner.studyfile.document import StudyFile


def device_of(file: StudyFile) -> torch.device:
    """The study's device. It is refused unless it can compute in float64, as the solvers do."""
    name = file.head.device
    try:
        if torch.device(name).type == "mps":
            cause = "Apple's GPUs have no float64, which the solvers need"
        else:
            probe = torch.ones(1, dtype=torch.float64, device=name)
            probe.sum().item()
            return probe.device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
    raise InputError(
        f"{file.place} has device = {name!r}, which cannot be used here: {cause}. "
        'Write "cpu", or remove the key.'
    )
