"""The records of `knowledge_`: how far the model, as it decides, obeys what was stated."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy
from priorsvm._model.assembly import MeshPart
from priorsvm._model.knowledge import decision_for
from priorsvm._model.predictor import Predictor
from priorsvm._problem.constraints import ConvexTerm
from priorsvm.schemes._invariance import VirtualSamples
from priorsvm.schemes._knowledge import Knowledge, Sample, ScoredSample, side_of
from priorsvm.schemes._monotone import MonotonicKnowledge, holds_everywhere
from priorsvm.schemes._rate_constraints import RateLimitKnowledge
from priorsvm.schemes._rules import WholeRegionKnowledge

KnowledgeRecord = dict[str, object]

EVERYWHERE = "everywhere"
NEAR_THE_DATA = "near the data"
ON_THE_TRAINING_ROWS = "on the training rows"


def review_meshes(
    meshes: list[MeshPart], v: np.ndarray, sample: Sample, predictor: Predictor, policy: Policy
) -> list[KnowledgeRecord]:
    """A record for each mesh. `v` holds the learned slopes, one mesh's after another's."""

    def share_obeyed(table: Table, label: int, weight: np.ndarray | None = None) -> float | None:
        if not len(table):
            return None
        flagged = policy.predicts_positive(table, predictor(table))
        return float(np.average(flagged == (label > 0), weights=weight))

    reviews: list[KnowledgeRecord] = []
    for part in meshes:
        mesh = part.mesh
        if mesh.margin is not None:  # its bound has the record
            continue
        if isinstance(mesh, VirtualSamples):
            reviews.append(review_decisions_on(mesh, sample, predictor, policy))
            continue
        learned, v = np.split(v, [part.rows.G.shape[1]])
        inside = part.points
        covered = np.zeros(len(sample.y), bool)
        if mesh.region is not None:
            inside = part.points[mesh.region.contains(part.points)]
            covered = mesh.region.contains(sample.X)
        shortfall = part.rows.shortfall(predictor(part.points), 0.0, learned)
        slope = learned if len(learned) else np.atleast_1d(mesh.slope).astype(float)
        reviews.append(
            {
                "name": f"{mesh.region or 'mesh'} implies {side_of(mesh.label)}",
                "holds": NEAR_THE_DATA,
                "points": len(part.points),
                "points_obeyed": share_obeyed(inside, mesh.label),
                "rows_obeyed": share_obeyed(sample.X[covered], mesh.label, sample.weight[covered]),
                "mean_slack": float(np.maximum(shortfall, 0).mean()),
                "slope": slope.tolist(),
            }
        )
    return reviews


def review_copies(copies: VirtualSamples) -> KnowledgeRecord:
    return {"name": copies.name, "holds": NEAR_THE_DATA, "points": len(copies.points)}


def review_decisions_on(
    copies: VirtualSamples, sample: Sample, predictor: Predictor, policy: Policy
) -> KnowledgeRecord:
    """With the share of rows that get the same decision as their copy."""
    tables = sample.X, predictor.encoder.filled(copies.points)
    own, copied = (policy.predictions(rows, predictor(rows)) for rows in tables)
    alike = float(np.average(own == copied, weights=sample.weight))
    return review_copies(copies) | {"rows_decided_alike": alike}


def review_knowledge(
    knowledge: Knowledge, predictor: Predictor, policy: Policy, held_out: ScoredSample | None
) -> KnowledgeRecord:
    """The record of one constraint or penalty, with any figures of its own."""
    holds = ON_THE_TRAINING_ROWS if isinstance(knowledge, RateLimitKnowledge) else NEAR_THE_DATA
    if isinstance(knowledge, WholeRegionKnowledge):
        holds = EVERYWHERE
    if holds_everywhere(knowledge, [f.kernel for f in predictor.expansions]):
        assert isinstance(knowledge, MonotonicKnowledge)
        holds = EVERYWHERE
        knowledge = replace(knowledge, review=knowledge.spot_check)
    review: KnowledgeRecord = {
        "name": knowledge.name,
        "holds": holds,
        "points": len(predictor.encoder.read(knowledge.points)),
    }
    if knowledge.review is not None:
        figures = knowledge.review(decision_for(knowledge, predictor, policy))
        review |= {name: float(figure) for name, figure in figures.items()}
    if isinstance(knowledge, RateLimitKnowledge) and held_out is not None:
        rows = held_out.take(np.flatnonzero(knowledge.cap.applies_to(held_out.sample)))
        if len(rows.F):
            mistaken = policy.predicts_positive(rows.sample.X, rows.F) != (knowledge.cap.label > 0)
            review["held_out_rate"] = float(np.average(mistaken, weights=rows.sample.weight))
    return review


def review_term(term: ConvexTerm) -> KnowledgeRecord:
    """The record of an addition to a `Model`, whose variables have their fitted values."""
    review: KnowledgeRecord = {
        "name": term.name,
        "holds": NEAR_THE_DATA,
        "points": sum(len(probe.functionals) for probe in term.linked_variables),
    }
    if term.constraints:
        review["worst_violation"] = max(float(np.max(c.violation())) for c in term.constraints)
    if term.penalties:
        review["penalty"] = sum(float(penalty.value) for penalty in term.penalties)
    return review
