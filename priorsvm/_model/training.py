"""Check what the caller gave to `fit`, and turn it into the sample that a scheme sees."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorsvm._data.checks import (
    check_choice,
    check_flag,
    check_per_row,
    check_sample_weight,
    listing,
    require_rows,
)
from priorsvm._data.distinct import Distinct
from priorsvm._data.encoder import (
    Encoder,
    Summary,
    missing_columns,
    refuse_stray_words,
    require_complete,
    warn_of_odd_categories,
)
from priorsvm._data.labels import Labels, as_column, distinct_labels
from priorsvm._data.table import Table, as_table
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.schemes._base import Sample, Scheme, checked_weights


@dataclass(frozen=True, eq=False)
class Training:
    sample: Sample
    distinct: Distinct
    encoder: Encoder
    labels: Labels
    sample_weight: np.ndarray  # of the caller's rows


def read_features(model: Any, X: Any) -> Table:
    check_flag("standardize", model.standardize)
    table = as_table(X)
    refuse_stray_words(X, table)
    if check_choice("missing", model.missing, ["error", "impute"]) == "error":
        require_complete(table)
    return table


def merge_and_encode(
    model: Any, table: Table, weight: np.ndarray, *per_row: np.ndarray
) -> tuple[Distinct, Table, Encoder]:
    if not weight.any():
        raise InputError("sample_weight is zero in every row, so there is nothing to learn from.")
    warn_of_odd_categories(table)
    distinct = Distinct.of(table, weight, *per_row)
    rows = table[distinct.first]
    encoder = Encoder.of(
        rows, Summary.of(rows, distinct.weight), model.standardize, model.missing == "impute"
    )
    return distinct, encoder.filled(rows), encoder


def read_training(
    model: Any, scheme: Scheme, X: Any, y: Any, sample_weight: Any, confidence: Any
) -> Training:
    table = read_features(model, X)
    y = as_column(y, len(table))
    labels = Labels.of(distinct_labels(y), model.pos_label)
    signs = labels.signs(y)
    weight = check_sample_weight(sample_weight, len(table))
    confidence = read_confidence(scheme, confidence, len(table))
    distinct, rows, encoder = merge_and_encode(model, table, weight, signs, confidence)
    signs = signs[distinct.first]
    positives = distinct.weight[signs > 0].sum()
    require_both_classes("sample_weight", labels, positives, distinct.weight[signs < 0].sum())
    sample = Sample(
        rows, signs, distinct.weight, confidence[distinct.first], positives / distinct.weight.sum()
    )
    for region in scheme.regions():
        inside = region.contains(encoder.filled(table))  # in the caller's order, for error messages
        for doubt in region._doubts(rows, int(weight @ inside > 0)):
            warn(doubt)
    warn_of_imputed_rules(scheme, table)
    warn_of_guessed_positive(model, scheme, labels, sample)
    return Training(sample, distinct, encoder, labels, weight)


def warn(message: str) -> None:
    warnings.warn(message, KnowledgeWarning, stacklevel=5)


def require_both_classes(name: str, labels: Labels, positives: float, negatives: float) -> None:
    if not (positives and negatives):
        absent = labels.from_flags(np.array([not positives]))
        raise InputError(
            f"{name} is zero in every row of class {listing(absent)}, which leaves one class. "
            "Give some weight to both."
        )


def read_confidence(scheme: Scheme, confidence: Any, rows: int) -> np.ndarray:
    if confidence is None:
        if scheme.uses_confidence:
            warn(
                "The scheme uses label confidence, but fit got no confidence=, "
                "so every label counts as certain."
            )
        return np.ones(rows)
    confidence = check_per_row("confidence", confidence, rows)
    require_rows("confidence", confidence, (confidence > 0) & (confidence <= 1), "in (0, 1]")
    if not scheme.uses_confidence:
        warn(
            'confidence is ignored by this scheme. Add make_scheme("wu_srihari") to it to use them.'
        )
        return np.ones(rows)
    return confidence


def warn_of_imputed_rules(scheme: Scheme, table: Table) -> None:
    for region in scheme.regions():
        if gaps := missing_columns(table, region.columns if region._tree else table.columns[:200]):
            warn(
                f"The region {str(region)!r} is judged on imputed values in the rows where "
                f"{listing(gaps)} is missing: the training mean, or the most frequent text."
            )


def warn_of_guessed_positive(model: Any, scheme: Scheme, labels: Labels, sample: Sample) -> None:
    if model.pos_label is not None or labels.are_conventional:
        return
    swapped = replace(sample, y=-sample.y, positive_share=1 - sample.positive_share)
    one_sided = scheme._defines("meshes") or scheme._defines("knowledge")
    if one_sided or not np.allclose(
        checked_weights(scheme, sample), checked_weights(scheme, swapped)
    ):
        warn(
            f"The costs and rules take {labels.positive_label!r} as the positive class, only "
            f"because it sorts last of {listing(labels.classes)}. Set pos_label to say which you "
            "mean."
        )
