"""One problem of the sweep, and the sampler of its data, model and common checks."""

import re
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from priorsvm import PriorClassifier, PriorSVC, PriorSVCCV
from priorsvm.exceptions import DataWarning, KnowledgeWarning, PriorSVMError
from priorsvm.schemes import Scheme
from tests.sweep import checks
from tests.sweep.checks import Baseline, Failure, base_rate, cell_rates, logistic_regression
from tests.sweep.knowledge import AMOUNT, with_amounts
from tests.sweep.populations import Population

TEST_ROWS = 500
QUERY_ROWS = 150  # near the data, and as many far from it
# Tuning, refits and Clarabel take most of the time, so only some of the problems get them.
TUNED_SHARE = 0.03  # outside the family of tuned models
REFITTED_SHARE = 0.3  # in another order and other units
CLARABEL_SHARE = 0.15
MOST_ROWS_FOR_CLARABEL = 100  # unless the kernel is linear

# These may fail after a ConvergenceWarning at `fit`. No warning excuses any other failure.
OPTIMALITY_CHECKS = {
    checks.certificate,
    checks.libsvm_bounds,
    checks.same_optimum,
    checks.objective_covers_loss,
}
OWN_WARNINGS = {ConvergenceWarning, DataWarning, KnowledgeWarning}


@dataclass
class SweepProblem:
    """A model, its training data, and the checks to run once it is fitted."""

    table: str  # the kind
    model: Any
    X: Any
    y: np.ndarray
    fit_params: dict[str, np.ndarray]
    query_points: pd.DataFrame | None = None  # new rows, with those near the data first
    checks: list[partial[Failure]] = field(default_factory=list)
    is_guarantee_broken: Callable[[Any], bool] | None = None

    def add(self, check: Callable[..., Failure], *arguments: Any, **named: Any) -> None:
        """Add a check, to be called with the fitted model and then these arguments."""
        self.checks.append(partial(check, self.model, *arguments, **named))

    def fit(self, model: Any) -> Any:
        return model.fit(self.X, self.y, **self.fit_params)

    def run(self) -> dict[str, object]:
        """A row of the results. `fault` is empty unless there is a silent one."""
        row = {"table": self.table, "model": type(self.model).__name__, "fault": ""}
        start = time.process_time()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                self.fit(self.model)
                own = [warning for warning in caught if warning.category in OWN_WARNINGS]
                row["outcome"] = "warned" if own else "quiet"
                row["message"] = " | ".join(f"{w.category.__name__}: {w.message}" for w in caught)
                row |= self._run_checks({warning.category for warning in own})
            except PriorSVMError as error:
                row |= {"outcome": "refused", "message": f"{type(error).__name__}: {error}"}
            except Exception as error:
                row |= {"outcome": "crashed", "fault": _describe_crash(error)}
        return row | {"seconds": round(time.process_time() - start, 3)}

    def _run_checks(self, warned: set[type[Warning]]) -> dict[str, object]:
        failures = {"fault": [], "excused": []}
        for check in self.checks:
            is_excused = ConvergenceWarning in warned and check.func in OPTIMALITY_CHECKS
            try:
                failure = check()
            except PriorSVMError as error:  # the other checks still run if some rows are refused
                failure = f"{type(error).__name__}: {error}"
                is_excused = True
            if failure:
                failures["excused" if is_excused else "fault"].append(failure)
        row = {kind: "; ".join(found) for kind, found in failures.items()}
        row["checks"] = " ".join(sorted({check.func.__name__ for check in self.checks}))
        if self.is_guarantee_broken:
            row["guarantee broken"] = int(self.is_guarantee_broken(self.model))
        return row


def _describe_crash(error: Exception) -> str:
    return f"{error!r} in {traceback.extract_tb(error.__traceback__)[-1].name}"


class ProblemSampler:
    """A population, the rows drawn from it, and the models that suit them."""

    def __init__(self, random: np.random.Generator, scale: int = 1, **population: Any) -> None:
        self.random = random
        self.population = Population(random, **population)
        self.labels = self.population.labels
        self.train = self.population.training_rows(scale)
        self.test = self.population.draw(TEST_ROWS)
        self.query_points = self.population.query_points(QUERY_ROWS)
        self.ignored: list[str] = []

    def chance(self, share: float) -> bool:
        return bool(self.random.random() < share)

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def add_amounts(self) -> None:
        self.train = replace(self.train, X=with_amounts(self.train.X, self.random))
        self.test = replace(self.test, X=with_amounts(self.test.X, self.random))
        self.query_points = with_amounts(self.query_points, self.random)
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

    def kernel_model(self, scheme: Scheme | str, loss: str = "logistic", **untuned: Any) -> Any:
        if self.chance(TUNED_SHARE):
            return self.tuned(scheme, loss=loss, cv=2)
        return self.untuned(scheme, loss=loss, **untuned)

    def any_model(self, scheme: Scheme | str) -> Any:
        """A kernel model, or a wrapped estimator whose probabilities may tie or be 0 and 1."""
        if self.chance(0.75):
            return self.kernel_model(scheme)
        tree = DecisionTreeClassifier(max_depth=self.pick(2, 5, None), random_state=0)
        forest = RandomForestClassifier(3, random_state=0)
        other = forest if "missing" in self.population.traits else GaussianNB()
        categorical = ["grade"] if len(self.population.grades) else []
        settings = self._settings() | {"ignore": self.ignored + categorical or None}
        calibration = self.pick(*[None] * 4, "sigmoid", "isotonic")
        return PriorClassifier(self.pick(tree, other), scheme, calibration=calibration, **settings)

    def problem(self, model: Any) -> SweepProblem:
        train = self.train
        fit_params = self.population.fit_params(train)
        y = self.population.target(train)
        problem = SweepProblem(
            self.population.kind, model, train.X, y, fit_params, self.query_points
        )
        if hasattr(model, "predict_proba"):
            problem.add(checks.valid_probabilities, self.query_points)
        if isinstance(model, PriorSVC | PriorSVCCV) and self.chance(REFITTED_SHARE):
            convert = self.conversion(model.scheme)
            problem.add(
                checks.order_and_unit_invariance,
                lambda fitted: fitted.decision_function(self.test.X),
                lambda: self.refitted(problem, convert).decision_function(convert(self.test.X)),
            )
        return problem

    def conversion(self, scheme: Scheme | str) -> Callable[[pd.DataFrame], pd.DataFrame]:
        """Other units and origins, for the columns whose numbers the scheme does not mention."""
        stated = re.sub(r"column='\w+'", "", str(scheme))
        free = [name for name in self.population.names if not re.search(rf"\b{name}\b", stated)]
        scale = 10 ** self.random.uniform(-3, 3, len(free))
        shift = self.random.normal(0, 3, len(free)) * self.test.X[free].std().to_numpy()
        return lambda X: X.assign(**(scale * (X[free] + shift)))

    def refitted(
        self, problem: SweepProblem, convert: Callable[[pd.DataFrame], pd.DataFrame], y: Any = None
    ) -> Any:
        """The problem's model on its converted rows in a new order, and perhaps with another y."""
        order = self.random.permutation(len(problem.y))
        fit_params = {name: values[order] for name, values in problem.fit_params.items()}
        y = problem.y if y is None else y
        return clone(problem.model).fit(convert(problem.X).iloc[order], y[order], **fit_params)

    def add_log_loss_check(self, problem: SweepProblem) -> None:
        model = problem.model
        if hasattr(model, "predict_proba") and not isinstance(model, PriorClassifier):
            problem.add(checks.log_loss, self.labels, self.train, self.test, _baselines_for(model))

    def add_certificate_check(self, problem: SweepProblem) -> None:
        is_quick = len(problem.y) <= MOST_ROWS_FOR_CLARABEL
        is_chosen = isinstance(problem.model, PriorSVC) and self.chance(CLARABEL_SHARE)
        if is_chosen and (is_quick or problem.model.kernel == "linear"):
            problem.add(checks.certificate, problem.fit)

    def _settings(self) -> dict[str, Any]:
        return {
            "missing": "impute" if "missing" in self.population.traits else "error",
            "pos_label": self.labels.tolist()[1] if len(self.labels) == 2 else None,
            "ignore": self.ignored or None,
        }


def _baselines_for(model: PriorSVC | PriorSVCCV) -> list[Baseline]:
    """The baselines that the model is able to imitate. It is compared with the best of them."""
    if isinstance(model, PriorSVCCV):
        return [base_rate, logistic_regression, *[cell_rates] * (model.kernels is None)]
    # A kernel and a C that nobody tuned need not suit the table.
    return [logistic_regression] if model.kernel == "linear" else [base_rate]
