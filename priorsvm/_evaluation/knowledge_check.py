"""What each direction, bound and rule gains or loses on held-out rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import delayed
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import BaseEstimator

from priorsvm._estimators.classifier import Classifier
from priorsvm._evaluation import entrants, nested
from priorsvm._runtime.jobs import run_jobs
from priorsvm._statement.bounds import Bound, BoundPull
from priorsvm._statement.directions import Direction
from priorsvm._statement.records import Record
from priorsvm._statement.rules import Rule
from priorsvm._statement.statement import Statement
from priorsvm._tuning.splits import Split
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_statement
from priorsvm.schemes._stated import Stated

_WHOLE = "the model"
_TOGETHER = "all together"
_UPPER_TAIL = 0.975  # of a two-sided 95% interval
_DECIMALS = 15  # so that gains which cancel show as 0
_NEGLIGIBLE = 1e-4  # of the model's own loss; solvers differ by as much, and steadily


def check_knowledge(
    model: Scheme | BaseEstimator,
    X: Any,
    y: ArrayLike,
    *,
    pos_label: object = None,
    sample_weight: ArrayLike | None = None,
    confidence: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    cv: Any = 5,
    repeats: int = 2,
    missing: str = "error",
    random_state: int = 0,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> pd.DataFrame:
    """What each direction, bound and rule gains on held-out rows.

    In each fold the model is fitted with everything, without each one in turn, and without all of
    them. Costs, caps and whatever else the scheme says stay in every fit.

    Parameters
    ----------
    model : Scheme, PriorSVC or PriorSVCCV
        A scheme stands for `PriorSVCCV(scheme)`. The other parameters are those of `compare`.

    Returns
    -------
    DataFrame
        A row for each direction, bound and rule, and a last one for "all together".
        `log_loss_gain` and `cost_gain` are the loss per row without it, less that with it, so
        above 0 is good. `log_loss_se` and `cost_se` are their standard errors. The log loss is NaN
        for a model without risks. The `verdict` is "helps" or "hurts" if the 95% interval of the
        gain excludes 0, and otherwise "within noise". It goes by the log loss if there is one.

    Examples
    --------
    >>> from priorsvm import PriorSVC, make_scheme
    >>> X, y = [[x] for x in range(40)], [0] * 20 + [1] * 20
    >>> falling = make_scheme("monotone", column="x0", increasing=False)
    >>> check_knowledge(PriorSVC(falling, kernel="linear", loss="logistic"), X, y).verdict.iloc[0]
    'hurts'
    """
    if not isinstance(model, str | Scheme | Classifier):
        raise InputError(f"model must be a scheme, a PriorSVC or a PriorSVCCV; got {model!r}.")
    named: dict[str, entrants.Entrant] = {_WHOLE: model}
    statement = as_statement(entrants.judging_scheme(named, None))
    reduced = _without_each(statement)
    estimators, data = nested._read_entries(
        named, statement, X, y, pos_label, sample_weight, confidence, groups, missing
    )
    for name, rest in reduced.items():
        estimator = entrants.as_estimator(name, estimators[_WHOLE], data.labels, missing)
        estimators[name] = estimator.set_params(scheme=Stated(rest))

    data, splits = nested._outer_splits(cv, X, data, repeats, random_state)
    jobs = [delayed(_losses)(estimators, statement, data, split) for split in splits]
    by_fold = list(run_jobs(jobs, n_jobs, "Folds" if verbose else None))

    overlap = float(np.mean([len(test) / len(train) for train, test in splits]))
    log_loss = _gains(pd.DataFrame([fold.log_loss for fold in by_fold]), overlap)
    cost = _gains(pd.DataFrame([fold.cost for fold in by_fold]), overlap)
    decisive = cost if log_loss.gain.isna().all() else log_loss
    table = pd.DataFrame(
        {
            "log_loss_gain": log_loss.gain,
            "log_loss_se": log_loss.error,
            "cost_gain": cost.gain,
            "cost_se": cost.error,
            "verdict": decisive.verdict,
        }
    )
    if _TOGETHER not in reduced:
        table.loc[_TOGETHER] = table.iloc[0]
    return table.rename_axis("knowledge")


def _without_each(statement: Statement) -> dict[str, Statement]:
    """The statement without each piece of knowledge, and if there are several, without all."""
    stated = [r for r in statement.records if isinstance(r, Direction | Bound | Rule)]
    pieces: list[Record] = list(dict.fromkeys(stated))
    if not pieces:
        raise InputError(
            "The scheme states no direction, bound or rule, so there is nothing to check. "
            'They come from "monotone", "risk" and "mangasarian_wild".'
        )
    reduced = {}
    for place, piece in enumerate(pieces, start=1):
        name = f"{piece.name} ({place})" if piece.name in reduced else piece.name
        reduced[name] = _without(statement, [piece])
    if len(pieces) > 1:
        reduced[_TOGETHER] = _without(statement, pieces)
    return reduced


def _without(statement: Statement, pieces: list[Record]) -> Statement:
    pulls = [BoundPull(piece) for piece in pieces if isinstance(piece, Bound)]
    dropped = [*pieces, *pulls]
    return replace(statement, records=tuple(r for r in statement.records if r not in dropped))


def _losses(
    estimators: dict[str, BaseEstimator], costs: Statement, data: nested._Data, split: Split
) -> pd.DataFrame:
    """Each model's `log_loss` and `cost` for a test row of one fold."""
    _, answers = nested._ask_models(estimators, data, split)
    _, test = split
    positive = data.positive[test]
    signs = np.where(positive, 1.0, -1.0)
    share = costs.population_shares(data.positive, data.weight)[test]
    if not share.any():
        raise InputError("sample_weight is zero in every test row of a fold. Drop those rows.")
    prices = costs.costs(data.judged[test])
    losses = pd.DataFrame(np.nan, index=list(estimators), columns=["log_loss", "cost"])
    for name, flagged in answers.flagged.items():
        losses.loc[name, "cost"] = np.average(prices.paid(positive, flagged), weights=share)
    for name, log_odds in answers.log_odds.items():
        losses.loc[name, "log_loss"] = np.average(np.logaddexp(0, -signs * log_odds), weights=share)
    return losses


def _gains(losses: pd.DataFrame, overlap: float) -> pd.DataFrame:
    """Paired differences from the whole model, with errors corrected as in `Comparison`.

    `losses` has a row for each fold, and `overlap` is the test rows for each training row.
    """
    folds = len(losses)
    gains = losses.drop(columns=_WHOLE).sub(losses[_WHOLE], axis=0)
    gain = gains.mean().round(_DECIMALS)
    error = np.sqrt(gains.var() * (1 / folds + overlap))
    interval = stats.t.ppf(_UPPER_TAIL, folds - 1) * error
    noise = np.maximum(interval, _NEGLIGIBLE * losses[_WHOLE].mean())
    verdict = np.select([gain > noise, gain < -noise], ["helps", "hurts"], "within noise")
    return pd.DataFrame({"gain": gain, "error": error, "verdict": verdict})
