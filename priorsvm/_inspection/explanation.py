"""A fitted function as a sum of contributions, and the frame in which `explain` gives them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd

from priorsvm._data.checks import unused_name
from priorsvm._data.encoder import Encoder
from priorsvm._data.labels import Labels
from priorsvm._data.matrices import dense
from priorsvm._data.summary import MAX_SPARSE_COLUMNS, is_too_wide
from priorsvm._data.table import Table, numeric_table, take_cells, with_ignored_columns
from priorsvm._decision.policy import Policy
from priorsvm._expressions.formula import FormulaFeature, formula_features
from priorsvm._inspection.shapley import (
    SEVERAL_COLUMNS,
    ExactExplainer,
    sampled_shapley_values,
    stratified_draws,
)
from priorsvm._model.predictor import REST, MulticlassPredictor, Predictor
from priorsvm._parallel import batch_slices, single_threaded_blas_for
from priorsvm._progress import progress
from priorsvm.exceptions import InputError
from priorsvm.kernels._expansion import row_batch_size
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._beliefs import EffectBelief, ScoreBelief
from priorsvm.schemes._clipping import Clipper
from priorsvm.schemes._registry import as_canonical

BOUNDS = "(bounds)"
ROUNDING = 1e-9

# What is explained in a second or two, in cells of the table for each 1,000 kernel terms.
_QUICK_CELLS = {"exact": 30_000, "sampled": 2_000}
_KERNEL_TERMS = 1000
_OVERHEAD_CELLS = 200  # each binary fit takes as long as these, however few the rows


@dataclass(frozen=True)
class ExplainedFormula:
    """An effect, a score, or the step that a tuned hinge model makes at a cost region."""

    position: int  # among the encoded columns
    feature: FormulaFeature
    kind: Literal["effect", "score", "costs"]
    is_log: bool = False  # whether its formula is the log of the stated one, for `log_target`

    @property
    def name(self) -> str:
        return f"({self.label})" if self.kind == "costs" else self.feature.name

    @property
    def label(self) -> str:
        """What it is, in words."""
        formula = self.feature.formula
        if self.kind == "costs":
            return f"costs where {formula}"
        if self.kind == "score":
            return f"the score {formula}"
        return f"whether {formula}" if formula.is_condition else formula.text


def explained_formulas(
    encoder: Encoder, scheme: Scheme | None, log_target: bool = False
) -> dict[str, ExplainedFormula]:
    """The features by their names in `explain`. A belief in a bare column counts as that column."""
    features = formula_features(encoder)
    if not features or scheme is None:
        return {}
    canonical = as_canonical(scheme)
    effects = [belief.feature for belief in canonical.all(EffectBelief)]
    scores = [belief.feature for belief in canonical.all(ScoreBelief)]
    logs = [each.feature for each in canonical.all(ScoreBelief) if log_target and each.size]
    terms: dict[str, ExplainedFormula] = {}
    for position, feature in features.items():
        if feature not in (*effects, *scores):
            term = ExplainedFormula(position, feature, "costs")
        elif feature.formula.bare_column is None:
            is_log = feature in logs
            term = ExplainedFormula(
                position, feature, "score" if feature in scores else "effect", is_log
            )
        else:
            continue
        terms[unused_name(term.name, {*encoder.given, *terms})] = term
    return terms


class Explainable(Protocol):
    """A function of rows, whose encoder has a background. Unless a `Predictor`, it is sampled."""

    @property
    def encoder(self) -> Encoder: ...

    @property
    def clipper(self) -> Clipper: ...

    def unclipped(self, table: Table) -> np.ndarray:
        """F before any bounds: a value for each row, or for each row and class."""


@dataclass(frozen=True, eq=False)
class Explanation:
    """F at some rows, as the sum of a base value and contributions. Each has the shape of F."""

    encoder: Encoder
    terms: dict[str, ExplainedFormula]
    table: Table
    F: np.ndarray
    base: np.ndarray
    contributions: dict[str, np.ndarray]  # of the columns, and then of the terms
    rest: dict[str, np.ndarray]  # what bounds, or the coupling of binary fits, add
    method: str

    @classmethod
    @progress(None, "Explaining")
    def of(
        cls, predictor: Explainable, terms: dict[str, ExplainedFormula], table: Table
    ) -> Explanation:
        encoder = _checked_encoder(predictor)
        unclipped = predictor.unclipped(table)
        of_terms: dict[str, np.ndarray] = {}
        rest = {}
        if isinstance(predictor, MulticlassPredictor):
            values, method = _class_values(predictor, table)
            rest["(coupling)"] = unclipped - values.sum(axis=-1)
        elif isinstance(predictor, Predictor):
            of_columns, of_terms = _without_terms(predictor, terms, table, unclipped)
            values, method = _kernel_values(of_columns, table, unclipped - sum(of_terms.values()))
        else:
            values, method = _sampled_values(predictor, terms, table.features), "sampled"
        F = predictor.clipper(table, unclipped)
        if predictor.clipper.implied_regions:
            rest[BOUNDS] = F - unclipped
        *columns, base = np.moveaxis(values, -1, 0)
        contributions = dict(
            zip([*encoder.columns, *terms], [*columns, *of_terms.values()], strict=True)
        )
        return cls(encoder, terms, table, F, base, contributions, rest, method)

    def to_frame(self, policy: Policy | None, labels: Labels | None) -> pd.DataFrame:
        """The parts of a classifier's `decision_function`, or else of F."""
        base, rest, table = self.base, self.rest, self.table
        if policy is not None and labels is not None:
            policy = policy.for_classes
            if policy.has_constant_shift(table):
                base = base + policy.shifts(table)
            elif not labels.is_multiclass or (self.F.ndim > 1 and policy.scheme.actions):
                rest = rest | {"(costs)": policy.scores(table, self.F) - self.F}

        taken = {*self.encoder.given, *self.terms}
        names = [unused_name("base", taken), *self.contributions]
        names += [unused_name(name, taken) for name in rest]
        values = np.stack([base, *self.contributions.values(), *rest.values()], axis=-1)
        columns = pd.Index(names)
        if labels is not None:
            values = labels.orientation * values
            if self.F.ndim > 1:
                columns = pd.MultiIndex.from_product([labels.outcomes, names])
        values = values.reshape(len(table), len(columns)) + 0.0  # no negative zeros
        frame = pd.DataFrame(values, columns=columns)
        assert self.encoder.background
        frame.attrs["method"] = self.method
        has_bins = self.encoder.background.n_bins > 1
        frame.attrs["background"] = "distributions" if has_bins else "means"
        return frame


def is_quick_to_explain(predictor: Explainable, n_samples: int) -> bool:
    """Whether so many rows can be explained, in a second or two. No clock decides it."""
    try:
        encoder = _checked_encoder(predictor)
    except InputError:
        return False
    cells: float = n_samples * len(encoder.columns)
    if not isinstance(predictor, Predictor):
        return cells <= _QUICK_CELLS["sampled"]
    members = [predictor]
    if isinstance(predictor, MulticlassPredictor):
        members = list(predictor.members.values())
    sizes = (sum(len(f.coef) for f in member.expansions) for member in members)
    cells = max(cells, _OVERHEAD_CELLS) * sum(max(size / _KERNEL_TERMS, 1) for size in sizes)
    if cells <= _QUICK_CELLS["sampled"] or cells > _QUICK_CELLS["exact"]:
        return cells <= _QUICK_CELLS["sampled"]
    row = _background_rows(encoder)[0][:1]
    return _kernel_values(members[0], row, members[0].unclipped(row))[1] == "exact"


def _sampled_values(predictor: Any, terms: dict[str, ExplainedFormula], table: Table) -> np.ndarray:
    """Each term is a player beside the columns, and reaches `unclipped` as its second argument."""
    background, shares = _background_rows(predictor.encoder)
    if not terms:
        return sampled_shapley_values(predictor.unclipped, table, background, shares)

    def with_terms(rows: Table) -> Table:
        values = np.column_stack([term.feature(rows) for term in terms.values()])
        return with_ignored_columns(rows, numeric_table(tuple(terms), values))

    def F(rows: Table) -> np.ndarray:
        return predictor.unclipped(rows, {term.feature: rows[name] for name, term in terms.items()})

    drawn = with_terms(take_cells(background, stratified_draws(shares, np.random.RandomState(1))))
    uniform = np.full((len(drawn), len(drawn.columns)), 1 / len(drawn))
    return sampled_shapley_values(F, with_terms(table), drawn, uniform)


def _without_terms(
    predictor: Predictor, terms: dict[str, ExplainedFormula], table: Table, F: np.ndarray
) -> tuple[Predictor, dict[str, np.ndarray]]:
    """The predictor with every term at its mean, and what each adds to that."""
    added = {}
    for name, term in terms.items():
        scale = predictor.encoder.scale.copy()
        scale[term.position] = np.inf  # the encoded column is then 0
        predictor = replace(predictor, encoder=replace(predictor.encoder, scale=scale))
        before, F = F, predictor.unclipped(table)
        added[name] = before - F
    return predictor, added


def _checked_encoder(predictor: Explainable) -> Encoder:
    if isinstance(predictor, Predictor) and predictor.precomputed_norm is not None:
        raise InputError(
            'An explanation needs the columns, which kernel="precomputed" hides. Fit on the rows '
            "themselves, with a function or a Kernel subclass as kernel."
        )
    encoder = predictor.encoder
    if is_too_wide(encoder.columns, encoder.is_sparse):
        raise InputError(
            "An explanation has a term for every column, so sparse rows may have at most "
            f"{MAX_SPARSE_COLUMNS:,} columns; these have {len(encoder.columns):,}. For a linear "
            "kernel, see coef_."
        )
    return encoder


def _class_values(predictor: MulticlassPredictor, table: Table) -> tuple[np.ndarray, str]:
    """The values of each class's score against the rest, or of its mean score against each class.

    If the scores of the pairs are true log-odds, that mean is log p less its mean over the classes.
    """
    values = np.zeros((len(table), predictor.classes, len(predictor.encoder.columns) + 1))
    methods = set()
    for (first, second), member in predictor.members.items():
        own, method = _kernel_values(member, table, member.unclipped(table))
        methods.add(method)
        if second == REST:
            values[:, first] = own
        else:
            values[:, first] += own / predictor.classes
            values[:, second] -= own / predictor.classes
    return values, "sampled" if "sampled" in methods else "exact"


def _kernel_values(predictor: Predictor, table: Table, F: np.ndarray) -> tuple[np.ndarray, str]:
    """The values of F before any bounds, and the method: exact for each kernel that allows it."""
    encoder, table = predictor.encoder, table.features
    background_rows, shares = _background_rows(encoder)
    encoded_background = dense(encoder(background_rows))
    raw_columns = _raw_columns(encoder)
    parts = [
        replace(f, kernel=kernel, coef=weight * f.coef)
        for f in predictor.expansions
        for weight, kernel in f.kernel._parts()
    ]

    values = np.zeros((len(table), len(encoder.columns) + 1))
    values[:, -1] = predictor.intercept
    method = "exact"
    with single_threaded_blas_for(len(table)):
        for at in batch_slices(len(table), row_batch_size(len(raw_columns), is_sparse=False)):
            rows = dense(encoder(table[at]))
            explainer = ExactExplainer(rows, encoded_background, shares, raw_columns)
            remaining = []
            for part in parts:
                if (exact := explainer.shapley_values(part)) is None:
                    remaining.append(part)
                else:
                    values[at] += exact
            if remaining:
                rest = Predictor(encoder, remaining, 0.0).unclipped
                values[at] += sampled_shapley_values(rest, table[at], background_rows, shares)
                method = "sampled"

    # Large coefficients that nearly cancel leave a visible rounding error. Spread it by size.
    error, sizes = F - values.sum(axis=1), np.abs(values[:, :-1])
    totals = sizes.sum(axis=1)
    scale = 1 + np.abs(values[:, -1]) + totals + sum(np.abs(f.coef).sum() for f in parts)
    if not (is_exact := np.abs(error) <= ROUNDING * scale).all():
        raise InputError(
            f"The terms of row {np.argmin(is_exact)} (counting from 0) do not sum to its score. "
            "The kernel must give the same value for a pair of rows each time, in double precision."
        )
    values[:, :-1] += sizes * (error / np.where(totals > 0, totals, 1))[:, None]
    return values, method


def _background_rows(encoder: Encoder) -> tuple[Table, np.ndarray]:
    """Rows that hold each column's background values, and the probability of each cell."""
    background, numeric = encoder.background, encoder.numeric_columns
    assert background
    by_name = dict(zip(numeric, background.shares, strict=True)) | background.category_shares
    n_rows = max(map(len, by_name.values()))

    # Columns are padded with their most frequent value, so that every row can be encoded.
    shares = np.zeros((n_rows, len(encoder.columns)))
    bins = {}
    for column, name in enumerate(encoder.columns):
        used = np.flatnonzero(by_name[name])
        shares[: len(used), column] = by_name[name][used]
        bins[name] = np.append(used, np.full(n_rows - len(used), np.argmax(by_name[name])))

    numbers = np.empty((n_rows, len(numeric)))
    for position, name in enumerate(numeric):
        numbers[:, position] = background.values[position, bins[name]]
    categoricals = {}
    for name, known in encoder.categories.items():
        codes = np.where(bins[name] < len(known), bins[name], -1)
        categoricals[name] = pd.Categorical.from_codes(codes, pd.Index(known, dtype=object))
    return encoder.imputed(encoder.table_of(numbers, categoricals)), shares


def _raw_columns(encoder: Encoder) -> np.ndarray:
    """For each encoded feature, the position of the raw column that it comes from."""
    position = {name: index for index, name in enumerate(encoder.columns)}
    numeric = [position[name] for name in encoder.numeric_columns]
    one_hot = [position[name] for name, known in encoder.categories.items() for _ in known]
    # A formula is a bare column, or else is constant here and may count as any one raw column's.
    read = [
        each.columns[: 1 if isinstance(each, FormulaFeature) else None]
        for each in encoder.computed_features
    ]
    indicators = [position[names[0]] if len(names) == 1 else SEVERAL_COLUMNS for names in read]
    return np.array(numeric + one_hot + indicators)
