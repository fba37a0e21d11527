"""What a command gives back, and how it is printed."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Output:
    """A command's result: `data` for `--json`, and `text` for a person."""

    data: Mapping[str, Any]
    text: str


def show(output: Output, *, as_json: bool) -> None:
    print(json.dumps(_strict(output.data), indent=2) if as_json else output.text, flush=True)


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Rows in aligned columns, the first `left` of them flush left and the rest flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if at < left else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def _strict(value: Any) -> Any:
    """As standard JSON, which has null where Python has NaN and infinity."""
    if isinstance(value, Mapping):
        return {str(key): _strict(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(inner) for inner in value]
    if hasattr(value, "tolist"):
        return _strict(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
