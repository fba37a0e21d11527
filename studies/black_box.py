"""The function that black-box.toml maximises."""

import math


def height(params: dict[str, float]) -> float:
    x = params["x"]
    return math.sin(1.3 * x) + 1.5 * math.exp(-((x - 6.4) ** 2) / 8)
