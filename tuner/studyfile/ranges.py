"""How a study file writes a parameter: a value is fixed, a list is a choice, a table a range."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, StrictFloat, StrictInt

from tuner.errors import InputError
from tuner.space import Choice, Int, Real
from tuner.studyfile.tables import Table, read_table

Condition = dict[str, Any] | list[dict[str, Any]]


class RangeKeys(Table):
    """A range to search."""

    low: StrictInt | StrictFloat = Field(description="the least value")
    high: StrictInt | StrictFloat = Field(description="the greatest value")
    log: bool | None = Field(None, description="whether to search on a logarithmic scale")
    default: StrictInt | StrictFloat | None = Field(None, description="the value to try first")
    when: Condition | None = Field(None, description='when it applies, as in { rule = "afhc" }')


class ChoiceKeys(Table):
    """A choice with more to say than its options."""

    options: list[Any] = Field(description="the values to choose among")
    default: Any = Field(None, description="the option to try first")
    when: Condition | None = Field(None, description='when it applies, as in { rule = "afhc" }')


def read_parameter(
    given: Any, where: str, *, whole: bool | None = None, log: bool = False
) -> Real | Int | Choice | None:
    """The parameter that `given` declares, or None if it is a fixed value.

    A range is of whole numbers if `whole` says so or, failing that, if both its ends are. `log`
    is the scale of a positive range that states none.
    """
    parameter: Real | Int | Choice
    if isinstance(given, list):
        parameter = Choice(given)
    elif not isinstance(given, Mapping):
        return None
    elif "options" in given:
        choice = read_table(ChoiceKeys, given, where)
        parameter = Choice(choice.options, default=choice.default, when=choice.when)
    else:
        keys = read_table(RangeKeys, given, where)
        if whole is None:
            whole = isinstance(keys.low, int) and isinstance(keys.high, int)
        kind: Any = Int if whole else Real
        scale = log and keys.low > 0 if keys.log is None else keys.log
        parameter = kind(keys.low, keys.high, log=scale, default=keys.default, when=keys.when)
    try:
        parameter.validate()
        parameter.usual()
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    return parameter
