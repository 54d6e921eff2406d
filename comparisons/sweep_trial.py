"""One problem of the sweep, and how its fit is watched and judged."""

import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sweep_judges import Complaint

from priorsvm.exceptions import DataWarning, KnowledgeWarning, PriorSVMError

# The warnings at `fit` that answer a judge's complaint. No warning excuses a wrong result.
EXCUSES = {
    "certificate": {ConvergenceWarning},
    "libsvm": {ConvergenceWarning},
    "same_optimum": {ConvergenceWarning},
    "own_loss": {ConvergenceWarning},
}
OWN_WARNINGS = {ConvergenceWarning, DataWarning, KnowledgeWarning}


@dataclass
class Trial:
    """A model, the rows to fit it to, and the judges who will see it."""

    table: str  # the kind
    model: Any
    X: Any
    y: np.ndarray
    per_row: dict[str, np.ndarray]
    judges: list[partial[Complaint]] = field(default_factory=list)
    is_guarantee_broken: Callable[[Any], bool] | None = None

    def add(self, judge: Callable[..., Complaint], *arguments: Any, **named: Any) -> None:
        """Have the judge called with the fitted model, and then these arguments."""
        self.judges.append(partial(judge, self.model, *arguments, **named))

    def fit(self, model: Any) -> Any:
        return model.fit(self.X, self.y, **self.per_row)

    def run(self) -> dict[str, object]:
        """A row of the results. `fault` is empty unless there is a silent one."""
        row = {"table": self.table, "model": type(self.model).__name__, "fault": ""}
        start = time.process_time()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                self.fit(self.model)
                said = [warning for warning in caught if warning.category in OWN_WARNINGS]
                row["outcome"] = "warned" if said else "quiet"
                row["message"] = " | ".join(f"{w.category.__name__}: {w.message}" for w in caught)
                row |= self._verdict({warning.category for warning in said})
            except PriorSVMError as error:
                row |= {"outcome": "refused", "message": f"{type(error).__name__}: {error}"}
            except Exception as error:
                row |= {"outcome": "crashed", "fault": _crash(error)}
        return row | {"seconds": round(time.process_time() - start, 3)}

    def _verdict(self, warned: set[type[Warning]]) -> dict[str, object]:
        complaints = {"fault": [], "excused": []}
        for judge in self.judges:
            is_excused = warned & EXCUSES.get(judge.func.__name__, set())
            try:
                complaint = judge()
            except PriorSVMError as error:  # a refusal of some rows must not silence other judges
                complaint = f"{type(error).__name__}: {error}"
                is_excused = True
            if complaint:
                complaints["excused" if is_excused else "fault"].append(complaint)
        verdict = {kind: "; ".join(found) for kind, found in complaints.items()}
        verdict["judges"] = " ".join(sorted({judge.func.__name__ for judge in self.judges}))
        if self.is_guarantee_broken:
            verdict["guarantee broken"] = int(self.is_guarantee_broken(self.model))
        return verdict


def _crash(error: Exception) -> str:
    return f"{error!r} in {traceback.extract_tb(error.__traceback__)[-1].name}"
