"""The search: fit every candidate on every fold, score them, and choose the best."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import delayed
from scipy.special import logit

from priorsvm._decision.policy import Policy, policy_for
from priorsvm._model.formulation import Formulation
from priorsvm._model.model import extended
from priorsvm._model.multiclass import binary_subproblem, fit_multiclass
from priorsvm._model.predictor import REST, couple_log_odds
from priorsvm._model.rows import choose_landmarks, resolve_kernel
from priorsvm._model.settings import TunedKernel
from priorsvm._model.training_set import TrainingSet
from priorsvm._parallel import Job, run_jobs
from priorsvm._problem.losses import Softplus
from priorsvm._tuning.candidates import Candidate, Grid, RegularisationPath, SearchSpace
from priorsvm._tuning.folds import Fold, ValidationSet, problem_folds
from priorsvm._tuning.variances import TunedBoxes, tune_boxes
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.kernels._learned import Boxes
from priorsvm.kernels._standard import Linear
from priorsvm.schemes._knowledge import Knowledge, ScoredSample
from priorsvm.schemes._monotone import monotonic_constraints

_UTILITY_DIGITS = 12  # utilities that agree this far are equal
_SMOOTHING = 0.2  # the scale of logistic noise on held-out scores, over their standard deviation
_NOISE = logit((np.arange(25) + 0.5) / 25)  # its quantiles
_LOSS_PER_LOG_C = 1.0  # a few rows of a class cannot expose too large a C, so it is charged for
_MAX_EXACT_CONSTRAINED_ROWS = 1000  # beyond this, knowledge may need landmarks
_CONSTRAINED_LANDMARKS = 300
_HELD_OUT_TOL = 1e-3  # scores on held-out rows are far noisier than this


class Search:
    """Every candidate's held-out F, and the best candidate. Making one runs the search."""

    def __init__(
        self, grid: Grid, training: TrainingSet, folds: list[Fold], n_jobs: int | None
    ) -> None:
        self._settings, self._training, self._n_jobs = training.settings, training, n_jobs
        if training.labels.is_nominal:
            first = binary_subproblem(training, (0, REST))[0]
        else:
            first = Formulation.of(training, tuning=True)
            training.warn_if_contradicted()
        self._first = first  # of unordered classes, that of the first against the rest
        self._folds = problem_folds(first, folds)
        self.validation = ValidationSet(first, training.sample, self._folds)
        self._boxes = self._tune_boxes() if grid.kernels is None and training.learns_kernel else {}
        noise = self._boxes[first].noise if self._boxes else None
        self._space = SearchSpace.of(first, grid, noise)
        self._F = first.clipper(self.validation.sample.X, np.concatenate(self._feasible_values()))
        self._losses = self.validation.losses(self._F)
        self._best = self._choose()

    @property
    def best(self) -> Candidate:
        return self._space.candidates[self._best]

    @property
    def best_setting(self) -> dict[str, object]:
        """As `best_params_` gives it."""
        best = self.best._replace(C=self._for_given_weights(self.best.C))
        return {name: value for name, value in best._asdict().items() if value is not None}

    def best_params(self) -> dict[str, object]:
        """The best candidate as an estimator's parameters, for the weights that the caller gave."""
        best, unit = self.best, self._training.weight_scale
        kernel = self._space.kernels[best.kernel]
        if kernel is None:
            kernels = [boxes.kernel for boxes in self._boxes.values()]
            kernel = TunedKernel(
                self._training.encoder, kernels, self._settings.kernel_dependencies
            )
        # A virtual sample has its row's weight, but a rule's points have their own.
        units = [1 if part.mesh._is_virtual else unit for part in self._first.meshes]
        return self.best_setting | {
            "kernel": kernel,
            "rule_weights": tuple(np.multiply(best.rule_weights, units).tolist()) or None,
            "landmarks": _CONSTRAINED_LANDMARKS if self._needs_landmarks(best.kernel) else None,
        }

    def held_out(self, fitted: Formulation | None) -> ScoredSample:
        """The best candidate's held-out F. `fitted` is any formulation of it on all rows."""
        sample, F = self.validation.sample, self._F[self._best]
        if fitted is not None and self._has_sampled_pairs(self.best.kernel):
            # The pairs that this fit found need not be sought again.
            found = [replace(item, refine=None) for item in fitted.knowledge]
            kernel, weights, C, epsilon = self.best
            only_best = SearchSpace(self._space.kernels, {kernel: [(C, epsilon)]}, [weights])
            F = self._first.clipper(sample.X, self._paths(self._first, kernel, only_best, found)[0])
        return ScoredSample(sample, F)

    def cv_results(self, policy: Policy | None) -> pd.DataFrame:
        """A row for each candidate, with its utility under this policy."""
        policy = policy and replace(policy, counts_votes=False)  # any votes are rounded already
        results = pd.DataFrame(self._space.candidates).dropna(axis="columns")
        return results.assign(
            rule_weights=[", ".join(f"{f:g}" for f in each) for each in results.rule_weights],
            C=results.C.map(self._for_given_weights),
            utility=[self.validation.utility(F, policy) for F in self._F],
            loss=self._losses,
            share=np.eye(len(results))[self._best],
        )

    def _for_given_weights(self, C: float) -> float:
        return float(f"{C / self._training.weight_scale:.12g}")

    def _choose(self) -> int:
        """By the loss, unless it is a classifier's hinge, which only decides among equals."""
        if self._space.candidates[0].epsilon:
            # The pinball loss is flat near its minimum, so a wrong quantile is charged for too.
            return int(
                np.argmin(self._losses * (1 + self.validation.quantile_calibration_error(self._F)))
            )
        if self._settings.is_regression:
            return int(np.argmin(self._losses))
        if self._settings.loss.has_proba:
            Cs = np.array([each.C for each in self._space.candidates])
            return int(np.argmin(self._losses + _LOSS_PER_LOG_C * np.log(Cs)))
        validation, scheme = self.validation, self._settings.scheme
        policy = policy_for(scheme, False, self._training.labels, validation.sample.X)
        # The default kernel's candidates differ little, so a few rows near 0 must not decide.
        noise = _SMOOTHING * _NOISE if self._boxes else [0]
        utilities = [[validation.utility(F + z * F.std(), policy) for z in noise] for F in self._F]
        utility = np.mean(utilities, axis=1).round(_UTILITY_DIGITS)
        return int(np.lexsort((self._losses, -utility))[0])

    def _tune_boxes(self) -> dict[Formulation, TunedBoxes]:
        """The default kernel: of the problem, or of each class against the rest."""
        settings, training = self._settings, self._training
        others = range(1, len(training.labels.classes) if training.labels.is_nominal else 0)
        members = [self._first]
        members += [binary_subproblem(training, (at, REST))[0] for at in others]
        arguments = self._folds, settings.fit_intercept, settings.loss, len(members) > 1
        jobs = [delayed(tune_boxes)(member.kernel_learner, *arguments) for member in members]
        return dict(zip(members, self._run(jobs), strict=True))

    def _feasible_values(self) -> list[np.ndarray]:
        """`_values` of each kernel. One that cannot meet the constraints leaves the search."""
        values = []
        for name in list(self._space.paths):
            try:
                values.append(self._values(name))
            except InfeasibleError:
                del self._space.paths[name]
                if not self._space.paths:
                    raise
        return values

    def _values(self, name: str) -> np.ndarray:
        """One kernel's held-out F, by candidate, row, and class if there are more than two."""
        first, has_proba = self._first, self._settings.loss.has_proba
        kernel, path = self._space.kernels[name], self._space.paths[name]
        is_multiclass = self._training.labels.is_nominal
        if kernel is not None and not is_multiclass:
            return self._paths(first, name, self._space)
        if kernel is not None:
            training = self._training.with_settings(kernel=kernel)
            grid = product(self._space.rule_weights, path)
            each = (training.with_settings(rule_weights=weights, C=C) for weights, (C, _) in grid)
            folds = [fold.on_sample_rows(first) for fold in self._folds]
            jobs = [delayed(_multiclass_values)(own, folds) for own in each]
            return np.array(self._run(jobs))
        is_as_learned = self._settings.is_cost_free and path == [(1 / first.mean_cost, None)]
        if is_as_learned and not (first.meshes or _has_other_knowledge(first)):
            by_member = [boxes.F[None] for boxes in self._boxes.values()]  # already fitted
        else:
            by_member = [self._paths(member, name, self._space) for member in self._boxes]
        if not is_multiclass:
            return by_member[0]
        scores = np.stack(by_member, axis=-1)
        return couple_log_odds(scores[..., None]) if has_proba else scores

    def _paths(
        self, member: Formulation, name: str, space: SearchSpace, found: Sequence[Knowledge] = ()
    ) -> np.ndarray:
        """Monotonic constraints are imposed on signs, or else only at the pairs in `found`."""
        folds, path = self._folds, space.paths[name]
        owns = [self._with_fold_kernel(member, name, at) for at in range(len(folds))]
        if self._needs_landmarks(name) and (found or _has_other_knowledge(member)):
            landmarks = choose_landmarks(member.base.rows, _CONSTRAINED_LANDMARKS)
            owns = [replace(own, base=replace(own.base, landmarks=landmarks)) for own in owns]
        knowledge = found if self._has_sampled_pairs(name) else member.knowledge
        monotonic = [item for item in knowledge if monotonic_constraints([item])]
        jobs = []
        for weights, (own, fold) in product(space.rule_weights, zip(owns, folds, strict=True)):
            factor = self._first.per_row(np.ones(len(self._training.sample.y)), weights)
            weighted = replace(fold, train_share=factor * fold.train_share)
            jobs.append(delayed(_regularisation_path)(own, weighted, path, monotonic))
        paths = self._run(jobs)
        starts = range(0, len(paths), len(folds))
        return np.vstack([np.hstack(paths[start : start + len(folds)]) for start in starts])

    def _with_fold_kernel(self, member: Formulation, name: str, number: int) -> Formulation:
        kernel = self._space.kernels[name]
        if kernel is None:
            return member.with_kernel(self._boxes[member].by_fold[number])
        kernel = resolve_kernel(kernel, self._training.encoder)
        return member.with_kernel(member.learn(kernel, self._folds[number].train_share))

    def _has_signs(self, name: str) -> bool:
        """Whether the signs of this kernel's coefficients can keep monotonic constraints."""
        kernel = self._space.kernels[name]
        return kernel is None or isinstance(kernel, Linear | Boxes)

    def _has_sampled_pairs(self, name: str) -> bool:
        return bool(monotonic_constraints(self._first.knowledge)) and not self._has_signs(name)

    def _needs_landmarks(self, name: str) -> bool:
        """Whether knowledge would be slow without: with a smooth loss, no solver can skip rows."""
        first = self._first
        has_knowledge = self._has_sampled_pairs(name) or _has_other_knowledge(first)
        is_large = first.base.rows.points.size > _MAX_EXACT_CONSTRAINED_ROWS
        is_dense = not first.base.loss.has_slack or bool(first.base.rows.G.size)
        return has_knowledge and is_large and is_dense and not self._has_signs(name)

    def _run(self, jobs: list[Job]) -> list[Any]:
        return list(run_jobs(jobs, self._n_jobs, threads=True))


# Fits on the folds. Each gives F at the held-out rows, with one fold's rows after another's


def _regularisation_path(
    formulation: Formulation, fold: Fold, path: RegularisationPath, monotonic: list[Knowledge]
) -> np.ndarray:
    """One fold's F at each C and epsilon, warm-started. The formulation is on all rows.

    The scheme states its knowledge of the fold's rows alone. Only `monotonic` constraints are
    given, since they hold of any rows.
    """
    test = formulation.base.rows.take(fold.test_rows)
    solution, values = None, []
    try:
        own = _on_fold(formulation, fold, monotonic)
        for C, epsilon in path:
            if epsilon is not None:
                own = replace(own, base=replace(own.base, loss=Softplus(epsilon)))
            own, solution = own.solve(C, start=solution, polish=False)
            F = solution(test.X_of_points)[test.points.inverse]
            values.append(test.with_slopes(F, solution.v))
    except InputError as error:
        raise type(error)(
            f"The model cannot be tuned, since its knowledge fails on a fold: {error} "
            "PriorSVC and PriorSVR fit it without folds."
        ) from error
    return np.array(values)


def _on_fold(formulation: Formulation, fold: Fold, monotonic: list[Knowledge]) -> Formulation:
    settings, on_sample = formulation.settings, fold.on_sample_rows(formulation)
    rows, kept = formulation.base.rows, np.flatnonzero(fold.train_share)
    rows = replace(rows, cost=rows.cost * fold.train_share).take(kept)
    stated = []
    if _has_other_knowledge(formulation):
        stated = settings.scheme.knowledge(on_sample.training_sample(formulation.training.sample))
    tol = max(settings.tol, _HELD_OUT_TOL)
    own = replace(
        formulation,
        training=formulation.training.with_settings(tol=tol),
        base=replace(formulation.base, rows=rows),
        origin=formulation.origin[kept],
        knowledge=[*monotonic, *(item for item in stated if not monotonic_constraints([item]))],
    )
    return extended(own, on_sample.train_share)


def _has_other_knowledge(formulation: Formulation) -> bool:
    """Whether anything but monotonic constraints adds constraints or penalties to the problem."""
    imposed, extends = formulation.imposed, formulation.settings.scheme.defining("extend")
    return bool(extends) or len(imposed) > len(monotonic_constraints(imposed))


def _multiclass_values(training: TrainingSet, folds: list[Fold]) -> np.ndarray:
    """All folds' F, with a column for each class."""
    values = []
    for fold in folds:
        on_fold = replace(training, sample=fold.training_sample(training.sample))
        result, _ = fit_multiclass(on_fold)
        F = result.predictor(training.sample.X[fold.test_rows])
        values.append(F if result.policy.has_proba else np.rint(F))  # the votes alone
    return np.concatenate(values)
