"""Public tables that end in `label`, `fp_cost` and `fn_cost`, and the cost of decisions on them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

COST_FACTORS = (0.5, 1, 2)


@dataclass(frozen=True)
class CostTask:
    name: str
    X: pd.DataFrame
    y: np.ndarray
    fp_cost: np.ndarray
    fn_cost: np.ndarray

    @classmethod
    def read(cls, path: Path) -> "CostTask":
        X = pd.read_csv(path)
        ends = [X.pop(column).to_numpy() for column in ("label", "fp_cost", "fn_cost")]
        return cls(path.name.split(".")[0], X, *ends)

    def split(self, rows: int, seed: int, max_test_rows: int = 10_000) -> list[np.ndarray]:
        rows = min(rows, int(0.7 * len(self.y)))
        return train_test_split(
            np.arange(len(self.y)),
            train_size=rows,
            test_size=min(len(self.y) - rows, max_test_rows),
            stratify=self.y,
            random_state=seed,
        )

    def cost(self, test: np.ndarray, proba: np.ndarray) -> float:
        """The mean over three costs of a false negative, each with its own best threshold."""
        y, fp_cost, fn_cost = self.y[test], self.fp_cost[test], self.fn_cost[test]
        costs = []
        for k in COST_FACTORS:
            is_positive = proba * k * fn_cost >= (1 - proba) * fp_cost
            costs.append(np.where(is_positive, (1 - y) * fp_cost, y * k * fn_cost).mean() / k**0.5)
        return float(np.mean(costs))
