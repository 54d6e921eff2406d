"""The schemes that state costs: none, for each class, and within a region."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.checks import check_bool, check_number
from priorsvm._data.table import Table, TableLike
from priorsvm._expressions.formula import Amount, Formula, amount_in, as_amount, format_amount
from priorsvm._expressions.notation import Line, MathText
from priorsvm._expressions.region import Region, RegionLike
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import ElementaryScheme, Scheme
from priorsvm.schemes._cost_matrix import Cost, OutcomeCosts
from priorsvm.schemes._knowledge import AuditEntry, Sample, label_of
from priorsvm.schemes._weights import cost_matrix, cost_unit


class Original(Scheme):
    """No knowledge: the original SVM, equation (3) of [1].

    For labels y = ±1 and the score F = f + b, it minimises ½‖f‖² + C·Σ max(0, 1 − y·F(x)), summed
    over the training rows. With unlimited data, it predicts positive where P(positive | x) ≥ ½.

    References
    ----------
    .. [1] S. Chen and C. Gao, "Knowledge integrated classifier design based on utility
       optimization".
    """


class Lin(Scheme):
    """What each kind of error costs: the model of Lin, Lee and Wahba [1], equation (5) of [2].

    For labels y = ±1 and the score F = f + b, it minimises ½‖f‖² + C·Σ w·max(0, 1 − y·F(x)), where
    w is 1 for negatives and `fn_cost / fp_cost` for positives. The published weights are `fp_cost`
    times these, which only rescales C. With unlimited data, the model predicts positive where
    P(positive | x) ≥ fp_cost / (fp_cost + fn_cost).

    In a regression, `fp_cost` prices each unit of an overestimate, and `fn_cost` of an
    underestimate. The cheapest prediction is the quantile fn_cost / (fp_cost + fn_cost) of y.

    Parameters
    ----------
    fp_cost, fn_cost : float or str, default=1
        The costs of a false positive (a false alarm) and of a false negative (a miss), in any one
        unit. Each is a number of at least 0, or a formula of columns such as `"0.75 * amount"`.
    prevalence : float, default=None
        The positives' share in the population, if the data over- or under-samples them.
    tp_cost, tn_cost : float or str, default=0
        The costs of the right decisions: a true positive and a true negative. Below 0 they are
        gains.

    References
    ----------
    .. [1] Y. Lin, Y. Lee and G. Wahba, "Support vector machines for classification in nonstandard
       situations", Machine Learning 46, 2002.
    .. [2] S. Chen and C. Gao, "Knowledge integrated classifier design based on utility
       optimization".

    Examples
    --------
    >>> Lin(fn_cost=3).threshold([[0]]).tolist()
    [0.25]
    """

    def __init__(
        self,
        fp_cost: float | str = 1,
        fn_cost: float | str = 1,
        prevalence: float | None = None,
        tp_cost: float | str = 0,
        tn_cost: float | str = 0,
    ) -> None:
        self.fp_cost = fp_cost
        self.fn_cost = fn_cost
        self.prevalence = prevalence
        self.tp_cost = tp_cost
        self.tn_cost = tn_cost

    def get_parts(self) -> list[Scheme]:
        fp = as_amount("fp_cost", self.fp_cost, at_least=0)
        fn = as_amount("fn_cost", self.fn_cost, at_least=0)
        tp, tn = as_amount("tp_cost", self.tp_cost), as_amount("tn_cost", self.tn_cost)
        parts: list[Scheme] = []
        if isinstance(fp, Formula) or isinstance(fn, Formula) or tp or tn or not (fp and fn):
            parts.append(ExampleDependentCosts(tn, fp, fn, tp))
        elif (fp, fn) != (1, 1):
            parts.append(ClassCosts(fp, fn))
        if self.prevalence is not None:
            parts.append(Prevalence(check_number("prevalence", self.prevalence, above=0, below=1)))
        return parts


class Utility(Scheme):
    """Chen and Gao's utility SVM, equation (16) of [1]: an error costs more inside a region.

    Let k(x) be `fn_cost / fp_cost`, times `region_cost` if the row x is in the region. For labels
    y = ±1 and the score F = f + b, it minimises ½‖f‖² + C·Σ w·max(0, 1 − y·F(x)), where w is 1 for
    negatives and k(x) for positives. With unlimited data, the model makes the cheapest decisions:
    it predicts positive where P(positive | x) ≥ 1 / (1 + k(x)). The paper prints another weight for
    the negatives, which `as_printed` gives.

    Parameters
    ----------
    region : str, Region or callable
        Where the error costs more.
    region_cost : float, default=2
        The factor on the error's cost inside the region.
    fp_cost, fn_cost : float or str, default=1
        The costs of a false positive and of a false negative, as in `Lin`.
    side : {"positive", "negative"}, default="positive"
        The true class whose errors get the factor. In a regression, "positive" stands for
        underestimates.
    as_printed : bool, default=False
        Give negatives the paper's weight `fn_cost / fp_cost`. That cancels the class costs, so
        the model does not tend to the cheapest decisions. It is here for comparison.

    References
    ----------
    .. [1] S. Chen and C. Gao, "Knowledge integrated classifier design based on utility
       optimization".
    """

    def __init__(
        self,
        region: RegionLike,
        region_cost: float = 2,
        fp_cost: float | str = 1,
        fn_cost: float | str = 1,
        side: str = "positive",
        as_printed: bool = False,
    ) -> None:
        self.region = region
        self.region_cost = region_cost
        self.fp_cost = fp_cost
        self.fn_cost = fn_cost
        self.side = side
        self.as_printed = as_printed

    def get_parts(self) -> list[Scheme]:
        class_costs = Lin(self.fp_cost, self.fn_cost)
        if np.ndim(self.region_cost):
            raise InputError(
                "region_cost is one number. For a cost by row, name a column as fn_cost."
            )
        factor = check_number("region_cost", self.region_cost, above=0)
        parts = [class_costs, RegionCost(Region(self.region), label_of(self.side), factor)]
        if check_bool("as_printed", self.as_printed):
            if row_costs(class_costs):
                raise InputError("as_printed=True needs numbers above 0 as fp_cost and fn_cost.")
            fp, fn = class_costs.class_costs()
            parts.append(NegativeClassWeight(fn / fp))
        return parts


@dataclass(frozen=True)
class ClassCosts(ElementaryScheme):
    """The costs of a false positive and of a false negative, in every row."""

    fp: float
    fn: float

    target_types = ("binary", "continuous")

    def class_costs(self) -> tuple[float, float]:
        return self.fp, self.fn

    def get_name(self) -> str:
        return f"fp_cost {self.fp!r} and fn_cost {self.fn!r}"


@dataclass(frozen=True)
class ExampleDependentCosts(ElementaryScheme):
    """A number or a formula for each of the four outcomes. A cost below 0 is a gain."""

    tn: Amount
    fp: Amount
    fn: Amount
    tp: Amount

    def class_costs(self) -> tuple[float, float]:
        fp, fn = (1.0 if isinstance(cost, Formula) else cost for cost in (self.fp, self.fn))
        return fp, fn

    def outcome_costs(self, X: TableLike) -> OutcomeCosts:
        fp, fn, tn, tp = (amount_in(X, cost) for cost in (self.fp, self.fn, self.tn, self.tp))
        return tn, fp, fn, tp

    def get_name(self) -> str:
        stated = {"fp_cost": self.fp, "fn_cost": self.fn}
        if self.tp or self.tn:
            stated |= {"tp_cost": self.tp, "tn_cost": self.tn}
        return " and ".join(f"{name} {format_amount(amount)}" for name, amount in stated.items())

    @property
    def target_types(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("binary",) if self.tp or self.tn else ("binary", "continuous")

    def _formulas(self) -> list[Formula]:
        return [cost for cost in (self.fp, self.fn, self.tp, self.tn) if isinstance(cost, Formula)]

    def _cost_unit(self, sample: Sample) -> float:
        """The mean cost of a false positive, or else of a false negative: the currency cancels."""
        costs = cost_matrix(self, sample.X)
        for loss in (np.maximum(costs.fp, 0), np.maximum(costs.fn, 0)):
            if loss.any():
                return float(np.average(loss, weights=sample.weight))
        return 1.0

    def _notation(self, factor: str) -> list[Line]:
        return [(f"the cost of the row's error under {self.get_name()}, in mean false positives",)]


@dataclass(frozen=True)
class RegionCost(ElementaryScheme):
    """Inside a region, errors on one class cost `factor` times as much."""

    region: Region
    label: int
    factor: float
    errors: tuple[str, str] = ("false alarm", "miss")

    target_types = ("binary", "continuous")

    @property
    def error(self) -> str:
        """The name of the error that the factor applies to."""
        return self.errors[self.label > 0]

    def costs(self, X: TableLike) -> tuple[Cost, Cost]:
        factor = np.where(self.region.contains(X), self.factor, 1.0)
        return (1.0, factor) if self.label > 0 else (factor, 1.0)

    def get_name(self) -> str:
        return f"{self.error} × {self.factor!r} where {self.region}"

    def describe(self, positive: str, negative: str) -> list[str]:
        error = f"an {self.error}" if self.error[0] in "ou" else f"a {self.error}"
        return [f"Where {self.region}, {error} costs {self.factor:g} times as much."]

    def _for_target(self, target_type: str, log_target: bool) -> Scheme:
        return replace(self, errors=("overestimate", "underestimate"))

    def _audit_entry(self, region: Region, table: Table) -> AuditEntry:
        return AuditEntry(region, f"{self.error} × {self.factor:g}", error=self.error)

    def _notation(self, factor: str) -> list[Line]:
        label = MathText(f"y_i = {self.label:+d}")
        where = " and ", MathText("x_i"), f" is in the region {self.region}"
        return [(MathText(f"ĉ = {self.factor:g}"), " if ", label, *where)]


@dataclass(frozen=True)
class Prevalence(ElementaryScheme):
    """The positives' share in the population, which the data over- or under-samples."""

    share: float

    def weights(self, sample: Sample) -> np.ndarray:
        population_odds = self.share / (1 - self.share)
        sample_odds = sample.positive_share / (1 - sample.positive_share)
        return np.where(sample.y > 0, population_odds / sample_odds, 1.0)

    def get_name(self) -> str:
        return f"a prevalence of {self.share!r}"

    def describe(self, positive: str, negative: str) -> list[str]:
        return [
            f"{positive} is {self.share:.1%} of the population, whatever its share in the table."
        ]

    @property
    def _prevalence(self) -> float:  # type: ignore[override]
        return self.share

    def _notation(self, factor: str) -> list[Line]:
        odds = f"the odds of the prevalence {self.share:g} over those in the sample, if "
        return [(odds, MathText("y_i = +1"))]


@dataclass(frozen=True)
class NegativeClassWeight(ElementaryScheme):
    """The factor c⁻/c⁺ that Chen and Gao's equation (16) prints on the negatives."""

    ratio: float

    def weights(self, sample: Sample) -> np.ndarray:
        return np.where(sample.y > 0, 1.0, self.ratio)

    def get_name(self) -> str:
        return "the printed weight on negatives"

    def check_loss(self, loss: str) -> None:
        if loss != "hinge":
            raise InputError(
                'as_printed=True reproduces the paper\'s hinge model. Use loss="hinge".'
            )

    def _notation(self, factor: str) -> list[Line]:
        return [(MathText(f"c⁻/c⁺ = {self.ratio:g}"), " if ", MathText("y_i = −1"), ", as printed")]


@dataclass(frozen=True)
class CostView(ElementaryScheme):
    """The costs of a scheme that may state more, such as constraints."""

    scheme: Scheme

    @classmethod
    def of(cls, term: Scheme) -> Scheme:
        """The term itself, if it is known to state nothing else."""
        is_pure = isinstance(term, ClassCosts | ExampleDependentCosts | RegionCost | CostView)
        return term if is_pure else cls(term)

    def class_costs(self) -> tuple[float, float]:
        return self.scheme.class_costs()

    def outcome_costs(self, X: TableLike) -> OutcomeCosts:
        return self.scheme.outcome_costs(X)

    def regions(self) -> list[Region]:
        return self.scheme._regions()

    def get_columns(self) -> list[str] | None:
        return [] if has_constant_costs(self.scheme) else self.scheme.get_columns()

    def get_name(self) -> str:
        return f"the costs of {self.scheme!r}"

    def _cost_unit(self, sample: Sample) -> float:
        return cost_unit(self.scheme, sample)


def row_costs(scheme: Scheme) -> list[Scheme]:
    """The schemes in it that state costs row by row, and not only class costs."""
    found = []
    for each in scheme._outermost("costs", "outcome_costs"):
        found += row_costs(each.scheme) if isinstance(each, CostView) else [each]
    return found


def has_constant_costs(scheme: Scheme) -> bool:
    """Whether its costs are known to be the same in every row."""
    return not any(each._defines("costs") or each.get_columns() != [] for each in row_costs(scheme))
