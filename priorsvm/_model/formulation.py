"""The formulation: a training set's convex problem, and the way from its solution to a result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress, count
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit, ndtri

from priorsvm._data.checks import listing
from priorsvm._data.table import Table
from priorsvm._decision.policy import OrdinalPolicy, Policy, policy_for
from priorsvm._model.axes import AxisLayout
from priorsvm._model.diagnostics import (
    warn_if_constant,
    warn_of_opposed_constraints,
    warn_of_small_C,
    warn_of_small_weights,
)
from priorsvm._model.kernel_learning import TreeKernelLearner
from priorsvm._model.predictor import FitResult, Predictor
from priorsvm._model.prior import prior_beliefs, target_unit, with_prior
from priorsvm._model.rows import (
    MeshRows,
    build_problem,
    mesh_records,
    mesh_rows,
    problem_at_C,
    require_costs,
    training_rows,
)
from priorsvm._model.settings import Settings
from priorsvm._model.training_set import TrainingSet
from priorsvm._problem.constraints import (
    ConvexTerm,
    LinearConstraint,
    VariableSnapshot,
    is_satisfied,
    require_needed_slack,
)
from priorsvm._problem.definition import Problem, ProblemRows, Solution
from priorsvm._problem.losses import Hinge, Logistic, Loss
from priorsvm._solvers.dispatch import solve
from priorsvm._solvers.options import SolverOptions
from priorsvm.exceptions import InfeasibleError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._expansion import Expansion
from priorsvm.kernels._learned import warp_inputs
from priorsvm.kernels._standard import Linear
from priorsvm.schemes._canonical import CanonicalScheme, canonicalize
from priorsvm.schemes._clipping import Clipper, bounds_as_constraints, checked_clipper
from priorsvm.schemes._knowledge import (
    EVERYWHERE,
    FitContext,
    Knowledge,
    ScoredSample,
    addition_record,
    with_copies,
)
from priorsvm.schemes._monotone import (
    MonotonicConstraint,
    monotonic_constraints,
    opposed_columns,
    sign_constraints,
    with_exact_signs,
)
from priorsvm.schemes._rate_constraints import RateLimit

if TYPE_CHECKING:
    import cvxpy as cp

_MAX_REFINEMENTS = 50
_MAX_QUANTILE = 4.0  # in standard deviations
_MIN_OBJECTIVE = 1e-2  # by which a regression's gap is divided where a constant fits all of y


@dataclass(frozen=True, eq=False)
class Formulation:
    """A classifier's or a regression's problem, and what its rows came from."""

    training: TrainingSet
    base: Problem  # at C = 1, and without the knowledge
    origin: np.ndarray  # for each of its rows, the position in the sample followed by the meshes
    meshes: list[MeshRows]
    knowledge: list[Knowledge]
    clipper: Clipper
    # What the scheme's `extend` methods add, each with its scheme's name. `Model` fills these in.
    additions: tuple[tuple[str, ConvexTerm], ...] = ()
    C_parameter: cp.Parameter | None = None  # by which additions may depend on C
    # The points of each constraint or term that clipping broke. There the bounds are constraints.
    bounded: dict[tuple[type, int], list[Table]] = field(default_factory=dict)

    @classmethod
    def of(cls, training: TrainingSet, tuning: bool = False) -> Formulation:
        """Build all that the scheme asks of these rows."""
        settings, sample, encoder = training.settings, training.sample, training.encoder
        scheme, labels, n_samples = settings.scheme, training.labels, len(sample.y)
        own = training_rows(settings, encoder, sample, labels)
        # A scheme that extends the model may charge for rows of weight 0 itself. But those tell a
        # search or a learned kernel nothing.
        extends = bool(scheme.defining("extend"))
        if tuning or training.learns_kernel or not extends:
            require_costs(own, labels, sample, settings.is_regression)
        meshes = mesh_rows(settings, encoder, sample, labels)
        rows = ProblemRows.stacked([own, *(part.rows for part in meshes)], labels.is_ordinal)
        kept = np.flatnonzero((rows.cost > 0) | (np.arange(len(rows)) < extends * len(own)))
        rows = rows if len(kept) == len(rows) else rows.take(kept)
        origin = np.where(kept < len(own), kept % n_samples, kept - (len(own) - n_samples))
        base = build_problem(settings, encoder, rows)
        if settings.is_regression:
            mean = np.average(sample.y, weights=sample.weight) if base.fit_intercept else 0.0
            base = replace(base, y_scale=training.target_spread, y_offset=mean)
        if base.one_norm and base.landmarks is None:
            # The LP-SVM's centres are the training rows, and not the mesh.
            base = replace(base, landmarks=own.take(kept[kept < len(own)]).X_of_points)
        knowledge = scheme.knowledge(sample)
        for item in knowledge:
            item._warn_if_ineffective(encoder)
        clipper = checked_clipper(scheme, encoder, sample.X)
        formulation = cls(training, base, origin, meshes, knowledge, clipper)
        kernel = formulation.learn(base.kernel) if training.learns_kernel else base.kernel
        formulation = formulation.with_kernel(kernel)
        if training.learns_kernel or settings.tuned:
            return formulation
        is_line = isinstance(base.kernel, Linear)  # which has one slope, whatever the regions say
        overlapping = [c for c in scheme.all(MonotonicConstraint) if is_line or c.region is None]
        warn_of_opposed_constraints(opposed_columns(overlapping))
        return formulation

    def with_kernel(self, kernel: Kernel) -> Formulation:
        """The formulation for a kernel that needs no more learning, with its prior mean."""
        settings, sample, encoder = self.settings, self.training.sample, self.training.encoder
        beliefs, unit = prior_beliefs(settings, kernel), target_unit(settings, sample)
        weight = self.per_row(sample.weight, [0.0] * len(self.meshes))
        base = with_prior(replace(self.base, kernel=kernel), beliefs, encoder, weight, unit)
        return replace(self, base=base)

    @property
    def settings(self) -> Settings:
        return self.training.settings

    # The problem's rows

    @property
    def is_training_row(self) -> np.ndarray:
        """Whether each row of the problem is from the sample, and not from a mesh."""
        return self.origin < len(self.training.sample.y)

    @property
    def rows_per_point(self) -> int:
        labels = self.training.labels
        return len(labels.classes) - 1 if labels.is_ordinal else 1 + self.settings.is_regression

    @property
    def mean_cost(self) -> float:
        """Of the training rows at C = 1, for each unit of their weight."""
        weight = self.rows_per_point * self.training.sample.weight.sum()
        return float(self.base.rows.cost @ self.is_training_row / weight)

    def per_row(self, on_sample: np.ndarray, on_meshes: Sequence[np.ndarray | float]) -> np.ndarray:
        """A value for each row of the problem, from those for the sample and for each mesh."""
        pairs = zip(on_meshes, self.meshes, strict=True)
        on_points = (np.resize(values, len(part.rows)) for values, part in pairs)
        return np.concatenate([on_sample, *on_points])[self.origin]

    def to_sample_rows(self, values: np.ndarray) -> np.ndarray:
        """From the problem's rows to the sample's, which sum their own."""
        own = self.is_training_row
        return np.bincount(self.origin[own], values[own], len(self.training.sample.y))

    def multipliers(self, solution: Solution) -> np.ndarray:
        """The dual variable of each of the caller's rows. Those of several rows add, signed."""
        sign = self.base.rows.y if self.rows_per_point > 1 else 1
        return self.training.to_input_rows(self.to_sample_rows(sign * solution.multipliers))

    @cached_property
    def kernel_learner(self) -> TreeKernelLearner:
        """For all rows. A rule's mesh is no evidence, but virtual samples are.

        Kernels are learned under a likelihood: the logistic loss, or in a regression the squared
        error. Another loss has margins of its own, and its F includes the costs, so the learner
        then gets the rows without either.
        """
        settings, training = self.settings, self.training
        sample = replace(training.sample, weight=training.sample.weight / settings.weight_scale)
        scheme, rows = settings.scheme, self.base.rows
        are_virtual = [part.mesh._is_virtual for part in self.meshes]
        augmented = with_copies(sample, [p.points for p in compress(self.meshes, are_virtual)])
        monotonic, beliefs = monotonic_constraints(self.knowledge), prior_beliefs(settings)
        layout = AxisLayout(training.encoder, augmented, scheme, monotonic, beliefs)
        warn_of_opposed_constraints(layout.constant_columns)

        def on_observed_rows(values: np.ndarray) -> np.ndarray:
            return self.per_row(values, [values * is_virtual for is_virtual in are_virtual])

        weight, shift = on_observed_rows(sample.weight), np.zeros(len(rows))
        loss: Loss = Logistic()
        if settings.loss.has_proba:
            cost, margin = rows.cost * (weight > 0) / self.mean_cost, rows.margin
        else:
            frequency = scheme.without_prevalence.frequency_weights(sample)
            cost, margin = weight * on_observed_rows(frequency), 0 * weight
            if len(layout.cost_regions):
                log_ratio = scheme.cost_matrix(sample.X).log_ratio
                shift = on_observed_rows(np.nan_to_num(log_ratio, posinf=0, neginf=0))
        if settings.is_regression:
            loss, margin = Hinge(2.0), rows.margin + settings.epsilon
            shift = np.clip(ndtri(expit(shift)), -_MAX_QUANTILE, _MAX_QUANTILE)
        G = rows.G if training.labels.is_ordinal else np.empty((len(rows), 0))
        rows = replace(rows, cost=cost, margin=margin, G=G)
        axes = warp_inputs(rows.X, layout.mix, layout.knots).astype(np.float32)
        unit = target_unit(settings, sample) or 1.0
        return TreeKernelLearner(
            layout, rows, loss, unit, axes, weight, shift, training.design_effect
        )

    def learn(self, kernel: Kernel, factor: np.ndarray | float = 1.0) -> Kernel:
        """The kernel, learned if need be from the rows with their costs times this factor."""
        if kernel._needs_learning():
            return kernel._learned(self.kernel_learner.weighted(factor))
        return kernel

    # Solving

    @cached_property
    def policy(self) -> Policy:
        """How F will decide between two classes, as far as that is known before the fit.

        For a number or ordered classes, it leaves F as it is.
        """
        training = self.training
        if self.rows_per_point > 1:
            return Policy(CanonicalScheme())
        has_proba = self.settings.loss.has_proba
        return policy_for(self.settings.scheme, has_proba, training.labels, training.sample.X)

    @property
    def imposed(self) -> list[Knowledge]:
        """The knowledge that constrains the fit, and is not left to the policy."""
        has_proba = self.settings.loss.has_proba
        return list(filter(None, (item._as_constraint(has_proba) for item in self.knowledge)))

    @property
    def own_terms(self) -> list[ConvexTerm]:
        """The scheme's additions."""
        return [term for _, term in self.additions]

    def set_C_parameter(self, C: float) -> None:
        """For the weights as the caller gave them. The hard margin has no C."""
        if self.C_parameter is not None:
            self.C_parameter.value = None if np.isinf(C) else C / self.training.weight_scale

    def problem(self, C: float, added: Sequence[ConvexTerm] = ()) -> Problem:
        """The whole problem at this C, with any terms that the caller has added."""
        problem, imposed, encoder = problem_at_C(self.base, C), self.imposed, self.training.encoder
        constraints = sign_constraints(
            self.settings.scheme, imposed, problem.kernel, encoder, problem.rows.X
        )
        parts = [item._formulate(problem, encoder, self.policy) for item in imposed]
        constraints += [part for part in parts if isinstance(part, LinearConstraint)]
        for points in chain(*self.bounded.values()):
            constraints += bounds_as_constraints(self.clipper, points, encoder)
        terms = [part for part in parts if isinstance(part, ConvexTerm)]
        self.set_C_parameter(C)
        terms += [*self.own_terms, *added]
        return replace(problem, constraints=tuple(constraints), terms=tuple(terms))

    def solve(
        self,
        C: float,
        added: Sequence[ConvexTerm] = (),
        **changes: Any,
    ) -> tuple[Formulation, Solution]:
        """Solve, and again for as long as constraints are generated.

        The formulation that is returned has those of the last round. `changes` are to the
        settings' `SolverOptions`.
        """
        current = replace(self, bounded={}) if self.bounded else self
        options = replace(self.settings.solver_options, **changes)
        for n_rounds in count():
            problem = current.problem(C, added)
            solution = self._solve_once(problem, options)
            refined = current._refined(solution) if n_rounds < _MAX_REFINEMENTS else None
            refined = refined or current._with_bounds_imposed(problem, solution)
            if refined is None:
                break
            current, options = refined, replace(options, start=solution)
        if any(term.slack for term in problem.terms):
            assert solution.shortfall is not None
            require_needed_slack(problem.terms, solution.shortfall)
        return current, solution

    def _solve_once(self, problem: Problem, options: SolverOptions) -> Solution:
        settings = self.settings
        solution = solve(problem, settings.solver, options)
        if settings.is_regression and np.ptp(self.training.sample.y) <= 2 * settings.epsilon:
            # A relative gap fails at an optimum of 0.
            share = min(abs(solution.objective) / problem.y_scale**2 / _MIN_OBJECTIVE, 1)
            return replace(solution, gap=share * solution.gap)
        return solution

    def _refined(self, solution: Solution) -> Formulation | None:
        """With what the knowledge asks after seeing this fit, or None if that is all."""
        knowledge = list(self.knowledge)
        for at, item in enumerate(self.knowledge):
            if item.refine and item._scope([solution.f.kernel]) != EVERYWHERE:
                F = self.predictor(solution)
                decision = item._decision_function(F, F.encoder, self.policy)
                knowledge[at] = item.refine(decision) or item
        return None if knowledge == self.knowledge else replace(self, knowledge=knowledge)

    def _with_bounds_imposed(self, problem: Problem, solution: Solution) -> Formulation | None:
        """With the bounds as constraints wherever clipping breaks knowledge, or None if nowhere."""
        if not (problem.has_knowledge and self.clipper.implied_regions):
            return None
        predictor = replace(self.predictor(solution), clipper=self.clipper).non_strict()
        broken: dict[tuple[type, int], list[Table]] = {}
        for at, constraint in enumerate(problem.constraints):
            if (points := constraint.points) is not None:
                F = predictor.unclipped(points)
                clipped = predictor.clipper(points, F)
                if (clipped != F).any() and not constraint.is_satisfied_by(clipped):
                    broken[LinearConstraint, at] = [points]
        for at, term in enumerate(problem.terms):
            if _is_broken_by_clipping(term, predictor, problem.rows):
                parts = [*term.linked_variables, term.slack]
                broken[ConvexTerm, at] = [p.points for p in parts if p and p.points is not None]
        is_new = broken.keys() - self.bounded.keys()
        return replace(self, bounded=self.bounded | broken) if is_new else None

    # The result

    def predictor(self, solution: Solution) -> Predictor:
        """The solution as a function of raw rows, before it is clipped."""
        encoder = self.training.encoder
        f, *prior_mean = solution.expansions
        if isinstance(f.kernel, Linear):  # under the 1-norm, its centres are training rows
            f = Expansion.from_linear_weights(f.kernel, f.linear_weights)
        f = with_exact_signs(f, self.settings.scheme, self.knowledge, encoder)
        return Predictor(encoder, [f, *prior_mean], solution.b)

    def result(self, solution: Solution, held_out: ScoredSample | None = None) -> FitResult:
        """Clip the function, fit its policy, and record how far it obeys the knowledge.

        A search gives its `held_out` rows, on which any rate limits are met too. It has chosen C.
        """
        unclipped = self.predictor(solution)
        training, sample, encoder = self.training, self.training.sample, unclipped.encoder
        self._require_costs_to_agree(unclipped)
        predictor = replace(unclipped, clipper=self.clipper)
        non_strict = predictor.non_strict()
        has_limits = bool(self.policy.scheme.all(RateLimit))
        policy, guarantee_records = training.fit_policy(
            self.policy,
            lambda rows: predictor(encoder.imputed(training.data.table[rows])),
            ScoredSample(sample, non_strict(sample.X)) if has_limits else None,
            held_out,
        )
        policy = self._check_thresholds(policy, non_strict)
        kernels = [f.kernel for f in predictor.expansions]
        is_classifier = self.rows_per_point == 1
        context = FitContext(non_strict, encoder, kernels, policy, sample, held_out, is_classifier)
        records = [
            *mesh_records(self.meshes, solution.v, context),
            *(item._record(context) for item in self.knowledge),
            *(addition_record(term) | {"scheme": name} for name, term in self.additions),
            *self.clipper.records(sample, unclipped),
            *guarantee_records,
            *training.belief_records(unclipped),
        ]
        scheme = self.settings.given_scheme
        if training.labels.is_ordinal:
            has_proba, thresholds = self.settings.loss.has_proba, np.cumsum([0, *solution.v])
            policy = policy_for(canonicalize(scheme), has_proba, training.labels, None)
            assert isinstance(policy, OrdinalPolicy)
            policy = replace(policy, class_thresholds=thresholds)
        result = FitResult(scheme, training.labels, predictor, policy, records, [solution])
        if held_out is None:
            self._warn_if_underfitted(result)
        return replace(result, predictor=self.settings.for_new_rows(predictor))

    def _warn_if_underfitted(self, result: FitResult) -> None:
        settings, problem, sample = self.settings, self.base, self.training.sample
        if settings.is_regression:
            if not problem.prior_mean:
                warn_if_constant(settings, problem, result.solutions[0], np.ptp(sample.y))
        elif not (warn_of_small_weights(sample.weight.mean(), settings.C) or problem.prior_mean):
            effect = settings.C * problem.rows.cost.mean() * problem.largest_kernel_value
            warn_of_small_C(settings.C, effect, len(problem.rows), result, sample.X)

    def _require_costs_to_agree(self, predictor: Predictor) -> None:
        """Knowledge about the decisions was imposed as if the costs only ever shifted F."""
        policy = self.policy
        if policy.action_costs is None and policy.scheme.has_plain_costs:
            return
        for item in self.imposed:
            if not item.about_risk:
                points = predictor.encoder.read(item.points)
                F = predictor(points)
                assumed = F + policy.scores(points, np.zeros(len(F))) >= 0
                if overruled := np.sum(assumed != policy.predicts_positive(points, F)):
                    raise InfeasibleError(
                        f"The costs overrule {item.name!r} at {overruled} of its {len(F)} points, "
                        "where an error costs no more than the right decision. Change the costs, "
                        "or leave those points out."
                    )

    def _check_thresholds(self, policy: Policy, predictor: Predictor) -> Policy:
        """The final policy, unless its thresholds break a constraint on the scores."""
        active = [each.constraint.get_name() for each in policy.multipliers if each.amount]
        active += [each.constraint.get_name() for each in policy.thresholds]
        on_scores = [item for item in self.imposed if item._constrains_scores(predictor.encoder)]
        for item in on_scores:
            points = predictor.encoder.read(item.points)
            F = predictor(points)
            before, after = (each.predicts_positive(points, F) for each in (self.policy, policy))
            if (before != after).any() and not item._is_satisfied_by(policy.scores(points, F)):
                raise InfeasibleError(
                    f"Satisfying {listing(active)} reverses the decision at "
                    f"{np.sum(before != after)} of the {len(points)} points of {item.name!r}, "
                    "which then does not hold. Loosen or drop one of them."
                )
        return replace(policy, score_constraints=tuple(item.name for item in on_scores))


def _is_broken_by_clipping(term: ConvexTerm, predictor: Predictor, rows: ProblemRows) -> bool:
    """Whether the solved term's constraints fail once the function is clipped."""
    saved = VariableSnapshot([term])
    is_moved = False
    for linked in term.linked_variables:
        if linked.points is not None and linked.variable.value is not None:
            F = predictor.unclipped(linked.points)
            clipped = predictor.clipper(linked.points, F)
            is_moved |= bool((clipped != F).any())
            seen = np.where(linked.functionals.is_value, clipped, 0)  # a clipped function is flat
            linked.variable.value = np.where(clipped == F, linked.variable.value, seen)
    if (slack := term.slack) is not None:
        clipped = predictor(slack.points)
        shortfall = rows.take(slack.rows).shortfall(clipped, 0.0, np.empty(0))
        slack.variable.value = np.maximum(slack.variable.value, shortfall)
        is_moved |= bool((clipped != predictor.unclipped(slack.points)).any())
    is_broken = is_moved and not is_satisfied(term)
    saved.restore()
    return is_broken
