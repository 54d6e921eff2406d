"""An estimator's parameters, checked once. Batch fits, tuning, streams and Dask all start here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator

from priorsvm._data.checks import check_bool, check_choice, check_count, check_number
from priorsvm._data.columns import as_pandas, is_dask
from priorsvm._data.conversion import as_table
from priorsvm._data.encoder import Encoder
from priorsvm._data.ignored import Ignore
from priorsvm._data.summary import ColumnRanges, TableSummary
from priorsvm._data.table import Table, TableLike, numeric_matrix, numeric_table, require_complete
from priorsvm._model.fit_input import FitInput, TargetType, read_fit_input, read_X
from priorsvm._model.predictor import Predictor
from priorsvm._problem.losses import Hinge, Logistic, Loss
from priorsvm._solvers.options import SolverOptions
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import (
    Kernel,
    PrecomputedKernel,
    numbered_rows,
    require_symmetric,
    row_numbers,
)
from priorsvm.kernels._expansion import Expansion
from priorsvm.kernels._learned import Boxes
from priorsvm.kernels._standard import KernelLike, Linear, Regional, as_kernel, is_precomputed
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._beliefs import SignedScheme
from priorsvm.schemes._canonical import CanonicalScheme, canonicalize
from priorsvm.schemes._monotone import MonotonicConstraint
from priorsvm.schemes._registry import as_scheme

LossFunction = Callable[[Any], Any]  # from a cvxpy vector of margins to their losses

MAX_LANDMARKS = 10_000
_MAX_SLACK_POWER = 20
_ROW_NUMBER = "the row's number in the precomputed kernel"
_ONLY_BY_ITSELF = (
    "A tuned kernel works only by itself, in PriorSVC or PriorSVR, on rows in memory. For "
    "the kernel as a function of encoded rows, use expansion_.kernel."
)


@dataclass(frozen=True, eq=False)
class Settings:
    """All that a fit needs besides the data."""

    given_scheme: Scheme  # a copy of the parameter, for `scheme_`
    scheme: CanonicalScheme
    loss: Loss
    is_regression: bool
    epsilon: float  # the half-width of a regression's tube
    log_target: bool  # whether a regression's F is the logarithm of its prediction
    C: float  # infinite for the hard margin
    kernel: Kernel  # its gamma may still be "scale"
    tuned: TunedKernel | None
    rule_weights: tuple[float, ...] | None  # a factor for each mesh
    precomputed: KernelMatrix | None
    region_indicators: bool  # whether the encoded rows say which regions they lie in
    one_norm: bool  # penalise ‖c‖₁, as the LP-SVM does, and not ½‖f‖²
    fit_intercept: bool
    landmarks: Any  # None, a count, or points in raw units
    standardize: bool
    impute: bool
    ignore: Ignore
    pos_label: object
    solver: str
    tol: float
    max_iter: int | None
    verbose: int | None
    learning_rate: float  # of a stream
    weight_scale: float = (
        1.0  # what a mesh point weighs, and what a learned kernel takes for one row
    )

    @classmethod
    def of(
        cls, estimator: BaseEstimator, X: Any = None, epsilon: float | None = None, **overrides: Any
    ) -> Settings:
        """Check the parameters that the estimator shares with `PriorSVC`, and default the others.

        An estimator that takes a precomputed kernel or a custom loss gives its training data `X`.
        A regressor gives `epsilon`.
        """
        params = vars(estimator) | overrides
        param = params.get
        in_memory = X is not None and not is_dask(X)
        loss = _check_loss(param("loss", "hinge"), param("slack_power", 1.0), in_memory)
        given_scheme = as_scheme(param("scheme", "original"))
        scheme = canonicalize(given_scheme)
        log_target = check_bool("log_target", param("log_target", False))
        if epsilon is None:
            scheme.check_loss("logistic" if loss.has_proba else "hinge")
        else:
            scheme = scheme.for_regression(log_target)
        landmarks = as_pandas(param("landmarks"), "landmarks")
        if landmarks is not None and np.ndim(landmarks) == 0:
            check_count("landmarks, unless the points,", landmarks, at_most=MAX_LANDMARKS)

        kernel, precomputed = effective_kernel(params, scheme), None
        if param("ignore") is not None and (is_precomputed(kernel) or is_dask(X)):
            raise InputError('ignore= works neither on Dask data nor with kernel="precomputed".')
        if is_precomputed(kernel) and in_memory:
            precomputed = KernelMatrix(X, scheme, landmarks)
            kernel = precomputed.kernel
        kernel = as_kernel(kernel, param("gamma", "scale"), param("degree", 3), param("coef0", 0.0))
        tuned = kernel if isinstance(kernel, TunedKernel) else None
        kernel = tuned.kernels[0] if tuned else kernel
        max_iter, verbose = param("max_iter"), param("verbose")
        solver = param("solver", "auto")
        settings = cls(
            given_scheme=given_scheme,
            scheme=scheme,
            loss=loss,
            is_regression=epsilon is not None,
            epsilon=epsilon or 0.0,
            log_target=log_target,
            C=check_C(param("C", 1.0), loss),
            kernel=kernel,
            tuned=tuned,
            rule_weights=_check_rule_weights(param("rule_weights"), X),
            precomputed=precomputed,
            region_indicators=isinstance(kernel, Regional),
            one_norm=check_choice("penalty", param("penalty", "l2"), ["l2", "l1"]) == "l1",
            fit_intercept=check_bool("fit_intercept", param("fit_intercept", True)),
            landmarks=landmarks,
            standardize=not precomputed and check_bool("standardize", param("standardize", True)),
            impute=check_choice("missing", param("missing"), ["error", "impute"]) == "impute",
            ignore=param("ignore"),
            pos_label=param("pos_label"),
            solver=solver.lower() if isinstance(solver, str) else solver,  # cp.OSQP is "OSQP"
            tol=check_number("tol", param("tol", 1e-4), above=0, below=1),
            max_iter=None if max_iter is None else check_count("max_iter", max_iter),
            # scikit-learn's users often write verbose=1.
            verbose=verbose if isinstance(verbose, int | None) else check_bool("verbose", verbose),
            learning_rate=check_number("learning_rate", param("learning_rate", 1.0), above=0),
        )
        if tuned:
            tuned.check(settings.kernel_dependencies, in_memory)
        return settings

    @property
    def target_name(self) -> str:
        """What a regression's F models."""
        return "log y" if self.log_target else "y"

    @property
    def is_cost_free(self) -> bool:
        """Whether F estimates the log-odds or the middle of y, which no costs have moved."""
        return self.loss.has_proba or (self.is_regression and not self.scheme.cost_terms)

    @property
    def kernel_dependencies(self) -> list[str]:
        """What a tuned kernel depends on, in words.

        Unless F is the log-odds, its prior mean also steps at each cost region that has a rule.
        """
        terms: list[Any] = self.scheme.all(SignedScheme)
        stated = {repr(replace(term, subject="")) for term in terms}
        for term in () if self.loss.has_proba else self.scheme.cost_terms:
            if any(isinstance(region.rule, str) for region in term._regions()):
                stated.add(term.get_name())
        return sorted(stated) + [self.target_name] * self.is_regression

    def read_input(
        self, X: TableLike, y: ArrayLike | None, target: TargetType = "ordinal", **per_row: Any
    ) -> FitInput:
        """The arguments of `fit`, checked. `target` says which classes a classifier takes."""
        if self.precomputed:
            table, roles = self.precomputed.rows, None
        else:
            table, roles = read_X(X, self.impute, self.ignore, self.scheme.columns)
        target = "continuous" if self.is_regression else target
        data = read_fit_input(
            table, y, target=target, pos_label=self.pos_label, scheme=self.scheme, **per_row
        )
        return replace(data, roles=roles)

    def for_new_rows(self, fitted: Predictor) -> Predictor:
        """The fitted function as one of what `predict` is given."""
        return self.precomputed.predictor(fitted) if self.precomputed else fitted

    @property
    def solver_options(self) -> SolverOptions:
        return SolverOptions(self.tol, self.max_iter)


def effective_kernel(params: Mapping[str, Any], scheme: CanonicalScheme) -> KernelLike:
    """The kernel of an estimator with these parameters, with what "auto" stands for."""
    kernel = params.get("kernel", "rbf")
    if not (isinstance(kernel, str) and kernel == "auto"):
        return kernel
    return Boxes() if scheme.all(MonotonicConstraint) and str(params["gamma"]) == "scale" else "rbf"


def check_C(C: float, loss: Loss) -> float:
    """C, which may be infinite if the loss has slacks to forbid."""
    C = check_number("C", C, above=0, infinite=True)
    if np.isinf(C) and not loss.has_slack:
        raise InputError('C=inf is the hard margin, which needs loss="hinge".')
    return C


def _check_rule_weights(given: ArrayLike | None, X: Any) -> tuple[float, ...] | None:
    if given is None:
        return None
    if is_dask(X):
        raise InputError("rule_weights needs the rows in memory. Give each rule its weight.")
    factors = np.ravel(given).tolist()
    return tuple(check_number("Each of rule_weights", each, at_least=0) for each in factors)


def _check_loss(loss: str | LossFunction, slack_power: float, allow_custom: bool) -> Loss:
    power = check_number("slack_power", slack_power, at_least=1, below=_MAX_SLACK_POWER)
    if callable(loss) and not allow_custom:
        raise InputError(
            "A loss of your own works in PriorSVC, on rows in memory. "
            "Tune it with scikit-learn's GridSearchCV."
        )
    if not callable(loss) and check_choice("loss", loss, ["hinge", "logistic"]) == "hinge":
        return Hinge(power)
    if power != 1:
        raise InputError("slack_power belongs to the hinge loss. Leave it at 1 with any other.")
    if not callable(loss):
        return Logistic()
    from priorsvm._problem.custom_loss import CustomLoss

    return CustomLoss(loss)


class KernelMatrix:
    """What X is under kernel="precomputed".

    The fit sees each row as its number, and looks the kernel up. The fitted function is then linear
    in what `predict` is given: each new row's kernel values against the training rows.
    """

    def __init__(self, X: TableLike, scheme: CanonicalScheme, landmarks: Any) -> None:
        """Check the matrix, and refuse what would need the rows themselves."""
        reads_columns = scheme.regions() or scheme.columns
        if reads_columns or scheme.defining("meshes") or scheme.all(MonotonicConstraint):
            raise InputError(
                "Regions, rules, beliefs and monotonic constraints need the columns, which "
                'kernel="precomputed" hides. Give the rows themselves, with a function or a Kernel '
                "subclass as kernel."
            )
        if np.ndim(landmarks):
            raise InputError('With kernel="precomputed", landmarks must be a number of rows.')
        table = as_table(X)
        gram = numeric_matrix(table)
        if table.categories or sparse.issparse(gram):
            raise InputError(
                'With kernel="precomputed", X must be dense numbers, and not sparse or text.'
            )
        require_complete(table)
        if gram.shape[0] != gram.shape[1]:
            raise InputError(
                'With kernel="precomputed", X must be the square matrix of K between the training '
                f"rows, but it has the shape {gram.shape}."
            )
        require_symmetric(gram)
        summary = TableSummary.of(table, np.ones(len(table)), thresholds=())
        encoder = Encoder.of(table, summary, standardize=False, impute=False)
        unknown = np.full(len(gram), np.nan)  # kernel values have no units to warn of
        ranges = ColumnRanges(unknown, unknown, is_sparse=False)
        self.kernel = PrecomputedKernel(gram)
        self.encoder = replace(encoder, ranges=ranges)  # leaves new rows of the matrix as they are
        self.rows = numeric_table((_ROW_NUMBER,), numbered_rows(len(gram)))  # in place of X

    def find(self, X: TableLike) -> Table:
        """The training rows of which X holds the kernel values."""
        numbers = {row.tobytes(): number for number, row in enumerate(self.kernel.gram)}
        wanted = [row.tobytes() for row in self.encoder(self.encoder.read(X))]
        if not all(row in numbers for row in wanted):
            raise InputError(
                'With kernel="precomputed", F takes only rows of the training matrix, since the '
                "kernel between other rows is not known. Add them to it, with a sample_weight of 0."
            )
        return self.rows[np.array([numbers[row] for row in wanted])]

    def predictor(self, on_numbers: Predictor) -> Predictor:
        """The fitted function, taking kernel values in place of row numbers."""
        (f,) = on_numbers.expansions
        centres = sparse.eye_array(len(self.kernel.gram), format="csr")[row_numbers(f.centres)]
        linear = Expansion(Linear(), centres, f.coef)
        return Predictor(self.encoder, [linear], on_numbers.intercept, f.squared_norm())


class TunedKernel(Kernel):
    """What tuning learned: soft boxes with their prior mean, and the encoder that they read.

    With the encoder, it means the same on any other rows. Unordered classes have a kernel each.
    """

    def __init__(self, encoder: Encoder, kernels: list[Kernel], stated: list[str]) -> None:
        self.encoder = encoder
        self.kernels = kernels
        self.stated = stated  # the knowledge that is built in

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return "<tuned soft boxes>"

    def get_params(self, deep: bool = True) -> dict[str, object]:
        return {}  # there is nothing to set, and too much to print

    def __sklearn_clone__(self) -> TunedKernel:
        return self  # it is never changed

    def check(self, stated: list[str], is_supported: bool) -> None:
        if not is_supported:
            raise InputError(_ONLY_BY_ITSELF)
        if stated != self.stated:
            raise InputError(
                "This kernel was tuned with other beliefs or monotonic constraints, another kind "
                "of target or, without probabilities, other costs in regions. They are built into "
                "it. To change them, tune again, or set kernel=Boxes()."
            )

    def encoder_for(self, data: FitInput, impute: bool) -> Encoder:
        """Its encoder, if the rows are of the kind that it was tuned on."""
        encoder, table, n_classes = self.encoder, data.table.features, len(data.labels.classes)
        is_alike = table.columns == encoder.columns and {*table.categories} == {*encoder.categories}
        is_alike &= table.schema.time_types.keys() == encoder.time_types.keys()
        if not is_alike or len(self.kernels) != (n_classes if data.labels.is_nominal else 1):
            raise InputError(
                "This kernel was tuned on other columns or classes. Tune again on these rows."
            )
        encoder.warn_of_unknown_categories(table)
        return replace(encoder, roles=data.roles, impute=impute)

    def _with_numeric_params(self, scale: float, n_features: int) -> Kernel:
        raise InputError(_ONLY_BY_ITSELF)
