"""Reason codes: the contributions that most support each row's decision, in words."""

import numpy as np
from scipy.special import expit

from priorsvm._data.checks import check_count
from priorsvm._data.columns import format_times
from priorsvm._data.encoder import Encoder
from priorsvm._data.table import Table
from priorsvm._decision.reasons import not_given
from priorsvm._expressions.formula import Formula
from priorsvm._inspection.explanation import (
    BOUNDS,
    ROUNDING,
    Explainable,
    ExplainedFormula,
    Explanation,
    is_quick_to_explain,
)

_DEFAULT_COUNT = 3
_NEGLIGIBLE = 0.1  # as a share of the row's largest contribution, in either direction
_PRINT_IN_FULL = 1e4  # from here on, six digits would cut off the cents


def n_reason_codes(reasons: int | str, predictor: Explainable, n_samples: int) -> int:
    """How many the argument `reasons` of `decide` asks for."""
    if reasons != "auto":
        return check_count("reasons", reasons, at_least=0)
    return _DEFAULT_COUNT if is_quick_to_explain(predictor, n_samples) else 0


def reason_codes(
    explanation: Explanation,
    count: int,
    towards: np.ndarray,
    otherwise: np.ndarray | str = "",
    quantity: str = "risk",
    says_direction: bool = False,
) -> dict[str, np.ndarray]:
    """The columns reason_1, reason_2, …, in which unused entries are empty.

    `towards` has the shape of F, and weighs each contribution. A row that none supports has the
    reason `otherwise`. `quantity` is what F stands for.
    """
    table, parts = explanation.table, list(explanation.contributions.values())
    names = list(explanation.contributions)
    if BOUNDS in explanation.rest:  # it can overrule all the columns, which must not get the credit
        parts.append(explanation.rest[BOUNDS])
    support = np.stack(parts, axis=-1) * towards[..., None]
    if support.ndim > 2:
        support = support.sum(axis=1)
    ranked = np.argsort(-support, axis=1, kind="stable")[:, : min(count, len(names))]
    least = np.maximum(_NEGLIGIBLE * np.abs(support).max(axis=1, keepdims=True), ROUNDING)
    is_reason = np.take_along_axis(support, ranked, axis=1) > least

    reasons = np.full(ranked.shape, "", dtype=object)
    for part in np.unique(ranked[is_reason]):
        rows, ranks = np.nonzero(is_reason & (ranked == part))
        if part == len(names):
            reasons[rows, ranks] = f"a stated rule limits the {quantity} in such cases"
        elif term := explanation.terms.get(names[part]):
            reasons[rows, ranks] = _term_reasons(term, explanation.encoder, table[rows])
        else:
            reasons[rows, ranks] = _column_reasons(names[part], explanation, table[rows])
    if says_direction:
        reasons[is_reason & (towards[:, None] > 0)] += f", which raises the {quantity}"
        reasons[is_reason & (towards[:, None] < 0)] += f", which lowers the {quantity}"
    reasons[:, 0] = np.where(is_reason[:, 0], reasons[:, 0], otherwise)
    return {f"reason_{rank}": texts for rank, texts in enumerate(reasons.T, start=1)}


def _column_reasons(name: str, explanation: Explanation, table: Table) -> list[str]:
    # A term has the column's main effect, and what is left may well point the other way.
    beliefs = [term for term in explanation.terms.values() if term.kind != "costs"]
    is_read = any(name in term.feature.columns for term in beliefs)
    remark = ", as a correction to the stated beliefs" * is_read
    values = _format_column(name, explanation.encoder, table)
    return [
        f"{name} is {'not given' if is_missing else value}{remark}"
        for value, is_missing in zip(values, table.is_missing(name), strict=True)
    ]


def _term_reasons(term: ExplainedFormula, encoder: Encoder, table: Table) -> np.ndarray:
    formula, mean = term.feature.formula, encoder.centre[term.position]
    values = formula(table)
    if formula.is_condition or term.kind == "costs":
        remark = " (the costs differ there)" if term.kind == "costs" else ""
        texts = [f"{formula} {'holds' if x else 'does not hold'}{remark}" for x in values]
    elif term.is_log:
        stated = Formula(formula.text.removeprefix("log(").removesuffix(")"))
        usual = f"a typical one is {_format_mean(np.exp(mean))}"
        texts = [f"the score {stated} is {_format_number(x)} ({usual})" for x in stated(table)]
    else:
        usual = f"the average is {_format_mean(mean)}"
        if term.feature.is_probability:  # then the mean is that of its logit
            usual = f"a typical one is {_format_mean(expit(mean))}"
        texts = [f"{term.label} is {_format_number(x)} ({usual})" for x in values]
    return np.array(texts, dtype=object) + not_given(formula.columns, table)


def _format_column(name: str, encoder: Encoder, table: Table) -> list[str]:
    values = table[name]
    if name in encoder.categories:
        return values.tolist()
    if time_type := encoder.time_types.get(name):
        return format_times(values, time_type)

    position = table.numeric_columns.index(name)
    texts = [_format_number(x) for x in values]
    if (encoder.ranges.low[position], encoder.ranges.high[position]) == (0, 1):  # yes or no
        return texts
    return [f"{text} (the average is {_format_mean(encoder.fill[position])})" for text in texts]


def _format_number(value: float) -> str:
    return f"{value:.15g}" if abs(value) >= _PRINT_IN_FULL else f"{value:.6g}"


def _format_mean(mean: float) -> str:
    return f"{mean:.0f}" if abs(mean) >= 100 else f"{mean:.3g}"
