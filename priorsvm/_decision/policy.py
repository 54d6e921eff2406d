"""The one place where values of F become decisions.

Prediction, tuning, the records of `knowledge_`, the baselines and the report all ask a policy.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit, log_expit, softmax

from priorsvm._data.checks import is_count, listing
from priorsvm._data.labels import Labels
from priorsvm._data.table import Table
from priorsvm._decision.thresholds import (
    DecisionThreshold,
    LagrangeMultiplier,
    crossed_thresholds,
    fit_multipliers,
    multiplier_for_signs,
    with_multipliers,
)
from priorsvm._warnings import warn
from priorsvm.exceptions import InfeasibleError, InputError, KnowledgeWarning
from priorsvm.schemes._actions import ActionCosts, Actions, suited_actions
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._cost_matrix import NEGATIVE, POSITIVE, PREDICT_NEGATIVE, CostMatrix
from priorsvm.schemes._knowledge import ScoredSample
from priorsvm.schemes._rate_constraints import RateLimit
from priorsvm.schemes._rules import WholeRegionRule

TIE = 1e-13  # a score so near 0 has its sign from rounding
_ROUNDING = 1e-9
_MIN_STEP = 1e-9  # between two thresholds, so that every class has some probability


@dataclass(frozen=True, eq=False)
class Policy:
    """The decision rule of a binary classifier. The last axis of F runs over a table's rows.

    With probabilities, F is the log-odds, and the action of least expected cost is taken. Without,
    the costs were weights in the fit, and the sign of F decides, as in the published models.
    Outcomes and actions are positions in `outcomes` and `action_names`.
    """

    scheme: CanonicalScheme
    has_proba: bool = False
    outcomes: Sequence[Hashable] = (False, True)  # of two classes, the negative one first
    action_costs: ActionCosts | None = None  # without these, the actions are the two predictions
    multipliers: list[LagrangeMultiplier] = field(default_factory=list)
    thresholds: list[DecisionThreshold] = field(default_factory=list)
    score_constraints: tuple[str, ...] = ()  # of the fit; they hold only under the fitted costs
    capacity_first: bool = False  # whether a capacity overrules the constraints, with a warning
    counts_votes: bool = False  # whether F holds the votes of one-vs-one models

    @staticmethod
    def of(
        scheme: CanonicalScheme, has_proba: bool, outcomes: Sequence[Hashable], rows: Table | None
    ) -> Policy:
        """The policy for these classes. The rows show which of several actions suits a negative."""
        if len(outcomes) <= 2:
            costs = scheme.actions and ActionCosts.of(scheme.actions, outcomes, rows)
            return Policy(scheme, has_proba, outcomes, costs)
        if binary := [term.get_name() for term in scheme.binary_terms]:
            raise InputError(  # scikit-learn's checks look for the words about binary
                f"{listing(binary)} needs a positive and a negative class, but y has "
                f"{len(outcomes)} labels: {listing(outcomes, 6)}. Only binary classification is "
                "supported with that knowledge. Leave it out, recode y to two classes, or state "
                "costs as a table of actions. Monotonic constraints and beliefs need one score for "
                "all classes, which PriorSVCCV fits if you give y as an ordered categorical. To "
                "predict a quantity, use PriorSVRCV with this scheme."
            )
        costs = scheme.actions and ActionCosts.of(scheme.actions, outcomes, None)
        return MulticlassPolicy(
            scheme, has_proba, outcomes, costs or ActionCosts.zero_one(outcomes)
        )

    # Decisions

    def scores(self, table: Table, F: np.ndarray) -> np.ndarray:
        """Values that are at least 0 exactly where a row is predicted positive."""
        if self.action_costs is not None:
            # If each class has an action of its own name, the prediction is the cheaper of those.
            own = self.action_costs.class_actions
            return self._scores_of(table, F, self._other_actions if own is None else own[1:])
        if self.scheme.has_plain_costs and not self.has_proba:
            return self._constrained(table, F, np.where(np.abs(F) < TIE, 0.0, F))
        stated = self.costs(table)
        if not self.has_proba and stated.is_reversed.any():
            raise InputError(
                f"In row {np.argmax(stated.is_reversed)} (counting from 0), both errors cost less "
                'than the right decisions. Check the signs, or use loss="logistic".'
            )
        costs = with_multipliers(stated, self.multipliers, table)
        return self._constrained(table, F, costs.scores(F) if self.has_proba else costs.override(F))

    def has_constant_shift(self, table: Table) -> bool:
        """Whether `scores` adds the same to F in any rows, and not merely in these."""
        scheme, costs_enter = self.scheme, self.has_proba or not self.scheme.has_plain_costs
        if len(self.outcomes) > 2 or (scheme.actions and scheme.actions.get_columns()):
            return False
        if costs_enter:
            if not scheme.has_constant_costs:
                return False
            pair = (self.action_costs and self.action_costs.class_actions) or [NEGATIVE, POSITIVE]
            if CostMatrix(self.costs(table).values[:, :, pair]).is_reversed.any():
                return False
        return all(each.constraint.region is None for each in self.thresholds + self.multipliers)

    def shifts(self, table: Table) -> np.ndarray:
        """The scores at F = 0, without the whole-region rules, which the fitted F itself keeps."""
        scheme = self.scheme.without(self.scheme.all(WholeRegionRule))
        return replace(self, scheme=scheme).scores(table, np.zeros(len(table)))

    def predicts_positive(self, table: Table, F: np.ndarray) -> np.ndarray:
        """Whether each row is predicted positive. A tie is."""
        return self.scores(table, F) >= 0

    def predictions(self, table: Table, F: np.ndarray) -> np.ndarray:
        """The predicted outcome of each row."""
        return self.predicts_positive(table, F).astype(np.intp)

    def actions(self, table: Table, F: np.ndarray) -> np.ndarray:
        """The action for each row, with no regard to a capacity."""
        if self.action_costs is None:
            return self.predictions(table, F)
        others, expected = self._other_actions, self.expected_costs(table, F)
        for each in self._fpr_thresholds:
            is_barred = each.constraint._covers(table) & (each.threshold > F)
            expected[is_barred, self.positive_action] = np.inf
        best_other = np.take(others, expected[..., others].argmin(axis=-1))
        return np.where(self._scores_of(table, F, others) >= 0, best_other, self.negative_action)

    @property
    def for_classes(self) -> Policy:
        """The policy of `predict`. Actions that are not classes say nothing of a row's class."""
        if self.action_costs is None or self.positive_action is None:
            return self
        # Guarantees that only an action in between reconciles are kept by no choice of a class.
        is_reconciled = self._fpr_thresholds and crossed_thresholds(self.thresholds)
        policy = replace(self, thresholds=[]) if is_reconciled else self
        if self.action_costs.class_actions is not None:
            return policy
        scheme = self.scheme.without(self.scheme.all(Actions))
        return replace(policy, scheme=scheme, action_costs=None)

    @property
    def action_names(self) -> Sequence[Hashable]:
        """Without a table of actions, each is named after the class that it predicts."""
        return self.outcomes if self.action_costs is None else self.action_costs.names

    @property
    def negative_action(self) -> int:
        """Of two classes, the action for a row that is predicted negative."""
        return PREDICT_NEGATIVE if self.action_costs is None else self.action_costs.negative_action

    @property
    def positive_action(self) -> int | None:
        """In a table of actions, the one that suits a positive. Release 0.2 stored none."""
        return None if self.action_costs is None else self.action_costs.positive_action

    @property
    def positive_actions(self) -> list[int]:
        """Those that are a false alarm on a negative. One in between, as a review, is no error."""
        return self._other_actions if self.positive_action is None else [self.positive_action]

    @property
    def default_action(self) -> int:
        """The action that takes up no capacity."""
        stated = None if self.action_costs is None else self.action_costs.default
        if stated is None and len(self.outcomes) > 2:
            raise InputError(
                "With several classes, a capacity needs to know what is done with the other rows. "
                'Name that action as default, beside the table of the scheme "actions".'
            )
        return self.negative_action if stated is None else stated

    @property
    def _other_actions(self) -> list[int]:
        return [at for at in range(len(self.action_names)) if at != self.negative_action]

    def _scores_of(self, table: Table, F: np.ndarray, actions: list[int]) -> np.ndarray:
        """At least 0 where one of these actions is preferred to the negative action."""
        values = self.costs(table).values
        pairs = {at: CostMatrix(values[:, :, [self.negative_action, at]]) for at in actions}
        scores = {at: pair.scores(F) for at, pair in pairs.items()}
        for each in self._fpr_thresholds:
            (alarm,) = self.positive_actions
            scores[alarm] = each.applied(table, F, scores[alarm])
        return self._constrained(table, F, np.max([*scores.values()], axis=0))

    @property
    def _fpr_thresholds(self) -> list[DecisionThreshold]:
        """Those that bar only the positive action, and leave the ones in between."""
        return [each for each in self.thresholds if self._limits_positive_action_only(each)]

    def _limits_positive_action_only(self, threshold: DecisionThreshold) -> bool:
        limit = threshold.constraint
        limits_fpr = limit.label < 0 and not isinstance(limit, WholeRegionRule)
        return limits_fpr and self.positive_actions != self._other_actions

    def check_thresholds(self, table: Table) -> list[DecisionThreshold]:
        """Those that part the negative action from the rest, unless they leave a row no action."""
        thresholds = [
            each for each in self.thresholds if not self._limits_positive_action_only(each)
        ]
        for first, second in crossed_thresholds(thresholds):
            if (first._covers(table) & second._covers(table)).any():
                both = listing([first.get_name(), second.get_name()])
                raise InfeasibleError(
                    f"No threshold on this model satisfies {both} together. Loosen or drop one of "
                    "them, or state a table of actions with one in between, such as a review."
                )
        return thresholds

    def _constrained(self, table: Table, F: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The scores, raised or lowered where a rule or a threshold needs the other decision."""
        # F keeps a whole-region rule up to the solver's tolerance, which a far row magnifies.
        for rule in self.scheme.all(WholeRegionRule):
            is_violated = rule._covers(table) & (rule.label * scores < 0)
            scores = np.where(is_violated, rule.label * _ROUNDING, scores)
        for each in self.check_thresholds(table):
            scores = each.applied(table, F, scores)
        return scores

    # Costs

    def costs(self, table: Table) -> CostMatrix:
        """What each action costs in each row, for each outcome."""
        if self.action_costs is None:
            return self.scheme.cost_matrix(table)
        return self.action_costs.costs(table)

    def require_proba(self) -> None:
        if not self.has_proba:
            raise InputError(
                'The hinge loss gives no probabilities to decide by. Fit with loss="logistic".'
            )

    def proba(self, F: np.ndarray) -> np.ndarray:
        """The probability of each outcome, along the last axis."""
        self.require_proba()
        if len(self.outcomes) > 2:
            return softmax(F, axis=-1)
        return np.stack([expit(-F), expit(F)], axis=-1)

    def expected_costs(self, table: Table, F: np.ndarray) -> np.ndarray:
        """The expected cost of each action, along the last axis."""
        return np.einsum("...ro,roa->...ra", self.proba(F), self.costs(table).values)

    def utility(
        self, table: Table, F: np.ndarray, outcome: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        """Minus the mean cost of the actions on these rows, in the scheme's unit."""
        incurred = self.costs(table).incurred(outcome, self.actions(table, F))
        shares = self.scheme.population_shares(outcome == POSITIVE, weight)
        return -incurred @ shares / self.scheme.utility_unit

    def with_costs(self, costs: CanonicalScheme, rows: Table) -> Policy:
        """The policy under other costs. It keeps the fitted rate constraints and rules."""
        self._check_needs_no_refit(costs)
        if costs.has_same_costs(self.scheme):
            return replace(self, scheme=self.scheme.with_costs_of(costs))
        if not self.has_proba:
            raise InputError('A hinge model has its costs built in. Refit, or use loss="logistic".')
        if self.score_constraints:
            raise InputError(
                f"{listing(self.score_constraints)} was imposed on the scores under the fitted "
                "costs, and would not hold under others. Refit with the new costs."
            )
        policy = Policy.of(costs.costs_only(), True, self.outcomes, rows)
        # A rate limit without a multiplier rests on the scores, which must not move against it.
        for limit in [] if self.multipliers else self.scheme.all(RateLimit):
            shift = policy.shifts(rows) - self.shifts(rows)
            if (limit.label * shift < 0)[limit._covers(rows)].any():
                raise InputError(
                    f"{limit.get_name()!r} is part of this model's fit, and the new costs would "
                    "break it. Refit with them."
                )
        policy = replace(policy, thresholds=self._implied_thresholds)
        if policy.thresholds and policy.action_costs:
            policy._check_errors_are_fixed(rows)
        return policy

    def _check_errors_are_fixed(self, rows: Table) -> None:
        """Refuse new actions if which of them is an error would depend on the rows given."""
        assert self.action_costs
        if self.action_costs.class_actions is None:
            negative, positive = suited_actions(self.costs(rows).values)
            if np.ptp(negative) or (self._fpr_thresholds and np.ptp(positive)):
                raise InputError(
                    f"{self.thresholds[0].constraint.get_name()!r} needs to know which action is "
                    "an error, but the cheapest one on a class differs between these rows. Name an "
                    "action after each class, or refit with these actions."
                )

    def _check_needs_no_refit(self, costs: CanonicalScheme) -> None:
        if costs.prevalence not in (None, self.scheme.prevalence):
            raise InputError(
                "costs states another prevalence, which changes the probabilities. Refit with it."
            )

        def key(term: Scheme) -> object:
            """Equal for terms that may say the same. What a plug-in's methods read is unknown."""
            if term.get_columns() is None:
                return type(term)
            return term.get_name(), *term.describe("positive", "negative")

        fitted = set(map(key, self.scheme.fitted_terms))
        if new := [term.get_name() for term in costs.fitted_terms if key(term) not in fitted]:
            raise InputError(
                f"Only costs can change after the fit, but the new ones also state {listing(new)}, "
                "which the model was not fitted with. Refit with that, or leave it out."
            )

    # Rate constraints

    def with_rate_limits(self, trained: ScoredSample, held_out: ScoredSample | None) -> Policy:
        """The policy that meets the rate limits on the training rows and any held-out ones."""
        scheme, limits = self.scheme, self.scheme.all(RateLimit)
        if not self.has_proba:
            if scheme.has_plain_costs:  # then nothing overrides F, which was fitted to the limits
                return self
            multipliers = [multiplier_for_signs(scheme, limit, trained) for limit in limits]
            return replace(self, multipliers=multipliers)
        multipliers = fit_multipliers(scheme, limits, [trained])
        if held_out is not None:
            try:
                multipliers = fit_multipliers(scheme, limits, [trained, held_out])
            except InfeasibleError:
                warn(
                    "The rate limits hold together on the training rows, but cannot on the "
                    "held-out rows. Expect new rows to break one of them.",
                    KnowledgeWarning,
                )
        return replace(self, multipliers=multipliers)

    def check_rate_limits(self, trained: ScoredSample) -> None:
        """Refuse if a guarantee's threshold breaks a rate limit on the training rows."""
        guarantees = [each.constraint for each in self.thresholds]
        for limit in self.scheme.all(RateLimit):
            if opposed := [each.get_name() for each in guarantees if each.label != limit.label]:
                rate = limit._error_rate(self, trained) or 0.0
                if rate > limit.cap + _ROUNDING:
                    raise InfeasibleError(
                        f"Satisfying {listing(opposed)} breaks {limit.get_name()!r}: the rate is "
                        f"{rate:.3g}. Loosen or drop one of them."
                    )

    @property
    def _implied_thresholds(self) -> list[DecisionThreshold]:
        """Thresholds on F that keep the rate constraints and whole-region rules under any costs."""
        thresholds = list(self.thresholds)
        for each in self.multipliers:
            margin = each.constraint.label * each.log_odds
            thresholds.append(DecisionThreshold(each.constraint, margin))
        for rule in self.scheme.all(WholeRegionRule):
            fp_cost, fn_cost = self.scheme.class_costs() if self.has_proba else (1, 1)
            thresholds.append(DecisionThreshold(rule, rule.label * np.log(fp_cost / fn_cost)))
        return thresholds

    # A capacity

    def decide(self, table: Table, F: np.ndarray, capacity: float | None = None) -> np.ndarray:
        """Each row's action, with at most `capacity` rows acted on."""
        actions = self.actions(table, F)
        if capacity is not None:
            actions = apply_capacity(
                actions, capacity, self.expected_benefit(table, F), self.default_action
            )
            self.check_capacity(table, F, actions == self.default_action)
        return actions

    def expected_benefit(self, table: Table, F: np.ndarray) -> np.ndarray:
        """Each row's priority under a capacity: what its action saves over the default one.

        It is −∞ where the action is the default, and +∞ where a constraint requires it.
        """
        actions, expected = self.actions(table, F), self.expected_costs(table, F)
        saved = expected[:, self.default_action] - expected[np.arange(len(actions)), actions]
        saved[actions == self.default_action] = -np.inf
        if not self.capacity_first:
            for rows in self._required_rows(table, F).values():
                saved[rows] = np.inf
        return saved

    def check_capacity(self, table: Table, F: np.ndarray, is_left_out: np.ndarray) -> None:
        """Refuse a capacity that leaves out rows which a rate constraint or a rule requires."""
        required = self._required_rows(table, F)
        if broken := [name for name, rows in required.items() if is_left_out[rows].any()]:
            n_required = np.any([*required.values()], axis=0).sum()
            conflict = (
                f"The capacity of {np.sum(~is_left_out):,} breaks {listing(broken)}. The model's "
                f"limits need action on {n_required:,} of these {len(table):,} rows. Raise the "
                "capacity, or refit with looser limits."
            )
            if not self.capacity_first:
                raise InfeasibleError(conflict)
            warn(conflict, KnowledgeWarning)

    def _required_rows(self, table: Table, F: np.ndarray) -> dict[str, np.ndarray]:
        """For each rate constraint and rule, the rows where the default action would break it."""
        side = 1 if self.default_action == self.negative_action else -1
        required = {}
        for each in self._implied_thresholds:
            is_harmless = (
                self._limits_positive_action_only(each)
                and self.default_action != self.positive_action
            )
            if each.constraint.label == side and not is_harmless:
                is_past = side * (F - each.threshold) >= 0
                required[each.constraint.get_name()] = each.constraint._covers(table) & is_past
        scheme = self.scheme
        if not (self.multipliers and scheme.has_constant_costs and not scheme.regions()):
            # The rows share no threshold, so a limit rests on every action in its region.
            for limit in scheme.all(RateLimit):
                if limit.label == side:
                    required[limit.get_name()] = limit._covers(table)
        is_acted_on = self.actions(table, F) != self.default_action
        return {name: rows & is_acted_on for name, rows in required.items()}


class MulticlassPolicy(Policy):
    """The decision rule for three or more classes, along which the last axis of F runs.

    F is the log of the probabilities, or without those, one-vs-rest scores or one-vs-one votes.
    """

    action_costs: ActionCosts

    def scores(self, table: Table, F: np.ndarray) -> np.ndarray:
        """Minus the expected cost of each class's own action if such are stated, and else F."""
        if not self.has_class_costs:
            return F
        return -self.expected_costs(table, F)[..., self.action_costs.class_actions]

    @property
    def has_class_costs(self) -> bool:
        return not (self.scheme.actions is None or self.action_costs.class_actions is None)

    def predictions(self, table: Table, F: np.ndarray) -> np.ndarray:
        # Rounding leaves the votes, since the rest of F is below 1/3. A tie goes to the first.
        return (np.rint(F) if self.counts_votes else self.scores(table, F)).argmax(axis=-1)

    def actions(self, table: Table, F: np.ndarray) -> np.ndarray:
        if not self.has_proba:
            return self.predictions(table, F)
        return self.expected_costs(table, F).argmin(axis=-1)


@dataclass(frozen=True, eq=False)
class OrdinalPolicy(MulticlassPolicy):
    """F less a class's threshold is the log-odds of a higher class, or has the sign of those."""

    class_thresholds: np.ndarray = field(default_factory=lambda: np.empty(0))

    def scores(self, table: Table, F: np.ndarray) -> np.ndarray:
        return super().scores(table, F) if self.has_class_costs else self._by_class(F)

    def predictions(self, table: Table, F: np.ndarray) -> np.ndarray:
        return self.scores(table, F).argmax(axis=-1)

    def proba(self, F: np.ndarray) -> np.ndarray:
        return super().proba(self._by_class(F))

    def with_costs(self, costs: CanonicalScheme, rows: Table) -> Policy:
        return replace(self, **vars(super().with_costs(costs, rows)))

    def _by_class(self, F: np.ndarray) -> np.ndarray:
        """The log of each class's probability, or else how far F lies between its thresholds."""
        beyond = F[..., None] - self.class_thresholds
        ends = np.full((*beyond.shape[:-1], 1), np.inf)
        lower, upper = np.concatenate([ends, beyond], -1), np.concatenate([beyond, -ends], -1)
        if not self.has_proba:
            return np.minimum(lower, -upper)
        step = np.maximum(lower - upper, _MIN_STEP)
        return log_expit(lower) + log_expit(-upper) + np.log(-np.expm1(-step))


def policy_for(
    scheme: CanonicalScheme, has_proba: bool, labels: Labels, rows: Table | None
) -> Policy:
    """A model's policy, before any multiplier or threshold is fitted."""
    outcomes = labels.outcomes.tolist()
    if not labels.is_ordinal:
        return Policy.of(scheme, has_proba, outcomes, rows)
    costs = Policy.of(scheme.costs_only(), has_proba, outcomes, rows).action_costs
    return OrdinalPolicy(scheme, has_proba, outcomes, costs)


def capacity_in_rows(capacity: float, n_samples: int) -> int:
    """How many rows may be acted on, from a whole number or a share, which is rounded down."""
    if is_count(capacity) and capacity >= 0:
        return int(capacity)
    if isinstance(capacity, float | np.floating) and 0 <= capacity <= 1:
        return math.floor(capacity * n_samples + _ROUNDING)
    raise InputError(
        f"capacity must be a whole number of rows, or a share from 0.0 to 1.0; got {capacity!r}."
    )


def apply_capacity(
    actions: np.ndarray,
    capacity: float | None,
    priority: np.ndarray | None = None,
    default: int = PREDICT_NEGATIVE,
    sizes: np.ndarray | None = None,
) -> np.ndarray:
    """Keep the actions of the rows of highest priority, and give the others the default.

    Ties are broken at random. By position, a table that is sorted by label would leak its labels.
    A row may stand for more or less than one, by its `sizes`. It is then kept if half of it fits.
    """
    if capacity is None:
        return actions
    ranked = np.random.default_rng(0).permutation(np.flatnonzero(actions != default))
    if priority is not None:
        ranked = ranked[np.argsort(-priority[ranked], kind="stable")]
    sizes = np.ones(len(ranked)) if sizes is None else sizes[ranked]
    is_beyond = np.cumsum(sizes) - sizes / 2 > capacity_in_rows(capacity, len(actions))
    actions = actions.copy()
    actions[ranked[is_beyond]] = default
    return actions
