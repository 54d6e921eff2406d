"""The family of constraints and penalties that are written in cvxpy, as a plug-in adds them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy.special import logit

from priorsvm import Model, PriorSVR, Scheme
from tests.sweep import checks
from tests.sweep.knowledge import class_costs
from tests.sweep.problems import ProblemSampler, SweepProblem

CLARABEL_SHARE = 0.5
MOST_ROWS_FOR_CLARABEL = 200
STEP = 1e-4  # of a finite difference, in standard deviations of the column


class Addition(NamedTuple):
    """A cvxpy term, and for a constraint how far a function of rows breaks it."""

    term: Callable[[Model], Any]
    violation: Callable[[Callable], float] | None = None


class Extended(Scheme):
    """Adds the terms that some functions make of the model."""

    target_types = ("binary", "continuous")

    def __init__(self, terms=()):
        self.terms = terms

    def extend(self, model):
        for term in self.terms:
            model.add(term(model))


def additions(random: np.random.Generator) -> SweepProblem:
    """One or two additions, checked by the model's own scores and against Clarabel."""
    sampler = ProblemSampler(random)
    loss = sampler.pick("hinge", "hinge", "logistic", "squared", "epsilon_insensitive")
    kernel = sampler.pick("rbf", "rbf", "linear", "poly")
    kinds = [_floor, _tie, _parity, _ball, _least_slope, _squares, _slope_norm]
    kinds += [_slack_limit] * (loss == "hinge")
    stated = [sampler.pick(*kinds)(sampler) for _ in range(sampler.pick(1, 1, 2))]
    scheme = Extended(tuple(addition.term for addition in stated))
    train = sampler.train
    if loss in ("hinge", "logistic"):
        if sampler.chance(0.5):
            scheme += class_costs(sampler.population, train.X).scheme
        model, y = sampler.kernel_model(scheme, loss, kernel=kernel), sampler.labels[train.outcome]
    else:
        model = PriorSVR(scheme, loss=loss, kernel=kernel, missing="impute")
        y = logit(train.proba[:, 1]) / 2 + train.outcome
    fit_params = sampler.population.fit_params(train)
    problem = SweepProblem(
        sampler.population.kind, model, train.X, y, fit_params, sampler.query_points
    )
    for addition in stated:
        if addition.violation:
            problem.add(checks.constraint_holds, addition.violation)
    is_quick = len(y) <= MOST_ROWS_FOR_CLARABEL and "solver" in model.get_params()
    if is_quick and sampler.chance(CLARABEL_SHARE):
        problem.add(checks.certificate, problem.fit)
    return problem


def _rows(sampler: ProblemSampler) -> pd.DataFrame:
    """New rows with no missing value, and no category that training lacked."""
    X = sampler.test.X.dropna()
    X = X[X.grade.isin(sampler.train.X.grade)] if "grade" in X else X
    return X.sample(min(sampler.pick(1, 3, 20), len(X)), random_state=sampler.random)


def _floor(sampler: ProblemSampler) -> Addition:
    rows, sign, level = _rows(sampler), sampler.pick(-1, 1), sampler.random.uniform(0, 2)
    return Addition(
        lambda model: sign * model.F(rows) >= level, lambda F: np.max(level - sign * F(rows))
    )


def _tie(sampler: ProblemSampler) -> Addition:
    rows, other = _rows(sampler)[:2], _rows(sampler)[:1]
    return Addition(
        lambda model: model.F(rows) == model.F(other)[0],
        lambda F: np.abs(F(rows) - F(other)).max(),
    )


def _parity(sampler: ProblemSampler) -> Addition:
    first, second, limit = _rows(sampler), _rows(sampler), sampler.pick(0.01, 0.3)
    return Addition(
        lambda model: cp.abs(cp.mean(model.F(first)) - cp.mean(model.F(second))) <= limit,
        lambda F: abs(F(first).mean() - F(second).mean()) - limit,
    )


def _ball(sampler: ProblemSampler) -> Addition:
    rows, radius = _rows(sampler), sampler.random.uniform(0.1, 2)
    return Addition(
        lambda model: cp.norm2(model.F(rows)) <= radius, lambda F: np.linalg.norm(F(rows)) - radius
    )


def _least_slope(sampler: ProblemSampler) -> Addition:
    rows, name = _rows(sampler), sampler.pick(*sampler.population.names)
    spread, least = sampler.test.X[name].std(), sampler.pick(0, 0.2)

    def violation(F: Callable) -> float:
        low, high = (F(rows.assign(**{name: rows[name] + k * STEP * spread})) for k in (-1, 1))
        return np.max(least - (high - low) / (2 * STEP))

    return Addition(lambda model: spread * model.slope(rows, name) >= least, violation)


def _squares(sampler: ProblemSampler) -> Addition:
    rows, strength = _rows(sampler), 10 ** sampler.random.uniform(-2, 3)
    return Addition(lambda model: strength * cp.sum_squares(model.F(rows) - 0.5))


def _slope_norm(sampler: ProblemSampler) -> Addition:
    rows, name = _rows(sampler), sampler.pick(*sampler.population.names)
    strength = 10 ** sampler.random.uniform(-1, 2) * sampler.test.X[name].std()
    order = sampler.pick(1, 2, "inf")
    return Addition(lambda model: strength * cp.norm(model.slope(rows, name), order))


def _slack_limit(sampler: ProblemSampler) -> Addition:
    """The mean hinge loss of the positive training rows."""
    train, limit = sampler.train, sampler.random.uniform(0.05, 0.8)
    weight = train.weight * train.outcome

    def term(model: Model) -> cp.Constraint:
        own = model.sample_weight * (model.y > 0)
        return own @ model.slack / own.sum() <= limit

    return Addition(
        term, lambda F: np.average(np.maximum(1 - F(train.X), 0), weights=weight) - limit
    )
