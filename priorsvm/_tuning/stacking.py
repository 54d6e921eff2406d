"""The default search under the logistic loss: learn several kernels in each fold, and stack them.

Candidates are screened on the first fold. It stops raising C once that has clearly stopped helping,
and drops a family of kernels that is clearly worse than the best. The other folds try only what is
left. Each family that earns a share is then fitted on all rows, at its good values of C.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np
from joblib import delayed
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from sklearn.metrics.pairwise import rbf_kernel

from priorsvm._data.matrices import Matrix, take_rows
from priorsvm._model.formulation import Formulation
from priorsvm._model.kernel_learning import TreeKernelLearner, scaled_kernel, used_axes
from priorsvm._model.predictor import SolverStats
from priorsvm._parallel import Job, batch_slices, run_jobs
from priorsvm._solvers.dispatch import feature_path_solver, kernel_path_solver
from priorsvm._tuning.folds import TEMPERATURE, EnsembleMember, Fold, ProblemGrid, ValidationSet
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._expansion import Expansion
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._standard import Gaussian, Laplacian

Shares = dict[tuple[int, int], float]  # by the positions of the rule weights and of C
PathSolver = Callable[[np.ndarray], Iterator[np.ndarray]]

_MIN_GAIN_ON_A_FOLD = 0.05  # of one row's cost: a smaller gain cannot change the held-out loss
_GAP_ON_A_FOLD = 3e-3
_SWEEPS_ON_A_FOLD = 40
_WARMING_SWEEPS = 2
_FINAL_SWEEPS = 300
_SMALL_IN_DOUBLE = 2**17  # values; up to here double precision costs nothing
_MAX_IN_DOUBLE = 2**25
_MAX_CENTRES = 8000  # their matrix takes a quarter of a gigabyte
_BATCH_SIZE = 4096

_CLEARLY_WORSE_C = 2.0  # in held-out loss on the first fold
_MAX_STANDARD_ERRORS = 4.0  # behind the best family on the first fold
_MIN_ROWS_TO_STACK = 500
_MIN_SCREENING_WEIGHT = 0.2  # a family's weight in the first fold's average
_ENTROPY_WEIGHT = 2.0  # the held-out loss that is worth one nat of departure from equal weights
_MIN_RELATIVE_SHARE = 0.25  # of the largest share within a family
_MIN_FAMILY_SHARE = 0.03
_MAX_ROWS_ON_THREADS = 70_000  # each fit holds up to 8 kB a row, so larger ones take turns


def stack(
    formulation: Formulation,
    grid: ProblemGrid,
    validation: ValidationSet,
    families: list[KernelFamily],
    n_jobs: int | None,
) -> tuple[np.ndarray, np.ndarray, list[EnsembleMember]]:
    """The held-out F, which is NaN where not tried, the candidates' shares, and the final fits."""
    learner = formulation.kernel_learner

    def run(jobs: list[Job], label: str) -> list[Any]:
        shown = label if formulation.settings.verbose else None
        on_threads = len(grid.problem.rows) <= _MAX_ROWS_ON_THREADS
        return list(run_jobs(jobs, n_jobs, shown, threads=on_threads))

    first = validation.head(len(grid.folds[0].test_rows))
    (screened,) = run([delayed(_screen)(grid, learner, families, first)], "Screening")
    n_Cs = {at: path.F.shape[1] for at, path in screened.items()}
    others = range(1, len(grid.folds))
    jobs = [delayed(_fold_paths)(grid, learner, families, n_Cs, number) for number in others]
    by_fold = [screened, *run(jobs, "Folds")]

    F = np.full((len(families), len(grid.rule_factors), len(grid.Cs), len(validation.rows)), np.nan)
    for at in n_Cs:
        length = min(paths[at].F.shape[1] for paths in by_fold)
        F[at, :, :length] = np.concatenate([paths[at].F[:, :length] for paths in by_fold], axis=2)

    def final_fits(shares: np.ndarray) -> list[tuple[int, EnsembleMember]]:
        owners, jobs = [], []
        for at in np.flatnonzero(shares.any(axis=(1, 2))).tolist():
            kernels = families[at].to_refit([paths[at].learned for paths in by_fold])
            each = shares[at] / len(kernels)
            own = {(rule, C): float(each[rule, C]) for rule, C in np.argwhere(each).tolist()}
            jobs += [delayed(families[at].fit)(grid, learner, kernel, own) for kernel in kernels]
            owners += [at] * len(kernels)
        return list(zip(owners, run(jobs, "Final fits"), strict=True))

    shares = _shares(F, validation)
    fits = final_fits(shares)
    if uncertified := [at for at, fit in fits if at and not fit.stats.gap <= grid.tol]:
        F[uncertified] = np.nan
        shares = _shares(F, validation)
        fits = final_fits(shares)
    return F, shares, [fit for _, fit in fits]


class FoldPath(NamedTuple):
    """One family's regularisation path on one fold."""

    learned: Any
    F: np.ndarray  # by rule weights, C and held-out row


def _screen(
    grid: ProblemGrid,
    learner: TreeKernelLearner,
    families: list[KernelFamily],
    validation: ValidationSet,
) -> dict[int, FoldPath]:
    """The first fold's paths, by the family's position, without those that are clearly worse."""
    fold = grid.folds[0]
    on_fold = learner.weighted(fold.train_share)
    paths = {}
    for at, family in enumerate(families):
        learned = family.learn(on_fold)
        path = family.path_solver(grid, learner, learned, fold)
        values: list[np.ndarray] = []
        for F in path(grid.rule_factors[0]):
            values.append(F)
            losses = validation.losses(np.array(values))
            if losses[-1] > losses.min() + _CLEARLY_WORSE_C:
                break
        others = [list(islice(path(factor), len(values))) for factor in grid.rule_factors[1:]]
        if (F := _truncated([values, *others], len(fold.test_rows))).shape[1]:
            paths[at] = FoldPath(learned, F)

    best = np.array([_best_values(path, validation) for path in paths.values()])
    row_losses = validation.row_losses(best)
    behind = row_losses - row_losses[np.argmin(row_losses.sum(axis=1))]
    standard_error = behind.std(axis=1) * np.sqrt(len(validation.rows))
    is_dropped = behind.sum(axis=1) > _MAX_STANDARD_ERRORS * standard_error
    if len(validation.rows) >= _MIN_ROWS_TO_STACK:
        is_dropped |= _stacking_weights(best, validation) < _MIN_SCREENING_WEIGHT
    is_dropped[0] = False  # the first family always has an answer, so it is kept to fall back on
    return dict(compress(paths.items(), ~is_dropped))


def _fold_paths(
    grid: ProblemGrid,
    learner: TreeKernelLearner,
    families: list[KernelFamily],
    n_Cs: dict[int, int],
    number: int,
) -> dict[int, FoldPath]:
    """Another fold's paths, each as far as the first fold went."""
    fold = grid.folds[number]
    on_fold = learner.weighted(fold.train_share, seed=number)
    paths = {}
    for at, Cs in n_Cs.items():
        learned = families[at].learn(on_fold)
        path = families[at].path_solver(grid, learner, learned, fold)
        values = [list(islice(path(factor), Cs)) for factor in grid.rule_factors]
        paths[at] = FoldPath(learned, _truncated(values, len(fold.test_rows)))
    return paths


def _truncated(values: list[list[np.ndarray]], rows: int) -> np.ndarray:
    """The paths for each rule weight, as far as all of them came."""
    Cs = min(map(len, values))
    return np.reshape([along_C[:Cs] for along_C in values], (len(values), Cs, rows))


def _best_values(path: FoldPath, validation: ValidationSet) -> np.ndarray:
    values = np.vstack(list(path.F))
    return values[np.argmin(validation.losses(values))]


def _shares(F: np.ndarray, validation: ValidationSet) -> np.ndarray:
    """Within a family, good values of C share by their loss. Families are then stacked."""
    losses = np.nan_to_num(validation.losses(F), nan=np.inf)
    tried = np.flatnonzero(np.isfinite(losses).any(axis=(1, 2)))
    within = softmax(-losses[tried] / TEMPERATURE, axis=(1, 2))
    within[within < _MIN_RELATIVE_SHARE * within.max(axis=(1, 2), keepdims=True)] = 0
    within /= within.sum(axis=(1, 2), keepdims=True)
    by_family = np.einsum("frc,frci->fi", within, np.nan_to_num(F[tried]))
    between = _stacking_weights(by_family, validation)
    between[between < _MIN_FAMILY_SHARE] = 0
    shares = np.zeros(losses.shape)
    shares[tried] = within * between[:, None, None] / between.sum()
    return shares


def _stacking_weights(F: np.ndarray, validation: ValidationSet) -> np.ndarray:
    """The weights whose average has the least held-out loss, shrunk a little towards equal ones."""
    rows = validation.rows
    unit = max(rows.cost.sum(), 1.0)

    def objective(logits: np.ndarray) -> tuple[float, np.ndarray]:
        log_weights = log_softmax(logits)
        weights = np.exp(log_weights)
        average = weights @ F
        residual = rows.y * rows.cost * expit(rows.margin - rows.y * average)
        gradient = _ENTROPY_WEIGHT * log_weights - F @ residual
        value = validation.losses(average) + _ENTROPY_WEIGHT * weights @ log_weights
        return value / unit, weights * (gradient - weights @ gradient) / unit

    options = {"ftol": 1e-13, "gtol": 1e-8}
    found = minimize(objective, np.zeros(len(F)), jac=True, method="L-BFGS-B", options=options)
    return softmax(found.x)


class KernelFamily(ABC):
    """One kind of learned kernel."""

    name: str

    @abstractmethod
    def learn(self, learner: TreeKernelLearner) -> Any:
        """What this family takes from a fold's labels."""

    @abstractmethod
    def path_solver(
        self, grid: ProblemGrid, learner: TreeKernelLearner, learned: Any, fold: Fold
    ) -> PathSolver:
        """A function from a rule factor to the held-out F at one C after another."""

    @abstractmethod
    def to_refit(self, learned: list[Any]) -> list[Any]:
        """The kernels to fit on all rows and average, from what each fold learned."""

    @abstractmethod
    def fit(
        self, grid: ProblemGrid, learner: TreeKernelLearner, learned: Any, shares: Shares
    ) -> EnsembleMember:
        """The fits on all rows at these grid points, summed with these weights."""


@dataclass(frozen=True, eq=False)
class _WarmStartedKernel:
    """A fold's kernel, and its solution at each C, for the final fit to start from."""

    kernel: SoftBoxKernel
    starts: dict[int, np.ndarray] = field(default_factory=dict)


class BoxFamily(KernelFamily):
    """Soft boxes. Each fold's boxes get a fit of their own, so they are also bagged."""

    name = "boxes"

    def learn(self, learner: TreeKernelLearner) -> _WarmStartedKernel:
        return _WarmStartedKernel(learner.boxes())

    def path_solver(
        self, grid: ProblemGrid, learner: TreeKernelLearner, learned: _WarmStartedKernel, fold: Fold
    ) -> PathSolver:
        features = self._feature_matrix(grid, learned.kernel, _SMALL_IN_DOUBLE)
        unused = feature_path_solver(grid.problem, features, learned.kernel.signed)
        rows = grid.problem.rows
        one_row = rows.cost.mean() / learner.mean_weight

        def path(rule_factor: np.ndarray) -> Iterator[np.ndarray]:
            # The Hessian from the end of another path is far too flat to start this one with.
            solver = copy(unused)
            for at, C in enumerate(grid.Cs):
                cost = C * rows.cost * rule_factor * fold.train_share
                step = solver.solve(cost, gain=_MIN_GAIN_ON_A_FOLD * C * one_row)
                learned.starts[at] = step.z
                yield step.F[fold.test_rows]

        return path

    def to_refit(self, learned: list[_WarmStartedKernel]) -> list[_WarmStartedKernel]:
        return learned

    def fit(
        self,
        grid: ProblemGrid,
        learner: TreeKernelLearner,
        learned: _WarmStartedKernel,
        shares: Shares,
    ) -> EnsembleMember:
        features = self._feature_matrix(grid, learned.kernel, _MAX_IN_DOUBLE)
        solver = feature_path_solver(grid.problem, features, learned.kernel.signed)
        _, first_C = next(iter(shares))
        solver.z = learned.starts[first_C]
        steps = [
            solver.solve(
                grid.Cs[C] * grid.rule_factors[rule] * grid.problem.rows.cost, tol=grid.tol
            )
            for rule, C in shares
        ]
        theta, b, v = solver.parts(np.array(list(shares.values())) @ [step.z for step in steps])
        gap, n_iter = max(step.gap for step in steps), max(step.steps for step in steps)
        f = Expansion.from_box_weights(learned.kernel, theta)
        return EnsembleMember(f, b, v, SolverStats(None, gap, solver.name, n_iter))

    def _feature_matrix(
        self, grid: ProblemGrid, kernel: SoftBoxKernel, max_in_double: int
    ) -> np.ndarray:
        rows = grid.problem.rows
        is_small = len(rows) * len(kernel.signed) <= max_in_double
        return kernel.features(rows.X, np.float64 if is_small else np.float32)


class LinearFamily(BoxFamily):
    """The axes alone, for tables on which any box is noise."""

    name = "lines"

    def learn(self, learner: TreeKernelLearner) -> _WarmStartedKernel:
        return _WarmStartedKernel(learner.lines())

    def to_refit(self, learned: list[_WarmStartedKernel]) -> list[_WarmStartedKernel]:
        return learned[:1]


class ColumnScaleFamily(KernelFamily):
    """The Laplacian kernel with a scale for each axis. One fit has the folds' mean scales."""

    name = "column scales"
    kernel: Kernel = Laplacian(1.0)

    def learn(self, learner: TreeKernelLearner) -> np.ndarray:
        return learner.scales()

    def points(self, grid: ProblemGrid, learner: TreeKernelLearner, scales: np.ndarray) -> Matrix:
        """The rows as `matrix` takes them."""
        used = used_axes(scales)
        return learner.axes[:, used] * scales[used].astype(np.float32)

    def final_kernel(self, learner: TreeKernelLearner, scales: np.ndarray) -> Kernel:
        """The same kernel, on encoded rows."""
        return scaled_kernel(self.kernel, learner.layout, scales)

    def matrix(self, X: np.ndarray, Y: np.ndarray | None = None) -> np.ndarray:
        """The kernel's matrix on scaled axes, in single precision. Y is X by default."""
        from priorsvm.kernels._tiles import laplacian_matrix, symmetric_laplacian_matrix

        return symmetric_laplacian_matrix(X) if Y is None else laplacian_matrix(X, Y)

    def path_solver(
        self, grid: ProblemGrid, learner: TreeKernelLearner, learned: np.ndarray, fold: Fold
    ) -> PathSolver:
        centres = _centres(fold.train_share)
        points = self.points(grid, learner, learned)
        solver = kernel_path_solver(grid.problem.rows.take(centres), self.matrix(points[centres]))
        blocks = batch_slices(len(fold.test_rows), _BATCH_SIZE)
        cost = (grid.problem.rows.cost * fold.train_share)[centres]

        @lru_cache(maxsize=1)
        def sections(block: int) -> np.ndarray:
            return self.matrix(points[fold.test_rows[blocks[block]]], points[centres])

        def path(rule_factor: np.ndarray) -> Iterator[np.ndarray]:
            for C in grid.Cs:
                weighted = C * cost * rule_factor[centres]
                if not solver.solve(weighted, _GAP_ON_A_FOLD, _SWEEPS_ON_A_FOLD) <= _GAP_ON_A_FOLD:
                    return  # a larger C would be slower still
                coef, intercept = solver.function()
                values = [sections(at) @ coef.astype(np.float32) for at in range(len(blocks))]
                yield np.concatenate([[], *values]) + intercept

        return path

    def to_refit(self, learned: list[np.ndarray]) -> list[np.ndarray]:
        return [np.mean(learned, axis=0)]

    def fit(
        self, grid: ProblemGrid, learner: TreeKernelLearner, learned: np.ndarray, shares: Shares
    ) -> EnsembleMember:
        rows = grid.problem.rows
        centres = _centres(np.ones(len(rows)))
        matrix = self.matrix(self.points(grid, learner, learned)[centres])
        solver = kernel_path_solver(rows.take(centres), matrix)
        coef = np.zeros(len(centres))
        b = 0.0
        gap = 0.0
        rule, first_C = next(iter(shares))
        for smaller in grid.Cs[:first_C]:  # a cold start at a large C overshoots, and is slow
            cost = smaller * grid.rule_factors[rule] * rows.cost
            solver.solve(cost[centres], _GAP_ON_A_FOLD, _WARMING_SWEEPS)
        for (rule, C), share in shares.items():
            cost = grid.Cs[C] * grid.rule_factors[rule] * rows.cost
            gap = max(gap, solver.solve(cost[centres], grid.tol, _FINAL_SWEEPS))
            own_coef, intercept = solver.function()
            coef += share * own_coef
            b += share * intercept
        f = Expansion(self.final_kernel(learner, learned), take_rows(rows.X, centres), coef)
        return EnsembleMember(f, b, np.empty(0), SolverStats(None, gap, solver.name, solver.sweeps))


class GaussianFamily(ColumnScaleFamily):
    """A wide Gaussian kernel, for small tables whose columns act together and gradually."""

    name = "smooth"
    kernel = Gaussian(1.0)

    def learn(self, learner: TreeKernelLearner) -> np.ndarray:
        return learner.smooth_scales()

    def matrix(self, X: np.ndarray, Y: np.ndarray | None = None) -> np.ndarray:
        return self.kernel(X, Y).astype(np.float32)


class OneHotFamily(ColumnScaleFamily):
    """The Gaussian kernel on all encoded columns, including the categories without an axis."""

    name = "all categories"

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma

    def learn(self, learner: TreeKernelLearner) -> np.ndarray:
        return np.empty(0)

    def points(self, grid: ProblemGrid, learner: TreeKernelLearner, scales: np.ndarray) -> Matrix:
        X = grid.problem.rows.X
        # The kernel ignores a shift, and less the first row, the indicators are nearly all 0.
        return sparse.csr_array(X if sparse.issparse(X) else X - X[0], dtype=np.float32)

    def final_kernel(self, learner: TreeKernelLearner, scales: np.ndarray) -> Kernel:
        return Gaussian(self.gamma)

    def matrix(self, X: Matrix, Y: Matrix | None = None) -> np.ndarray:
        return np.ascontiguousarray(rbf_kernel(X, Y, self.gamma))


def _centres(factor: np.ndarray) -> np.ndarray:
    """The rows to learn from. Of very many, a sample with the same share of the mesh points."""
    rows = np.flatnonzero(factor)
    evenly_spaced = np.linspace(0, len(rows) - 1, min(len(rows), _MAX_CENTRES))
    return rows[np.rint(evenly_spaced).astype(int)]
