"""The frame that `explain` returns, and the reason codes that put it into words."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from priorsvm._data.columns import DURATION, as_times
from priorsvm._data.encoder import Encoder
from priorsvm._data.matrices import dense
from priorsvm._data.summary import MAX_SPARSE_COLUMNS, Background, is_too_wide
from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy
from priorsvm._expressions.formula import FormulaFeature
from priorsvm._inspection.shapley import SEVERAL_COLUMNS, ExactExplainer, sampled_shapley_values
from priorsvm._inspection.terms import Term, unused_name
from priorsvm._model.predictor import MulticlassPredictor, Predictor
from priorsvm._parallel import batch_slices, single_threaded_blas_for
from priorsvm.exceptions import InputError
from priorsvm.kernels._expansion import row_batch_size

_BOUNDS = "(bounds)"
_ROUNDING = 1e-9
_PRINT_IN_FULL = 1e4  # from here on, six digits would cut off the cents


def explain_scores(
    predictor: Predictor, policy: Policy | None, terms: dict[str, Term], table: Table, sign: int
) -> pd.DataFrame:
    """Each row's score times `sign`, as a base value, the columns, the terms and the rest."""
    background = _check_explainable(predictor)
    unclamped = predictor.unclamped(table)
    predictor_of_columns, of_terms = _without_terms(predictor, terms, table, unclamped)
    values, method = _shapley_values(predictor_of_columns, table.features, background)
    of_columns, base = values[:, :-1], values[:, -1]

    # Large coefficients that nearly cancel leave a visible rounding error. Spread it by size.
    error = unclamped - sum(of_terms.values()) - values.sum(axis=1)
    totals = np.abs(of_columns).sum(axis=1)
    scale = 1 + np.abs(base) + totals + sum(np.abs(f.coef).sum() for f in predictor.expansions)
    if not (is_exact := np.abs(error) <= _ROUNDING * scale).all():
        raise InputError(
            f"The terms of row {np.argmin(is_exact)} (counting from 0) do not sum to its score. "
            "The kernel must give the same value for a pair of rows each time, in double precision."
        )
    of_columns += np.abs(of_columns) * (error / np.where(totals > 0, totals, 1))[:, None]

    extras = {}
    F = predictor.clamp(table, unclamped)
    if predictor.clamp.implied_regions:
        extras[_BOUNDS] = F - unclamped
    if policy is not None and policy.has_constant_shift:
        base += policy.scores(table, np.zeros(len(table)))
    elif policy is not None:
        extras["(costs)"] = policy.scores(table, F) - F

    taken = {*predictor.encoder.given, *terms}
    names = [unused_name("base", taken), *predictor.encoder.columns, *terms]
    names += [unused_name(name, taken) for name in extras]
    values = np.column_stack([base, of_columns, *of_terms.values(), *extras.values()])
    frame = pd.DataFrame(sign * values + 0.0, columns=names)  # no negative zeros
    frame.attrs["method"] = method
    frame.attrs["background"] = "means" if background.n_bins == 1 else "distributions"
    return frame


def _without_terms(
    predictor: Predictor, terms: dict[str, Term], table: Table, F: np.ndarray
) -> tuple[Predictor, dict[str, np.ndarray]]:
    """The predictor with every term at its mean, and what each adds to that."""
    added = {}
    for name, term in terms.items():
        scale = predictor.encoder.scale.copy()
        scale[term.position] = np.inf  # the encoded column is then 0
        predictor = replace(predictor, encoder=replace(predictor.encoder, scale=scale))
        before, F = F, predictor.unclamped(table)
        added[name] = before - F
    return predictor, added


def _check_explainable(predictor: Predictor) -> Background:
    if isinstance(predictor, MulticlassPredictor):
        raise InputError(
            "An explanation splits one score, and so needs two classes. Fit the class that you "
            "want explained against the rest."
        )
    if predictor.precomputed_norm is not None:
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
    assert encoder.background
    return encoder.background


def _shapley_values(
    predictor: Predictor, table: Table, background: Background
) -> tuple[np.ndarray, str]:
    """The values of F before any bounds, and the method: exact for each kernel that allows it."""
    encoder = predictor.encoder
    background_rows, shares = _background_rows(encoder, background)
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
                rest = Predictor(encoder, remaining, 0.0).unclamped
                values[at] += sampled_shapley_values(rest, table[at], background_rows, shares)
                method = "sampled"
    return values, method


def _background_rows(encoder: Encoder, background: Background) -> tuple[Table, np.ndarray]:
    """Rows that hold each column's background values, and the probability of each cell."""
    numeric = encoder.numeric_columns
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
        for each in encoder.indicators
    ]
    indicators = [position[names[0]] if len(names) == 1 else SEVERAL_COLUMNS for names in read]
    return np.array(numeric + one_hot + indicators)


def reason_codes(
    explained: pd.DataFrame,
    encoder: Encoder,
    terms: dict[str, Term],
    table: Table,
    towards: np.ndarray,
    count: int,
) -> dict[str, list[str]]:
    """The columns reason_1, reason_2, …: what most supports each row's prediction.

    `towards` is +1 where a higher score supports it, and else −1. Unused entries are empty.
    """
    # A bound can overrule all the columns, so its effect must not be credited to them.
    bounds = unused_name(_BOUNDS, {*encoder.given, *terms})
    names = [name for name in (*encoder.columns, *terms, bounds) if name in explained]
    count = min(count, len(encoder.columns) + len(terms))
    support = explained[names].to_numpy() * towards[:, None]
    ranked = np.argsort(-support, axis=1, kind="stable")[:, :count]
    is_reason = np.take_along_axis(support, ranked, axis=1) > _ROUNDING

    reasons = np.full((len(table), count), "", dtype=object)
    for column, name in enumerate(names):
        rows, ranks = np.nonzero(is_reason & (ranked == column))
        if name == bounds:
            reasons[rows, ranks] = "a stated rule limits the risk in such cases"
        elif len(rows) and name in terms:
            reasons[rows, ranks] = _term_reasons(terms[name], encoder, table[rows])
        elif len(rows):
            chosen = table[rows]
            cells = zip(_format_column(name, encoder, chosen), chosen.is_missing(name), strict=True)
            # A term has the column's main effect, and what is left may well point the other way.
            is_read = any(name in t.feature.columns for t in terms.values() if t.kind != "costs")
            remark = ", as a correction to the stated beliefs" * is_read
            reasons[rows, ranks] = [
                f"{name} is {'not given' if is_missing else value}{remark}"
                for value, is_missing in cells
            ]
    return {f"reason_{rank + 1}": reasons[:, rank].tolist() for rank in range(count)}


def _term_reasons(term: Term, encoder: Encoder, table: Table) -> list[str]:
    formula, mean = term.feature.formula, encoder.centre[term.position]
    values = formula(table)
    if formula.is_condition or term.kind == "costs":
        remark = " (the costs differ there)" if term.kind == "costs" else ""
        texts = [f"{formula} {'holds' if x else 'does not hold'}{remark}" for x in values]
    else:
        usual = f"the average is {_format_mean(mean)}"
        if term.feature.is_probability:  # then the mean is that of its logit
            usual = f"a typical one is {_format_mean(expit(mean))}"
        texts = [f"{term.label} is {_format_number(x)} ({usual})" for x in values]

    columns = np.array(formula.columns, object)
    is_missing = np.column_stack([table.is_missing(name) for name in columns])
    return [
        f"{text}, with {' and '.join(columns[row])} not given" if row.any() else text
        for text, row in zip(texts, is_missing, strict=True)
    ]


def _format_column(name: str, encoder: Encoder, table: Table) -> list[str]:
    values = table[name]
    if name in encoder.categories:
        return values.tolist()
    if (time_type := encoder.time_types.get(name)) == DURATION:
        return [f"{days:g} days" for days in values]
    if time_type:
        datetimes = as_times(values, time_type).strftime("%Y-%m-%d %H:%M")
        return [text.removesuffix(" 00:00") for text in datetimes]

    position = table.numeric_columns.index(name)
    texts = [_format_number(x) for x in values]
    if (encoder.ranges.low[position], encoder.ranges.high[position]) == (0, 1):  # yes or no
        return texts
    return [f"{text} (the average is {_format_mean(encoder.fill[position])})" for text in texts]


def _format_number(value: float) -> str:
    return f"{value:.15g}" if abs(value) >= _PRINT_IN_FULL else f"{value:.6g}"


def _format_mean(mean: float) -> str:
    return f"{mean:.0f}" if abs(mean) >= 100 else f"{mean:.3g}"
