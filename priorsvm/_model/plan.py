"""A problem on rows in memory, and the way from its solution back to the caller."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress, count
from typing import Self

import numpy as np

from priorsvm._data.checks import listing
from priorsvm._data.table import Table
from priorsvm._decision import policy_for
from priorsvm._decision.policy import Policy
from priorsvm._model import doubts
from priorsvm._model.assembly import Assembly, MeshPart, Part, at_C
from priorsvm._model.bounding import for_drawn_points, is_broken_by_clamp, review_bounds
from priorsvm._model.fit import Certificate, Fit
from priorsvm._model.fit_input import require_all_classes
from priorsvm._model.kernel_learning.layout import Layout
from priorsvm._model.kernel_learning.lesson import Course
from priorsvm._model.knowledge import decision_for, has_constraints, holds_at, with_knowledge
from priorsvm._model.predictor import Predictor
from priorsvm._model.reserve import pledging
from priorsvm._model.review import review_knowledge, review_meshes
from priorsvm._model.settings import Settings
from priorsvm._model.training import Training
from priorsvm._problem.constraints import ConvexTerm
from priorsvm._problem.definition import Problem, Solution
from priorsvm._warnings import warn
from priorsvm.exceptions import InfeasibleError, KnowledgeWarning
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._expansion import Expansion
from priorsvm.kernels._standard import Linear
from priorsvm.schemes._clamp import Clamp, bounds_as_constraints, checked_clamp
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._invariance import VirtualSamples
from priorsvm.schemes._knowledge import Knowledge, ScoredSample
from priorsvm.schemes._monotone import (
    MonotonicConstraint,
    MonotonicKnowledge,
    holds_everywhere,
    opposed_columns,
    with_exact_signs,
)
from priorsvm.schemes._rate_constraints import RateLimit, RateLimitKnowledge
from priorsvm.schemes._rules import WholeRegionKnowledge, warn_of_silenced_columns

_MOST_REFITS = 50
_ROWS_TO_TELL_CONSTANT = 2000


@dataclass(frozen=True, eq=False)
class Plan:
    """A problem, and what its rows came from."""

    assembly: Assembly
    training: Training
    bare: Problem  # at C = 1, and without the knowledge
    origin: np.ndarray  # for each of its rows, the place in the sample followed by the meshes
    strata: np.ndarray
    meshes: list[MeshPart]
    knowledge: list[Knowledge]
    clamp: Clamp
    # For each term that the clamp broke, by position: its points, where the bounds are constraints.
    bounded: dict[int, list[Table]] = field(default_factory=dict, kw_only=True)

    @classmethod
    def of(cls, settings: Settings, training: Training) -> Plan:
        """Assemble all that the settings' statement asks of these rows."""
        sample = training.sample
        assembly = Assembly(settings, training.encoder)
        trained = assembly.rows(sample)
        require_all_classes("The scheme's weight", training.labels, sample.y, trained.rows.cost)
        meshes = assembly.meshes(sample)
        part, origin = Part.joined([trained, *meshes]).costly()
        bare = assembly.problem(part)
        if bare.one_norm and bare.landmarks is None:
            # The LP-SVM's centres are the training rows, and not the mesh.
            bare = replace(bare, landmarks=trained.costly()[0].rows.X)
        knowledge = settings.scheme.knowledge(sample)
        for item in knowledge:
            if not len(training.encoder.read(item.points, f"the points of {item.name!r}")):
                warn(f"{item.name!r} has no points, so it has no effect.", KnowledgeWarning)
            if isinstance(item, WholeRegionKnowledge):
                warn_of_silenced_columns(item, training.encoder)
        clamp = checked_clamp(settings.scheme, training.encoder, sample.X)
        plan = cls(assembly, training, bare, origin, part.strata, meshes, knowledge, clamp)
        if bare.kernel._needs_learning():
            plan = replace(plan, bare=replace(bare, kernel=plan.taught(bare.kernel)))
        elif not training.is_for_learning:
            warn_of_opposed_directions(settings.scheme, bare.kernel)
        return plan

    @cached_property
    def course(self) -> Course:
        """The rows, as kernels are learned from them."""
        sample = self.training.sample
        directions = [k.direction for k in self.knowledge if isinstance(k, MonotonicKnowledge)]
        are_copies = [isinstance(part.mesh, VirtualSamples) for part in self.meshes]
        copies = [part.points for part in compress(self.meshes, are_copies)]
        layout = Layout.of(self.training.encoder, sample._with_copies(copies), directions)
        doubts.warn_of_flattened(layout.flattened)
        is_evidence = self.per_row(np.ones(len(sample.y)), are_copies)
        return Course.of(layout, self.bare, is_evidence, float(sample.weight.mean()))

    def per_row(self, on_sample: np.ndarray, on_meshes: Sequence[np.ndarray | float]) -> np.ndarray:
        """A value for each row of the problem, from those for the sample and for each mesh."""
        on_points = (
            np.broadcast_to(values, len(part.rows))
            for values, part in zip(on_meshes, self.meshes, strict=True)
        )
        return np.concatenate([on_sample, *on_points])[self.origin]

    def taught(self, kernel: Kernel, factor: np.ndarray | float = 1.0) -> Kernel:
        """The kernel once it has been learned, from the rows at these shares of their costs."""
        return kernel._learned(self.course.lesson(factor)) if kernel._needs_learning() else kernel

    @property
    def settings(self) -> Settings:
        return self.assembly.settings

    @property
    def is_training_row(self) -> np.ndarray:
        """Whether each row of the problem is from the sample, and not from a mesh."""
        return self.origin < len(self.training.sample.y)

    @cached_property
    def policy(self) -> Policy:
        """How the fitted function will decide, as far as that is known before the fit."""
        settings = self.settings
        rows = self.training.sample.X
        return policy_for(settings.scheme, settings.loss.has_proba, self.training.labels, rows)

    @property
    def caps(self) -> list[RateLimit]:
        """The caps that are left to the policy: all of them if there are risks, or else none."""
        if not self.settings.loss.has_proba:
            return []
        return [item.cap for item in self.knowledge if isinstance(item, RateLimitKnowledge)]

    @property
    def imposed(self) -> list[Knowledge]:
        """The knowledge that constrains the fit."""
        if self.caps:
            return [item for item in self.knowledge if not isinstance(item, RateLimitKnowledge)]
        # A cap binds F itself. Where the costs would overrule F, a toll makes them give way.
        return [
            replace(item, about_risk=True) if isinstance(item, RateLimitKnowledge) else item
            for item in self.knowledge
        ]

    def problem(self, C: float, added: Sequence[ConvexTerm] = ()) -> Problem:
        """The whole problem at this C, with any terms that the caller has added."""
        own = with_knowledge(at_C(self.bare, C), self.imposed, self.training.encoder, self.policy)
        constraints = list(own.constraints)
        for points in chain(*self.bounded.values()):
            constraints += bounds_as_constraints(self.clamp, points, self.training.encoder)
        return replace(own, constraints=tuple(constraints), terms=(*own.terms, *added))

    def solve(
        self, C: float, solver: Callable[[Problem], Solution], added: Sequence[ConvexTerm] = ()
    ) -> tuple[Self, Solution]:
        """Solve, and again for as long as some knowledge finds more to ask.

        The plan that is returned has the knowledge of the last round.
        """
        plan = replace(self, bounded={}) if self.bounded else self
        for refits in count():
            problem = plan.problem(C, added)
            solution = solver(problem)
            refined = plan._refined(solution) if refits < _MOST_REFITS else None
            refined = refined or plan._bounded(problem.terms, solution)
            if refined is None:
                break
            plan = refined
        return plan, solution

    def predictor(self, solution: Solution) -> Predictor:
        """The solution as a function of raw rows. Only `fit` clamps it."""
        f = with_exact_signs(solution.f, self.knowledge, self.training.encoder)
        return self.predictor_of([f], solution.b)

    def predictor_of(self, expansions: list[Expansion], offset: float) -> Predictor:
        """A sum of functions of the encoded rows, as a function of raw rows."""
        return Predictor(self.training.encoder, expansions, offset)

    def _final_policy(self, predictor: Predictor, held_out: ScoredSample | None) -> Policy:
        """How this function decides, once the caps are met on the training and held-out rows."""
        caps = [item.cap for item in self.knowledge if isinstance(item, RateLimitKnowledge)]
        if not caps:
            return self.policy
        sample = self.training.sample
        trained = ScoredSample(sample, predictor(sample.X))
        policy = self.policy.with_rate_limits(caps, [trained])
        if held_out is not None:
            try:
                policy = self.policy.with_rate_limits(caps, [trained, held_out])
            except InfeasibleError:
                warn(
                    "The caps hold together on the training rows, but cannot on the held-out rows. "
                    "Expect new rows to break one of them.",
                    KnowledgeWarning,
                )
        return policy

    def fit(
        self,
        predictor: Predictor,
        v: np.ndarray,
        certificate: Certificate,
        held_out: ScoredSample | None = None,
    ) -> Fit:
        """The fitted classifier, with a review of each piece of knowledge. `v` are its slopes."""
        self._refuse_knowledge_that_costs_overrule(predictor)
        predictor = replace(predictor, clamp=self.clamp)
        reviewed = for_drawn_points(predictor)
        policy, promised = pledging(
            self._final_policy(reviewed, held_out),
            self.training.reserves,
            lambda rows: predictor(predictor.encoder.filled(self.training.given.table[rows])),
            self.training.sample.X,
        )
        policy = self._checked(policy, reviewed)
        reviews = review_meshes(self.meshes, v, self.training.sample, reviewed, policy)
        reviews += [review_knowledge(item, reviewed, policy, held_out) for item in self.knowledge]
        reviews += review_bounds(self.training.sample, predictor) + promised
        labels = self.training.labels
        return Fit(self.settings.given_scheme, labels, predictor, policy, certificate, reviews)

    def fit_of(self, solution: Solution) -> Fit:
        """The classifier that one solution gives."""
        return self.fit(self.predictor(solution), solution.v, Certificate.of(solution))

    def warn_if_underfitted(self, fit: Fit, C: float) -> None:
        """Warn if the weights or C are so small that the rows hardly count."""
        sample = self.training.sample
        if doubts.warn_of_light_weights(sample.weight.mean(), C):
            return

        def is_constant() -> bool:
            rows = sample.X[:_ROWS_TO_TELL_CONSTANT]
            return len(np.unique(fit.policy.predicts_positive(rows, fit.predictor(rows)))) == 1

        cost = self.bare.rows.cost
        pull = C * cost.mean() * self.bare.largest_kernel_value
        doubts.warn_of_small_C(C, pull, len(cost), is_constant)

    def multipliers(self, of_problem: np.ndarray) -> np.ndarray:
        """The multiplier of each of the caller's rows. Repeats share theirs by weight."""
        training = self.training
        trained = self.is_training_row
        of_distinct = np.bincount(self.origin[trained], of_problem[trained], len(training.sample.y))
        per_weight = training.distinct.spread(of_distinct / training.sample.weight)
        return per_weight * training.given.weight

    def _refuse_knowledge_that_costs_overrule(self, predictor: Predictor) -> None:
        """Knowledge about the decisions was imposed as if the costs only ever shifted F."""
        policy = self.policy
        if policy.action_costs is None and policy.scheme.has_plain_costs:
            return
        for item in self.imposed:
            if not item.about_risk:
                points = self.training.encoder.read(item.points)
                F = predictor(points)
                assumed = F + policy.scores(points, np.zeros(len(F)))
                if overruled := np.sum((assumed >= 0) != policy.predicts_positive(points, F)):
                    raise InfeasibleError(
                        f"The costs overrule {item.name!r} at {overruled} of its {len(F)} points, "
                        "where a mistake costs no more than the right decision. Change the costs, "
                        "or leave those points out."
                    )

    def _checked(self, policy: Policy, predictor: Predictor) -> Policy:
        """The final policy, unless its thresholds break a cap or a constraint on the scores."""
        sample = self.training.sample
        caps = [item.cap for item in self.knowledge if isinstance(item, RateLimitKnowledge)]
        if caps and policy.thresholds:
            policy.check_rate_limits(caps, ScoredSample(sample, predictor(sample.X)))
        limits = [toll.cap.get_name() for toll in policy.multipliers if toll.amount]
        limits += [pledge.promise.get_name() for pledge in policy.thresholds]
        names = []
        for item in self.imposed:
            if item.about_risk or isinstance(item, WholeRegionKnowledge):
                continue
            points = self.training.encoder.read(item.points)
            if not (len(points) and has_constraints(item, len(points))):
                continue
            names.append(item.name)
            F = predictor(points)
            reversed_ = np.sum(
                policy.predicts_positive(points, F) != self.policy.predicts_positive(points, F)
            )
            if reversed_ and not holds_at(item, policy.scores(points, F)):
                raise InfeasibleError(
                    f"Keeping {listing(limits)} reverses the decision at {reversed_} of the "
                    f"{len(points)} points of {item.name!r}, which then does not hold. Loosen or "
                    "drop one of them."
                )
        return replace(policy, score_constraints=tuple(names))

    def _bounded(self, terms: Sequence[ConvexTerm], solution: Solution) -> Self | None:
        """The plan with the bounds imposed wherever the clamp breaks a term, or None if nowhere."""
        if not (terms and self.clamp.implied_regions):
            return None
        predictor = self.predictor(solution)
        found = {
            at: [probe.points for probe in term.linked_variables if probe.points is not None]
            for at, term in enumerate(terms)
            if at not in self.bounded and is_broken_by_clamp(term, self.clamp, predictor)
        }
        return replace(self, bounded=self.bounded | found) if found else None

    def _refined(self, solution: Solution) -> Self | None:
        """The plan with what the knowledge asks after seeing this fit, or None if that is all."""
        knowledge = list(self.knowledge)
        for at, item in enumerate(self.knowledge):
            if item.refine is not None and not holds_everywhere(item, [solution.f.kernel]):
                decision = decision_for(item, self.predictor(solution), self.policy)
                knowledge[at] = item.refine(decision) or item
        return None if knowledge == self.knowledge else replace(self, knowledge=knowledge)


def warn_of_opposed_directions(scheme: CompiledScheme, kernel: Kernel) -> None:
    """For a kernel that is not learned. A line has one slope, whatever the regions say."""
    is_line = isinstance(kernel, Linear)
    everywhere = [
        each for each in scheme.all(MonotonicConstraint) if is_line or each.region is None
    ]
    doubts.warn_of_flattened(opposed_columns(everywhere))
