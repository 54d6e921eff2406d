"""Which columns move the risk."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

_MOST_COLUMNS = 10


@dataclass(frozen=True)
class Driver:
    column: str
    share: float  # of all columns' importance


@dataclass(frozen=True)
class Drivers:
    """The columns that matter most, and what is left for the others."""

    leading: list[Driver]
    others: int
    others_share: float


def drivers_of(importances: pd.Series | None) -> Drivers | None:
    """None if the model cannot explain itself."""
    if importances is None:
        return None
    shares = (importances / (importances.sum() or 1)).sort_values(ascending=False, kind="stable")
    leading = shares[shares > 0].iloc[:_MOST_COLUMNS]
    others = shares.iloc[len(leading) :]
    return Drivers(
        leading=[Driver(str(column), share) for column, share in leading.items()],
        others=len(others),
        others_share=float(others.sum()),
    )
