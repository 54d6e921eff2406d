"""Turn a scheme's weights, meshes and knowledge into the canonical problem."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from priorsvm._data.checks import check_choice, check_count, check_flag, check_number
from priorsvm._data.encoder import Encoder
from priorsvm._data.table import Matrix, Table, stack_rows, take_rows
from priorsvm._model.landmarks import choose_landmarks, mass_by_stratum, strata_of
from priorsvm._problem.definition import Problem, Rows, Term
from priorsvm._problem.losses import Hinge, Logistic, Loss
from priorsvm.exceptions import InputError
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._families import as_kernel
from priorsvm.schemes._base import (
    Knowledge,
    Mesh,
    Sample,
    Scheme,
    checked_costs,
    checked_margins,
    checked_weights,
)
from priorsvm.schemes._costs import log_cost_ratio

MOST_LANDMARKS = 10_000
# How much of the cost ratio goes into the logistic loss's weights. Any value gives true risks.
TILT = 0.5


def read_loss(scheme: Scheme, loss: Any, slack_power: Any = 1.0) -> Loss:
    power = check_number("slack_power", slack_power, at_least=1, below=20)
    if check_choice("loss", loss, ["hinge", "logistic"]) == "hinge":
        return Hinge(power)
    if power != 1:
        raise InputError(
            'slack_power belongs to the hinge loss. Leave it at 1 with loss="logistic".'
        )
    scheme._check_logistic()
    return Logistic()


def read_kernel(model: Any, encoder: Encoder) -> Kernel:
    kernel = as_kernel(model.kernel, model.gamma, model.degree, model.coef0)
    return kernel._resolved(encoder.gamma, len(encoder.scale))


def training_rows(
    scheme: Scheme, sample: Sample, encoder: Encoder, loss: Loss
) -> tuple[Rows, np.ndarray]:
    """The sample's rows at C = 1, some perhaps of cost 0, and their strata for landmarks."""
    weight, margin = checked_weights(scheme, sample), checked_margins(scheme, sample)
    strata = strata_of(sample.y, weight, sample.weight)
    if loss.gives_risks:
        if (margin != 1).any():
            raise InputError(
                'The logistic loss has no margins, but the scheme sets some. Use loss="hinge".'
            )
        false_positive, false_negative = checked_costs(scheme, sample.X)
        own_cost = np.where(sample.y > 0, false_negative, false_positive) / scheme.class_costs()[0]
        weight = weight * own_cost ** (TILT - 1)
        margin = -sample.y * TILT * np.log(false_negative / false_positive)
    return Rows(
        encoder(sample.X), sample.y, weight * sample.weight, margin, np.empty((len(weight), 0))
    ), strata


@dataclass(frozen=True, eq=False)
class MeshRows:
    mesh: Mesh
    points: Table
    rows: Rows

    @classmethod
    def of(cls, mesh: Mesh, encoder: Encoder, loss: Loss) -> MeshRows:
        points = encoder.read(mesh.points, "points")
        if mesh.label not in (1, -1):
            raise InputError(f"A mesh's label must be 1 or -1; got {mesh.label!r}.")
        ones = np.ones(len(points))
        learned = isinstance(mesh.slope, str)
        sloped = learned or np.any(mesh.slope)
        if sloped and mesh.region is None:
            raise InputError("A mesh with a slope needs a region, which gives g.")
        g = mesh.region.g(points) if sloped and mesh.region else np.empty((len(points), 0))
        margin = ones * loss.usual_margin
        if sloped and not learned:
            slope = np.asarray(mesh.slope, dtype=float)
            if slope.ndim and slope.shape != g.shape[1:]:
                raise InputError(
                    f"slope has {slope.size} values, but g of {str(mesh.region)!r} has "
                    f"{g.shape[1]} component(s). Give one number, or one for each."
                )
            margin, g = margin - (g * slope).sum(axis=1), g[:, :0]
        cost = check_number("A mesh's weight", mesh.weight, at_least=0) * ones
        return cls(mesh, points, Rows(encoder(points), mesh.label * ones, cost, margin, g))


def join_rows(parts: list[Rows]) -> Rows:
    """Stack rows; each part keeps its own slopes."""
    if len(parts) == 1:
        return parts[0]
    y, cost, margin = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("y", "cost", "margin")
    )
    return Rows(
        stack_rows([part.X for part in parts]),
        y,
        cost,
        margin,
        block_diag(*(part.G for part in parts)),
    )


def mesh_strata(meshes: list[MeshRows]) -> list[np.ndarray]:
    return [
        strata_of(m.rows.y, m.rows.cost, np.ones(len(m.rows)), number + 1)
        for number, m in enumerate(meshes)
    ]


def read_landmarks(
    landmarks: Any, encoder: Encoder, X: Matrix, strata: np.ndarray, mass: dict[int, float]
) -> Matrix:
    if np.ndim(landmarks) == 0:
        count = check_count("landmarks, unless the points,", landmarks, at_most=MOST_LANDMARKS)
        return take_rows(X, choose_landmarks(strata, mass, count))
    points = encoder(encoder.read(landmarks, "landmarks"))
    check_count("The number of landmarks", points.shape[0], at_most=MOST_LANDMARKS)
    return points


def problem_of(
    model: Any, rows: Rows, strata: np.ndarray, encoder: Encoder, loss: Loss, C: Any
) -> Problem:
    """The problem under the options that classifiers and regressors share. `rows` are at C = 1."""
    C = check_number("C", C, above=0, infinite=True)
    hard = np.inf == C
    if hard and loss.gives_risks:
        raise InputError('C=inf is the hard margin, which needs loss="hinge".')
    landmarks = None
    if model.landmarks is not None:
        landmarks = read_landmarks(
            model.landmarks, encoder, rows.X, strata, mass_by_stratum(strata, rows.cost)
        )
    return Problem(
        rows if hard else with_C(rows, C),
        read_kernel(model, encoder),
        loss,
        offset=check_flag("fit_intercept", model.fit_intercept),
        landmarks=landmarks,
        hard_margin=hard,
    )


def with_C(rows: Rows, C: float) -> Rows:
    with np.errstate(over="ignore"):
        cost = C * rows.cost
    if len(cost) and not 1e-100 < cost.min() <= cost.max() < 1e100:
        raise InputError(
            f"C times the weights runs from {cost.min():.3g} to {cost.max():.3g}, which is beyond "
            "floating point. Bring C, the costs and sample_weight closer to 1."
        )
    return replace(rows, cost=cost)


def term_of(knowledge: Knowledge, scheme: Scheme, encoder: Encoder, loss: Loss) -> Term:
    import cvxpy as cp

    points = encoder.read(knowledge.points, f"the points of {knowledge.name!r}")
    shifted = loss.gives_risks and not knowledge.about_risk
    shift = log_cost_ratio(scheme, points) if shifted else 0.0

    def impose(values: Any) -> tuple[list[Any], Any]:
        stated = knowledge.impose(values + shift)
        constraints, penalty = [], cp.Constant(0.0)
        for item in stated if isinstance(stated, list | tuple) else [stated]:
            if isinstance(item, cp.Constraint) and item.is_dcp():
                constraints.append(item)
            elif isinstance(item, cp.Expression) and item.is_scalar() and item.is_convex():
                penalty += item
            else:
                raise InputError(
                    f"The knowledge {knowledge.name!r} returned {str(item)[:80]}, which is neither "
                    "a convex cvxpy constraint nor a convex scalar."
                )
        return constraints, penalty

    return Term(knowledge.name, encoder(points), impose)
