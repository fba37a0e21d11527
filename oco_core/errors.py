"""What can go wrong, by whose fault it is."""


class OcoError(Exception):
    """The base of this library's errors."""


class SettingError(OcoError, ValueError):
    """An input that cannot work. The message names the cause and the remedy."""


class SolverError(OcoError, ArithmeticError):
    """A solve that could not be certified, or a rollout that diverged."""
