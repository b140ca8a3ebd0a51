"""Finds the positions that a lending protocol's keeper should liquidate."""


def health(position: dict[str, float]) -> float:
    return position["collateral"] / position["debt"]


def liquidatable(positions: list[dict[str, float]]) -> list[dict[str, float]]:
    return [position for position in positions if health(position) < 1.1]
