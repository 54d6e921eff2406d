"""An estimator's parameters, checked once. Batch fits, tuning, streams and Dask all start here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from priorsvm._data.checks import check_bool, check_choice, check_count, check_number
from priorsvm._data.columns import as_pandas, is_dask
from priorsvm._data.ignored import Ignore
from priorsvm._model.precomputed import Precomputed
from priorsvm._model.predictor import Predictor
from priorsvm._problem.losses import Hinge, Logistic, Loss
from priorsvm._solvers.options import SolverOptions
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._standard import KernelLike, Regional, as_kernel, is_precomputed
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._compiled import CompiledScheme, compile_scheme
from priorsvm.schemes._registry import as_scheme

LossFunction = Callable[[Any], Any]  # from a cvxpy vector of margins to their losses

MAX_LANDMARKS = 10_000
_MOST_SLACK_POWER = 20


@dataclass(frozen=True, eq=False)
class Settings:
    """All that a fit needs besides the data."""

    given_scheme: Scheme  # a copy of the parameter, for `scheme_`
    scheme: CompiledScheme
    loss: Loss
    C: float  # infinite for the hard margin
    kernel: Kernel  # its gamma may still be "scale"
    one_norm: bool  # penalise ‖c‖₁, as the LP-SVM does, and not ½‖f‖²
    fit_intercept: bool
    landmarks: Any  # None, a count, or points in raw units
    standardize: bool
    impute: bool
    pos_label: object
    solver: str
    tol: float
    max_iter: int | None
    verbose: bool
    precomputed: Precomputed | None
    ignore: Ignore
    sees_regions: bool  # whether a kernel is to be told which regions hold a row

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
        ignore: Ignore = None,
        X: Any = None,
        is_regression: bool = False,
    ) -> Settings:
        """Check parameters that have the names and meanings of `PriorSVC`'s.

        An estimator that takes a precomputed kernel gives the training data as `X`.
        """
        scheme = as_scheme(scheme)
        compiled = compile_scheme(scheme)
        if is_regression:
            compiled = compiled.for_regression()
        elif loss.has_proba:
            compiled.check_loss("logistic")
        else:
            compiled.check_loss("hinge")
        landmarks = as_pandas(landmarks, "landmarks")
        if landmarks is not None and np.ndim(landmarks) == 0:
            check_count("landmarks, unless the points,", landmarks, at_most=MAX_LANDMARKS)
        precomputed = None
        if ignore is not None and (is_precomputed(kernel) or is_dask(X)):
            raise InputError('ignore= works neither on Dask data nor with kernel="precomputed".')
        if is_precomputed(kernel) and X is not None and not is_dask(X):
            precomputed = Precomputed.of(X, compiled, landmarks)
            kernel = precomputed.kernel
            standardize = False
        kernel = as_kernel(kernel, gamma, degree, coef0)
        return cls(
            sees_regions=isinstance(kernel, Regional),
            precomputed=precomputed,
            ignore=ignore,
            given_scheme=scheme,
            scheme=compiled,
            loss=loss,
            C=read_C(C, loss),
            kernel=kernel,
            one_norm=check_choice("penalty", penalty, ["l2", "l1"]) == "l1",
            fit_intercept=check_bool("fit_intercept", fit_intercept),
            landmarks=landmarks,
            standardize=check_bool("standardize", standardize),
            impute=check_choice("missing", missing, ["error", "impute"]) == "impute",
            pos_label=pos_label,
            solver=solver,
            tol=check_number("tol", tol, above=0, below=1),
            max_iter=None if max_iter is None else check_count("max_iter", max_iter),
            # scikit-learn's users often write verbose=1.
            verbose=bool(verbose) if isinstance(verbose, int) else check_bool("verbose", verbose),
        )

    def for_new_rows(self, fitted: Predictor) -> Predictor:
        """The fitted function as one of what `predict` is given."""
        return fitted if self.precomputed is None else self.precomputed.predictor(fitted)

    @contextmanager
    def controls(self) -> Iterator[SolverOptions]:
        """What a solver is told, with a progress bar if one was asked for."""
        if not self.verbose:
            yield SolverOptions(self.tol, self.max_iter)
            return
        from tqdm import tqdm

        with tqdm(desc="Fitting", unit=" checks") as bar:
            yield SolverOptions(self.tol, self.max_iter, progress_bar=bar)


def read_C(C: float, loss: Loss) -> float:
    """C, which may be infinite if the loss has slacks to forbid."""
    C = check_number("C", C, above=0, infinite=True)
    if np.isinf(C) and not loss.has_slack:
        raise InputError('C=inf is the hard margin, which needs loss="hinge".')
    return C


def read_loss(loss: str | LossFunction, slack_power: float = 1.0) -> Loss:
    """A classifier's built-in loss."""
    power = check_number("slack_power", slack_power, at_least=1, below=_MOST_SLACK_POWER)
    if callable(loss):
        raise InputError(
            "A loss of your own works in PriorSVC, on rows in memory. "
            "Tune it with scikit-learn's GridSearchCV."
        )
    if check_choice("loss", loss, ["hinge", "logistic"]) == "hinge":
        return Hinge(power)
    _require_no_power(power)
    return Logistic()


def read_own_loss(function: LossFunction, slack_power: float) -> Loss:
    """A loss that is written in cvxpy."""
    from priorsvm._problem.custom_loss import CustomLoss

    _require_no_power(slack_power)
    return CustomLoss(function)


def _require_no_power(slack_power: float) -> None:
    if slack_power != 1:
        raise InputError("slack_power belongs to the hinge loss. Leave it at 1 with any other.")
