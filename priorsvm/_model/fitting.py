"""The path from checked training data to a certified classifier."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorsvm._data.checks import check_choice, check_count, check_flag, check_number
from priorsvm._data.table import Table, take_rows
from priorsvm._model.assembly import (
    MeshRows,
    join_rows,
    mesh_strata,
    problem_of,
    term_of,
    training_rows,
)
from priorsvm._model.predictor import Predictor
from priorsvm._model.training import Training, require_both_classes
from priorsvm._problem.definition import Problem, Solution
from priorsvm._problem.losses import Loss
from priorsvm._solvers.controls import Controls
from priorsvm._solvers.dispatch import solve
from priorsvm.schemes._base import Decision, Knowledge, Scheme
from priorsvm.schemes._costs import log_cost_ratio

_MOST_REFITS = 50


def read_controls(model: Any) -> Controls:
    check_flag("verbose", bool(model.verbose) if isinstance(model.verbose, int) else model.verbose)
    max_iter = None if model.max_iter is None else check_count("max_iter", model.max_iter)
    return Controls(check_number("tol", model.tol, above=0, below=1), max_iter)


@dataclass(frozen=True, eq=False)
class Plan:
    """A problem, and what its rows came from."""

    scheme: Scheme
    training: Training
    problem: Problem
    origin: np.ndarray  # for each row of the problem, its place in the sample and then the meshes
    strata: np.ndarray
    meshes: list[MeshRows]
    knowledge: list[Knowledge]

    @classmethod
    def of(
        cls, model: Any, scheme: Scheme, training: Training, loss: Loss, C: Any, penalty: Any = "l2"
    ) -> Plan:
        sample, encoder = training.sample, training.encoder
        rows, strata = training_rows(scheme, sample, encoder, loss)
        require_both_classes(
            "The scheme's weight",
            training.labels,
            rows.cost @ (rows.y > 0),
            rows.cost @ (rows.y < 0),
        )
        meshes = [MeshRows.of(mesh, encoder, loss) for mesh in scheme.meshes(sample)]
        joined = join_rows([rows, *(mesh.rows for mesh in meshes)])
        origin = np.flatnonzero(joined.cost)
        strata = np.concatenate([strata, *mesh_strata(meshes)])[origin]
        problem = problem_of(
            model,
            joined if len(origin) == len(joined) else joined.take(origin),
            strata,
            encoder,
            loss,
            C,
        )
        if check_choice("penalty", penalty, ["l2", "l1"]) == "l1":
            centres = take_rows(rows.X, np.flatnonzero(rows.cost))
            problem = replace(
                problem,
                penalty="l1",
                landmarks=centres if problem.landmarks is None else problem.landmarks,
            )
        return cls(scheme, training, problem, origin, strata, meshes, []).knowing(
            scheme.knowledge(sample)
        )

    def knowing(self, knowledge: list[Knowledge]) -> Plan:
        terms = tuple(
            term_of(item, self.scheme, self.training.encoder, self.problem.loss)
            for item in knowledge
        )
        return replace(self, problem=replace(self.problem, terms=terms), knowledge=knowledge)

    def solve(self, solver: str, controls: Controls) -> tuple[Plan, Solution]:
        """Solve, and again for as long as some knowledge finds more to ask."""
        plan, solution = self, solve(self.problem, solver, controls)
        for _ in range(_MOST_REFITS):
            predictor = self.predictor(solution)
            refined = [
                item.refine and item.refine(self._decision(predictor, item))
                for item in plan.knowledge
            ]
            if not any(refined):
                break
            plan = plan.knowing(
                [new or old for new, old in zip(refined, plan.knowledge, strict=True)]
            )
            solution = solve(plan.problem, solver, controls)
        return plan, solution

    def predictor(self, solution: Solution) -> Predictor:
        return Predictor(self.training.encoder, [solution.f], solution.b)

    def multipliers(self, solution: Solution) -> np.ndarray:
        """Signed multipliers of the caller's rows. Repeats share theirs in proportion to weight."""
        sample = self.training.sample
        trained = self.origin < len(sample.y)
        a = np.zeros(len(sample.y))
        a[self.origin[trained]] = solution.multipliers[trained]
        return (
            self.training.distinct.spread(sample.y * a / sample.weight)
            * self.training.sample_weight
        )

    def records(self, predictor: Predictor, v: np.ndarray) -> list[dict[str, Any]]:
        """How far the fitted function obeys each rule and each piece of convex knowledge."""
        sample = self.training.sample
        records = mesh_records(self.meshes, predictor, v, sample.X, sample.weight)
        for item in self.knowledge:
            figures = item.review(self._decision(predictor, item)) if item.review else {}
            points = len(self.training.encoder.read(item.points))
            records.append(
                {"name": item.name, "points": points, **{k: float(x) for k, x in figures.items()}}
            )
        return records

    def _decision(self, predictor: Predictor, knowledge: Knowledge) -> Decision:
        shifted = self.problem.loss.gives_risks and not knowledge.about_risk

        def decision(X: Any) -> np.ndarray:
            table = predictor.encoder.read(X)
            return predictor(table) + (log_cost_ratio(self.scheme, table) if shifted else 0)

        return decision


def mesh_records(
    meshes: list[MeshRows], predictor: Predictor, v: np.ndarray, table: Table, weight: np.ndarray
) -> list[dict[str, Any]]:
    records = []
    for part in meshes:
        mesh, F = part.mesh, predictor(part.points)
        slope, v = np.split(v, [part.rows.G.shape[1]])
        inside = mesh.region.contains(part.points) if mesh.region else np.ones(len(F), bool)
        covered = mesh.region.contains(table) if mesh.region else np.zeros(len(table), bool)
        records.append(
            {
                "name": f"{mesh.region or 'mesh'} implies "
                f"{'positive' if mesh.label > 0 else 'negative'}",
                "points": len(F),
                "points_obeyed": _share_obeyed(F[inside], mesh.label, np.ones(inside.sum())),
                "rows_obeyed": _share_obeyed(
                    predictor(table[covered]), mesh.label, weight[covered]
                ),
                "mean_slack": float(np.maximum(part.rows.shortfall(F, 0.0, slope), 0).mean()),
                "slope": np.atleast_1d(slope if len(slope) else mesh.slope).astype(float).tolist(),
            }
        )
    return records


def _share_obeyed(F: np.ndarray, label: int, weight: np.ndarray) -> float | None:
    return float(np.average((F >= 0) == (label > 0), weights=weight)) if len(F) else None
