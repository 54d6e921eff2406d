"""The interface in which every scheme is written, and sums of schemes."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from priorsvm._data.checks import check_per_row, require_rows
from priorsvm._data.conversion import as_table
from priorsvm._data.table import Table, TableLike
from priorsvm._expressions.formula import Formula
from priorsvm._expressions.notation import Line
from priorsvm._expressions.region import Region, in_region
from priorsvm.exceptions import InputError
from priorsvm.schemes._cost_matrix import Cost, CostMatrix, OutcomeCosts
from priorsvm.schemes._hypothesis_test import HypothesisTest
from priorsvm.schemes._knowledge import AuditEntry, Knowledge, Mesh, Sample, collected
from priorsvm.schemes._weights import (
    COST_METHODS,
    class_costs_of,
    error_costs,
    inherited_costs,
    mean_by_label,
    mesh_density,
    require_two_actions,
    row_weights,
    weight_factors,
)

Summand = TypeVar("Summand")

MAX_PARTS = 1000
# Copying and saving a sum recurse as deep as it is nested, so longer ones are regrouped.
_LONGEST_CHAIN = 101  # the parts of the largest knowledge file

SCORE_METHODS = ("meshes", "knowledge", "extend")  # these speak of F itself
_ROW_METHODS = ("costs", "outcome_costs", "weights", "margins", *SCORE_METHODS)  # these see rows
TERM_METHODS = (*COST_METHODS, *_ROW_METHODS, "regions", "check_loss", "check_data", "describe")


class Scheme(BaseEstimator):
    """Base class of all schemes. A scheme holds knowledge, such as costs or a rule.

    To write your own, subclass it and override only the methods that you need. The built-in schemes
    are written in the same methods. As in scikit-learn, the constructor stores each argument under
    its own name.

    `a + b` multiplies the costs, weights and margins of two schemes, and keeps the `meshes`,
    `knowledge` and additions of both. By default each method gives that sum over `get_parts`.

    Attributes
    ----------
    uses_confidence : bool
        Set this to True in a subclass that reads `sample.confidence`.
    target_types : tuple of {"binary", "multiclass", "ordinal", "continuous"}
        The kinds of target for which it has a meaning. "multiclass" includes ordered classes, but
        is ruled out by `meshes`, `knowledge` and `extend`, which speak of one score.

    Examples
    --------
    >>> class Recent(Scheme):
    ...     def costs(self, X):
    ...         return 1.0, 1 + X["x0"]
    >>> Recent().threshold([[0], [2]]).tolist()
    [0.5, 0.25]
    """

    uses_confidence = False
    target_types: tuple[str, ...] = ("binary",)

    _prevalence: float | None = None  # to which its weights correct the sample
    _needs_all_rows = False  # whether it learns from the rows as a whole, and not batch by batch
    _has_actions = False  # whether its decisions are others than to predict each class

    def get_parts(self) -> list[Scheme]:
        """Get the schemes of which this one is the sum.

        This is how a scheme includes others, such as a `Monotone` or a `Guarantee`. Any other
        method that you override answers in place of the parts, whose answer `super()` gives. An
        override of `meshes` or `knowledge` that leaves out an item of theirs is refused.

        Returns
        -------
        list of Scheme
            By default there are none.
        """
        return []

    # Its part of the problem

    def class_costs(self) -> tuple[float, float]:
        """Compute the costs of the two errors outside every region.

        Returns
        -------
        fp_cost, fn_cost : float
            Of a false positive and of a false negative. A cost that is a formula counts as 1.
        """
        return class_costs_of(self.get_parts())

    def costs(self, X: TableLike) -> tuple[Cost, Cost]:
        """Compute the costs of the two errors at each row.

        Decisions, tuning and metrics all use these, and the weights follow from them.

        Parameters
        ----------
        X : Table
            The rows, in raw units.

        Returns
        -------
        fp_cost, fn_cost : float or ndarray of shape (n_samples,)
            Of a false positive and of a false negative, less the cost of the right decision.
        """
        require_two_actions(self, "Scheme.costs")
        table = as_table(X)
        is_own = self._defines("outcome_costs")
        entries = self.outcome_costs(table) if is_own else inherited_costs(self, table)
        matrix = CostMatrix.binary(len(table), *entries)
        return matrix.fp, matrix.fn

    def outcome_costs(self, X: TableLike) -> OutcomeCosts:
        """Compute the costs of all four outcomes at each row.

        Override this in place of `costs` if a right decision has a cost, or an error has none. In a
        sum, the costs of errors multiply, and those of right decisions add.

        Parameters
        ----------
        X : Table
            The rows, in raw units.

        Returns
        -------
        tn_cost, fp_cost, fn_cost, tp_cost : float or ndarray of shape (n_samples,)
            In the order of `confusion_matrix(...).ravel()`. A cost below 0 is a gain.
        """
        table = as_table(X)
        if self._defines("costs"):
            name = f"{type(self).__name__}.costs"
            fp, fn = (check_per_row(name, cost, len(table)) for cost in self.costs(table))
            for cost in (fp, fn):
                require_rows(name, cost, cost > 0, "above 0")
            return 0.0, fp, fn, 0.0
        return inherited_costs(self, table)

    def weights(self, sample: Sample) -> np.ndarray | float:
        """Compute the weight of each row's loss. It must depend on that row alone.

        By default it is the cost of an error on that row. In a scheme without costs, the logistic
        loss takes the weights for frequencies, which shifts its probabilities.

        Parameters
        ----------
        sample : Sample
            The training rows.

        Returns
        -------
        float or ndarray of shape (n_samples,)
            At least 0.
        """
        factors = (weight_factors(part, sample) for part in self.get_parts())
        return error_costs(self, sample) * math.prod(factors)

    def margins(self, sample: Sample) -> Any:
        """Compute the value that each row's label (±1) times its score should reach.

        Parameters
        ----------
        sample : Sample
            The training rows.

        Returns
        -------
        float or ndarray of shape (n_samples,)
            By default 1.
        """
        margins = np.ones(len(sample.y))
        for part in self.get_parts():
            for each in part._outermost("margins"):
                name = f"{type(each).__name__}.margins"
                margins *= check_per_row(name, each.margins(sample), len(margins))
        return margins

    def meshes(self, sample: Sample) -> list[Mesh]:
        """Make labelled points to add to the training rows.

        Parameters
        ----------
        sample : Sample
            The training rows.

        Returns
        -------
        list of Mesh
            By default there are none.
        """
        return collected(self, "meshes", sample, lambda mesh: (mesh.name, mesh.region, mesh.label))

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        """Make convex constraints or penalties on the decision function.

        Parameters
        ----------
        sample : Sample
            The training rows.

        Returns
        -------
        list of Knowledge
            By default there are none.
        """
        return collected(self, "knowledge", sample, lambda item: item.name)

    def extend(self, model: Any) -> None:
        """Add constraints and penalties to the problem, as you would after `formulate`.

        It is called in every fit, and so in each fold of a search. The scheme's parts are called
        too. The model has that fit's training rows in their order, without those of weight 0.

        Parameters
        ----------
        model : Model
            Read its `X`, `y`, `sample_weight` and `C`, build on `F`, `slope` and `slack`, and call
            `add`. Only the estimator may solve it.
        """

    # What it reads

    def regions(self) -> list[Region]:
        """List the regions that the scheme speaks of. Metrics count the errors in each.

        Returns
        -------
        list of Region
            An override may give rule strings instead.
        """
        found = (region for part in self.get_parts() for region in part._regions())
        return list(dict.fromkeys(found))

    def get_columns(self) -> list[str] | None:
        """Get the columns that the scheme reads, besides those of its regions.

        Returns
        -------
        list of str or None
            None stands for any column, and is the default once a method that sees rows is
            overridden. With `ignore=`, new rows need only the ignored columns that are read.
        """
        by_part = [part.get_columns() for part in self.get_parts()]
        if self._defines(*_ROW_METHODS) or None in by_part:
            return None
        return [name for names in by_part for name in names or ()]

    # Checks

    def check_params(self) -> None:
        """Raise `InputError` if a parameter is invalid. It is called before any data is seen."""
        for part in self.get_parts():
            part.check_params()

    def check_loss(self, loss: str) -> None:
        """Raise `InputError` if the scheme has no meaning under a classifier's loss.

        Parameters
        ----------
        loss : {"hinge", "logistic"}
            "hinge" stands for every loss that gives no probabilities.
        """
        for each in self._walk():
            if each is not self and each._defines("check_loss"):
                each.check_loss(loss)

    def check_data(self, test: HypothesisTest) -> str | None:
        """Test whether the training rows contradict the scheme. `fit` warns if they do.

        Parameters
        ----------
        test : HypothesisTest
            The rows, and the significance level to test at.

        Returns
        -------
        str or None
            The evidence against the scheme, as a phrase, or None if there is not enough.
        """
        return None

    # Descriptions

    def get_name(self) -> str:
        """Get a short phrase for messages and tables.

        Returns
        -------
        str
            By default the scheme's `repr`.
        """
        return repr(self)

    def describe(self, positive: str, negative: str) -> list[str]:
        """Say what the scheme states, for the domain expert who reads the report.

        Parameters
        ----------
        positive, negative : str
            The names of the two classes.

        Returns
        -------
        list of str
            Sentences. By default a subclass is described by the first paragraph of its docstring.
        """
        lines = [line for part in self.get_parts() for line in part.describe(positive, negative)]
        if not self._is_term:
            return lines
        summary = inspect.cleandoc(type(self).__doc__ or "").split("\n\n")[0]
        return [*lines, f"The scheme {self!r} applies. {' '.join(summary.split())}".strip()]

    def threshold(
        self, X: TableLike, *, confidence: Any = None, positive_share: float | None = None
    ) -> np.ndarray:
        """Compute the P(positive | x) from which the scheme predicts positive with unlimited data.

        It follows from the weights, so a subclass need not define it. A fixed number of extra
        points (`meshes`) is outweighed as the data grows, and does not move it; convex constraints
        are not taken into account. Margins above 0 do not move it under the plain hinge loss. For
        another `slack_power`, ask `priorsvm.theory.Target`.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The rows, in raw units.
        confidence : pair of array-like, default=None
            Equally likely confidences of a negative and of a positive label, each of shape
            (n_values,) or (n_values, n_samples). By default they are the same for both labels.
        positive_share : float, default=None
            The positives' share in the sampled data, if the scheme corrects for sampling bias and
            the threshold is wanted on that data's probabilities and not the population's.

        Returns
        -------
        ndarray of shape (n_samples,)
            The threshold at each row.
        """
        self.check_params()
        require_two_actions(self, "Scheme.threshold")
        table = as_table(X)
        share = positive_share or next((s._prevalence for s in self._walk() if s._prevalence), 0.5)
        weights = partial(row_weights, self, self)
        negative, positive = mean_by_label(self, weights, table, confidence, share)
        with np.errstate(invalid="ignore"):
            return np.nan_to_num((negative - mesh_density(self, table)) / (negative + positive))

    def __add__(self, other: Scheme) -> Scheme:
        if not isinstance(other, Scheme):
            return NotImplemented
        total = SchemeSum(self, other)
        parts = total.get_parts()
        return total if len(parts) <= _LONGEST_CHAIN else balanced_sum(parts, SchemeSum)

    def _walk(self) -> list[Scheme]:
        """The scheme, its parts, their parts, and so on."""
        return [self, *(each for part in self.get_parts() for each in part._walk())]

    def _defines(self, *methods: str) -> bool:
        """Whether its class overrides any of these methods."""
        kind: type = type(self)
        return not _overridden(kind).isdisjoint(methods)

    def _outermost(self, *methods: str) -> list[Scheme]:
        """The outermost schemes in it that override any, and so answer for their own parts."""
        if self._defines(*methods):
            return [self]
        return [each for part in self.get_parts() for each in part._outermost(*methods)]

    def _regions(self) -> list[Region]:
        return [rule if isinstance(rule, Region) else Region(rule) for rule in self.regions()]

    @property
    def _is_term(self) -> bool:
        """Whether it is more than the sum of its parts."""
        return self._defines(*TERM_METHODS)

    def _affects_fit(self) -> bool:
        """Whether it does more, its parts aside, than state costs, which can change later."""
        has_own_weights = self._defines("weights") and not self._outermost(*COST_METHODS)
        return has_own_weights or self._needs_all_rows or self._defines("margins", *SCORE_METHODS)

    # Only built-in schemes override the rest.

    def _cost_unit(self, sample: Sample) -> float:
        return self.class_costs()[0]

    def _mesh_density(self, table: Table) -> np.ndarray | float:
        """The signed weight of mesh points per training row near each row, with unlimited data."""
        return 0.0


@cache
def _overridden(kind: type) -> frozenset[str]:
    methods = (name for name, member in vars(Scheme).items() if inspect.isfunction(member))
    return frozenset(name for name in methods if getattr(kind, name) is not getattr(Scheme, name))


class ElementaryScheme(Scheme):
    """A scheme without parts, which reads rows only through its `region`, if any, and formulas."""

    def regions(self) -> list[Region]:
        region = getattr(self, "region", None)
        return [] if region is None else [Region(region)]

    def get_columns(self) -> list[str] | None:
        return [name for formula in self._formulas() for name in formula.columns]

    def describe(self, positive: str, negative: str) -> list[str]:
        return []

    def _covers(self, table: Table) -> np.ndarray:
        """Whether each row is in its region, if it has one."""
        return in_region(next(iter(self.regions()), None), table)

    @property
    def _region_suffix(self) -> str:
        return "".join(f" where {region}" for region in self.regions())

    def _formulas(self) -> list[Formula]:
        return []

    def _audit_entry(self, region: Region, table: Table) -> AuditEntry:
        return AuditEntry(region, self.get_name())

    def _notation(self, factor: str) -> list[Line] | None:
        """Its "cost", "weight" or "margin" in the papers' symbols, if it has its own wording."""
        return None

    def _for_target(self, target_type: str, log_target: bool) -> Scheme | None:
        """The term as it reads for an "ordinal" or a "continuous" target, or None if it is void."""
        return self


class SchemeSum(Scheme):
    """`first + second`."""

    def __init__(self, first: Scheme, second: Scheme) -> None:
        self.first = first
        self.second = second

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.first!r} + {self.second!r}"

    def set_params(self, **params: Any) -> Scheme:
        """Also takes a part's parameter by its bare name, if just one part has it."""
        for name in [name for name in params if name.split("__")[0] not in ("first", "second")]:
            paths = [path for path in self.get_params() if path.endswith(f"__{name}")]
            if len(paths) > 1:
                raise InputError(
                    f"Several parts of the scheme have {name}. Name one: {', '.join(paths)}."
                )
            if paths:
                params[paths[0]] = params.pop(name)
        return super().set_params(**params)

    @property
    def uses_confidence(self) -> bool:  # type: ignore[override]
        return self.first.uses_confidence or self.second.uses_confidence

    def get_parts(self) -> list[Scheme]:
        parts = []
        for scheme in (self.first, self.second):
            if not isinstance(scheme, Scheme):
                raise InputError(f"Each part of a sum must be a Scheme; got {scheme!r}.")
            parts += scheme.get_parts() if isinstance(scheme, SchemeSum) else [scheme]
        if len(parts) > MAX_PARTS:
            raise InputError(
                f"A sum may have {MAX_PARTS:,} schemes, and this one has more. Join rules that "
                "say the same with `or`, and give monotone its columns as one list."
            )
        return parts


def balanced_sum(parts: list[Summand], add: Callable[[Summand, Summand], Summand]) -> Summand:
    """The parts added in their order, and nested as little as may be."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return add(balanced_sum(parts[:half], add), balanced_sum(parts[half:], add))
