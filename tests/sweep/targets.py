"""The families whose target is a number or has ordered classes."""

from functools import reduce
from operator import add

import numpy as np
import pandas as pd
from scipy.special import logit

from priorsvm import PriorSVR, PriorSVRCV, make_scheme
from priorsvm.schemes import Scheme
from tests.sweep import checks
from tests.sweep.knowledge import action_costs, random_region
from tests.sweep.populations import LabelledSample
from tests.sweep.priors import random_belief, random_constraints, signed_kernel
from tests.sweep.problems import REFITTED_SHARE, ProblemSampler, SweepProblem

TUNED_SHARE = 0.3


def regression(random: np.random.Generator) -> SweepProblem:
    """A regression under its defaults, which must not depend on the unit or the origin of y."""
    sampler = ProblemSampler(random)
    train = sampler.train
    y = np.log(train.proba[:, 1]) + train.outcome
    loss = sampler.pick("epsilon_insensitive", "squared")
    model = PriorSVR(loss=loss, kernel=sampler.pick("rbf", "linear"), missing="impute")
    weight = train.weight * train.effective_size / train.weight.sum()
    problem = SweepProblem(
        sampler.population.kind, model, train.X, y, {"sample_weight": weight}, sampler.query_points
    )
    convert = sampler.conversion("")
    unit, origin = 10 ** random.uniform(-5, 6), random.normal(0, 100)

    def refitted_outputs() -> np.ndarray:
        refitted = sampler.refitted(problem, convert, unit * (y + origin))
        return refitted.predict(convert(sampler.test.X)) / unit - origin

    problem.add(
        checks.order_and_unit_invariance,
        lambda fitted: fitted.predict(sampler.test.X),
        refitted_outputs,
    )
    return problem


def regression_with_knowledge(random: np.random.Generator) -> SweepProblem:
    """A number under any of costs, monotonic constraints, beliefs and a bound, true or not."""
    sampler = ProblemSampler(random)
    are_true = sampler.chance(0.7) and bool(sampler.population.is_increasing)
    noise, unit = sampler.pick(0.1, 0.5, 2), 10 ** random.uniform(-2, 4)
    schemes, pairs = _constraints_and_beliefs(sampler, are_true, unit)
    y, y_test = (unit * _numbers(rows, noise, random) for rows in (sampler.train, sampler.test))
    fn_cost = sampler.pick(1, 1, 4, 0.2)
    schemes.append(make_scheme("lin", fn_cost=fn_cost))
    region = random_region(sampler.population, sampler.train.X)
    bound = {sampler.pick("at_least", "at_most"): float(random.choice(y))}
    if is_bounded := sampler.chance(0.25):
        schemes.append(make_scheme("bound", region=region.rule, **bound))

    scheme = reduce(add, schemes)
    if is_tuned := sampler.chance(TUNED_SHARE):
        model = PriorSVRCV(scheme, missing="impute")
    else:
        kernel = signed_kernel(sampler) if pairs else sampler.pick("rbf", "linear")
        loss = sampler.pick("epsilon_insensitive", "squared", "smooth_pinball")
        model = PriorSVR(scheme, kernel=kernel, loss=loss, missing="impute")
    fit_params = sampler.population.fit_params(sampler.train)
    problem = SweepProblem(
        sampler.population.kind, model, sampler.train.X, y, fit_params, sampler.query_points
    )
    problem.add(checks.sizes_lie_in_their_intervals)
    for lower, higher in pairs:
        problem.add(checks.monotonic, lower, higher)
    if is_bounded:
        inside = sampler.query_points[region.contains(sampler.query_points)]
        problem.add(checks.prediction_bounds, inside, **bound)
    elif is_tuned and (are_true or not pairs):
        problem.add(checks.regression_loss, sampler.train, y, sampler.test.X, y_test, fn_cost)
    if sampler.chance(REFITTED_SHARE):
        convert = sampler.conversion(scheme)
        problem.add(
            checks.order_and_unit_invariance,
            lambda fitted: fitted.predict(sampler.test.X) / unit,
            lambda: sampler.refitted(problem, convert).predict(convert(sampler.test.X)) / unit,
        )
    return problem


def _numbers(rows: LabelledSample, noise: float, random: np.random.Generator) -> np.ndarray:
    """A target that rises with P(y = 1 | x). The rows of a person share their noise."""
    errors = random.normal(0, noise, len(rows.X))
    if rows.counts is not None:  # the cases of a row are independent, and differ only by class
        errors[:] = 0
    elif rows.group is not None:
        errors = errors[np.unique(rows.group, return_inverse=True)[1]]
    return logit(rows.proba[:, 1]) / 2 + rows.outcome + errors


def _constraints_and_beliefs(
    sampler: ProblemSampler, are_true: bool, unit: float | None = None
) -> tuple[list[Scheme], list[tuple[pd.DataFrame, pd.DataFrame]]]:
    schemes, pairs = random_constraints(sampler, are_true) if sampler.chance(0.4) else ([], [])
    n_beliefs = sampler.pick(0, 0, 1, 2)
    return schemes + [random_belief(sampler, not schemes, unit) for _ in range(n_beliefs)], pairs


def ordered_classes(random: np.random.Generator) -> SweepProblem:
    """Three to five ordered classes, under monotonic constraints, beliefs and actions."""
    sampler = ProblemSampler(random, classes=int(random.choice([3, 3, 4, 5])), ordered=True)
    are_true = sampler.chance(0.7) and bool(sampler.population.is_increasing)
    loss = sampler.pick("logistic", "logistic", "logistic", "hinge")
    if has_actions := loss == "logistic" and sampler.chance(0.4):
        sampler.add_amounts()
    schemes, pairs = _constraints_and_beliefs(sampler, are_true)
    costs = action_costs(sampler.population)
    scheme = reduce(add, schemes, costs.scheme if has_actions else make_scheme("original"))
    if sampler.chance(TUNED_SHARE):
        model = sampler.tuned(scheme, loss=loss)
    else:
        kernel = signed_kernel(sampler) if pairs else sampler.pick("rbf", "linear")
        model = sampler.untuned(scheme, loss=loss, kernel=kernel)
    problem = sampler.problem(model)
    problem.add(checks.sizes_lie_in_their_intervals)
    for lower, higher in pairs:
        problem.add(checks.stochastic_order, sampler.labels, lower, higher)
    if has_actions:
        problem.add(checks.minimum_cost, sampler.labels, costs, sampler.query_points)
    if are_true or not pairs:
        sampler.add_log_loss_check(problem)
    sampler.add_certificate_check(problem)
    return problem
