"""Checks that a model agrees with itself: across its methods, its copies, and equivalent fits.

They need no true probabilities, so every family gets them. As in `checks`, each returns a message
if it fails.
"""

import pickle
import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.base import clone, is_classifier

from priorsvm import PriorClassifier, PriorSVC, load, make_scheme, save
from priorsvm.kernels import Boxes
from tests.sweep.checks import INVARIANCE_TOL, ROUNDING, SINGLE_PRECISION, Failure
from tests.sweep.problems import QUERY_ROWS, SweepProblem

# The shares of problems that get each check.
PREDICTED_SHARE = 0.2  # of those with two classes; all others get it
PROBABILITIES_SHARE = 0.15
EXPLAINED_SHARE = 0.07
STORED_SHARE = 0.05
REPEATED_SHARE = 0.04
PREVALENCE_SHARE = 0.05
EXPLAINED_ROWS = 6
MOST_ROWS_FOR_REFITS = 600
MOST_REPEATS = 3
FEW_LEVELS = 10  # a column with no more is plainly discrete


def add_consistency_checks(problem: SweepProblem, random: np.random.Generator) -> None:
    """Add a sample of the checks that apply to the problem's model."""
    model = problem.model
    if not hasattr(model, "predict"):
        return
    X = problem.X[:QUERY_ROWS] if problem.query_points is None else problem.query_points
    near = X[:QUERY_ROWS]  # far from the data, a difference within the solver's tolerance grows
    is_quick = len(problem.y) <= MOST_ROWS_FOR_REFITS
    is_kernel_model = not isinstance(model, PriorClassifier)
    is_binary = is_classifier(model) and len(set(problem.y)) == 2

    if (random.random() < PREDICTED_SHARE or not is_binary) and is_classifier(model):
        problem.add(predictions_follow_scores, X, _counts_votes(problem))
    if random.random() < PROBABILITIES_SHARE and hasattr(model, "predict_proba"):
        problem.add(decisions_follow_predictions, X, _states(model, "Actions"))
        if not _states(model, "RateLimit|Guarantee|points='all'"):  # these move the scores
            problem.add(probabilities_follow_scores, X)
    if random.random() < EXPLAINED_SHARE:
        problem.add(explanation_sums_to_score, X[:: len(X) // EXPLAINED_ROWS + 1])
    if random.random() < STORED_SHARE:
        copiers = [unpickled, saved_and_loaded] if is_kernel_model else [unpickled]
        if _states(model, "Extended"):  # it holds local functions, which no file takes
            copiers = [deepcopy]
        for copier in copiers:
            problem.add(copy_predicts_alike, copier, X)
        if is_quick:
            problem.add(clone_refits_alike, copiers[-1], problem.fit, near)
    if random.random() < REPEATED_SHARE and is_quick and is_kernel_model:
        times = random.integers(1, MOST_REPEATS + 1, len(problem.y))
        if arguments := _arguments_for_repeats(problem):
            problem.add(repeats_equal_weights, problem, times, arguments, near)
    # A guarantee sets rows aside, and so changes the prevalence among the others.
    can_state_prevalence = is_binary and not _states(model, "prevalence|Guarantee")
    if random.random() < PREVALENCE_SHARE and is_quick and can_state_prevalence:
        problem.add(own_prevalence_changes_nothing, problem, near)


def _states(model: Any, pattern: str) -> bool:
    return bool(re.search(pattern, str(model.scheme)))


def _counts_votes(problem: SweepProblem) -> bool:
    """Whether the manual says that several classes are combined by one-vs-one votes."""
    model = problem.model
    is_one_vs_one = isinstance(model, PriorSVC) or getattr(model, "kernels", None) is not None
    return is_one_vs_one and model.loss == "hinge" and not isinstance(problem.y, pd.Categorical)


def _arguments_for_repeats(problem: SweepProblem) -> list[str]:
    """The arguments of `fit` that the manual equates with repeated rows.

    Where evidence is weighed, repeats are copies among measurements, and separate cases in a
    discrete table. Between those two it is a matter of judgement, so nothing is checked.
    """
    model, X = problem.model, pd.DataFrame(problem.X)
    is_untuned = isinstance(model, PriorSVC)
    weighs_groups = (
        is_untuned and isinstance(model.kernel, Boxes) and "groups" in problem.fit_params
    )
    if is_untuned and not (weighs_groups or _states(model, "Guarantee")):
        return ["sample_weight", "counts"]
    X = X.drop(columns=getattr(model, "ignore", None) or [])
    if "counts" not in problem.fit_params and (X.nunique() == len(X)).any():
        return ["sample_weight"]
    n_cells = X.nunique(dropna=False).prod()
    parts = X.groupby(np.asarray(problem.y)) if is_classifier(model) else [(None, X)]
    is_filled = all(2 * len(part.drop_duplicates()) >= n_cells for _, part in parts)
    is_discrete = is_filled and X.nunique().max() <= FEW_LEVELS
    return ["counts"] if is_discrete and "groups" not in problem.fit_params else []


# Among the methods of one model


def predictions_follow_scores(model: Any, X: Any, counts_votes: bool = False) -> Failure:
    """`predict` gives a class with the largest `decision_function`, or with the most votes."""
    scores = model.decision_function(X)
    if scores.ndim == 1:
        scores = np.column_stack([-scores, scores])
    elif counts_votes:  # as in SVC, the rest of a score is below 1/3
        scores = np.rint(scores)
    predicted = pd.Index(model.classes_).get_indexer(model.predict(X))
    n_others = np.sum(~(scores[np.arange(len(scores)), predicted] >= scores.max(axis=1)))
    return f"{n_others} predictions are not of the largest score" if n_others else None


def probabilities_follow_scores(model: Any, X: Any) -> Failure:
    """Under equal costs, the scores are log-odds."""
    scores = model.decision_function(X, costs=make_scheme("original"))
    implied = softmax(scores, axis=1) if scores.ndim == 2 else expit(np.outer(scores, [-1, 1]))
    change = np.abs(implied - model.predict_proba(X)).max()
    return None if change <= ROUNDING else f"a probability is {change:.2g} from that of its score"


def decisions_follow_predictions(model: Any, X: Any, has_actions: bool = False) -> Failure:
    """`decide` lists the probabilities, and without a table of actions the predicted class."""
    decided, proba = model.decide(X, reasons=0), model.predict_proba(X)
    if len(model.classes_) == 2:
        proba, names = proba[:, model.classes_ == model.pos_label_], ["risk"]
    else:
        names = [f"risk_{label}" for label in model.classes_]
    if not np.allclose(decided[names], proba, rtol=0, atol=ROUNDING):
        return "the risks of decide are not those of predict_proba"
    if not has_actions and (decided.action.to_numpy() != model.predict(X)).any():
        return "the actions of decide are not those of predict"
    return None


def explanation_sums_to_score(model: Any, X: Any) -> Failure:
    explained = model.explain(X)
    if hasattr(model, "thresholds_"):
        return _explains_ordered_classes(model, X, explained)
    scores = _scores(model, X)
    if scores.ndim == 1:
        return _sums_to(explained, scores)
    by_class = zip(model.classes_, scores.T, strict=True)
    return next(filter(None, (_sums_to(explained[label], own) for label, own in by_class)), None)


def _explains_ordered_classes(model: Any, X: Any, explained: pd.DataFrame) -> Failure:
    """The sum is F, which gives the probability of the lowest class, or its score."""
    lowest = list(model.classes_).index(model.thresholds_.index[0])
    if not hasattr(model, "predict_proba"):
        return _sums_to(explained, model.thresholds_.iloc[0] - _scores(model, X)[:, lowest])
    implied = expit(model.thresholds_.iloc[0] - explained.sum(axis=1).to_numpy())
    change = np.abs(implied - model.predict_proba(X)[:, lowest]).max()
    return None if change <= SINGLE_PRECISION else f"explain misses a probability by {change:.2g}"


def _sums_to(explained: pd.DataFrame, scores: np.ndarray) -> Failure:
    parts = explained.to_numpy()
    rounding = SINGLE_PRECISION * np.sum(np.abs(parts), axis=1, where=np.isfinite(parts), initial=1)
    n_missed = np.sum(~np.isclose(parts.sum(axis=1), scores, rtol=0, atol=rounding))
    return f"explain misses the score in {n_missed} rows" if n_missed else None


# Between a model and its copies


def saved_and_loaded(model: Any) -> Any:
    with TemporaryDirectory() as folder:
        save(model, Path(folder, "model"))
        return load(Path(folder, "model"))


def unpickled(model: Any) -> Any:
    return pickle.loads(pickle.dumps(model))


def copy_predicts_alike(model: Any, copier: Callable[[Any], Any], X: Any) -> Failure:
    """So does its `best_estimator_`, if it has one."""
    copy = copier(model)
    methods = ["predict", "decision_function", "predict_proba"]
    for each in [copy, *([copy.best_estimator_] if hasattr(model, "best_estimator_") else [])]:
        for method in [name for name in methods if hasattr(model, name)]:
            if not np.array_equal(getattr(model, method)(X), getattr(each, method)(X)):
                return f"{method} of {type(each).__name__} differs in a copy ({copier.__name__})"
    return None


def clone_refits_alike(
    model: Any, copier: Callable[[Any], Any], fit: Callable[[Any], Any], X: Any
) -> Failure:
    """A clone of a copy, or of its `best_estimator_`, refits to the same model."""
    copy = copier(model)
    refitted = fit(clone(getattr(copy, "best_estimator_", copy)))
    # Tuning also meets a rate limit on its held-out rows, which moves the scores alone.
    if hasattr(model, "best_estimator_") and _states(model, "RateLimit"):
        return _differ("a refit", model.predict_proba(X), refitted.predict_proba(X))
    return _differ("a refit", _scores(model, X), _scores(refitted, X))


# Between fits that state the same in two ways


def repeats_equal_weights(
    model: Any, problem: SweepProblem, times: np.ndarray, arguments: list[str], X: Any
) -> Failure:
    """A fit to rows that are each listed so many times equals one with these arguments."""
    params = dict(problem.fit_params)
    if "counts" in arguments:
        times = times * params.pop("counts", 1)
    rows = np.repeat(np.arange(len(times)), times)
    repeated = replace(
        problem,
        X=problem.X.take(rows, axis=0),
        y=problem.y[rows],
        fit_params={name: values[rows] for name, values in params.items()},
    ).fit(clone(model))
    for name in arguments:
        stated = replace(problem, fit_params=params | {name: times * params.get(name, 1)})
        if failure := _fits_differ(f"{name} for repeats", repeated, stated.fit(clone(model)), X):
            return failure
    return None


def own_prevalence_changes_nothing(model: Any, problem: SweepProblem, X: Any) -> Failure:
    """Stating the prevalence that the training rows have is the same as stating none."""
    params = problem.fit_params
    weight = np.ones(len(problem.y)) * params.get("sample_weight", 1) * params.get("counts", 1)
    share = np.average(problem.y == model.pos_label_, weights=weight)
    scheme = model.scheme_ + make_scheme("lin", prevalence=share)
    positive = np.array(model.pos_label_).item()
    stated = problem.fit(clone(model).set_params(scheme=scheme, pos_label=positive))
    return _fits_differ("the rows' own prevalence", model, stated, X)


def _fits_differ(cause: str, first: Any, second: Any, X: Any) -> Failure:
    failure = _differ(cause, _scores(first, X), _scores(second, X))
    if failure or not hasattr(first, "best_score_"):
        return failure
    return _differ(cause, first.best_score_, second.best_score_, "best_score_")


def _differ(cause: str, first: Any, second: Any, what: str = "an output") -> Failure:
    """Equal infinite scores, which an error that costs nothing gives, do not differ."""
    size = np.max(np.abs(first), where=np.isfinite(first), initial=1)
    if np.allclose(first, second, rtol=0, atol=INVARIANCE_TOL * size):
        return None
    return f"{cause} changes {what} by {np.nanmax(np.abs(first - second)) / size:.2g}"


def _scores(model: Any, X: Any) -> np.ndarray:
    return model.decision_function(X) if is_classifier(model) else model.predict(X)
