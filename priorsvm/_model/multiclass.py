"""Three or more classes, as an ensemble of binary subproblems."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations, repeat

import numpy as np

from priorsvm._decision.policy import policy_for
from priorsvm._model.fit_input import SIGNS
from priorsvm._model.formulation import Formulation
from priorsvm._model.predictor import REST, ClassPair, FitResult, MulticlassPredictor, Predictor
from priorsvm._model.rows import build_problem, problem_at_C, training_rows
from priorsvm._model.training_set import TrainingSet
from priorsvm._parallel import single_threaded_blas_for
from priorsvm._problem.definition import Problem
from priorsvm._solvers.dispatch import solve, solve_one_vs_one
from priorsvm.schemes._actions import Actions
from priorsvm.schemes._knowledge import FitContext, subsample
from priorsvm.schemes._weights import COST_METHODS


def binary_subproblem(training: TrainingSet, pair: ClassPair) -> tuple[Formulation, np.ndarray]:
    """The formulation of one class against another or the rest, and its rows in the sample."""
    settings, sample = training.settings, training.sample
    rows = np.flatnonzero(np.isin(sample.y, pair) | (pair[1] == REST))
    sample = subsample(sample, rows)
    is_first = sample.y == pair[0]
    share = float(np.average(is_first, weights=sample.weight))
    sample = replace(sample, y=2.0 * is_first - 1, positive_share=share)
    scheme = settings.scheme.without(settings.scheme.all(Actions))
    binary = replace(training, sample=sample, labels=SIGNS)
    kernel = settings.tuned.kernels[pair[0]] if settings.tuned else settings.kernel
    return Formulation.of(binary.with_settings(scheme=scheme, kernel=kernel)), rows


def fit_multiclass(training: TrainingSet) -> tuple[FitResult, np.ndarray]:
    """The ensemble, and each member's signed dual variable for each row of the sample.

    It is one-vs-one, unless the kernel was tuned for each class against the rest.
    """
    settings, sample, labels = training.settings, training.sample, training.labels
    y, classes = sample.y, range(len(labels.classes))
    pairs = [(at, REST) for at in classes] if settings.tuned else list(combinations(classes, 2))
    dual_coef = np.zeros((len(pairs), len(y)))
    members, solutions = {}, []
    options = replace(settings.solver_options, polish=False)
    with single_threaded_blas_for(len(y)):
        joint = _joint_problem(training)
        shared = solve_one_vs_one(joint, pairs, settings.tol) if joint else repeat(None)
        for number, pair in enumerate(pairs):
            if solved := next(shared):
                solution, rows = solved
                multipliers = solution.multipliers
            else:
                formulation, rows = binary_subproblem(training, pair)
                problem = formulation.problem(settings.C)
                solution = solve(problem, settings.solver, options)
                multipliers = formulation.to_sample_rows(solution.multipliers)
            member = Predictor(training.encoder, [solution.f], solution.b)
            members[pair] = settings.for_new_rows(member)
            solutions.append(solution)
            dual_coef[number, rows] = np.where(y[rows] == pair[0], 1, -1) * multipliers

    has_proba, encoder = settings.loss.has_proba, members[pairs[0]].encoder
    predictor = MulticlassPredictor(encoder, [], 0.0, members=members, has_proba=has_proba)
    policy = policy_for(settings.scheme, has_proba, labels, None)
    policy = replace(policy, counts_votes=predictor.counts_votes)
    context = FitContext(predictor, encoder, [], policy, sample)
    meshes = [mesh for mesh in settings.scheme.meshes(sample) if mesh._is_virtual]
    none = np.empty(0)  # of slacks and slopes
    records = [each for mesh in meshes if (each := mesh._record(context, mesh.points, none, none))]
    result = FitResult(settings.given_scheme, labels, predictor, policy, records, solutions)
    return result, dual_coef


def _joint_problem(training: TrainingSet) -> Problem | None:
    """One problem with class indices as labels, if each pair's is a subset of its rows."""
    settings = training.settings
    is_default = settings.solver == "auto" and not settings.max_iter and settings.landmarks is None
    reads_labels = settings.scheme.defining("weights", "margins", "meshes", *COST_METHODS)
    if not is_default or training.learns_kernel or settings.tuned or reads_labels:
        return None
    rows = training_rows(settings, training.encoder, training.sample)
    if not rows.cost.all():
        return None
    return problem_at_C(build_problem(settings, training.encoder, rows), settings.C)
