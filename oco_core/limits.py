"""The largest inputs that are accepted. Past them, work is refused before it starts."""

from oco_core.errors import SettingError

MAX_ROUNDS = 20_000_000
MAX_LOOKAHEAD = 2_048
MAX_DIMENSIONS = 1_000
MAX_CONSTRAINTS = 1_000
MAX_LANES = 65_536
"""Settings times scenarios in one rollout."""
MAX_VALUES = 200_000_000
"""Scenarios times rounds times dimensions of a signal held in memory."""


def require_at_most(what: str, given: int, limit: int, remedy: str) -> None:
    """Refuse `given` of `what` (a plural, such as "rounds") past `limit`."""
    if given > limit:
        raise SettingError(f"{given:,} {what} are more than the limit of {limit:,}. {remedy}.")
