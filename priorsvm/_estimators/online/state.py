"""The state of online learning. Each update makes a new state, so a failed one changes nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky

from priorsvm._data.matrices import Matrix, stack_rows, take_rows
from priorsvm._model.fit_input import FitInput
from priorsvm._model.settings import Settings
from priorsvm._parallel import batch_slices
from priorsvm._problem.definition import ProblemRows
from priorsvm.kernels._expansion import NystromBasis
from priorsvm.kernels._standard import squared_norms

_NOVELTY = 0.05  # a row joins the landmarks if they miss this share of its K(x, x)
_INDEPENDENT = 1e-4  # the same share, for a row that is wanted as a landmark
_ROWS_AT_A_TIME = 4096
_AVERAGE = 1  # the row of `iterates` that holds the model


@dataclass(frozen=True, eq=False)
class StreamState:
    """The landmarks so far, and the coordinates of F on them.

    The rows of `iterates` are the current point, its running average and its summed squared
    gradients. In each, the offset comes first.
    """

    basis: NystromBasis
    iterates: np.ndarray
    steps: int = 0
    weight: float = 0.0  # of the training rows so far
    positive_weight: float = 0.0
    initial_rows: FitInput | None = (
        None  # all rows so far, while they are too few to fix the encoding
    )

    @classmethod
    def at_zero(cls, basis: NystromBasis, initial_rows: FitInput | None) -> StreamState:
        """The state before any step."""
        return cls(basis, np.zeros((3, len(basis) + 1)), initial_rows=initial_rows)

    @property
    def intercept(self) -> float:
        return float(self.iterates[_AVERAGE, 0])

    @property
    def theta(self) -> np.ndarray:
        return self.iterates[_AVERAGE, 1:]

    def widened(self, places: np.ndarray, width: int) -> StreamState:
        """The state for rows with further columns, which are 0 at all landmarks so far."""
        centres = self.basis.centres @ sparse.eye_array(width, format="csr")[places]
        return replace(self, basis=replace(self.basis, centres=centres))

    def with_landmarks(self, X: Matrix, most: int) -> StreamState:
        """The state with these rows as landmarks too, in place of those that F needs least."""
        stream = self
        if (excess := len(self.basis) + X.shape[0] - most) > 0:
            stream = self._without_landmarks(min(excess, len(self.basis) - 1))
        for row in range(min(X.shape[0], most - len(stream.basis))):
            centre = X[row : row + 1]
            (features,) = stream.basis.features(centre)
            (size,) = stream.basis.kernel._diagonal(centre)
            if (missed := size - features @ features) > _INDEPENDENT * size:
                stream = stream._with_landmark(centre, np.append(features, np.sqrt(missed)))
        return stream

    def _without_landmarks(self, count: int) -> StreamState:
        """Project f on the other landmarks. Alone, landmark j takes c_j²/(K⁻¹)_jj of ‖f‖² away."""
        basis = self.basis
        inverse_diagonal = squared_norms(basis.coefficients(np.eye(len(basis))))
        loss = basis.coefficients(self.theta) ** 2 / inverse_diagonal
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

    def after(
        self, rows: ProblemRows, weight: np.ndarray, settings: Settings, rate: float
    ) -> StreamState:
        """The state after a step on each row. `weight` is what each adds to the sample's size."""
        stream = self
        for at in batch_slices(len(rows), _ROWS_AT_A_TIME):
            stream = stream._after_chunk(rows.take(at), weight[at], settings, rate)
        return stream

    def _after_chunk(
        self, rows: ProblemRows, weight: np.ndarray, settings: Settings, rate: float
    ) -> StreamState:
        """Step up to each novel row, make it a landmark, and go on from there."""
        kernel = self.basis.kernel
        features = self.basis.features(rows.X)
        size = kernel._diagonal(rows.X)
        missed = size - squared_norms(features)
        stream = self
        done = 0
        while len(stream.basis) < settings.landmarks:
            novel = done + np.flatnonzero(missed[done:] > _NOVELTY * size[done:])
            if not len(novel):
                break
            row = novel[0]
            at = slice(done, row)
            stream = stream._stepped(features[at], rows.take(at), weight[at], settings, rate)
            centre = rows.X[row : row + 1]
            height = np.sqrt(missed[row])
            stream = stream._with_landmark(centre, np.append(features[row], height))
            feature = (kernel._matrix(rows.X, centre)[:, 0] - features @ features[row]) / height
            features = np.column_stack([features, feature])
            missed = missed - feature**2
            done = row
        at = slice(done, None)
        return stream._stepped(features[at], rows.take(at), weight[at], settings, rate)

    def _with_landmark(self, centre: Matrix, coordinates: np.ndarray) -> StreamState:
        """One more row of the Cholesky factor leaves the earlier coordinates as they are."""
        factor = np.pad(self.basis.factor, (0, 1))
        factor[-1] = coordinates
        basis = NystromBasis(self.basis.kernel, stack_rows([self.basis.centres, centre]), factor)
        return replace(self, basis=basis, iterates=np.pad(self.iterates, ((0, 0), (0, 1))))

    def _stepped(
        self,
        features: np.ndarray,
        rows: ProblemRows,
        weight: np.ndarray,
        settings: Settings,
        rate: float,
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
            rate,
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
