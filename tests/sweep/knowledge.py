"""Random regions and costs, each as a rule or scheme with a reference implementation in numpy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from priorsvm import make_scheme
from priorsvm.schemes import Scheme
from tests.sweep.populations import Population

AMOUNT = "amount"  # a column that costs read, and that models ignore
SIDES = ["negative", "positive"]


@dataclass(frozen=True)
class ReferenceRegion:
    """A rule and its indicator function. A row with a missing value in its columns is outside."""

    rule: str | None
    contains: Callable[[pd.DataFrame], np.ndarray]


EVERYWHERE = ReferenceRegion(None, lambda X: np.ones(len(X), bool))


@dataclass(frozen=True)
class ReferenceCosts:
    """A scheme and the cost matrix that it gives each row."""

    scheme: Scheme
    actions: list
    table: Callable[[pd.DataFrame], np.ndarray]  # by row, class and action
    default: int = 0  # the action that takes up no capacity


def random_region(population: Population, X: pd.DataFrame, guarded: bool = True) -> ReferenceRegion:
    """One or two conditions that some rows of X meet. If guarded, they read no imputed value."""
    first = _condition(population, X, guarded)
    if population.random.random() < 0.6:
        return first
    second = _condition(population, X, guarded)
    word, join = [("and", np.logical_and), ("or", np.logical_or)][population.random.integers(2)]
    rule = f"({first.rule}) {word} ({second.rule})"
    both = ReferenceRegion(rule, lambda X: join(first.contains(X), second.contains(X)))
    return both if both.contains(X).any() else first


def _condition(population: Population, X: pd.DataFrame, guarded: bool) -> ReferenceRegion:
    random = population.random
    if len(population.grades) and random.random() < 0.25:
        grade = str(random.choice(X.grade))
        return ReferenceRegion(f"grade == {grade!r}", lambda X: (X.grade == grade).to_numpy())
    name = str(random.choice(population.names))
    edge = float(random.choice(X[name].dropna()))
    sign, compare = [(">=", np.greater_equal), ("<=", np.less_equal)][random.integers(2)]
    guard = f"not missing({name}) and " if guarded and "missing" in population.traits else ""
    return ReferenceRegion(
        f"{guard}{name} {sign} {edge!r}", lambda X: compare(X[name].to_numpy(), edge)
    )


def with_amounts(X: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """The table with a skewed sum of money in each row, which is sometimes 0."""
    return X.assign(**{AMOUNT: np.floor(random.lognormal(2, 1.5, len(X)))})


def class_costs(population: Population, X: pd.DataFrame) -> ReferenceCosts:
    """Fixed costs of the two errors, of which one may be scaled in a region."""
    random = population.random
    unit = 10 ** random.uniform(-2, 3)
    fn_cost = unit * 10 ** random.uniform(-0.7, 1.5)
    usual = np.array([[0, unit], [fn_cost, 0]])
    labels = population.labels.tolist()
    if random.random() < 0.6:
        scheme = make_scheme("lin", fp_cost=unit, fn_cost=fn_cost)
        return ReferenceCosts(scheme, labels, lambda X: np.tile(usual, (len(X), 1, 1)))

    region = random_region(population, X)
    factor = random.uniform(0.3, 8)
    side = int(random.integers(2))
    scaled = usual.copy()
    scaled[side] *= factor
    scheme = make_scheme(
        "utility",
        region=region.rule,
        region_cost=factor,
        fp_cost=unit,
        fn_cost=fn_cost,
        side=SIDES[side],
    )
    return ReferenceCosts(
        scheme, labels, lambda X: np.where(region.contains(X)[:, None, None], scaled, usual)
    )


def formula_costs(population: Population) -> ReferenceCosts:
    """Costs by row: a share of the amount for a false negative, a fee for a predicted positive.

    A true negative may earn a share of the amount.
    """
    random = population.random
    share = random.uniform(0.2, 2)
    fee = random.uniform(0.5, 8)
    gain = float(random.choice([0, 0.05]))
    scheme = make_scheme(
        "lin",
        fn_cost=f"{share!r} * amount",
        fp_cost=fee,
        tp_cost=fee,
        tn_cost=f"-{gain!r} * amount",
    )
    fixed = np.array([[0, fee], [0, fee]])
    slope = np.array([[-gain, 0], [share, 0]])
    return ReferenceCosts(scheme, population.labels.tolist(), _linear_in_amount(fixed, slope))


def action_costs(population: Population) -> ReferenceCosts:
    """Two to five actions. The first is free on the first class, and costly on the others."""
    random = population.random
    labels = population.labels.tolist()
    actions = ["wait", "call", "test", "refer", "treat"][: random.integers(2, 6)]
    fixed = random.uniform(0.1, 5, (len(labels), len(actions)))
    slope = random.uniform(0, 0.5, fixed.shape) * (random.random(fixed.shape) < 0.4)
    fixed[:, 0] *= 4
    fixed[0, 0] = slope[0, 0] = 0
    table = {
        action: {
            label: f"{fixed[of, at]:.17g} + {slope[of, at]:.17g} * amount"
            for of, label in enumerate(labels)
        }
        for at, action in enumerate(actions)
    }
    default = int(random.integers(len(actions))) if random.random() < 0.3 else 0
    scheme = make_scheme("actions", table=table, default=actions[default])
    return ReferenceCosts(scheme, actions, _linear_in_amount(fixed, slope), default)


def _linear_in_amount(fixed: np.ndarray, slope: np.ndarray) -> Callable[[pd.DataFrame], np.ndarray]:
    return lambda X: fixed + slope * X[AMOUNT].to_numpy()[:, None, None]
