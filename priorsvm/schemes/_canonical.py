"""A checked scheme as a flat sum of terms, and the questions that the library asks of one."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from scipy.special import logit

from priorsvm._data.checks import suggestion
from priorsvm._data.table import Table
from priorsvm._expressions.formula import Formula
from priorsvm._expressions.notation import Line, MathText
from priorsvm._expressions.region import Region
from priorsvm.exceptions import InputError
from priorsvm.schemes._actions import Actions
from priorsvm.schemes._base import SCORE_METHODS, TERM_METHODS, ElementaryScheme, Scheme, SchemeSum
from priorsvm.schemes._beliefs import Belief
from priorsvm.schemes._cost_matrix import CostMatrix
from priorsvm.schemes._costs import (
    CostView,
    ExampleDependentCosts,
    Prevalence,
    RegionCost,
    has_constant_costs,
    row_costs,
)
from priorsvm.schemes._hypothesis_test import HypothesisTest
from priorsvm.schemes._invariance import Invariance
from priorsvm.schemes._knowledge import AuditEntry, KnowledgeRecord, Sample
from priorsvm.schemes._monotone import MonotonicScheme, require_one_order
from priorsvm.schemes._rate_constraints import Guarantee, RateConstraint, RateLimit
from priorsvm.schemes._weights import COST_METHODS, checked_weights, cost_matrix, weight_factors

Kind = TypeVar("Kind", bound=Scheme)


def canonicalize(scheme: Scheme) -> CanonicalScheme:
    """Check a scheme's parameters, and flatten it."""
    (checked,) = _mapped([scheme], _checked)
    uses_confidence = any(each.uses_confidence for each in checked._walk())
    return CanonicalScheme(tuple(checked._outermost(*TERM_METHODS)), uses_confidence)


def _checked(scheme: Scheme) -> Scheme:
    """The scheme, unless a parameter is bad, or a misspelt method leaves it stating nothing."""
    if scheme._defines("check_params"):
        scheme.check_params()
    if not scheme._defines("get_parts", *TERM_METHODS):
        known = [name for name in vars(Scheme) if not name.startswith("_")]
        for name, member in vars(type(scheme)).items():
            if callable(member) and not (name.startswith("_") or hasattr(Scheme, name)):
                raise InputError(
                    f"{type(scheme).__name__} states nothing, since Scheme has no method {name!r}. "
                    f"{suggestion(name, known)}"
                )
    return scheme


def _mapped(
    schemes: Iterable[Scheme], change: Callable[[Scheme], Scheme | None]
) -> tuple[Scheme, ...]:
    """Each scheme changed or, for None, left out; and so on for their parts.

    One that has parts is copied. The copy's `get_parts` returns the changed ones, so that its own
    methods and `super()` both see those, and never parse a rule again.
    """
    mapped = []
    for scheme in map(change, schemes):
        if scheme is not None:
            if parts := scheme.get_parts():
                scheme = copy.copy(scheme)
                object.__setattr__(scheme, "get_parts", partial(list, _mapped(parts, change)))
            mapped.append(scheme)
    return tuple(mapped)


@dataclass(frozen=True, eq=False)
class CanonicalScheme(Scheme):
    """The sum of some terms. A term is a scheme that is more than the sum of its own parts."""

    terms: tuple[Scheme, ...] = ()
    uses_confidence: bool = False

    def __post_init__(self) -> None:
        if len(self.all(Prevalence)) > 1:
            raise InputError("Several parts of the scheme give a prevalence. Give it once.")
        if (actions := self.actions) is not None:
            conflicting = [*self.all(Actions)[1:], *self.cost_terms, *self.all(RateLimit)]
            if conflicting:
                raise InputError(
                    f"{conflicting[0].get_name()} cannot be combined with {actions.get_name()}, "
                    "whose table must hold all the costs. A guarantee can."
                )
        require_one_order(self.all(MonotonicScheme))

    def get_parts(self) -> list[Scheme]:
        return list(self.terms)

    def __add__(self, other: Scheme) -> CanonicalScheme:
        return canonicalize(SchemeSum(self, other))

    def __sklearn_clone__(self) -> CanonicalScheme:
        return self  # it is immutable, and a clone of a term would lose its fixed parts

    def all(self, kind: type[Kind]) -> list[Kind]:
        """Its terms of one class, and their parts of that class, in the stated order."""
        return [scheme for scheme in self._schemes if isinstance(scheme, kind)]

    def defining(self, *methods: str) -> list[Scheme]:
        """Those that override any of these methods of `Scheme`."""
        return [scheme for scheme in self._schemes if scheme._defines(*methods)]

    def only(self, is_kept: Callable[[Scheme], object]) -> CanonicalScheme:
        """The sum of some of its terms."""
        return CanonicalScheme(tuple(filter(is_kept, self.terms)), self.uses_confidence)

    def without(self, schemes: Sequence[Scheme]) -> CanonicalScheme:
        """The sum without these terms, or parts of terms."""
        kept = _mapped(self.terms, lambda each: None if each in schemes else each)
        return replace(self, terms=kept)

    @property
    def ablatable_terms(self) -> list[Scheme]:
        """Its claims about the target, such as monotonic constraints and rules, each once."""
        stated = (s for s in self._schemes if isinstance(s, Belief) or s._defines(*SCORE_METHODS))
        return list(dict.fromkeys(s for s in stated if not isinstance(s, RateConstraint)))

    @cached_property
    def _schemes(self) -> list[Scheme]:
        return [scheme for term in self.terms for scheme in term._walk()]

    @cached_property
    def formulas(self) -> list[Formula]:
        """Every formula, once."""
        found = (formula for term in self.all(ElementaryScheme) for formula in term._formulas())
        return list(dict.fromkeys(found))

    @cached_property
    def columns(self) -> list[str] | None:
        """The columns that it reads, or None if a function may read any."""
        columns, regions = self.get_columns(), self.regions()
        if columns is None or any(callable(region.rule) for region in regions):
            return None
        return list(dict.fromkeys([*(name for r in regions for name in r.columns), *columns]))

    # Costs

    @cached_property
    def cost_terms(self) -> list[Scheme]:
        """The terms that state costs of the two errors, without whatever else they state."""
        return [CostView.of(term) for term in self.terms if term._outermost(*COST_METHODS)]

    def costs_only(self) -> CanonicalScheme:
        """Its costs or its table of actions, and nothing else."""
        return CanonicalScheme((*self.cost_terms, *self.all(Actions)))

    @cached_property
    def actions(self) -> Actions | None:
        """The actions, if there are others than to predict each class."""
        return next(iter(self.all(Actions)), None)

    @cached_property
    def utility_unit(self) -> float:
        """The cost that a utility of 1 stands for: an ordinary false positive, unless that is 0."""
        return self.class_costs()[0] or 1.0

    @cached_property
    def has_plain_costs(self) -> bool:
        """Whether both errors cost something in every row, and nothing else does."""
        return not any(each._defines("outcome_costs") for each in row_costs(self))

    @cached_property
    def has_constant_costs(self) -> bool:
        """Whether the costs are the same in every row."""
        return has_constant_costs(self)

    @property
    def cost_regions(self) -> list[Region]:
        """The regions in which the costs may differ from the class costs."""
        return [region for term in self.cost_terms for region in term._regions()]

    def cost_matrix(self, table: Table) -> CostMatrix:
        """What each of the two decisions costs in each row. With `actions`, ask the policy."""
        return cost_matrix(self, table)

    def costs_outside_regions(self, table: Table) -> CostMatrix:
        """What the rows would cost, were none of them in a region."""
        if self.has_plain_costs:
            return CostMatrix.binary(len(table), 0.0, *self.class_costs(), 0.0)
        return self.only(lambda term: not isinstance(term, RegionCost)).cost_matrix(table)

    def with_costs_of(self, other: CanonicalScheme) -> CanonicalScheme:
        """The sum with the other's terms that state costs, in place of its own."""

        def states_costs(term: Scheme) -> bool:
            return isinstance(term, Actions) or bool(term._outermost(*COST_METHODS))

        return self.only(lambda term: not states_costs(term)) + other.only(states_costs)

    def has_same_costs(self, other: CanonicalScheme) -> bool:
        """Whether the two state the same costs, in whatever order."""
        return self._cost_key == other._cost_key

    @property
    def _cost_key(self) -> tuple[object, ...]:
        if self.actions is not None:
            return list(self.actions._amounts().items()), self.actions.default
        varying = sorted(filter(row_costs, self.cost_terms), key=lambda term: term.get_name())
        return self.class_costs(), [(term.get_name(), term._regions()) for term in varying]

    @property
    def prevalence(self) -> float | None:
        """The positives' share in the population, if it differs from the data's."""
        return next((term.share for term in self.all(Prevalence)), None)

    def population_shares(self, positive: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Row weights that sum to 1, with the classes in the population's proportion."""
        if not weight.any():
            raise InputError("sample_weight is zero in every row, so there is nothing to score.")
        if self.prevalence is None:
            return weight / weight.sum()
        positives = weight @ positive
        negatives = weight @ ~positive
        if not (positives and negatives):
            raise InputError("Scoring under a stated prevalence needs rows of both classes.")
        factor = np.where(positive, self.prevalence / positives, (1 - self.prevalence) / negatives)
        return weight * factor

    # Weights

    def prevalence_offset(self, sample: Sample) -> float:
        """By how much the population's log-odds exceed the sample's."""
        prevalence, share = self.prevalence, sample.positive_share
        return float(logit(prevalence) - logit(share)) if prevalence and 0 < share < 1 else 0.0

    @cached_property
    def without_prevalence(self) -> CanonicalScheme:
        """For a model of the probabilities, which corrects for one by `prevalence_offset`."""
        return self if self.prevalence is None else self.without(self.all(Prevalence))

    def frequency_weights(self, sample: Sample) -> np.ndarray:
        """How many observations each row stands for, in a model of the probabilities."""
        return weight_factors(self, sample, has_proba=True)

    def weights_that_ignore_costs(self, sample: Sample) -> list[Scheme]:
        """The terms whose own weights treat both classes alike, though their costs do not."""

        def ignores_costs(term: Scheme) -> bool:
            costs, swapped = cost_matrix(term, sample.X), replace(sample, y=-sample.y)
            if np.allclose(costs.fn, costs.fp):
                return False
            return np.allclose(checked_weights(term, sample), checked_weights(term, swapped))

        weighting = (term for term in self.defining("weights") if term._outermost(*COST_METHODS))
        return list(filter(ignores_costs, weighting))

    # Checks and descriptions

    def find_contradictions(self, test: HypothesisTest) -> list[tuple[Scheme, str]]:
        """Run each `check_data`, and list the terms that the rows contradict, with the evidence."""
        tested = self.defining("check_data")
        terms = [term for at, term in enumerate(tested) if term not in tested[:at]]
        if not terms:
            return []
        test = replace(test, level=test.level / len(terms))  # Bonferroni's correction
        return [(term, evidence) for term in terms if (evidence := term.check_data(test))]

    def belief_records(self, test: HypothesisTest, F: np.ndarray | None) -> list[KnowledgeRecord]:
        """Each belief's fitted size, given F at the test's sample, and the data's verdict."""
        return [each.record(each.trend(test, F)) for each in dict.fromkeys(self.all(Belief))]

    def audit_entries(self, table: Table) -> list[AuditEntry]:
        """What it says of each of its regions."""
        return _audit_entries(self, table)

    def notation(self, factor: str) -> list[Line]:
        """Its "cost", "weight" or "margin" as factors in the papers' symbols."""
        methods = {"cost": COST_METHODS, "weight": ["weights"], "margin": ["margins"]}[factor]
        return [line for each in self._outermost(*methods) for line in _notation(each, factor)]

    # With unlimited data

    @property
    def terms_without_known_limit(self) -> list[Scheme]:
        """The terms whose effect no formula gives."""

        def is_unknown(each: Scheme) -> bool:
            is_convex = isinstance(each, RateConstraint) or each._defines("knowledge", "extend")
            return is_convex or (each._defines("meshes") and not each._defines("_mesh_density"))

        return [term for term in self.terms if any(map(is_unknown, term._walk()))]

    # Where it can be used

    @property
    def fitted_terms(self) -> list[Scheme]:
        """The terms that cannot change without a refit."""
        return [scheme for scheme in self._schemes if scheme._affects_fit()]

    @property
    def binary_terms(self) -> list[Scheme]:
        """The terms that have no meaning for three or more classes."""
        return [term for term in self.defining(*TERM_METHODS) if not _suits(term, "multiclass")]

    @property
    def needs_pos_label(self) -> bool:
        """Whether it matters to its costs or its knowledge which class is the positive one."""
        asymmetric = [
            *self.defining(*SCORE_METHODS),
            *self.all(Belief),
            *self.all(Guarantee),
            *self.all(Prevalence),
        ]
        if self.actions or not all(_suits(term, "multiclass") for term in asymmetric):
            return True
        fp, fn = self.class_costs()
        return not (self.has_plain_costs and self.has_constant_costs and fp == fn)

    def for_regression(self, log_target: bool = False) -> CanonicalScheme:
        """The scheme as a regression reads it. Whatever needs classes is refused."""
        refusal = (
            'applies only to classification. A regression takes the costs of "lin" and '
            '"utility", "monotone", "effect", "score", "bound", "invariance", and "wu_srihari" '
            'without margin_power. A scheme of your own needs "continuous" in its target_types.'
        )
        return self._converted("continuous", log_target, refusal)

    def for_ordinal(self) -> CanonicalScheme:
        """The scheme as ordered classes read it. Whatever needs two classes is refused."""
        refusal = (
            "needs a positive and a negative class, but y has three or more ordered ones. They "
            'take "monotone", "effect", "score", "invariance", "wu_srihari", and costs as a table '
            'of "actions". Or recode y to two classes.'
        )
        return self._converted("ordinal", False, refusal)

    def _converted(self, target_type: str, log_target: bool, refusal: str) -> CanonicalScheme:
        def convert(each: Scheme) -> Scheme | None:
            if each._is_term and not _suits(each, target_type):
                raise InputError(f"{each.get_name()!r} {refusal}")
            if isinstance(each, ElementaryScheme):
                return each._for_target(target_type, log_target)
            return each

        return replace(self, terms=_mapped(self.terms, convert))

    def check_batches(self, has_proba: bool, where: str) -> None:
        """Refuse what needs all the rows at once. `where` names the way of fitting."""

        def needs_all_rows(each: Scheme) -> bool:
            if isinstance(
                each, ExampleDependentCosts
            ):  # as weights, formulas are divided by their mean
                return bool(each._formulas()) and not has_proba
            return each._needs_all_rows or each._defines("knowledge", "extend")

        for term in self.terms:
            if any(map(needs_all_rows, term._walk())):
                raise InputError(
                    f"{term.get_name()!r} needs all the rows at once, so it cannot be used "
                    f"{where}. Fit PriorSVC or PriorSVCCV on rows in memory."
                )


def _suits(term: Scheme, target_type: str) -> bool:
    """Whether a term has a meaning for a kind of target, as `Scheme.target_types` explains."""
    if target_type == "multiclass":  # the copies of an invariance keep their own labels
        has_one_score = term._defines(*SCORE_METHODS) and not isinstance(term, Invariance)
        return target_type in term.target_types and not has_one_score
    is_implied = target_type == "ordinal" and _suits(term, "multiclass")
    return is_implied or target_type in term.target_types


def _audit_entries(scheme: Scheme, table: Table) -> list[AuditEntry]:
    """The entries of its parts, and one for each region of its own."""
    if isinstance(scheme, ElementaryScheme):
        return [scheme._audit_entry(region, table) for region in scheme._regions()]
    entries = [entry for part in scheme.get_parts() for entry in _audit_entries(part, table)]
    inherited = Scheme.regions(scheme)
    own = (region for region in scheme._regions() if region not in inherited)
    return entries + [_entry_from_costs(scheme, region, table) for region in own]


def _entry_from_costs(scheme: Scheme, region: Region, table: Table) -> AuditEntry:
    """What a plug-in says of a region, as far as its costs there show."""
    inside = cost_matrix(scheme, table[region.contains(table)])
    says = {}
    for error, cost, usual in zip(
        ("false alarm", "miss"), (inside.fp, inside.fn), scheme.class_costs(), strict=True
    ):
        if any(cost != usual):
            ends = dict.fromkeys(f"{end / usual:.3g}" for end in (cost.min(), cost.max()))
            says[error] = f"{error} × {' to '.join(ends)}"
    if not says:
        return AuditEntry(region, type(scheme).__name__)
    return AuditEntry(region, ", ".join(says.values()), error=list(says)[-1])


def _notation(scheme: Scheme, factor: str) -> list[Line]:
    """The lines for a scheme that states this factor."""
    if isinstance(scheme, ElementaryScheme) and (own := scheme._notation(factor)) is not None:
        return own
    if factor != "cost":
        has_costs = factor == "weight" and scheme._outermost(*COST_METHODS)
        beyond = ", divided by its costs" if has_costs else ""
        return [(f"the {factor} that {scheme!r} gives the row{beyond}",)]
    if scheme._defines("costs", "outcome_costs"):
        return [(f"the cost of the row's error under {scheme!r}, in false positives",)]
    fp, fn = scheme.class_costs()
    ratio = MathText(f"c⁻/c⁺ = {fn / fp:g}"), " if ", MathText("y_i = +1")
    regional = (line for each in scheme._outermost("costs") for line in _notation(each, factor))
    return [ratio] * (fn != fp) + list(regional)
