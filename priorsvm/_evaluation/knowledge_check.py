"""What each direction, bound and rule gains or loses on held-out rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from joblib import delayed
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from priorsvm._data.ignored import Ignore
from priorsvm._estimators.decider import BasePolicyClassifier
from priorsvm._evaluation import entrants
from priorsvm._evaluation.answers import Answer, Round
from priorsvm._evaluation.entries import read_entries
from priorsvm._evaluation.holding import Rounds, make_rounds
from priorsvm._evaluation.noise import Losses
from priorsvm._parallel import run_jobs
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._bounds import Bound
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._invariance import Invariance
from priorsvm.schemes._monotone import MonotonicConstraint
from priorsvm.schemes._registry import as_compiled
from priorsvm.schemes._rules import Rule

_WHOLE = "the model"
_TOGETHER = "all together"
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
    holdout: float | None = None,
    time: str | ArrayLike | None = None,
    ignore: Ignore = None,
    missing: str = "error",
    random_state: int = 0,
    n_jobs: int | None = None,
    verbose: bool = False,
    counts: ArrayLike | None = None,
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
    if not isinstance(model, str | Scheme | BasePolicyClassifier):
        raise InputError(f"model must be a scheme, a PriorSVC or a PriorSVCCV; got {model!r}.")
    named: dict[str, entrants.Entrant] = {_WHOLE: model}
    scheme = as_compiled(entrants.judging_scheme(named, None))
    require_knowledge(scheme)
    models, entries = read_entries(
        named,
        scheme,
        X,
        y,
        pos_label=pos_label,
        sample_weight=sample_weight,
        confidence=confidence,
        groups=groups,
        counts=counts,
        missing=missing,
        ignore=ignore,
        time=time,
    )
    rounds = make_rounds(entries, X, cv, repeats, random_state, holdout, time)
    return gains_of(models[_WHOLE], rounds, None, n_jobs, verbose)


def knowledge_in(scheme: CompiledScheme) -> list[Scheme]:
    """The directions, bounds and rules, each once."""
    stated = [
        r for r in scheme.terms if isinstance(r, MonotonicConstraint | Bound | Rule | Invariance)
    ]
    return list(dict.fromkeys(stated))


def require_knowledge(scheme: CompiledScheme) -> None:
    if not knowledge_in(scheme):
        raise InputError(
            "The scheme states no direction, bound or rule, so there is nothing to check. "
            'They come from "monotone", "risk", "mangasarian_wild" and "invariance".'
        )


def gains_of(
    model: BasePolicyClassifier,
    rounds: Rounds,
    capacity: float | None,
    n_jobs: int | None,
    verbose: bool,
) -> pd.DataFrame:
    """The table of `check_knowledge`, on these rounds."""
    reduced = _without_each(as_compiled(model.scheme))
    models = {name: clone(model).set_params(scheme=rest) for name, rest in reduced.items()}
    models = {_WHOLE: model, **models}
    entries = rounds.entries
    jobs = [delayed(Round(entries, s, capacity).answers)(models, False) for s in rounds.splits]
    by_round = list(run_jobs(jobs, n_jobs, "Knowledge" if verbose else None))
    answers = {name: Answer.joined([each[name] for each in by_round]) for name in models}

    table = entries.judged[rounds.rows]
    outcome = entries.outcome[rounds.rows]
    paid = {name: entries.judge.paid(table, outcome, a.actions) for name, a in answers.items()}
    surprise = {name: _log_loss(answer, outcome) for name, answer in answers.items()}
    cost = _gains(Losses.of(paid, rounds))
    log_loss = _gains(Losses.of(surprise, rounds))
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


def _without_each(scheme: CompiledScheme) -> dict[str, CompiledScheme]:
    """The statement without each piece of knowledge, and if there are several, without all."""
    pieces = knowledge_in(scheme)
    reduced = {}
    for place, piece in enumerate(pieces, start=1):
        name = f"{piece.get_name()} ({place})" if piece.get_name() in reduced else piece.get_name()
        reduced[name] = _without(scheme, [piece])
    if len(pieces) > 1:
        reduced[_TOGETHER] = _without(scheme, pieces)
    return reduced


def _without(scheme: CompiledScheme, pieces: list[Scheme]) -> CompiledScheme:
    return scheme.only(lambda term: term not in pieces)


def _log_loss(answer: Answer, outcome: np.ndarray) -> np.ndarray:
    if answer.F is None:
        return np.full(len(outcome), np.nan)
    return np.logaddexp(0, -(2 * outcome - 1) * answer.F)


def _gains(losses: Losses) -> pd.DataFrame:
    """Paired differences from the whole model."""
    gains = losses.less(_WHOLE)
    gain = gains.mean.round(_DECIMALS)
    noise = np.maximum(gains.quantile * gains.error, _NEGLIGIBLE * abs(losses.mean[_WHOLE]))
    verdict = np.select([gain > noise, gain < -noise], ["helps", "hurts"], "within noise")
    return pd.DataFrame({"gain": gain, "error": gains.error, "verdict": verdict}).drop(_WHOLE)
