"""What the theory of smoothed OCO says about a study whose noise model is known."""

from torch import Tensor

from oco_core.smoothed import Tracking, theory
from tuner.findings import number
from tuner.oco.noise import Noise

THEORY_LEADS = 256


def afhc_bounds(problem: Tracking, noise: Noise | None, leads: int) -> Tensor | None:
    """V(1), ..., V(leads) for the noise model's own forecasts, where that bound is proved."""
    if noise is None or not (noise.model.efficient and theory.has_bound(problem)):
        return None
    covariances = noise.model.error_covariances(min(leads, noise.model.leads or leads))
    return theory.afhc_bound(problem, covariances)


def bounds(problem: Tracking, noise: Noise | None, lookahead: int) -> dict[str, float]:
    """The lower bound on any online algorithm's cost, and the bound on AFHC's, where they hold."""
    if noise is None or not noise.model.covariance.any():
        return {}
    numbers = {}
    # A shock that moves the signal is beyond any forecast. Jitter and bias could be undone,
    # and so could errors about a fixed truth, which its own past may foretell.
    if not noise.base_is_truth and problem.hitting == "squared":
        numbers["lower_bound"] = theory.lower_bound(problem, noise.model.covariance[None])
    bound = afhc_bounds(problem, noise, max(THEORY_LEADS, lookahead))
    if bound is not None and lookahead <= len(bound):
        numbers["afhc_bound"] = float(bound[lookahead - 1])
        numbers["best_lookahead"] = int(bound.argmin()) + 1
        numbers["least_afhc_bound"] = float(bound.min())
    return numbers


def in_words(numbers: dict[str, float], lookahead: int, cost: float, excess: float) -> str:
    """The `bounds` beside the winner's cost a round, and its excess over the offline optimum."""
    sentences = []
    if "lower_bound" in numbers:
        sentences.append(
            "Under this noise model no online algorithm can expect to pay less than "
            f"{number(numbers['lower_bound'])} a round in all; this one pays {number(cost)}."
        )
    if "afhc_bound" in numbers:
        best = numbers["best_lookahead"]
        least = "still falls at" if best >= THEORY_LEADS else "is least at"
        sentences.append(
            f"Its excess over the offline optimum is {number(excess)} a round. For AFHC "
            "on the model's own forecasts, with caution 1, the theory bounds the excess by "
            f"{number(numbers['afhc_bound'])} at lookahead {lookahead}. That bound {least} "
            f"lookahead {best}."
        )
    return " ".join(sentences)
