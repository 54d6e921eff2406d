"""From a statement and rows to the canonical problem. Every way to fit builds its rows here."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from priorsvm._data.checks import check_count, check_number
from priorsvm._data.encoder import Encoder
from priorsvm._data.matrices import Matrix, take_rows
from priorsvm._data.table import Table
from priorsvm._expressions.region import RegionIndicator
from priorsvm._model.landmarks import choose_landmarks, mass_by_stratum, strata_of
from priorsvm._model.settings import MAX_LANDMARKS, Settings
from priorsvm._problem.definition import Problem, ProblemRows
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._standard import Regional, RegionIndicatorKernel
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._invariance import VirtualSamples
from priorsvm.schemes._knowledge import Mesh, Sample

# How much of the cost ratio goes into the logistic loss's weights. Any value gives true risks.
TILT = 0.5
_LEAST_COST = 1e-100
_MOST_COST = 1e100


@dataclass(frozen=True, eq=False)
class Part:
    """Rows of the problem at C = 1, some perhaps of cost 0, and their strata for landmarks."""

    rows: ProblemRows
    strata: np.ndarray

    @classmethod
    def joined(cls, parts: list[Part]) -> Part:
        """One part after another."""
        rows = ProblemRows.stacked([part.rows for part in parts])
        return cls(rows, np.concatenate([part.strata for part in parts]))

    @property
    def mass(self) -> dict[int, float]:
        """The total cost of each stratum."""
        return mass_by_stratum(self.strata, self.rows.cost)

    def costly(self) -> tuple[Part, np.ndarray]:
        """The rows whose cost is above 0, which is all that solvers take, and their positions."""
        kept = np.flatnonzero(self.rows.cost)
        if len(kept) == len(self.rows):
            return self, kept
        return Part(self.rows.take(kept), self.strata[kept]), kept


@dataclass(frozen=True, eq=False)
class MeshPart(Part):
    """The rows of one mesh, with its points in raw units."""

    mesh: Mesh
    points: Table


@dataclass(frozen=True, eq=False)
class Assembly:
    """Builds the pieces of a problem, once the encoding is known."""

    settings: Settings
    encoder: Encoder

    @cached_property
    def kernel(self) -> Kernel:
        """The settings' kernel, with every parameter a number."""
        return self.resolved(self.settings.kernel)

    @property
    def regions_seen(self) -> int:
        """How many regions the encoded rows tell of, in their last columns."""
        return sum(isinstance(flag, RegionIndicator) for flag in self.encoder.indicators)

    def resolved(self, kernel: Kernel) -> Kernel:
        """A kernel for the encoded rows. Only `Regional` looks at the regions' columns."""
        scale = self.encoder.gamma
        regions = self.regions_seen
        columns = len(self.encoder.scale) - regions
        if isinstance(kernel, Regional):
            if not regions:
                raise InputError(
                    'The kernel "region" needs a scheme with a region, in columns that the model '
                    'learns from, and no learned kernel beside it. Use "rbf".'
                )
            return kernel._with_regions(scale, columns, regions)
        resolved = kernel._resolved(scale, columns)
        return RegionIndicatorKernel(resolved, regions, 0.0) if regions else resolved

    def rows(self, sample: Sample) -> Part:
        """One row of the problem for each row of the sample."""
        scheme = self.settings.scheme
        margin = scheme.margins(sample)
        costs = scheme
        if self.settings.loss.has_proba:
            if (margin != 1).any():
                raise InputError(
                    'The logistic loss has no margins, but the scheme sets some. Use loss="hinge".'
                )
            costs = scheme.costs_only().only(lambda term: _tilts(term, sample.X.schema.ignored))
        weight = scheme.weights_under(costs, sample)
        strata = strata_of(sample.y, weight, sample.weight)
        if self.settings.loss.has_proba:
            tilt, margin = _tilted(costs, sample)
            weight = scheme.frequency_weights(sample) * tilt
        no_slopes = np.empty((len(weight), 0))
        X = self.encoder.for_training(sample.X)
        rows = ProblemRows(X, sample.y, weight * sample.weight, margin, no_slopes)
        return Part(rows, strata)

    def meshes(self, sample: Sample) -> list[MeshPart]:
        """The rows of each of the statement's meshes."""
        meshes = self.settings.scheme.meshes(sample)
        return [self._mesh(mesh, number) for number, mesh in enumerate(meshes, start=1)]

    def landmarks(self, X: Matrix, strata: np.ndarray, mass: dict[int, float]) -> Matrix:
        """The points that the settings give, or their number of rows chosen from X."""
        landmarks = self.settings.landmarks
        if np.ndim(landmarks) == 0:
            return take_rows(X, choose_landmarks(strata, mass, landmarks))
        points = self.encoder(self.encoder.read(landmarks, "landmarks"))
        check_count("The number of landmarks", points.shape[0], at_most=MAX_LANDMARKS)
        return points

    def problem(self, part: Part) -> Problem:
        """The problem on these rows, at C = 1 and without convex knowledge."""
        settings = self.settings
        landmarks = None
        if settings.landmarks is not None:
            landmarks = self.landmarks(part.rows.X, part.strata, part.mass)
        return Problem(
            part.rows,
            self.kernel,
            settings.loss,
            settings.fit_intercept,
            settings.one_norm,
            landmarks,
        )

    def _mesh(self, mesh: Mesh, number: int) -> MeshPart:
        if isinstance(mesh, VirtualSamples):
            return self._copies(mesh, number)
        if mesh.label not in (1, -1):
            raise InputError(f"A mesh's label must be 1 or -1; got {mesh.label!r}.")
        points = self.encoder.read(mesh.points, "points")
        ones = np.ones(len(points))
        cost = check_number("A mesh's weight", mesh.weight, at_least=0) * ones
        fixed_relief, G = _slope_terms(mesh, points)
        wanted = self.settings.loss.default_margin if mesh.margin is None else mesh.margin
        margin = wanted - fixed_relief
        rows = ProblemRows(self.encoder(points), mesh.label * ones, cost, margin, G)
        return MeshPart(rows, strata_of(rows.y, cost, ones, number), mesh, points)

    def _copies(self, mesh: VirtualSamples, number: int) -> MeshPart:
        """The copies are priced where they lie, as if they were training rows."""
        points = self.encoder.filled(mesh.points)
        rows = self.rows(replace(mesh.of, X=points)).rows
        rows = replace(rows, cost=mesh.weight * rows.cost)
        alike = np.ones(len(rows))
        return MeshPart(rows, strata_of(rows.y, alike, alike, number), mesh, points)


def _tilts(term: Scheme, ignored: tuple[str, ...]) -> bool:
    """Whether a fit of the risks may heed it. The policy alone has the other costs.

    A cost of 0 would take rows out of the fit, and one that reads an ignored column would teach it.
    """
    costs = CompiledScheme((term,))
    read = costs.columns
    return costs.has_plain_costs and set(ignored).isdisjoint(ignored if read is None else read)


def _tilted(scheme: CompiledScheme, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Weights that give costly rows more attention, and margins that undo their bias."""
    costs = scheme.cost_matrix(sample.X)
    at_stake = costs.error_costs(sample.y > 0) / scheme.unit
    return at_stake**TILT, -sample.y * TILT * costs.log_ratio


def _slope_terms(mesh: Mesh, points: Table) -> tuple[np.ndarray, np.ndarray]:
    """v·g at each point if v is fixed, and the matrix G of g's components if v is learned."""
    no_relief = np.zeros(len(points))
    no_slopes = np.empty((len(points), 0))
    learned = isinstance(mesh.slope, str)
    if not learned and not np.any(mesh.slope):
        return no_relief, no_slopes
    if mesh.region is None:
        raise InputError("A mesh with a slope needs a region, which gives g.")
    g = mesh.region.g(points)
    if learned:
        return no_relief, g
    slope = np.asarray(mesh.slope, dtype=float)
    if slope.ndim and slope.shape != g.shape[1:]:
        raise InputError(
            f"slope has {slope.size} values, but g of {str(mesh.region)!r} has "
            f"{g.shape[1]} component(s). Give one number, or one for each."
        )
    return (g * slope).sum(axis=1), no_slopes


def at_C(problem: Problem, C: float) -> Problem:
    """A problem that was built at C = 1, at another C."""
    if np.isinf(C):
        return replace(problem, hard_margin=True)
    return replace(problem, rows=with_C(problem.rows, C))


def with_C(rows: ProblemRows, C: float) -> ProblemRows:
    """The rows with every cost multiplied by C."""
    with np.errstate(over="ignore"):
        cost = C * rows.cost
    if len(cost) and not _LEAST_COST < cost.min() <= cost.max() < _MOST_COST:
        raise InputError(
            f"C times the weights runs from {cost.min():.3g} to {cost.max():.3g}, which is beyond "
            "floating point. Bring C, the costs and sample_weight closer to 1."
        )
    return replace(rows, cost=cost)
