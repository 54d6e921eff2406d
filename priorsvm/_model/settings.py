"""An estimator's parameters, checked once. Batch fits, tuning, streams and Dask all start here."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from priorsvm._data.checks import check_choice, check_count, check_flag, check_number
from priorsvm._problem.losses import Hinge, Logistic, Loss
from priorsvm._solvers.controls import Controls
from priorsvm._statement.statement import Statement
from priorsvm.exceptions import InputError
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._names import KernelLike, as_kernel
from priorsvm.schemes._base import Scheme, statement_of
from priorsvm.schemes._registry import as_scheme

MOST_LANDMARKS = 10_000
_MOST_SLACK_POWER = 20


@dataclass(frozen=True, eq=False)
class Settings:
    """All that a fit needs besides the data."""

    scheme: Scheme
    statement: Statement
    loss: Loss
    C: float  # infinite for the hard margin
    kernel: Kernel  # its gamma may still be "scale"
    one_norm: bool  # penalise ‖c‖₁, as the LP-SVM does, and not ½‖f‖²
    offset: bool
    landmarks: Any  # None, a count, or points in raw units
    standardize: bool
    impute: bool
    pos_label: object
    solver: str
    tol: float
    max_iter: int | None
    verbose: bool

    @classmethod
    def of(
        cls,
        *,
        loss: Loss,
        scheme: str | Scheme = "original",
        C: float = 1.0,
        kernel: KernelLike = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        penalty: str = "l2",
        fit_intercept: bool = True,
        landmarks: Any = None,
        standardize: bool = True,
        missing: str = "error",
        pos_label: object = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int | None = None,
        verbose: bool = False,
    ) -> Settings:
        """Check parameters that have the names and meanings of `PriorSVC`'s."""
        scheme = as_scheme(scheme)
        statement = statement_of(scheme)
        if loss.gives_risks:
            statement.require_meaning_for_risks()
        if landmarks is not None and np.ndim(landmarks) == 0:
            check_count("landmarks, unless the points,", landmarks, at_most=MOST_LANDMARKS)
        return cls(
            scheme=scheme,
            statement=statement,
            loss=loss,
            C=read_C(C, loss),
            kernel=as_kernel(kernel, gamma, degree, coef0),
            one_norm=check_choice("penalty", penalty, ["l2", "l1"]) == "l1",
            offset=check_flag("fit_intercept", fit_intercept),
            landmarks=landmarks,
            standardize=check_flag("standardize", standardize),
            impute=check_choice("missing", missing, ["error", "impute"]) == "impute",
            pos_label=pos_label,
            solver=solver,
            tol=check_number("tol", tol, above=0, below=1),
            max_iter=None if max_iter is None else check_count("max_iter", max_iter),
            # scikit-learn's users often write verbose=1.
            verbose=bool(verbose) if isinstance(verbose, int) else check_flag("verbose", verbose),
        )

    @contextmanager
    def controls(self) -> Iterator[Controls]:
        """What a solver is told, with a progress bar if one was asked for."""
        if not self.verbose:
            yield Controls(self.tol, self.max_iter)
            return
        from tqdm import tqdm

        with tqdm(desc="Fitting", unit=" checks") as bar:
            yield Controls(self.tol, self.max_iter, bar=bar)


def read_C(C: float, loss: Loss) -> float:
    """C, which may be infinite if the loss has slacks to forbid."""
    C = check_number("C", C, above=0, infinite=True)
    if np.isinf(C) and not loss.has_slack:
        raise InputError('C=inf is the hard margin, which needs loss="hinge".')
    return C


def read_loss(loss: str, slack_power: float = 1.0) -> Loss:
    """A classifier's loss."""
    power = check_number("slack_power", slack_power, at_least=1, below=_MOST_SLACK_POWER)
    if check_choice("loss", loss, ["hinge", "logistic"]) == "hinge":
        return Hinge(power)
    if power != 1:
        raise InputError(
            'slack_power belongs to the hinge loss. Leave it at 1 with loss="logistic".'
        )
    return Logistic()
