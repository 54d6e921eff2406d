"""The caller's rows in a comparison, checked."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from priorsvm._data.checks import check_choice, check_per_row, check_sample_weight, listing
from priorsvm._data.columns import as_pandas
from priorsvm._data.conversion import as_table
from priorsvm._data.diagnostics import refuse_stray_text
from priorsvm._data.ignored import ColumnRoles, Ignore, columns_of, ignored_names
from priorsvm._data.labels import Labels, as_column, distinct_labels
from priorsvm._data.sampling import SamplingUnits, read_counts, read_groups
from priorsvm._data.splits import Subset
from priorsvm._data.table import Table, TableLike, first_missing, missing_columns, require_complete
from priorsvm._estimators.decider import BasePolicyClassifier
from priorsvm._evaluation import entrants
from priorsvm._evaluation.judge import Judge, as_judged, labels_for
from priorsvm._model.cost_checks import check_costs
from priorsvm._model.doubts import warn_of_imputed_values
from priorsvm._model.fit_input import require_all_classes
from priorsvm._model.training import read_weights
from priorsvm._warnings import warn
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._cost_matrix import POSITIVE
from priorsvm.schemes._registry import as_compiled

_MOST_COLUMNS_NAMED = 200  # sparse data can have millions


@dataclass(frozen=True, eq=False)
class Entries:
    """Each array has a value for each row of the table."""

    table: Table  # it carries the ignored columns that a rule or a cost reads
    judged: Table  # one imputation decides every row's region, so all models are charged alike
    judge: Judge
    y: np.ndarray
    labels: Labels
    units: SamplingUnits
    confidence: np.ndarray | None
    index: pd.Index  # the caller's name for each row

    @property
    def outcome(self) -> np.ndarray:
        return self.units.outcome

    @property
    def costs(self) -> CompiledScheme:
        return self.judge.policy.scheme

    @property
    def positive(self) -> np.ndarray:
        return self.outcome == POSITIVE

    def weight_of(self, part: Subset) -> np.ndarray:
        return self.units.weight[part.rows] * part.counts

    def share_of(self, part: Subset) -> np.ndarray:
        """Of the population, for each of these rows."""
        share = self.costs.population_shares(self.positive, self.units.total_weight)
        return share[part.rows] * part.counts / self.units.counts[part.rows]

    @property
    def has_gaps(self) -> bool:
        return first_missing(self.table.features) is not None

    def notes(self) -> list[str]:
        """What was done about gaps, in words."""
        if not self.has_gaps:
            return []
        features = self.table.features
        columns = listing(missing_columns(features, features.columns[:_MOST_COLUMNS_NAMED]))
        return [
            f"Missing values{f' in {columns}' if columns else ''} were filled in with the "
            "column's mean or most frequent text. Models may also learn from where they were."
        ]


def read_entries(
    named: dict[str, entrants.Entrant],
    costs: CompiledScheme,
    X: TableLike,
    y: ArrayLike,
    *,
    pos_label: object,
    sample_weight: ArrayLike | None,
    confidence: ArrayLike | None,
    groups: ArrayLike | None,
    counts: ArrayLike | None,
    missing: str,
    ignore: Ignore,
    time: object,
    loss: str = "logistic",
    has_capacity: bool = False,
) -> tuple[dict[str, BaseEstimator], Entries]:
    """The models as unfitted estimators, and the checked rows."""
    X = as_pandas(X)
    models = {name: entrants.as_estimator(name, model, loss) for name, model in named.items()}
    ours = [model for model in map(entrants.our_own, models.values()) if model is not None]
    # Inside a pipeline, a model's names and positions are not those of X.
    unpiped = [entrants.our_own(m) for m in models.values() if not entrants.is_piped(m)]
    direct = [model for model in unpiped if model is not None]
    ignored = _ignored(X, ignore, direct)
    if isinstance(time, str) and time in columns_of(X)[0]:
        ignored.append(time)
    table = _read_table(X, ignored, _read_by(costs, direct), missing)
    y = as_column(y, len(table))
    classes = distinct_labels(y)
    pos_label = entrants.common_positive(ours, pos_label)
    labels = labels_for(costs, [classes], pos_label)
    Labels.of_any(classes, None)  # refuses a single class
    if has_capacity:
        labels.require_positive(pos_label)
    outcome = labels.codes(y)
    confidence = _read_confidence(confidence, len(y), models)
    counts = read_counts(counts, len(y))
    weight = check_sample_weight(sample_weight, len(y))
    require_all_classes("sample_weight", labels, outcome, read_weights(weight, len(y), counts))
    units = SamplingUnits.of(
        table, outcome, weight, counts, read_groups(groups, len(y)), confidence
    )
    for model in ours:
        model.set_params(pos_label=labels.positive_label)
    for model in direct:
        _tell_of_columns(model, X, table, missing)
    if (units.total_weight[units.counts > 0] != 1).any():
        entrants.require_weights(models)

    judged = as_judged(table, units.total_weight, "impute")
    judge = Judge.of(costs, labels, judged)
    check_costs(judge.policy, judged, outcome == POSITIVE)
    warn_of_imputed_values(costs, judged)
    return models, Entries(
        table=table,
        judged=judged,
        judge=judge,
        y=y,
        labels=labels,
        units=units,
        confidence=confidence,
        index=X.index.to_flat_index() if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(y)),
    )


def _tell_of_columns(model: BasePolicyClassifier, X: TableLike, table: Table, missing: str) -> None:
    """Tell one of our models what to do with gaps, and which of the table's columns to ignore."""
    model.set_params(missing=missing)
    unlearned = {*ignored_names(X, getattr(model, "ignore", None)), *table.schema.ignored}
    if hasattr(model, "ignore"):
        model.set_params(ignore=[name for name in table.columns if name in unlearned] or None)
    elif table.schema.ignored:
        raise InputError(
            f"{type(model).__name__} cannot keep {listing(table.schema.ignored)} for the costs "
            "without learning from it. Use PriorSVC or PriorSVCCV."
        )


def _ignored(X: TableLike, ignore: Ignore, ours: list[BasePolicyClassifier]) -> list[str]:
    """The columns that nobody learns from. A baseline must not see what all our models ignore."""
    own = [set(ignored_names(X, getattr(model, "ignore", None))) for model in ours]
    return [*ignored_names(X, ignore), *(set.intersection(*own) if own else ())]


def _read_by(costs: CompiledScheme, ours: list[BasePolicyClassifier]) -> list[str] | None:
    """The columns that any rule or cost reads, or None if that cannot be told."""
    read = []
    for scheme in (costs, *(as_compiled(model.scheme) for model in ours)):
        if scheme.columns is None:
            return None
        read += scheme.columns
    return read


def _read_table(X: TableLike, ignored: list[str], read: list[str] | None, missing: str) -> Table:
    roles = ColumnRoles.of(X, ignored, read)
    learned = X if roles is None else roles.features(X)
    features = as_table(learned)
    refuse_stray_text(learned, features)
    if check_choice("missing", missing, ["error", "impute"]) == "error":
        require_complete(features)
    return features if roles is None else roles.append_ignored(features, X)


def _read_confidence(
    confidence: ArrayLike | None, rows: int, models: dict[str, BaseEstimator]
) -> np.ndarray | None:
    if confidence is None:
        return None
    checked = check_per_row("confidence", confidence, rows)
    if not any(map(entrants.uses_confidence, models.values())):
        warn(
            'confidence is ignored by every model. Add make_scheme("wu_srihari") to a scheme.',
            KnowledgeWarning,
        )
    return checked
