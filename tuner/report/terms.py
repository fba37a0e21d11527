"""The terms that a page explains, each where it first uses it."""

import re
from collections.abc import Mapping

# For each term, the pattern that finds it in a page's text, and its meaning.
CONTROL_TERMS = {
    "held-out data": (
        r"held-out",
        "Data that was kept from the search, so that it shows what to expect in service.",
    ),
    "round": (r"\brounds?\b", "One time step, in which a decision is made and a reading arrives."),
    "scenario": (r"\bscenarios?\b", "One simulated run of the problem, with its own random data."),
    "tuned, default": (
        r"\btuned\b|^default$",
        "The best setting that the search found, and the setting that it started from.",
    ),
    "95% interval": (
        r"95% interval|\(95%\)",
        "The range in which the long-run difference probably lies, on data like this. It is "
        "paired, which means that both sides were run on the same data.",
    ),
    "lookahead": (r"\blookaheads?\b", "How many rounds ahead the controller plans."),
    "least squares": (r"least squares", "A baseline that plans on a plain regression forecast."),
    "rolling quantile": (r"rolling quantile", "A rule that covers nearly all of the recent load."),
    "reactive rule": (r"reactive rule", "A rule that scales to hold a target utilisation."),
    "your rule": (r"your rule", "The autoscaler that you run today, from the study file."),
    "constant": (r"^constant$", "A baseline that holds the decision that was best in tuning."),
    "unit-hours": (r"unit-hours", "The hours paid for, summed over the units, such as servers."),
    "load unserved": (r"load unserved", "The load above the capacity, summed over the rounds."),
    "starts": (r"^starts$", "How many times a unit was started."),
    "rounds short": (
        r"rounds short",
        "Rounds in which the load was above the capacity in service.",
    ),
    "offline optimum": (
        r"\boptimum\b",
        "The least cost possible if the whole future were known. No controller can reach it live.",
    ),
    "best static action": (r"best static", "The best single decision to hold, in hindsight."),
    "best fixed action": (
        r"best fixed",
        "The best single decision to hold within the limits, in hindsight.",
    ),
    "competitive ratio": (r"competitive ratio", "Cost divided by that of the offline optimum."),
    "dynamic regret": (
        r"dynamic regret",
        "Total cost less that of the best moving decisions, chosen in hindsight.",
    ),
    "regret": (
        r"(?<!dynamic )\bregret\b",
        "Total cost less that of the best single decision, chosen in hindsight. Lower is better, "
        "and it can be negative.",
    ),
    "violation": (
        r"\bviolation\b",
        "How far the limits were exceeded, in total. Clipped violation counts every excess; net "
        "violation lets spare room in one round make up for excess in another.",
    ),
    "theory's setting": (r"theory's setting", "The step sizes that the algorithm's proof uses."),
    "MPC": (r"\bmpc\b", "Model predictive control: plan ahead, take the first step, plan again."),
    "AFHC": (r"\bafhc\b", "Averaging fixed horizon control: follow the mean of staggered plans."),
    "CHC": (r"\bchc\b", "Committed horizon control: as AFHC, but each plan is renewed sooner."),
    "hedged-mpc": (r"hedged-mpc", "MPC that leans on a safer rule when that has lately cost less."),
    "ewma": (r"\bewma\b", "A forecast by a moving average that favours recent readings."),
    "hedge": (r"\bhedge\b", "A forecast that mixes several, favouring those lately most accurate."),
}
SEARCH_TERMS = {
    "infeasible": (r"\binfeasible\b", "A trial that ran to its end, but broke one of the limits."),
    "pruned": (r"\bpruned\b", "A trial that was stopped early because it was behind the others."),
    "Pareto front": (r"pareto front", "The trials that no other beats on every objective."),
    "surrogate": (
        r"\bsurrogate\b",
        "The search's model of how the result depends on the setting, fitted to the trials.",
    ),
}


def terms_in(sections: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """For the text of each section, the terms that it is the first to use, with their meanings."""
    # In a study of somebody's own function, a "round" or a "lookahead" is theirs, not ours.
    of_control = any("held-out" in text for text in sections.values())
    left = (CONTROL_TERMS if of_control else {}) | SEARCH_TERMS
    found = {}
    for title, text in sections.items():
        used = [term for term in left if re.search(left[term][0], text, re.I | re.M)]
        found[title] = {term: left.pop(term)[1] for term in used}
    return found
