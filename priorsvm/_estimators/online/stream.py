"""Start a stream on its first rows, and take it through one batch after another."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky

from priorsvm._data.diagnostics import warn_of_column_outliers
from priorsvm._data.encoder import MAX_CATEGORIES, Encoder
from priorsvm._data.matrices import Matrix, dense, stack_rows, take_rows
from priorsvm._data.outliers import MIN_OUTLIER_GAP, Histogram, OutlierThreshold, mask_outliers
from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy, policy_for
from priorsvm._model.diagnostics import check_class_weights, warn_of_region, warn_of_small_weights
from priorsvm._model.fit_input import FitInput
from priorsvm._model.predictor import FitResult, Predictor
from priorsvm._model.rows import mesh_rows, resolve_kernel, training_rows
from priorsvm._model.settings import Settings
from priorsvm._model.training_set import fit_encoder
from priorsvm._parallel import batch_slices, single_threaded_blas
from priorsvm._problem.definition import ProblemRows
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import require_mercer
from priorsvm.kernels._expansion import NystromBasis
from priorsvm.kernels._standard import squared_norms
from priorsvm.schemes._clipping import Clipper, checked_clipper
from priorsvm.schemes._knowledge import Sample

_INITIAL_ROWS = 1000  # fix the scaling and the first landmarks
_INITIAL_LANDMARKS = 0.75  # their share of all; the rest wait for novel rows
_LANDMARKS_PER_CATEGORY = 10  # at most, for one that the initial rows lacked
_RANGE_POINTS = 9  # stand for the rows so far, when a batch is searched for outliers
_RANK_CUTOFF = 1e-6
_ALD_TOL = 0.05  # a row joins the landmarks if they miss this share of its K(x, x)
_UNSEEN_ALD_TOL = 1e-4  # the same share, for a row of an unseen category
_ROWS_TO_ENCODE = 2**14  # at a time
_ROWS_TO_STEP = 4096
_AVERAGE = 1  # the row of `iterates` that holds the model


def initial_encoder(settings: Settings, batch: FitInput, earlier: Encoder | None) -> Encoder:
    """The encoding and the checks that the first rows allow.

    `earlier` is the encoder that read the rows, unless they are the stream's first batch.
    """
    first = batch[:_INITIAL_ROWS]
    encoder = fit_encoder(settings, first)
    encoder = encoder if earlier is None else earlier.refitted(encoder)
    sample = _as_sample(first, encoder)
    if earlier is None:
        warn_of_small_weights(first.weight.mean(), settings.C)
        check_class_weights(settings, batch.labels, sample)
    if len(first) == _INITIAL_ROWS:
        for region in settings.scheme.regions():
            warn_of_region(region, sample.X, int(region.contains(sample.X).sum()))
    return encoder


def _initial_state(settings: Settings, encoder: Encoder, batch: FitInput) -> StreamState:
    """Choose the first landmarks, and take the steps on any mesh."""
    first = batch[np.arange(min(len(batch), _INITIAL_ROWS))]  # a copy, since it may be kept
    sample = _as_sample(first, encoder)
    checked_clipper(settings.scheme, encoder, sample.X)
    meshes = mesh_rows(settings, encoder, sample)
    if sloped := [str(part.mesh.region) for part in meshes if part.rows.G.size]:
        raise InputError(
            f'The rule for {sloped[0]!r} has slope="learn", which needs all the rows at once. '
            "On a stream, give a fixed slope."
        )
    kernel = resolve_kernel(settings.kernel, encoder)
    X = stack_rows([encoder(sample.X), *(part.rows.X[:_INITIAL_ROWS] for part in meshes)])
    with single_threaded_blas():
        require_mercer(kernel, X)
        limit = max(int(_INITIAL_LANDMARKS * settings.landmarks), 1)
        basis = NystromBasis.spanning(kernel, X, max_rank=limit, cutoff=_RANK_CUTOFF)
        kept = first if len(first) < _INITIAL_ROWS else None
        state = StreamState(basis, np.zeros((3, len(basis) + 1)), initial_rows=kept)
        for part in meshes:
            state = _learn_rows(settings, state, part.rows, np.zeros(len(part.rows)))
    return state


def learn_batch(
    settings: Settings,
    encoder: Encoder,
    batch: FitInput,
    state: StreamState | None = None,
    earlier: Policy | None = None,
) -> tuple[FitResult, StreamState]:
    """The model after a step on each row, and the state to go on from."""
    state = state or _initial_state(settings, encoder, batch)
    categories = _new_categories(encoder, batch.table)
    weight_before = state.weight or batch.weight[:_INITIAL_ROWS].sum()
    outliers = _new_outliers(encoder, batch, weight_before) if settings.standardize else ()
    if categories or outliers:
        encoder, positions = encoder.extended(categories, outliers)
        state = state.widened(positions, len(encoder.scale))
    encoder.warn_of_unknown_categories(batch.table)
    with single_threaded_blas():
        for at in batch_slices(len(batch), _ROWS_TO_ENCODE):
            sample = _as_sample(batch[at], encoder, state)
            rows = training_rows(settings, encoder, sample)
            if unseen := _rows_of_unseen_categories(encoder, state, sample.X, settings.landmarks):
                state = state.with_landmarks(rows.X[unseen], settings.landmarks)
            state = _learn_rows(settings, state, rows, sample.weight)
    if not np.isfinite(state.iterates).all():
        raise InputError("The steps overflowed, so this batch was not learned. Check its scale.")

    encoder = encoder.widened(batch.table.features, batch.weight)
    intercept, theta = state.iterates[_AVERAGE, 0], state.iterates[_AVERAGE, 1:]
    clipper = Clipper.of(settings.scheme, batch.table, encoder.orders)
    predictor = Predictor(
        encoder, [state.basis.expansion(theta)], float(intercept), clipper=clipper
    )
    table = encoder.imputed(batch.table[:_INITIAL_ROWS])
    policy = policy_for(settings.scheme, settings.loss.has_proba, batch.labels, table)
    # The first rows settle which action suits a negative, or one odd batch could change it.
    old, new = earlier.action_costs if earlier else None, policy.action_costs
    if old and new and (old.amounts, old.names) == (new.amounts, new.names):
        policy = replace(policy, action_costs=old)
    return FitResult(settings.given_scheme, batch.labels, predictor, policy), state


def _learn_rows(
    settings: Settings, state: StreamState, rows: ProblemRows, weight: np.ndarray
) -> StreamState:
    for at in batch_slices(len(rows), _ROWS_TO_STEP):
        state = state.updated(rows.take(at), weight[at], settings)
    return state


def _new_categories(encoder: Encoder, table: Table) -> dict[str, list[str]]:
    """For each categorical column, the values that are to get an indicator, while there is room."""
    new = {
        name: encoder.unknown_categories(table, name)[: max(MAX_CATEGORIES - len(known), 0)]
        for name, known in encoder.categories.items()
        if name not in encoder.pooled
    }
    return {name: values for name, values in new.items() if values}


def _new_outliers(
    encoder: Encoder, batch: FitInput, weight_before: float
) -> tuple[OutlierThreshold, ...]:
    """Those that the batch is the first to have, in columns that have varied so far."""
    ranges = encoder.ranges
    table = mask_outliers(batch.table.features, encoder.outliers.thresholds)
    found = []
    for position in ranges.exceeded_in(table, MIN_OUTLIER_GAP):
        name = table.numeric_columns[position]
        before = np.linspace(ranges.low[position], ranges.high[position], _RANGE_POINTS)
        histogram = Histogram.of(
            np.append(before, table[name]),
            np.append(np.full(_RANGE_POINTS, weight_before / _RANGE_POINTS), batch.weight),
        )
        for threshold in histogram.thresholds(name):
            if not threshold.is_outlier(before).any():
                warn_of_column_outliers(table, ranges, name, threshold.outliers_in(table))
                found.append(threshold)
    return tuple(found)


def _rows_of_unseen_categories(
    encoder: Encoder, state: StreamState, table: Table, limit: int
) -> list[int]:
    """Where the category has too few landmarks for F to tell it from the others."""
    indicators = sum(map(len, encoder.categories.values()))
    quota = min(limit // (2 * indicators or 1), _LANDMARKS_PER_CATEGORY) or 1
    room = max(limit - len(state.basis), limit // 4 if indicators <= limit else 0)
    wanted = []
    for name, positions in encoder.one_hot_positions.items():
        columns = np.fromiter(positions.values(), int)
        unseen = np.flatnonzero(encoder.centre[columns] == 0)  # none is centred
        if len(unseen):
            codes = encoder.codes(table, name)
            counts = dense(state.basis.centres[:, columns[unseen]]).sum(axis=0).astype(int)
            for code, count in zip(unseen[counts < quota], counts[counts < quota], strict=True):
                wanted += np.flatnonzero(codes == code)[: quota - count].tolist()
    return list(dict.fromkeys(wanted))[:room]


def _as_sample(batch: FitInput, encoder: Encoder, state: StreamState | None = None) -> Sample:
    positives = batch.positive_weight + (state.positive_weight if state else 0)
    total = batch.weight.sum() + (state.weight if state else 0)
    # Half a row of each class keeps the share off 0 and 1 while only one class has been seen.
    return batch.as_sample(encoder.imputed(batch.table), (positives + 0.5) / (total + 1))


@dataclass(frozen=True, eq=False)
class StreamState:
    """The landmarks so far, and the coordinates of F on them. An update makes a new state.

    The rows of `iterates` are the current point, its running average and its summed squared
    gradients. In each, the intercept comes first.
    """

    basis: NystromBasis
    iterates: np.ndarray
    steps: int = 0
    weight: float = 0.0  # of the training rows so far
    positive_weight: float = 0.0
    initial_rows: FitInput | None = None  # all rows so far, while too few to fix the encoding

    def widened(self, positions: np.ndarray, width: int) -> StreamState:
        """The state for rows with further columns, which are 0 at all landmarks so far."""
        centres = self.basis.centres @ sparse.eye_array(width, format="csr")[positions]
        return replace(self, basis=replace(self.basis, centres=centres))

    def with_landmarks(self, X: Matrix, limit: int) -> StreamState:
        """The state with these rows as landmarks too, in place of those that F needs least."""
        state = self
        if (excess := len(self.basis) + X.shape[0] - limit) > 0:
            state = self._without_landmarks(min(excess, len(self.basis) - 1))
        for row in range(min(X.shape[0], limit - len(state.basis))):
            centre = X[row : row + 1]
            (features,) = state.basis.features(centre)
            (size,) = state.basis.kernel._diagonal(centre)
            if (residual := size - features @ features) > _UNSEEN_ALD_TOL * size:
                state = state._with_landmark(centre, np.append(features, np.sqrt(residual)))
        return state

    def _without_landmarks(self, count: int) -> StreamState:
        """Project f on the other landmarks. Alone, landmark j takes c_j²/(K⁻¹)_jj of ‖f‖² away."""
        basis = self.basis
        inverse_diagonal = squared_norms(basis.coefficients(np.eye(len(basis))))
        loss = basis.coefficients(self.iterates[_AVERAGE, 1:]) ** 2 / inverse_diagonal
        kept = np.sort(np.argsort(loss)[count:])
        features = basis.factor[kept]
        factor = cholesky(features @ features.T, lower=True)
        smaller = NystromBasis(basis.kernel, take_rows(basis.centres, kept), factor)
        rotation = smaller.project(features).T
        point, average, squares = self.iterates[:, 1:]
        rotated = [point @ rotation, average @ rotation, squares @ rotation**2]
        return replace(
            self, basis=smaller, iterates=np.column_stack([self.iterates[:, 0], rotated])
        )

    def updated(self, rows: ProblemRows, weight: np.ndarray, settings: Settings) -> StreamState:
        """The state after a step on each row. `weight` is what each adds to the sample's size.

        It steps up to each novel row, makes that a landmark, and goes on from there.
        """
        kernel = self.basis.kernel
        features = self.basis.features(rows.X)
        size = kernel._diagonal(rows.X)
        residual = size - squared_norms(features)
        state = self
        done = 0
        while len(state.basis) < settings.landmarks:
            novel = done + np.flatnonzero(residual[done:] > _ALD_TOL * size[done:])
            if not len(novel):
                break
            row = novel[0]
            at = slice(done, row)
            state = state._sgd_steps(features[at], rows.take(at), weight[at], settings)
            centre = rows.X[row : row + 1]
            height = np.sqrt(residual[row])
            state = state._with_landmark(centre, np.append(features[row], height))
            feature = (kernel._matrix(rows.X, centre)[:, 0] - features @ features[row]) / height
            features = np.column_stack([features, feature])
            residual = residual - feature**2
            done = row
        at = slice(done, None)
        return state._sgd_steps(features[at], rows.take(at), weight[at], settings)

    def _with_landmark(self, centre: Matrix, coordinates: np.ndarray) -> StreamState:
        """One more row of the Cholesky factor leaves the earlier coordinates as they are."""
        factor = np.pad(self.basis.factor, (0, 1))
        factor[-1] = coordinates
        basis = NystromBasis(self.basis.kernel, stack_rows([self.basis.centres, centre]), factor)
        return replace(self, basis=basis, iterates=np.pad(self.iterates, ((0, 0), (0, 1))))

    def _sgd_steps(
        self, features: np.ndarray, rows: ProblemRows, weight: np.ndarray, settings: Settings
    ) -> StreamState:
        from priorsvm._estimators.online.adagrad import adagrad_steps

        seen = np.cumsum(np.append(self.weight, weight))
        # After m rows, the batch objective divided by C·m has the penalty ‖f‖²/(2·C·m).
        shrinkage = weight / (settings.C * np.maximum(seen[1:], 1e-300))
        iterates = self.iterates.copy()
        adagrad_steps(
            features,
            rows.y,
            rows.cost,
            rows.margin,
            shrinkage,
            iterates,
            self.steps,
            settings.learning_rate,
            settings.loss.power,
            settings.fit_intercept,
        )
        return replace(
            self,
            iterates=iterates,
            steps=self.steps + len(rows),
            weight=float(seen[-1]),
            positive_weight=self.positive_weight + float(weight @ (rows.y > 0)),
        )
