"""Three or more classes, as a panel of contests that each have two sides."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import combinations, repeat

import numpy as np
from scipy.special import log_softmax, logsumexp

from priorsvm._data.labels import Labels
from priorsvm._data.matrices import Matrix
from priorsvm._data.table import Table
from priorsvm._decision import policy_for
from priorsvm._decision.policy import TIE
from priorsvm._model.assembly import Assembly, at_C
from priorsvm._model.fit import Certificate, Fit
from priorsvm._model.plan import Plan
from priorsvm._model.predictor import Predictor
from priorsvm._model.review import review_decisions_on
from priorsvm._model.settings import Settings
from priorsvm._model.training import Training
from priorsvm._parallel import single_threaded_blas_for
from priorsvm._problem.definition import Problem, Solution
from priorsvm._solvers.dispatch import solve, solve_one_vs_one
from priorsvm._solvers.options import SolverOptions
from priorsvm.schemes._invariance import Invariance, VirtualSamples

REST = -1  # as the second side of a contest: all classes but the first
_SIDES = Labels(np.array([False, True]), 1)

Sides = tuple[int, int]  # positions among the classes. F is larger for the first


@dataclass(frozen=True, eq=False)
class MulticlassPredictor(Predictor):
    """A column of F for each class: the log of its risk, or else its votes. Only members expand."""

    members: dict[Sides, Predictor] = field(default_factory=dict)
    has_proba: bool = False

    @property
    def classes(self) -> int:
        return int(np.max(list(self.members))) + 1

    def unclamped(self, table: Table) -> np.ndarray:
        leads: list[list[np.ndarray]] = [[] for _ in range(self.classes)]
        for (first, second), F in zip(self.members, self._values(table), strict=True):
            leads[first].append(F)
            if second != REST:
                leads[second].append(-F)
        by_class = np.transpose(leads, (2, 0, 1))  # then by contest
        return coupled(by_class) if self.has_proba else _votes(by_class)

    def raw_weights(self) -> np.ndarray:
        """A row for each member."""
        return np.array([member.raw_weights() for member in self.members.values()])

    @property
    def intercepts(self) -> np.ndarray:
        return np.array([member.intercept for member in self.members.values()])

    def _at(self, X: Matrix) -> np.ndarray:
        return np.array([member._at(X) for member in self.members.values()])


def coupled(leads: np.ndarray) -> np.ndarray:
    """log p_i, from 1/p_i = 1 + Σ exp(−lead), which is exact if each lead is a true log-odds."""
    return log_softmax(-np.logaddexp(0, logsumexp(-leads, axis=-1)), axis=-1)


def _votes(leads: np.ndarray) -> np.ndarray:
    """Contests won, plus less than a third for the sum of the leads, as in `SVC`."""
    total = leads.sum(axis=-1)
    return (leads > TIE).sum(axis=-1) + total / (3 * (np.abs(total) + 1))


def contest_plan(settings: Settings, training: Training, sides: Sides) -> tuple[Plan, np.ndarray]:
    """The two-class problem of one contest, and its rows in the sample."""
    sample = training.sample
    rows = np.flatnonzero(np.isin(sample.y, sides) | (sides[1] == REST))
    sample = sample._take(rows, sample.weight[rows])
    is_first = sample.y == sides[0]
    share = float(np.average(is_first, weights=sample.weight))
    sample = replace(sample, y=2.0 * is_first - 1, positive_share=share)
    scheme = settings.scheme.only(lambda term: term is not settings.scheme.actions)
    contest = replace(training, sample=sample, labels=_SIDES)
    return Plan.of(replace(settings, scheme=scheme), contest), rows


def panel_fit(
    settings: Settings, training: Training, members: dict[Sides, Predictor], of: list[Certificate]
) -> Fit:
    """The classifier that these members make. Its gap is the worst of their certificates'."""
    gives_risks = settings.loss.has_proba
    worst = max(of, key=lambda certificate: certificate.gap)
    objectives = [each.objective for each in of if each.objective is not None]
    certificate = Certificate(
        sum(objectives) if objectives else None,
        worst.gap,
        worst.solver,
        max(each.iterations for each in of),
    )
    members = {sides: settings.for_new_rows(member) for sides, member in members.items()}
    encoder = next(iter(members.values())).encoder
    panel = MulticlassPredictor(encoder, [], 0.0, members=members, has_proba=gives_risks)
    policy = policy_for(settings.scheme, gives_risks, training.labels, None)
    sample = training.sample
    copies = [mesh for mesh in settings.scheme.meshes(sample) if isinstance(mesh, VirtualSamples)]
    reviews = [review_decisions_on(each, sample, panel, policy) for each in copies]
    return Fit(settings.given_scheme, training.labels, panel, policy, certificate, reviews)


def fit_pairs(settings: Settings, training: Training) -> tuple[Fit, np.ndarray]:
    """One against one, and each contest's signed multiplier for each row of the sample."""
    y = training.sample.y
    pairs = list(combinations(range(len(training.labels.classes)), 2))
    multipliers = np.zeros((len(pairs), len(y)))
    members = {}
    certificates = []
    with single_threaded_blas_for(len(y)), settings.controls() as controls:
        problem = _multiclass_problem(settings, training)
        shared = solve_one_vs_one(problem, pairs, settings.tol) if problem else repeat(None)
        for number, sides in enumerate(pairs):
            solution, rows = next(shared) or _solved(settings, training, sides, controls)
            members[sides] = Predictor(training.encoder, [solution.f], solution.b)
            certificates.append(Certificate.of(solution))
            multipliers[number, rows] = np.where(y[rows] == sides[0], 1, -1) * solution.multipliers
    return panel_fit(settings, training, members, certificates), multipliers


def _solved(
    settings: Settings, training: Training, sides: Sides, controls: SolverOptions
) -> tuple[Solution, np.ndarray]:
    """One contest by the usual solvers, and the positions of its rows in the sample."""
    plan, rows = contest_plan(settings, training, sides)
    solution = solve(plan.problem(settings.C), settings.solver, replace(controls, polish=False))
    trained = plan.is_training_row
    return replace(solution, multipliers=solution.multipliers[trained]), rows[plan.origin[trained]]


def _multiclass_problem(settings: Settings, training: Training) -> Problem | None:
    """One problem with class indices as labels, if each pair's is a subset of its rows."""
    is_left_to_us = settings.solver == "auto" and not settings.max_iter
    if not is_left_to_us or training.is_for_learning or settings.landmarks is not None:
        return None
    if settings.scheme.all(Invariance):
        return None
    assembly = Assembly(settings, training.encoder)
    part = assembly.rows(training.sample)
    if not part.rows.cost.all():
        return None
    return at_C(assembly.problem(part), settings.C)
