"""The families with unordered classes. Each function draws one problem from a generator."""

from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier

from priorsvm import PriorSVC, PriorSVCCV, compare, make_scheme
from priorsvm.kernels import Boxes
from tests.sweep import checks
from tests.sweep.knowledge import (
    EVERYWHERE,
    SIDES,
    ReferenceCosts,
    ReferenceRegion,
    action_costs,
    class_costs,
    formula_costs,
    random_region,
)
from tests.sweep.populations import (
    ARRAY_KINDS,
    LARGE_ARRAY_KINDS,
    LabelledSample,
    large_arrays,
    small_arrays,
)
from tests.sweep.priors import random_belief, random_constraints, signed_kernel
from tests.sweep.problems import QUERY_ROWS, ProblemSampler, SweepProblem

POPULATION_ROWS = 4000  # on which a guarantee's true error rate is computed
CONFIDENCE = 0.9
ERROR_TYPES = [
    "false_alarm",
    "miss",
]  # false positive and false negative, indexed by the true class
# The shares of problems that get the slow options.
LARGE_SHARE = 0.06
TUNED_NOISE_SHARE = 0.15
BASELINES_SHARE = 0.05
OTHER_PREVALENCE_SHARE = 0.3
KEPT_SHARE = 0.4  # of the negatives, in a table that a prevalence corrects


def plain(random: np.random.Generator) -> SweepProblem:
    """Ill-conditioned arrays and extreme parameters, against Clarabel or LIBSVM."""
    return _large_plain(random) if random.random() < LARGE_SHARE else _small_plain(random)


def _large_plain(random: np.random.Generator) -> SweepProblem:
    """The code paths that only larger tables take."""
    kind = str(random.choice(list(LARGE_ARRAY_KINDS), p=list(LARGE_ARRAY_KINDS.values())))
    X, y = large_arrays(kind, random)
    model = PriorSVC(
        C=10 ** random.uniform(-1, 1.5),
        kernel="laplacian" if kind != "many rows" and random.random() < 0.3 else "rbf",
        gamma=10 ** random.uniform(-0.5, 0.5) / X.shape[1],
        standardize=False,
    )
    problem = SweepProblem(kind, model, X, y, {})
    problem.add(checks.libsvm_bounds, X, y)
    problem.add(checks.objective_covers_loss, X, y, np.ones(len(y)))
    return problem


def _small_plain(random: np.random.Generator) -> SweepProblem:
    kind = str(random.choice(list(ARRAY_KINDS), p=list(ARRAY_KINDS.values())))
    X, y = small_arrays(kind, random)
    ratio = 10 ** random.uniform(-6, 6) if random.random() < 0.25 else 10 ** random.uniform(-1, 1)
    region = f"x0 >= {float(np.median(X[:, 0]))!r}"
    loss = [{}, {}, {}, {"slack_power": 2}, {"slack_power": 1.5}, {"loss": "logistic"}][
        random.integers(6)
    ]
    schemes = [
        make_scheme("original"),
        make_scheme("lin", fn_cost=ratio),
        make_scheme("wu_srihari", margin_power=0 if "loss" in loss else random.integers(2)),
        make_scheme(
            "mangasarian_wild",
            region=region,
            points=12,
            slope=[0, 0.5, "learn"][random.integers(3)],
        ),
        make_scheme("utility", region=region, region_cost=ratio, fn_cost=2),
    ]
    scheme = schemes[random.integers(5)]
    model = PriorSVC(
        scheme + schemes[random.integers(5)]
        if random.random() < 0.15 and 0.1 < ratio < 10
        else scheme,
        C=10 ** random.uniform(-3, 6),
        kernel=str(random.choice(["rbf", "rbf", "rbf", "linear", "poly", "laplacian"])),
        gamma="scale" if random.random() < 0.6 else 10 ** random.uniform(-5, 4),
        coef0=1.0,
        fit_intercept=bool(random.random() < 0.7),
        standardize=bool(random.random() < 0.6),
        landmarks=15 if random.random() < 0.1 else None,
        **loss,
    )
    extra = (
        {"confidence": random.integers(1, 5, len(y)) / 4} if model.scheme.uses_confidence else {}
    )
    problem = SweepProblem(kind, model, X, y, extra)
    problem.add(checks.certificate, problem.fit)
    if repr(model.scheme) == "Original()":
        problem.add(checks.objective_covers_loss, X, y, np.ones(len(y)))
    return problem


def tuned(random: np.random.Generator) -> SweepProblem:
    """PriorSVCCV under costs, mostly with its defaults."""
    sampler = ProblemSampler(random)
    costs = class_costs(sampler.population, sampler.train.X)
    settings = sampler.pick(*[{}] * 5, {"loss": "hinge"}, {"kernels": ["linear", "rbf"]}, {"cv": 2})
    problem = sampler.problem(sampler.tuned(costs.scheme, **settings))
    if "loss" in settings:
        problem.add(checks.decision_cost, costs, sampler.train, sampler.test)
    else:
        problem.add(checks.minimum_cost, sampler.labels, costs, sampler.query_points)
        sampler.add_log_loss_check(problem)
    own = random.spawn(1)[0]
    if own.random() < OTHER_PREVALENCE_SHARE:
        prevalence = own.uniform(0.02, 0.9)
        rows = sampler.train, sampler.test
        problem.add(checks.cost_at_prevalence, problem.fit, prevalence, costs, *rows)
    return problem


def probabilities(random: np.random.Generator) -> SweepProblem:
    """One logistic fit. Costs, rate constraints and a prevalence must not bias probabilities."""
    sampler = ProblemSampler(random)
    stated = sampler.pick("nothing", "costs", "rate_limit", "prevalence")
    scheme = make_scheme("original")
    if stated == "costs":
        scheme = class_costs(sampler.population, sampler.train.X).scheme
    elif stated == "rate_limit":
        scheme = make_scheme(
            "rate_limit", mistake=sampler.pick(*ERROR_TYPES), cap=random.uniform(0, 0.3)
        )
    elif stated == "prevalence":
        scheme = make_scheme("lin", prevalence=sampler.test.proba[:, 1].mean())
        sampler.train = _with_fewer_negatives(sampler.train, random)
    problem = sampler.problem(sampler.untuned(scheme, landmarks=sampler.pick(None, None, None, 25)))
    if stated == "prevalence":  # the baselines learn of it through the weights
        sampler.train = replace(
            sampler.train,
            weight=sampler.train.weight / np.where(sampler.train.outcome, 1, KEPT_SHARE),
        )
    elif stated == "nothing":
        problem.add(checks.objective_covers_loss, problem.X, problem.y, sampler.train.weight)
    sampler.add_log_loss_check(problem)
    sampler.add_certificate_check(problem)
    return problem


def _with_fewer_negatives(rows: LabelledSample, random: np.random.Generator) -> LabelledSample:
    """Each case is drawn by itself, also where a row stands for many."""
    counts = np.ones(len(rows.X), int) if rows.counts is None else rows.counts
    kept = random.binomial(counts, np.where(rows.outcome, 1, KEPT_SHARE))
    rows = replace(rows, weight=rows.weight * kept / counts)
    return (rows if rows.counts is None else replace(rows, counts=kept)).take(kept > 0)


def monotonic_constraints(random: np.random.Generator) -> SweepProblem:
    """Monotonic constraints, true or not, in the models that guarantee them everywhere."""
    sampler = ProblemSampler(random)
    are_true = sampler.chance(0.7) and bool(sampler.population.is_increasing)
    schemes, pairs = random_constraints(sampler, are_true)
    model = sampler.kernel_model(
        reduce(add, schemes),
        loss=sampler.pick("logistic", "logistic", "hinge"),
        kernel=signed_kernel(sampler),
    )
    problem = sampler.problem(model)
    for lower, higher in pairs:
        problem.add(checks.monotonic, lower, higher)
    if are_true:
        sampler.add_log_loss_check(problem)
    if getattr(model, "kernel", None) == "linear":
        sampler.add_certificate_check(problem)
    return problem


def beliefs(random: np.random.Generator) -> SweepProblem:
    """Beliefs, true or not, often beside costs or monotonic constraints."""
    sampler = ProblemSampler(random)
    schemes, pairs = random_constraints(sampler, False) if sampler.chance(0.25) else ([], [])
    stated = [random_belief(sampler, are_free=not schemes) for _ in range(random.integers(1, 4))]
    scheme = reduce(add, stated + schemes)
    if sampler.chance(0.4):
        scheme += class_costs(sampler.population, sampler.train.X).scheme
    loss = sampler.pick("logistic", "logistic", "hinge")
    if sampler.chance(0.3):
        model = sampler.tuned(scheme, loss=loss)
    else:
        kernel = signed_kernel(sampler) if schemes else sampler.pick("rbf", "linear", Boxes())
        model = sampler.untuned(scheme, loss=loss, kernel=kernel)
    problem = sampler.problem(model)
    problem.add(checks.sizes_lie_in_their_intervals)
    for lower, higher in pairs:
        problem.add(checks.monotonic, lower, higher)
    if not schemes:
        sampler.add_log_loss_check(problem)
    sampler.add_certificate_check(problem)
    return problem


def probability_bounds(random: np.random.Generator) -> SweepProblem:
    """Bounds on the probability, often with monotonic constraints that extend their regions."""
    sampler = ProblemSampler(random)
    are_true = sampler.chance(0.6) and bool(sampler.population.is_increasing)
    schemes, pairs = random_constraints(sampler, are_true) if sampler.chance(0.5) else ([], [])
    query_points = sampler.query_points
    bounded_regions = []
    for side in sampler.pick(["at_least"], ["at_most"], ["at_least", "at_most"]):
        region = random_region(sampler.population, sampler.train.X, guarded=sampler.chance(0.5))
        true = sampler.test.proba[region.contains(sampler.test.X), 1]
        are_true &= len(true) > 0  # no test row shows what is true of a region so small
        if side == "at_least":
            level = true.min(initial=1) if are_true else random.uniform(0.01, 0.6)
        else:
            level = true.max(initial=0) if are_true else random.uniform(0.4, 0.99)
        end = {side: float(np.clip(level, 1e-6, 1 - 1e-6))}
        schemes.append(make_scheme("risk", region=region.rule, **end))
        bounded_regions.append((query_points[region.contains(query_points)], end))
    scheme = reduce(add, schemes)
    if len(schemes) > len(bounded_regions):
        model = sampler.kernel_model(scheme, kernel=signed_kernel(sampler))
    else:
        model = sampler.any_model(scheme)
    problem = sampler.problem(model)
    for inside, end in bounded_regions:
        if len(inside):
            problem.add(checks.probability_bounds, inside, **end)
    for lower, higher in pairs:
        problem.add(checks.monotonic, lower, higher)
    if are_true:
        sampler.add_log_loss_check(problem)
    return problem


def rules(random: np.random.Generator) -> SweepProblem:
    """A rule, true or not, on a mesh or on all of its region."""
    sampler = ProblemSampler(random)
    return _rule_on_a_mesh(sampler) if sampler.chance(0.4) else _rule_everywhere(sampler)


def _rule_on_a_mesh(sampler: ProblemSampler) -> SweepProblem:
    """The rows may overrule it, but `knowledge_` must say how far they did."""
    region = random_region(sampler.population, sampler.train.X)
    side = sampler.pick(0, 1)
    rule = make_scheme("mangasarian_wild", region=region.rule, side=SIDES[side], points=15)
    scheme = rule + class_costs(sampler.population, sampler.train.X).scheme
    problem = sampler.problem(sampler.kernel_model(scheme, sampler.pick("logistic", "hinge")))
    weight = sampler.train.weight * region.contains(problem.X)
    problem.add(checks.rows_obeyed, problem.X, sampler.labels[side], weight)
    sampler.add_certificate_check(problem)
    return problem


def _rule_everywhere(sampler: ProblemSampler) -> SweepProblem:
    """A linear model is to keep it everywhere in the region, bounded or not."""
    random = sampler.random
    region = random_region(sampler.population, sampler.train.X, guarded=False)
    if sampler.chance(0.6):
        region = _within_the_data(region, sampler.train.X[sampler.population.names])
    side = int(random.integers(2))
    rule = make_scheme("mangasarian_wild", region=region.rule, side=SIDES[side], points="all")
    scheme = rule + make_scheme("lin", fn_cost=10 ** random.uniform(-1, 1))
    problem = sampler.problem(
        sampler.kernel_model(scheme, sampler.pick("logistic", "hinge"), kernel="linear")
    )
    query_points = pd.concat([sampler.train.X, sampler.query_points])
    if len(inside := query_points[region.contains(query_points)]):
        problem.add(checks.rule_holds_everywhere, inside, sampler.labels[side])
    sampler.add_certificate_check(problem)
    return problem


def _within_the_data(region: ReferenceRegion, numbers: pd.DataFrame) -> ReferenceRegion:
    low = numbers.min()
    high = numbers.max()
    limits = [f"{float(low[name])!r} <= {name} <= {float(high[name])!r}" for name in numbers]

    def contains(X: pd.DataFrame) -> np.ndarray:
        own = X[numbers.columns]
        return region.contains(X) & ((own >= low) & (own <= high)).all(axis=1).to_numpy()

    return ReferenceRegion(" and ".join([f"({region.rule})", *limits]), contains)


def invariances(random: np.random.Generator) -> SweepProblem:
    """A mirrored column. One fit must be that of the table with its mirror image added by hand."""
    sampler = ProblemSampler(random, classes=int(random.choice([2, 2, 2, 3])))
    name = sampler.population.irrelevant or "a"
    weight = sampler.pick(1, 0.3)
    scheme = make_scheme("invariance", transform={name: f"-{name}"}, weight=weight)
    problem = sampler.problem(sampler.kernel_model(scheme, sampler.pick("logistic", "hinge")))
    if name == sampler.population.irrelevant:
        sampler.add_log_loss_check(problem)
    if isinstance(problem.model, PriorSVC):
        X = pd.concat([problem.X, problem.X.assign(**{name: -problem.X[name]})])
        weights = np.outer([1, weight], sampler.train.weight).ravel()
        doubled = SweepProblem(
            problem.table, None, X, np.tile(problem.y, 2), {"sample_weight": weights}
        )
        problem.add(
            checks.same_optimum, clone(problem.model).set_params(scheme="original"), doubled.fit
        )
    return problem


def policies(random: np.random.Generator) -> SweepProblem:
    """Costs, formulas and actions, stated at the fit or after it, with and without a capacity."""
    sampler = ProblemSampler(random)
    sampler.add_amounts()
    costs = _any_costs(sampler)
    problem = sampler.problem(sampler.any_model(costs.scheme))
    capacity = sampler.pick(None, int(random.integers(QUERY_ROWS)), random.uniform(0, 0.5))
    problem.add(checks.minimum_cost, sampler.labels, costs, sampler.query_points, capacity=capacity)
    later = _any_costs(sampler)
    problem.add(
        checks.minimum_cost,
        sampler.labels,
        later,
        sampler.query_points,
        later=True,
        capacity=capacity,
    )
    sampler.add_log_loss_check(problem)
    return problem


def _any_costs(sampler: ProblemSampler) -> ReferenceCosts:
    return action_costs(sampler.population) if sampler.chance(0.4) else _two_way_costs(sampler)


def _two_way_costs(sampler: ProblemSampler) -> ReferenceCosts:
    if sampler.chance(0.5):
        return formula_costs(sampler.population)
    return class_costs(sampler.population, sampler.train.X)


def rate_constraints(random: np.random.Generator) -> SweepProblem:
    """One or two constraints on the error rates among the training rows."""
    sampler = ProblemSampler(random)
    sampler.add_amounts()
    costs = _two_way_costs(sampler)
    stated = []
    scheme = costs.scheme
    for outcome in sampler.pick([0], [1], [1], [1, 1], [0, 1]):
        region = (
            random_region(sampler.population, sampler.train.X)
            if sampler.chance(0.4)
            else EVERYWHERE
        )
        share = sampler.pick(0, 0.05, 0.25, random.uniform(0, 0.6))
        scheme += make_scheme(
            "rate_limit", mistake=ERROR_TYPES[outcome], cap=share, region=region.rule
        )
        stated.append((outcome, region, share))
    is_hinge = sampler.chance(0.2)
    problem = sampler.problem(
        sampler.untuned(scheme, loss="hinge") if is_hinge else sampler.any_model(scheme)
    )
    train = sampler.train
    for outcome, region, share in stated:
        weight = train.weight * (train.outcome == outcome) * region.contains(train.X)
        problem.add(checks.rate_constraint, train.X, sampler.labels[outcome], weight, share)
    if is_hinge:
        sampler.add_certificate_check(problem)
    elif len(stated) == 1:
        problem.add(
            checks.minimum_cost_unless_protected,
            sampler.labels,
            costs,
            sampler.query_points,
            region,
            outcome,
        )
    sampler.add_log_loss_check(problem)
    return problem


def guarantees(random: np.random.Generator) -> SweepProblem:
    """A guaranteed error rate on new rows, checked against the true probabilities."""
    sampler = ProblemSampler(random, scale=3)
    costs = class_costs(sampler.population, sampler.train.X)
    # It protects the class that the costs would neglect, since the other guarantee is too easy.
    constant_costs = np.einsum("rc,rca->a", sampler.test.proba, costs.table(sampler.test.X))
    outcome = int(constant_costs.argmax())
    region = (
        random_region(sampler.population, sampler.train.X) if sampler.chance(0.25) else EVERYWHERE
    )
    share = random.uniform(0.1, 0.4)
    scheme = costs.scheme + make_scheme(
        "guarantee",
        mistake=ERROR_TYPES[outcome],
        cap=share,
        confidence=CONFIDENCE,
        region=region.rule,
    )
    is_hinge = sampler.chance(0.2)
    problem = sampler.problem(
        sampler.kernel_model(scheme, "hinge") if is_hinge else sampler.any_model(scheme)
    )
    if not is_hinge:
        problem.add(
            checks.minimum_cost_unless_protected,
            sampler.labels,
            costs,
            sampler.query_points,
            region,
            outcome,
        )
    new = sampler.population.draw(POPULATION_ROWS)
    weight = new.proba[:, outcome] * region.contains(new.X)
    problem.is_guarantee_broken = lambda model: (
        checks.error_rate(model, new.X, sampler.labels[outcome], weight) > share
    )
    return problem


def multiclass(random: np.random.Generator) -> SweepProblem:
    """Three to five classes, with a table of actions or by votes."""
    sampler = ProblemSampler(random, classes=int(random.choice([3, 3, 4, 5])))
    if sampler.chance(0.25):
        problem = sampler.problem(sampler.kernel_model("original", "hinge"))
        errors = 1 - np.eye(len(sampler.labels))
        costs = ReferenceCosts(
            problem.model.scheme, list(sampler.labels), lambda X: np.tile(errors, (len(X), 1, 1))
        )
        problem.add(checks.decision_cost, costs, sampler.train, sampler.test)
    else:
        sampler.add_amounts()
        costs = action_costs(sampler.population)
        problem = sampler.problem(sampler.any_model(costs.scheme))
        capacity = sampler.pick(None, random.uniform(0, 0.5))
        problem.add(
            checks.minimum_cost, sampler.labels, costs, sampler.query_points, capacity=capacity
        )
        sampler.add_log_loss_check(problem)
    sampler.add_certificate_check(problem)
    return problem


class ComparisonEstimator(BaseEstimator):
    """`compare` as an estimator, with two models that memorise their training rows."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options

    def fit(
        self, X: pd.DataFrame, y: np.ndarray, **fit_params: np.ndarray
    ) -> "ComparisonEstimator":
        models = {
            "narrow": PriorSVC(gamma=30, C=10 / np.mean(fit_params.get("sample_weight", 1))),
            "tree": DecisionTreeClassifier(random_state=0),
        }
        costs = make_scheme("original")
        self.table_ = compare(models, X, y, costs=costs, **self.options, **fit_params).table()
        return self


def noise(random: np.random.Generator) -> SweepProblem:
    """Random labels, so a held-out score of `compare` or of tuning that beats chance is a leak."""
    sampler = ProblemSampler(random, scale=2, noise=True)
    if sampler.chance(TUNED_NOISE_SHARE):
        problem = sampler.problem(
            PriorSVCCV(missing="impute", loss=sampler.pick("logistic", "hinge"))
        )
        problem.add(checks.no_better_than_chance, _error_in_tuning, sampler.train)
        sampler.add_log_loss_check(problem)
        return problem

    options = {"cv": 3, "repeats": 1, "missing": "impute"}
    options["baselines"] = sampler.chance(BASELINES_SHARE)
    has_own_splits = not sampler.population.traits & {"counts", "groups"} and sampler.chance(0.2)
    if has_own_splits:
        options["cv"] = KFold(4, shuffle=True, random_state=0)
    problem = sampler.problem(ComparisonEstimator(options))
    problem.add(checks.no_better_than_chance, lambda fitted: fitted.table_.cost, sampler.train)
    if not has_own_splits:  # which go by position
        convert = sampler.conversion("")
        problem.add(
            checks.order_and_unit_invariance,
            _costs_and_errors,
            lambda: _costs_and_errors(sampler.refitted(problem, convert)),
        )
    return problem


def _error_in_tuning(model: PriorSVCCV) -> pd.Series:
    return pd.Series({"best_score_": -model.best_score_})


def _costs_and_errors(comparison: ComparisonEstimator) -> np.ndarray:
    """Without scikit-learn's own trees, which choose among equal splits by rounding errors."""
    table = comparison.table_.sort_index()
    return table.loc[~table.index.str.contains("tree"), ["cost", "cost_se"]].to_numpy()
