"""The classifier that tunes itself."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from joblib import delayed
from scipy.special import softmax

from priorsvm._data.checks import check_number, is_count
from priorsvm._data.table import is_dask
from priorsvm._estimators.base import Classifier
from priorsvm._model.assembly import MeshRows, read_loss, with_C
from priorsvm._model.fitting import Plan, mesh_records
from priorsvm._model.predictor import Predictor
from priorsvm._model.training import Training, read_training
from priorsvm._runtime.jobs import run_jobs
from priorsvm._solvers import low_rank
from priorsvm._solvers.controls import Controls
from priorsvm._solvers.dispatch import warn_if_unconverged
from priorsvm._tuning.candidates import HINGE_CS, LOGISTIC_CS, gaussian_kernels, varied_kernels
from priorsvm._tuning.folds import caller_splits, make_splits, read_groups
from priorsvm._tuning.paths import Grid, Path, hinge_path, logistic_path
from priorsvm.exceptions import InputError
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._families import as_kernel
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._costs import log_cost_ratio, population_shares, row_costs
from priorsvm.schemes._registry import as_scheme

_TEMPERATURE = 4.0  # a grid point's share falls by e for this much total held-out loss
_EXACT_CONSTRAINED_ROWS = 1000


class PriorSVCCV(Classifier):
    """A classifier that tunes its kernel, C and the weight of rules by the scheme's own costs.

    Under the logistic loss it averages the log-odds over the grid, favouring points with a low
    held-out loss. Under the hinge loss it refits the point with the lowest held-out cost. With
    convex knowledge it tunes without, then refits the best point with it. Parameters not listed
    are those of `PriorSVC`.

    Parameters
    ----------
    loss : {"logistic", "hinge"}
    Cs : sequence of float, optional
        The default grid is scaled to the mean row weight.
    kernels : sequence of Kernel or str, optional
    rule_weights : sequence of float
        Factors to try on the weight of mesh points. Two to four rules are also tried one by one.
    cv : int, splitter or list of splits
        A number gives stratified folds that keep repeated rows, or else `groups`, together.
    n_jobs : int, optional
        Workers for joblib, a kernel each. By default the kernels share this process's threads.

    Attributes
    ----------
    cv_results_ : DataFrame
        For each grid point: `kernel`, `C`, `rule_weights`, the held-out `utility` and `loss`, and
        its `share` in the model.
    best_params_ : dict
        The `kernel`, `C` and `rule_weights` of the point with the largest share.
    best_score_ : float
        The model's held-out utility. The same folds chose the model, so it is optimistic.
    duality_gap_ : float
        The largest among the fits that make up the model, each in its own feature space.
    n_splits_ : int
    knowledge_ : list of dict

    Examples
    --------
    >>> from priorsvm import make_scheme
    >>> X, y = [[x] for x in range(40)], [0] * 20 + [1] * 20
    >>> PriorSVCCV(make_scheme("lin", fn_cost=3)).fit(X, y).predict([[5], [35]]).tolist()
    [0, 1]
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        scheme: str | Scheme = "original",
        *,
        loss: str = "logistic",
        Cs: Any = None,
        kernels: Any = None,
        rule_weights: Any = (0, 0.1, 1),
        cv: Any = 4,
        fit_intercept: bool = True,
        standardize: bool = True,
        missing: str = "error",
        pos_label: Any = None,
        tol: float = 1e-4,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.scheme = scheme
        self.loss = loss
        self.Cs = Cs
        self.kernels = kernels
        self.rule_weights = rule_weights
        self.cv = cv
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.missing = missing
        self.pos_label = pos_label
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        confidence: Any = None,
        groups: Any = None,
    ) -> PriorSVCCV:
        """Tune and fit. Rows with the same value in `groups` stay in one fold."""
        if is_dask(X):
            raise InputError(
                "PriorSVCCV needs the rows in memory. Call X.compute(), "
                "or use PriorSVC(landmarks=...)."
            )
        scheme = as_scheme(self.scheme)
        loss = read_loss(scheme, self.loss)
        logistic = loss.gives_risks
        controls = Controls(check_number("tol", self.tol, above=0, below=1))
        training = read_training(self, scheme, X, y, sample_weight, confidence)
        untuned = SimpleNamespace(
            kernel="rbf",
            gamma="scale",
            degree=3,
            coef0=0,
            landmarks=None,
            fit_intercept=self.fit_intercept,
        )
        plan = Plan.of(untuned, scheme, training, loss, 1.0)
        kernels = self._kernels(training, logistic and not plan.knowledge)
        settings = self._rule_settings(plan.meshes)
        grid, held_weight = self._grid(
            plan, settings, self._folds(training, X, groups), controls.tol
        )

        jobs = [
            delayed(logistic_path if logistic else hinge_path)(grid, kernel)
            for kernel in kernels.values()
        ]
        paths = list(run_jobs(jobs, self.n_jobs, "Kernels" if self.verbose else None, threads=True))
        F = np.array([path.held_out for path in paths])
        held = np.concatenate([rows for _, rows in grid.folds])
        points = list(product(kernels, settings, grid.Cs))
        utility = partial(_utility, plan, plan.origin[held], held_weight)
        utilities, losses = utility(F), _losses(plan, held, held_weight, F)

        # Among equal costs, as on separable data, the loss still tells the better fit.
        best = int(
            np.argmin(losses)
            if logistic
            else np.lexsort((losses.ravel(), -utilities.ravel().round(12)))[0]
        )
        if logistic and not plan.knowledge:
            shares = softmax(-losses / _TEMPERATURE)
            shares[shares < 1e-3 * shares.max()] = 0
            shares /= shares.sum()
            self._adopt_average(plan, paths, shares)
        else:
            shares = (np.arange(losses.size) == best).reshape(losses.shape).astype(float)
            name, setting, C = points[best]
            self._adopt_refit(
                plan, grid, kernels[name], grid.rule_factors[settings.index(setting)], C, controls
            )
        self.cv_results_ = pd.DataFrame(points, columns=["kernel", "rule_weights", "C"]).assign(
            utility=utilities.ravel(), loss=losses.ravel(), share=shares.ravel()
        )
        self.cv_results_["rule_weights"] = [
            ", ".join(f"{factor:g}" for factor in point[1]) for point in points
        ]
        self.best_params_ = dict(zip(("kernel", "rule_weights", "C"), points[best], strict=True))
        self.best_score_ = float(utility(np.tensordot(shares, F, 3)))
        self.n_splits_ = len(grid.folds)
        warn_if_unconverged(self.duality_gap_, self.solver_, controls)
        return self

    def _kernels(self, training: Training, averaged: bool) -> dict[str, Kernel]:
        encoder, sample = training.encoder, training.sample
        if self.kernels is None:
            return (
                varied_kernels(encoder, encoder(sample.X), sample.weight)
                if averaged
                else gaussian_kernels(encoder)
            )
        given = [as_kernel(kernel, "scale", 3, 0.0) for kernel in _listed("kernels", self.kernels)]
        return {
            f"{at}: {kernel!r}": kernel._resolved(encoder.gamma, len(encoder.scale))
            for at, kernel in enumerate(given)
        }

    def _rule_settings(self, meshes: list[MeshRows]) -> list[tuple[float, ...]]:
        factors = [
            check_number("Each of rule_weights", factor, at_least=0)
            for factor in _listed("rule_weights", self.rule_weights)
        ]
        settings = [(factor,) * len(meshes) for factor in sorted(factors)]
        if 2 <= len(meshes) <= 4:
            settings += [
                tuple(max(factors) if at == alone else min(factors) for at in range(len(meshes)))
                for alone in range(len(meshes))
            ]
        return list(dict.fromkeys(settings))

    def _folds(
        self, training: Training, X: Any, groups: Any
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The sample weight that each fold trains on and holds out, for each distinct row."""
        sample, home, weight = training.sample, training.distinct.home, training.sample_weight
        groups = read_groups(groups, len(home))
        if is_count(self.cv) and groups is None:
            splits = make_splits(self.cv, sample.y > 0, None)
            home = np.arange(len(sample.y))
            weight = sample.weight
        else:
            splits = caller_splits(self.cv, X, training.distinct.spread(sample.y) > 0, groups)

        def gathered(rows: np.ndarray) -> np.ndarray:
            return np.bincount(home[rows] + 1, weight[rows], len(sample.y) + 1)[1:]

        return [(gathered(train), gathered(test)) for train, test in splits]

    def _grid(
        self,
        plan: Plan,
        settings: list[tuple[float, ...]],
        folds: list[tuple[np.ndarray, np.ndarray]],
        tol: float,
    ) -> tuple[Grid, np.ndarray]:
        """The grid, and the sample weight of each held-out row."""
        sample, problem = plan.training.sample, replace(plan.problem, terms=())
        sizes = [len(mesh.rows) for mesh in plan.meshes]

        def per_row(training: np.ndarray, meshes: Any) -> np.ndarray:
            return np.append(training, np.repeat(np.broadcast_to(meshes, len(sizes)), sizes))[
                plan.origin
            ]

        ones = np.ones(len(sample.y))
        if self.Cs is None:
            mean_weight = problem.rows.cost @ per_row(ones, 0) / sample.weight.sum()
            Cs = [C / mean_weight for C in (LOGISTIC_CS if problem.loss.gives_risks else HINGE_CS)]
        else:
            Cs = sorted(check_number("Each of Cs", C, above=0) for C in _listed("Cs", self.Cs))
        held = [per_row(test, 0) for _, test in folds]
        shares = [
            (per_row(train / sample.weight, 1), np.flatnonzero(test))
            for (train, _), test in zip(folds, held, strict=True)
        ]
        if not np.any(held) or any(len(set(problem.rows.y[share > 0])) < 2 for share, _ in shares):
            raise InputError(
                "With these weights, cv leaves a fold empty or with one class. Use fewer folds."
            )
        grid = Grid(
            problem, plan.strata, Cs, [per_row(ones, setting) for setting in settings], shares, tol
        )
        return grid, np.concatenate([weight[weight > 0] for weight in held])

    def _adopt_average(self, plan: Plan, paths: list[Path], shares: np.ndarray) -> None:
        expansions, offsets = zip(
            *(path.average(own) for path, own in zip(paths, shares, strict=True) if own.any()),
            strict=True,
        )
        predictor = Predictor(plan.training.encoder, list(expansions), sum(offsets))
        fits = [fit for path in paths for row in path.fits or () for fit in row]
        slopes = shares.ravel() @ np.array([fit.v for fit in fits])
        sample = plan.training.sample
        used = [fit for fit, share in zip(fits, shares.ravel(), strict=True) if share]
        records = mesh_records(plan.meshes, predictor, slopes, sample.X, sample.weight)
        self._adopt_classifier(predictor, plan.scheme, plan.training.labels, logistic=True)
        self.knowledge_, self.solver_ = records, low_rank.NAME
        self.duality_gap_ = float(max(fit.gap for fit in used))
        self.n_iter_ = max(1, *(fit.steps for fit in used))

    def _adopt_refit(
        self,
        plan: Plan,
        grid: Grid,
        kernel: Kernel,
        factor: np.ndarray,
        C: float,
        controls: Controls,
    ) -> None:
        kept, rows = grid.rows(factor)
        landmarks = (
            grid.landmarks(300) if plan.knowledge and len(rows) > _EXACT_CONSTRAINED_ROWS else None
        )
        problem = replace(plan.problem, rows=with_C(rows, C), kernel=kernel, landmarks=landmarks)
        plan, solution = replace(plan, problem=problem, origin=plan.origin[kept]).solve(
            "auto", controls
        )
        predictor = plan.predictor(solution)
        records = plan.records(predictor, solution.v)
        self._adopt_classifier(
            predictor, plan.scheme, plan.training.labels, problem.loss.gives_risks
        )
        self._record(solution)
        self.knowledge_ = records


def _listed(name: str, values: Any) -> list[Any]:
    if not isinstance(values, list | tuple | np.ndarray) or not len(values):
        raise InputError(f"{name} must be a list with at least one entry; got {values!r}.")
    return list(values)


def _utility(plan: Plan, rows: np.ndarray, weight: np.ndarray, F: np.ndarray) -> np.ndarray:
    """Of held-out values F, whose last axis runs over these rows of the sample."""
    scheme, sample = plan.scheme, plan.training.sample
    table, positive = sample.X[rows], sample.y[rows] > 0
    shift = log_cost_ratio(scheme, table) if plan.problem.loss.gives_risks else 0
    paid = row_costs(scheme, table, positive, F + shift >= 0)
    return -paid @ population_shares(scheme, positive, weight) / scheme.class_costs()[0]


def _losses(plan: Plan, held: np.ndarray, weight: np.ndarray, F: np.ndarray) -> np.ndarray:
    """The total held-out loss in one pass over the data, at a mean row weight of 1."""
    rows, sample = plan.problem.rows, plan.training.sample
    cost = rows.cost[held] * weight / sample.weight[plan.origin[held]]
    return (
        plan.problem.loss.value(rows.margin[held] - rows.y[held] * F)
        @ cost
        * (sample.weight.sum() / cost.sum())
    )
