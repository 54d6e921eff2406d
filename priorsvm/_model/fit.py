"""What every way to fit hands to an estimator."""

from __future__ import annotations

from dataclasses import dataclass

from priorsvm._data.labels import Labels
from priorsvm._decision.policy import Policy
from priorsvm._model.predictor import Predictor
from priorsvm._model.review import KnowledgeRecord
from priorsvm._problem.definition import Solution
from priorsvm.schemes._base import Scheme


@dataclass(frozen=True)
class Certificate:
    """How near the optimum a fit came. An average of fits has no objective of its own."""

    objective: float | None
    gap: float
    solver: str
    iterations: int

    @classmethod
    def of(cls, solution: Solution) -> Certificate:
        return cls(
            float(solution.objective), float(solution.gap), solution.solver, solution.iterations
        )


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted classifier. A stream keeps no rows, so it has neither certificate nor reviews."""

    scheme: Scheme
    labels: Labels
    predictor: Predictor
    policy: Policy
    certificate: Certificate | None = None
    reviews: list[KnowledgeRecord] | None = None
