"""A loss that the user writes in cvxpy, as a function of the margin m = y·F."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from priorsvm._problem.conic import minimum
from priorsvm._problem.losses import Loss
from priorsvm._problem.printing import printed
from priorsvm.exceptions import InputError

_TRIAL_MARGINS = np.array([-2.0, -0.3, 0.4, 1.0, 2.5])


@dataclass
class OwnLoss(Loss):
    """function(1 − t): at the usual margin of 1, the shortfall t is 1 − m."""

    function: Callable[[cp.Expression], cp.Expression]

    has_derivatives = False
    slopes = (-np.inf, np.inf)  # it may rise on both sides, as least squares does

    def __post_init__(self) -> None:
        example = "such as lambda m: cp.pos(1 - m) ** 2"
        margins = cp.Variable(len(_TRIAL_MARGINS), name="m")
        try:
            losses = self.function(margins)
        except Exception as error:  # numpy's functions, for one, fail on cvxpy's variables
            raise InputError(
                f"loss must take a cvxpy vector of margins and use cvxpy's functions, {example}. "
                f"It raised {type(error).__name__}: {str(error).strip()[:150]}"
            ) from error
        if not isinstance(losses, cp.Expression) or losses.shape != margins.shape:
            raise InputError(f"loss must return one cvxpy value for each margin, {example}.")
        if not losses.is_convex():
            raise InputError(f"loss must be convex, but cvxpy cannot show that {losses} is.")
        if len(losses.variables()) != 1 or not self._is_rowwise():
            raise InputError(f"Each value of loss must depend on its own margin alone, {example}.")

    def value(self, t: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            losses = np.asarray(self.expression(cp.Constant(t)).value, dtype=float)
        return np.where(np.isnan(losses), np.inf, losses)  # outside its domain

    def conjugate(self, slope: np.ndarray, t: np.ndarray) -> np.ndarray:
        s = cp.Variable(len(t))
        # The bounds keep a slope that is too steep by rounding from running off to infinity.
        near = cp.abs(s - t) <= 2 * (1 + np.abs(t).max())
        if minimum(cp.sum(self.expression(s)) - slope @ s, [near]) is None:
            return np.full(len(t), np.inf)
        return np.maximum(slope * s.value - self.value(s.value), slope * t - self.value(t))

    def expression(self, xi: cp.Expression) -> cp.Expression:
        return self.function(1 - xi)

    def formula(self, xi: str) -> str:
        return f"φ(1 − {xi})"

    def definition(self) -> str:
        return printed([self.function(cp.Variable(1, name="m"))])

    def _is_rowwise(self) -> bool:
        t = 1 - _TRIAL_MARGINS
        try:
            one_by_one = [self.value(t[[row]]).item() for row in range(len(t))]
        except ValueError:  # it has one length built in
            return False
        return np.allclose(self.value(t), one_by_one)
