"""Each belief's fitted size, as an odds ratio or a calibration slope, and the data's verdict."""

from __future__ import annotations

import math

import numpy as np

from priorsvm._data.table import Table
from priorsvm._evaluation.report.formatting import number
from priorsvm._evaluation.report.performance import BinaryPredictions, ConfidenceInterval, Context
from priorsvm._evaluation.results import CVResults, ablation_names
from priorsvm.schemes._beliefs import (
    CANNOT_TELL,
    GOES_AGAINST,
    SUPPORTS,
    Belief,
    FormulaBelief,
    ScoreBelief,
)
from priorsvm.schemes._knowledge import KnowledgeRecord
from priorsvm.schemes._monotone import MonotonicBelief

_VERDICTS = {
    SUPPORTS: "The data supports it.",
    GOES_AGAINST: "The data goes against it.",
    CANNOT_TELL: "The data cannot tell.",
}
_NOT_FITTED = "The reported model was not given this belief, so the size is the data's own."
_SPREAD_QUANTILES = (0.05, 0.95)
_MIN_UNITS = 2  # that a term's spread holds
_MAX_ODDS_RATIO = 1000  # that is written out, as is its inverse


def check_beliefs(
    data: BinaryPredictions, results: CVResults, gains: dict[str, Context]
) -> list[Context]:
    """A check of each belief, whether stated in the costs or in the model."""
    fitted = ablation_names(results.reported_scheme)
    return [
        {
            "text": " ".join(belief.describe(*data.class_names)),
            "holds": _VERDICTS[str(record["verdict"])],
            "finding": "" if belief in fitted else _NOT_FITTED,
            "size": _describe_size(belief, record, data.cv.dataset.imputed),
            "is_contradicted": record["verdict"] == GOES_AGAINST,
            "is_belief": True,
            "gain": gains.get(fitted.get(belief, "")),
        }
        for belief, record in results.beliefs.items()
    ]


def _describe_size(belief: Belief, record: KnowledgeRecord, table: Table) -> str:
    figures = np.array([record["size"], record["low"], record["high"]], float)
    if not np.isfinite(figures).all():
        return "It could not be estimated from this table."
    size = ConfidenceInterval(*figures)
    if isinstance(belief, ScoreBelief) and belief.size is not None:
        return _describe_calibration(size)

    unit, per_unit = _unit(belief, table)
    value, low, high = (_odds_ratio(figure * unit) for figure in size)
    text = f"The odds ratio is {value} (likely {low} to {high}) {per_unit}."
    if belief.size is None:
        return text
    where = "within" if size.low <= belief.size <= size.high else "outside"
    return f"{text} You stated {_odds_ratio(belief.size * unit)}, which is {where} that range."


def _describe_calibration(slope: ConfidenceInterval) -> str:
    value, low, high = map(number, slope)
    text = f"The calibration slope is {value} (likely {low} to {high}), where 1 is ideal."
    if slope.high < 0:
        return f"{text} The score ranks these rows the wrong way round."
    if slope.high < 1:
        return f"{text} The score overstates the differences between these rows."
    if slope.low > 1:
        return f"{text} The score understates the differences between these rows."
    return text


def _unit(belief: Belief, table: Table) -> tuple[float, str]:
    """The rise in the term for which an odds ratio is given, as a number and in words."""
    if isinstance(belief, MonotonicBelief):
        name = belief.column
        if name in table.categories:
            return 1.0, f"for each step up in {name}"
        values, suffix = table[name], " day(s)" if name in table.schema.time_types else ""
    else:
        assert isinstance(belief, FormulaBelief)
        if belief.formula.is_condition:
            beyond = ", beyond its columns' own effects" * (len(belief.formula.columns) > 1)
            return 1.0, f"where this holds, against where it does not{beyond}"
        name = "the score" if isinstance(belief, ScoreBelief) else belief.formula.text
        values, suffix = belief.formula(table), ""
    unit = _round_unit(values)
    written = np.format_float_positional(unit, trim="-") if unit < 1 else f"{unit:,.0f}"
    return unit, f"for a rise of {written}{suffix} in {name}"


def _round_unit(values: np.ndarray) -> float:
    """A power of ten by which the values commonly differ. For whole numbers it is at least 1."""
    spread = np.ptp(np.quantile(values, _SPREAD_QUANTILES)) or np.ptp(values)
    unit = float(f"1e{math.floor(math.log10(spread / _MIN_UNITS))}")
    is_whole = np.mean(values == np.round(values)) > 0.5  # an imputed mean is not
    return max(unit, 1.0) if is_whole else unit


def _odds_ratio(log_odds: float) -> str:
    if log_odds > math.log(_MAX_ODDS_RATIO):
        return f"over {number(_MAX_ODDS_RATIO)}"
    if log_odds < -math.log(_MAX_ODDS_RATIO):
        return f"under {number(1 / _MAX_ODDS_RATIO)}"
    return number(math.exp(log_odds))
