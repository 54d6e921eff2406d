"""Open a stream on its first rows, and take it through one batch after another."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.diagnostics import warn_of_column_outliers
from priorsvm._data.encoder import MAX_CATEGORIES, Encoder
from priorsvm._data.labels import Labels
from priorsvm._data.matrices import dense, stack_rows
from priorsvm._data.outliers import MIN_GAP, Histogram, OutlierThreshold, mask_outliers
from priorsvm._data.table import Table
from priorsvm._decision import policy_for
from priorsvm._decision.policy import Policy
from priorsvm._estimators.online.state import StreamState
from priorsvm._model import doubts
from priorsvm._model.assembly import Assembly
from priorsvm._model.fit import Fit
from priorsvm._model.fit_input import FitInput
from priorsvm._model.predictor import Predictor
from priorsvm._model.settings import Settings
from priorsvm._model.training import encoder_for
from priorsvm._parallel import batch_slices, single_threaded_blas
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import require_mercer
from priorsvm.kernels._expansion import NystromBasis
from priorsvm.schemes._actions import ActionCosts
from priorsvm.schemes._clamp import Clamp, checked_clamp
from priorsvm.schemes._knowledge import Sample

OPENING = 1000  # rows that fix the scaling and the first landmarks
_OPENING_LANDMARKS = 0.75  # their share of the places; the rest wait for novel rows
_LANDMARKS_PER_CATEGORY = 10  # at most, for one that the opening rows lacked
_RANGE_POINTS = 9  # stand for the rows so far, when a batch is searched for outliers
_RANK_CUTOFF = 1e-6
_ROWS_AT_A_TIME = 2**14


@dataclass(frozen=True, eq=False)
class Learner:
    """A stream's settings. Each method returns the model so far, and the state to go on from."""

    settings: Settings
    rate: float
    labels: Labels

    def start(self, batch: FitInput, encoder: Encoder) -> tuple[Fit, StreamState]:
        """Learn from scratch, from rows that have been checked as a whole."""
        with single_threaded_blas():
            stream = self._open(batch, Assembly(self.settings, encoder))
        return self.go_on(stream, batch, encoder)

    def start_unseen(
        self, batch: FitInput, earlier: Encoder | None = None
    ) -> tuple[Fit, StreamState]:
        """Learn from scratch, with the encoding and the checks that the first rows allow.

        `earlier` is the encoder that read the rows, unless they are the stream's first.
        """
        first = batch[:OPENING]
        encoder = encoder_for(self.settings, first)
        if earlier is not None:
            encoder = earlier.refitted(encoder)
        sample = _sample(first, encoder)
        if earlier is None:
            doubts.warn_of_weightings(self.settings, sample)
            doubts.warn_of_light_weights(first.weight.mean(), self.settings.C)
            doubts.require_positive(
                self.settings.scheme, self.settings.pos_label, self.labels, sample
            )
        if len(first) == OPENING:
            for region in self.settings.scheme.regions():
                doubts.warn_of_region(region, sample.X, int(region.contains(sample.X).sum()))
        return self.start(batch, encoder)

    def go_on(
        self,
        stream: StreamState,
        batch: FitInput,
        encoder: Encoder,
        menu: ActionCosts | None = None,
    ) -> tuple[Fit, StreamState]:
        """Take a step on each row of the batch. `action_costs` has the actions of the model so far."""
        settings = self.settings
        categories = _new_categories(encoder, batch.table)
        weight_before = stream.weight or batch.weight[:OPENING].sum()
        wild = _new_wild_values(encoder, batch, weight_before) if settings.standardize else ()
        if categories or wild:
            encoder, places = encoder.extended(categories, wild)
            stream = stream.widened(places, len(encoder.scale))
        encoder.warn_of_unknown_categories(batch.table)
        assembly = Assembly(settings, encoder)
        with single_threaded_blas():
            for at in batch_slices(len(batch), _ROWS_AT_A_TIME):
                sample = _sample(batch[at], encoder, stream.positive_weight, stream.weight)
                rows = assembly.rows(sample).rows
                if wanted := _wanted_as_landmarks(encoder, stream, sample.X, settings.landmarks):
                    stream = stream.with_landmarks(rows.X[wanted], settings.landmarks)
                stream = stream.after(rows, sample.weight, settings, self.rate)
        if not np.isfinite(stream.iterates).all():
            raise InputError(
                "The steps overflowed on this batch, so it was not learned. Check its scale."
            )
        encoder = encoder.widened(batch.table, batch.weight)
        predictor = Predictor(encoder, [stream.basis.expansion(stream.theta)], stream.intercept)
        clamp = Clamp.of(settings.scheme, batch.table, encoder.orders)
        predictor = replace(predictor, clamp=clamp)
        policy = self._policy(encoder.filled(batch.table[:OPENING]), menu)
        return Fit(settings.given_scheme, self.labels, predictor, policy), stream

    def _policy(self, rows: Table, earlier: ActionCosts | None) -> Policy:
        """The first rows settle which action is the mildest, or one odd batch could change it."""
        settings = self.settings
        policy = policy_for(settings.scheme, settings.loss.has_proba, self.labels, rows)
        if earlier is None or policy.action_costs is None:
            return policy
        if (
            policy.action_costs.amounts != earlier.amounts
            or policy.action_costs.names != earlier.names
        ):
            return policy
        return replace(
            policy,
            action_costs=replace(policy.action_costs, negative_action=earlier.negative_action),
        )

    def _open(self, batch: FitInput, assembly: Assembly) -> StreamState:
        """Choose the first landmarks, and take the steps on any mesh."""
        first = batch[np.arange(min(len(batch), OPENING))]  # a copy, since it may be kept
        sample = _sample(first, assembly.encoder)
        checked_clamp(self.settings.scheme, assembly.encoder, sample.X)
        parts = assembly.meshes(sample)
        if sloped := [str(part.mesh.region) for part in parts if part.rows.G.size]:
            raise InputError(
                f'The rule for {sloped[0]!r} has slope="learn", which needs all the rows at once. '
                "On a stream, give a fixed slope."
            )
        meshes = [part.rows for part in parts]
        candidates = stack_rows([assembly.encoder(sample.X), *(m.X[:OPENING] for m in meshes)])
        require_mercer(assembly.kernel, candidates)
        places = max(int(_OPENING_LANDMARKS * self.settings.landmarks), 1)
        basis = NystromBasis.spanning(assembly.kernel, candidates, most=places, cutoff=_RANK_CUTOFF)
        stream = StreamState.at_zero(basis, initial_rows=first if len(first) < OPENING else None)
        for rows in meshes:
            stream = stream.after(rows, np.zeros(len(rows)), self.settings, self.rate)
        return stream


def _new_categories(encoder: Encoder, table: Table) -> dict[str, list[str]]:
    """For each text column, the values that are to get an indicator, while there is room."""
    new = {
        name: encoder.unseen(table, name)[: max(MAX_CATEGORIES - len(known), 0)]
        for name, known in encoder.categories.items()
        if name not in encoder.pooled
    }
    return {name: values for name, values in new.items() if values}


def _new_wild_values(
    encoder: Encoder, batch: FitInput, weight_before: float
) -> tuple[OutlierThreshold, ...]:
    """Those that the batch is the first to have, in columns that have varied so far."""
    ranges = encoder.ranges
    table = mask_outliers(batch.table, encoder.outliers.thresholds)
    found = []
    for position in ranges.exceeded_in(table, MIN_GAP):
        name = table.numeric_columns[position]
        before = np.linspace(ranges.low[position], ranges.high[position], _RANGE_POINTS)
        histogram = Histogram.of(
            np.append(before, table[name]),
            np.append(np.full(_RANGE_POINTS, weight_before / _RANGE_POINTS), batch.weight),
        )
        for wild in histogram.thresholds(name):
            if not wild.is_outlier(before).any():
                warn_of_column_outliers(table, ranges, name, wild.outliers_in(table))
                found.append(wild)
    return tuple(found)


def _wanted_as_landmarks(
    encoder: Encoder, stream: StreamState, table: Table, most: int
) -> list[int]:
    """Rows of the late categories that have too few landmarks for F to tell them from others."""
    indicators = sum(map(len, encoder.categories.values()))
    quota = min(most // (2 * indicators or 1), _LANDMARKS_PER_CATEGORY) or 1
    room = max(most - len(stream.basis), most // 4 if indicators <= most else 0)
    wanted = []
    start = len(encoder.fill)
    for name, known in encoder.categories.items():
        late = np.flatnonzero(encoder.centre[start : start + len(known)] == 0)  # none is centred
        if len(late):
            codes = encoder.codes(table, name)
            counts = dense(stream.basis.centres[:, start + late]).sum(axis=0).astype(int)
            for code, count in zip(late[counts < quota], counts[counts < quota], strict=True):
                wanted += np.flatnonzero(codes == code)[: quota - count].tolist()
        start += len(known)
    return list(dict.fromkeys(wanted))[:room]


def _sample(
    batch: FitInput, encoder: Encoder, positives_before: float = 0.0, weight_before: float = 0.0
) -> Sample:
    positives = positives_before + batch.positive_weight
    total = weight_before + batch.weight.sum()
    # Half a row of each class keeps the share off 0 and 1 while only one class has been seen.
    return batch.as_sample(encoder.filled(batch.table), (positives + 0.5) / (total + 1))
