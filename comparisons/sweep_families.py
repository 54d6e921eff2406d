"""The sweep's families of problems on generated tables. Each makes a trial from a generator."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd
import sweep_judges as judges
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from sweep_baselines import Baseline, base_rate, cell_rates, logistic_regression
from sweep_statements import (
    AMOUNT,
    EVERYWHERE,
    SIDES,
    Area,
    Costs,
    action_costs,
    class_costs,
    formula_costs,
    random_area,
    with_amounts,
)
from sweep_tables import Population
from sweep_trial import Trial

from priorsvm import PriorClassifier, PriorSVC, PriorSVCCV, PriorSVR, make_scheme
from priorsvm.kernels import Boxes
from priorsvm.schemes import Scheme

FRESH_ROWS = 500
PROBES = 150  # near the data, and as many far from it
POPULATION_ROWS = 4000  # on which a guarantee's true rate is worked out
CONFIDENCE = 0.9
# Tuning, boxes and Clarabel take most of the time, so only some of the problems get them.
TUNED_SHARE = 0.03  # outside the family of tuned models
REFITTED_SHARE = 0.3  # in another order and other units
BOXES_SHARE = 0.15
CLARABEL_SHARE = 0.15
MOST_ROWS_FOR_CLARABEL = 100  # unless the kernel is linear
MISTAKES = ["false_alarm", "miss"]  # by the class on which they are made


class Case:
    """A population, the rows drawn from it, and the models that suit them."""

    def __init__(
        self, random: np.random.Generator, classes: int = 2, scale: int = 1, noise: bool = False
    ) -> None:
        self.random = random
        self.population = Population(random, classes, noise)
        self.labels = self.population.labels
        self.train = self.population.training_rows(scale)
        self.fresh = self.population.draw(FRESH_ROWS)
        self.probes = self.population.probes(PROBES)
        self.ignored: list[str] = []

    def chance(self, share: float) -> bool:
        return bool(self.random.random() < share)

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def add_amounts(self) -> None:
        self.train = replace(self.train, X=with_amounts(self.train.X, self.random))
        self.fresh = replace(self.fresh, X=with_amounts(self.fresh.X, self.random))
        self.probes = with_amounts(self.probes, self.random)
        self.ignored = [AMOUNT]

    def tuned(self, scheme: Scheme | str, **settings: Any) -> PriorSVCCV:
        return PriorSVCCV(scheme, **self._settings(), **settings)

    def untuned(self, scheme: Scheme | str, **settings: Any) -> PriorSVC:
        train = self.train
        usual = {
            "loss": "logistic",
            "kernel": self.pick("rbf", "rbf", "linear", "laplacian"),
            # C multiplies the weights, so whoever sets it has to allow for theirs.
            "C": 10 ** self.random.uniform(-0.5, 0.5) * train.effective_size / train.weight.sum(),
        }
        return PriorSVC(scheme, **self._settings(), **usual | settings)

    def own_model(self, scheme: Scheme | str, loss: str = "logistic", **untuned: Any) -> Any:
        if self.chance(TUNED_SHARE):
            return self.tuned(scheme, loss=loss, cv=2)
        return self.untuned(scheme, loss=loss, **untuned)

    def any_model(self, scheme: Scheme | str) -> Any:
        """One of ours, or another library's, whose risks may tie or be exactly 0 and 1."""
        if self.chance(0.75):
            return self.own_model(scheme)
        tree = DecisionTreeClassifier(max_depth=self.pick(2, 5, None), random_state=0)
        forest = RandomForestClassifier(3, random_state=0)
        other = forest if "gappy" in self.population.traits else GaussianNB()
        text = ["grade"] if len(self.population.grades) else []
        settings = self._settings() | {"ignore": self.ignored + text or None}
        calibration = self.pick(*[None] * 4, "sigmoid", "isotonic")
        return PriorClassifier(self.pick(tree, other), scheme, calibration=calibration, **settings)

    def trial(self, model: Any) -> Trial:
        train = self.train
        per_row = self.population.per_row(train)
        trial = Trial(self.population.kind, model, train.X, self.labels[train.outcome], per_row)
        if hasattr(model, "predict_proba"):
            trial.add(judges.probabilities, self.probes)
        if isinstance(model, PriorSVC | PriorSVCCV) and self.chance(REFITTED_SHARE):
            convert = self.conversion(model.scheme)
            trial.add(
                judges.same_figures,
                lambda fitted: fitted.decision_function(self.fresh.X),
                lambda: self.refitted(trial, convert).decision_function(convert(self.fresh.X)),
            )
        return trial

    def conversion(self, scheme: Scheme | str) -> Callable[[pd.DataFrame], pd.DataFrame]:
        """Other units and origins, for the columns whose numbers the scheme does not mention."""
        stated = re.sub(r"column='\w+'", "", str(scheme))
        free = [name for name in self.population.names if not re.search(rf"\b{name}\b", stated)]
        scale = 10 ** self.random.uniform(-3, 3, len(free))
        shift = self.random.normal(0, 3, len(free)) * self.fresh.X[free].std().to_numpy()
        return lambda X: X.assign(**(scale * (X[free] + shift)))

    def refitted(
        self, trial: Trial, convert: Callable[[pd.DataFrame], pd.DataFrame], y: Any = None
    ) -> Any:
        """The trial's model on its converted rows in a new order, and perhaps with another y."""
        order = self.random.permutation(len(trial.y))
        per_row = {name: values[order] for name, values in trial.per_row.items()}
        y = trial.y if y is None else y
        return clone(trial.model).fit(convert(trial.X).iloc[order], y[order], **per_row)

    def judge_risks(self, trial: Trial) -> None:
        model = trial.model
        if hasattr(model, "predict_proba") and not isinstance(model, PriorClassifier):
            trial.add(judges.risks, self.labels, self.train, self.fresh, _rivals(model))

    def judge_certificate(self, trial: Trial) -> None:
        is_quick = len(trial.y) <= MOST_ROWS_FOR_CLARABEL
        is_chosen = isinstance(trial.model, PriorSVC) and self.chance(CLARABEL_SHARE)
        if is_chosen and (is_quick or trial.model.kernel == "linear"):
            trial.add(judges.certificate, trial.fit)

    def _settings(self) -> dict[str, Any]:
        return {
            "missing": "impute" if "gappy" in self.population.traits else "error",
            "pos_label": self.labels.tolist()[1] if len(self.labels) == 2 else None,
            "ignore": self.ignored or None,
        }


def _rivals(model: PriorSVC | PriorSVCCV) -> list[Baseline]:
    """The baselines that the model is able to imitate. It is held to the best of them."""
    if isinstance(model, PriorSVCCV):
        return [base_rate, logistic_regression, *[cell_rates] * (model.kernels is None)]
    # A kernel and a C that nobody tuned need not suit the table.
    return [logistic_regression] if model.kernel == "linear" else [base_rate]


def tuned(random: np.random.Generator) -> Trial:
    """PriorSVCCV under costs, mostly with its defaults."""
    case = Case(random)
    costs = class_costs(case.population, case.train.X)
    settings = case.pick(*[{}] * 5, {"loss": "hinge"}, {"kernels": ["linear", "rbf"]}, {"cv": 2})
    trial = case.trial(case.tuned(costs.scheme, **settings))
    if "loss" in settings:
        trial.add(judges.decisions, costs, case.train, case.fresh)
    else:
        trial.add(judges.cheapest, case.labels, costs, case.probes)
        case.judge_risks(trial)
    return trial


def risks(random: np.random.Generator) -> Trial:
    """One logistic fit. Costs, caps and a stated prevalence must leave the risks true."""
    case = Case(random)
    stated = case.pick("nothing", "costs", "cap", "prevalence")
    scheme = make_scheme("original")
    if stated == "costs":
        scheme = class_costs(case.population, case.train.X).scheme
    elif stated == "cap":
        scheme = make_scheme("rate_limit", mistake=case.pick(*MISTAKES), cap=random.uniform(0, 0.3))
    elif stated == "prevalence":
        scheme = make_scheme("lin", prevalence=case.fresh.risks[:, 1].mean())
        case.train = case.train.take(
            (case.train.outcome == 1) | (random.random(len(case.train.X)) < 0.4)
        )
    trial = case.trial(case.untuned(scheme, landmarks=case.pick(None, None, None, 25)))
    if stated == "prevalence":  # the baselines learn of it through the weights
        case.train = replace(
            case.train, weight=case.train.weight / np.where(case.train.outcome, 1, 0.4)
        )
    elif stated == "nothing":
        trial.add(judges.own_loss, trial.X, trial.y, case.train.weight)
    case.judge_risks(trial)
    case.judge_certificate(trial)
    return trial


def directions(random: np.random.Generator) -> Trial:
    """Directions, true or not, in the models that promise to keep them everywhere."""
    case = Case(random)
    are_true = case.chance(0.7) and bool(case.population.directions)
    schemes, pairs = _directions(case, are_true)
    model = case.own_model(
        reduce(add, schemes),
        loss=case.pick("logistic", "logistic", "hinge"),
        kernel=_signed_kernel(case),
    )
    trial = case.trial(model)
    for safer, riskier in pairs:
        trial.add(judges.direction, safer, riskier)
    if are_true:
        case.judge_risks(trial)
    if getattr(model, "kernel", None) == "linear":
        case.judge_certificate(trial)
    return trial


def _signed_kernel(case: Case) -> Boxes | str:
    return Boxes() if case.chance(BOXES_SHARE) else "linear"


def _directions(
    case: Case, are_true: bool
) -> tuple[list[Scheme], list[tuple[pd.DataFrame, pd.DataFrame]]]:
    """Some directions, and for each the pairs of rows that it puts in order."""
    population = case.population
    rising = population.directions if are_true else {n: case.chance(0.5) for n in population.names}
    schemes = []
    pairs = []
    for name in list(rising)[: case.random.integers(1, 4)]:
        area = random_area(population, case.train.X) if case.chance(0.25) else EVERYWHERE
        schemes.append(
            make_scheme("monotone", column=name, increasing=rising[name], region=area.rule)
        )
        X = case.probes
        others = case.random.permutation(X[name])
        low = X.assign(**{name: np.minimum(X[name], others)})
        high = X.assign(**{name: np.maximum(X[name], others)})
        kept = area.contains(low) & area.contains(high) & low[name].notna()
        if kept.any():
            pairs.append((low[kept], high[kept]) if rising[name] else (high[kept], low[kept]))
    if len(population.grades) and case.chance(0.4):
        order = population.grades if are_true else case.random.permutation(population.grades)
        schemes.append(make_scheme("monotone", column="grade", order=order.tolist()))
        places = np.sort(case.random.integers(len(order), size=(len(case.probes), 2)))
        pairs.append(tuple(case.probes.assign(grade=order[place]) for place in places.T))
    return schemes, pairs


def bounds(random: np.random.Generator) -> Trial:
    """Floors and ceilings on the risk, often beside directions that carry them further."""
    case = Case(random)
    are_true = case.chance(0.6) and bool(case.population.directions)
    schemes, pairs = _directions(case, are_true) if case.chance(0.5) else ([], [])
    probes = case.probes
    promised = []
    for side in case.pick(["at_least"], ["at_most"], ["at_least", "at_most"]):
        area = random_area(case.population, case.train.X, guarded=case.chance(0.5))
        true = case.fresh.risks[area.contains(case.fresh.X), 1]
        if side == "at_least":
            level = true.min(initial=1) if are_true else random.uniform(0.01, 0.6)
        else:
            level = true.max(initial=0) if are_true else random.uniform(0.4, 0.99)
        end = {side: float(np.clip(level, 1e-6, 1 - 1e-6))}
        schemes.append(make_scheme("risk", region=area.rule, **end))
        promised.append((probes[area.contains(probes)], end))
    scheme = reduce(add, schemes)
    if len(schemes) > len(promised):
        model = case.own_model(scheme, kernel=_signed_kernel(case))
    else:
        model = case.any_model(scheme)
    trial = case.trial(model)
    for inside, end in promised:
        if len(inside):
            trial.add(judges.bound, inside, **end)
    for safer, riskier in pairs:
        trial.add(judges.direction, safer, riskier)
    if are_true:
        case.judge_risks(trial)
    return trial


def rules(random: np.random.Generator) -> Trial:
    """A rule, true or not, on a mesh or on all of its region."""
    case = Case(random)
    return _rule_on_a_mesh(case) if case.chance(0.4) else _whole_rule(case)


def _rule_on_a_mesh(case: Case) -> Trial:
    """The rows may overrule it, but `knowledge_` must say how far they did."""
    area = random_area(case.population, case.train.X)
    side = case.pick(0, 1)
    rule = make_scheme("mangasarian_wild", region=area.rule, side=SIDES[side], points=15)
    scheme = rule + class_costs(case.population, case.train.X).scheme
    trial = case.trial(case.own_model(scheme, case.pick("logistic", "hinge")))
    weight = case.train.weight * area.contains(trial.X)
    trial.add(judges.rows_obeyed, trial.X, case.labels[side], weight)
    case.judge_certificate(trial)
    return trial


def _whole_rule(case: Case) -> Trial:
    """A linear model is to keep it everywhere in the region, bounded or not."""
    random = case.random
    area = random_area(case.population, case.train.X, guarded=False)
    if case.chance(0.6):
        area = _within_the_data(area, case.train.X[case.population.names])
    side = int(random.integers(2))
    rule = make_scheme("mangasarian_wild", region=area.rule, side=SIDES[side], points="all")
    scheme = rule + make_scheme("lin", fn_cost=10 ** random.uniform(-1, 1))
    trial = case.trial(case.own_model(scheme, case.pick("logistic", "hinge"), kernel="linear"))
    probes = pd.concat([case.train.X, case.probes])
    if len(inside := probes[area.contains(probes)]):
        trial.add(judges.whole_rule, inside, case.labels[side])
    case.judge_certificate(trial)
    return trial


def _within_the_data(area: Area, numbers: pd.DataFrame) -> Area:
    low = numbers.min()
    high = numbers.max()
    limits = [f"{float(low[name])!r} <= {name} <= {float(high[name])!r}" for name in numbers]

    def contains(X: pd.DataFrame) -> np.ndarray:
        own = X[numbers.columns]
        return area.contains(X) & ((own >= low) & (own <= high)).all(axis=1).to_numpy()

    return Area(" and ".join([f"({area.rule})", *limits]), contains)


def invariances(random: np.random.Generator) -> Trial:
    """A mirrored column. One fit must be that of the table with its mirror image added by hand."""
    case = Case(random, classes=int(random.choice([2, 2, 2, 3])))
    name = case.population.idle or "a"
    weight = case.pick(1, 0.3)
    scheme = make_scheme("invariance", transform={name: f"-{name}"}, weight=weight)
    trial = case.trial(case.own_model(scheme, case.pick("logistic", "hinge")))
    if name == case.population.idle:
        case.judge_risks(trial)
    if isinstance(trial.model, PriorSVC):
        X = pd.concat([trial.X, trial.X.assign(**{name: -trial.X[name]})])
        weights = np.outer([1, weight], case.train.weight).ravel()
        doubled = Trial(trial.table, None, X, np.tile(trial.y, 2), {"sample_weight": weights})
        trial.add(
            judges.same_optimum, clone(trial.model).set_params(scheme="original"), doubled.fit
        )
    return trial


def policies(random: np.random.Generator) -> Trial:
    """Costs, formulas and actions, stated at the fit or after it, with and without a capacity."""
    case = Case(random)
    case.add_amounts()
    costs = _any_costs(case)
    trial = case.trial(case.any_model(costs.scheme))
    capacity = case.pick(None, int(random.integers(PROBES)), random.uniform(0, 0.5))
    trial.add(judges.cheapest, case.labels, costs, case.probes, capacity=capacity)
    later = _any_costs(case)
    trial.add(judges.cheapest, case.labels, later, case.probes, later=True, capacity=capacity)
    case.judge_risks(trial)
    return trial


def _any_costs(case: Case) -> Costs:
    return action_costs(case.population) if case.chance(0.4) else _two_way_costs(case)


def _two_way_costs(case: Case) -> Costs:
    if case.chance(0.5):
        return formula_costs(case.population)
    return class_costs(case.population, case.train.X)


def caps(random: np.random.Generator) -> Trial:
    """One cap or two on the mistakes among the training rows."""
    case = Case(random)
    case.add_amounts()
    costs = _two_way_costs(case)
    stated = []
    scheme = costs.scheme
    for outcome in case.pick([0], [1], [1], [1, 1], [0, 1]):
        area = random_area(case.population, case.train.X) if case.chance(0.4) else EVERYWHERE
        share = case.pick(0, 0.05, 0.25, random.uniform(0, 0.6))
        scheme += make_scheme("rate_limit", mistake=MISTAKES[outcome], cap=share, region=area.rule)
        stated.append((outcome, area, share))
    is_hinge = case.chance(0.2)
    trial = case.trial(case.untuned(scheme, loss="hinge") if is_hinge else case.any_model(scheme))
    train = case.train
    for outcome, area, share in stated:
        weight = train.weight * (train.outcome == outcome) * area.contains(train.X)
        trial.add(judges.cap, train.X, case.labels[outcome], weight, share)
    if is_hinge:
        case.judge_certificate(trial)
    elif len(stated) == 1:
        trial.add(judges.cheapest_but_for, case.labels, costs, case.probes, area, outcome)
    case.judge_risks(trial)
    return trial


def guarantees(random: np.random.Generator) -> Trial:
    """A promise about new rows. Whether it holds is worked out from the true risks."""
    case = Case(random, scale=3)
    costs = class_costs(case.population, case.train.X)
    # It protects the class that the costs would neglect, since another promise is kept too easily.
    constant_costs = np.einsum("rc,rca->a", case.fresh.risks, costs.table(case.fresh.X))
    outcome = int(constant_costs.argmax())
    area = random_area(case.population, case.train.X) if case.chance(0.25) else EVERYWHERE
    share = random.uniform(0.1, 0.4)
    scheme = costs.scheme + make_scheme(
        "guarantee", mistake=MISTAKES[outcome], cap=share, confidence=CONFIDENCE, region=area.rule
    )
    is_hinge = case.chance(0.2)
    trial = case.trial(case.own_model(scheme, "hinge") if is_hinge else case.any_model(scheme))
    if not is_hinge:
        trial.add(judges.cheapest_but_for, case.labels, costs, case.probes, area, outcome)
    new = case.population.draw(POPULATION_ROWS)
    weight = new.risks[:, outcome] * area.contains(new.X)
    trial.is_guarantee_broken = lambda model: (
        judges.mistake_rate(model, new.X, case.labels[outcome], weight) > share
    )
    return trial


def classes(random: np.random.Generator) -> Trial:
    """Three to five classes, with a table of actions or by votes."""
    case = Case(random, classes=int(random.choice([3, 3, 4, 5])))
    if case.chance(0.25):
        trial = case.trial(case.own_model("original", "hinge"))
        errors = 1 - np.eye(len(case.labels))
        costs = Costs(
            trial.model.scheme, list(case.labels), lambda X: np.tile(errors, (len(X), 1, 1))
        )
        trial.add(judges.decisions, costs, case.train, case.fresh)
    else:
        case.add_amounts()
        costs = action_costs(case.population)
        trial = case.trial(case.any_model(costs.scheme))
        capacity = case.pick(None, random.uniform(0, 0.5))
        trial.add(judges.cheapest, case.labels, costs, case.probes, capacity=capacity)
        case.judge_risks(trial)
    case.judge_certificate(trial)
    return trial


def numbers(random: np.random.Generator) -> Trial:
    """A regression under its defaults, which must not depend on the unit or the origin of y."""
    case = Case(random)
    train = case.train
    y = np.log(train.risks[:, 1]) + train.outcome
    loss = case.pick("epsilon_insensitive", "squared")
    model = PriorSVR(loss=loss, kernel=case.pick("rbf", "linear"), missing="impute")
    weight = train.weight * train.effective_size / train.weight.sum()
    trial = Trial(case.population.kind, model, train.X, y, {"sample_weight": weight})
    convert = case.conversion("")
    unit, origin = 10 ** random.uniform(-5, 6), random.normal(0, 100)

    def again() -> np.ndarray:
        refitted = case.refitted(trial, convert, unit * (y + origin))
        return refitted.predict(convert(case.fresh.X)) / unit - origin

    trial.add(judges.same_figures, lambda fitted: fitted.predict(case.fresh.X), again)
    return trial
