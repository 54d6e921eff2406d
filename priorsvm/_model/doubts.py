"""Warnings about a statement or a setting that is usable, but probably not what was meant."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from priorsvm._data.checks import listing
from priorsvm._data.labels import Labels
from priorsvm._data.table import Table
from priorsvm._decisions.choice import idle_actions
from priorsvm._decisions.policy import Policy
from priorsvm._language.region import Region
from priorsvm._model.settings import Settings
from priorsvm._statement.caps import Cap
from priorsvm._statement.promises import Promise
from priorsvm._statement.records import KnowledgeSource, MeshSource, Weighting
from priorsvm._statement.sample import Sample
from priorsvm._statement.statement import Statement
from priorsvm.exceptions import DataWarning, KnowledgeWarning

_MOST_COLUMNS_SEARCHED = 200  # for gaps, when a region is a function and names none
_ROWS_THAT_SHOULD_MATCH = 50  # among fewer, a sound rule may well match none
_LIGHT = 0.1  # a weight, or C times a weight, below which the rows hardly count
_LEAST_REACH = 3.0  # F has to be able to span the margins at −1 and 1


def warn(message: str, category: type[Warning] = KnowledgeWarning) -> None:
    """Warn, pointing at the caller of `fit`."""
    warnings.warn(message, category, stacklevel=5)


def warn_of_region(region: Region, rows: Table, matches: int) -> None:
    """Warn if a rule matches no training row, or mentions a value that never occurs."""
    for doubt in region._doubts(rows, matches):
        warn(doubt)


def warn_of_flattened(columns: list[str]) -> None:
    """Warn if opposite directions can only be kept by ignoring their column."""
    for column in columns:
        warn(
            f"{column!r} has opposite directions that the model cannot keep apart, so it has no "
            "effect where they meet. For a U shape, use PriorSVCCV or Boxes, and state each region "
            "by limits on that column, or by columns that have no direction themselves."
        )


def warn_of_confidence(statement: Statement, given: bool) -> None:
    """Warn if confidences are used but not given, or given but not used."""
    if statement.uses_confidence and not given:
        warn(
            "The scheme uses label confidence, but fit got no confidence=, "
            "so every label counts as certain."
        )
    if given and not statement.uses_confidence:
        warn(
            'confidence is ignored by this scheme. Add make_scheme("wu_srihari") to it to use them.'
        )


def warn_of_imputed_rules(statement: Statement, table: Table) -> None:
    """Warn if a rule or a formula reads a column with gaps, and does not guard against them."""
    table = table._features
    for region in statement.regions:
        read = region.columns or table.columns[:_MOST_COLUMNS_SEARCHED]
        if gaps := [name for name in _with_gaps(table, read) if name not in region._guarded]:
            warn(
                f"The region {str(region)!r} is judged on imputed values in the rows where "
                f"{listing(gaps)} is missing: the training mean, or the most frequent text."
            )
    for formula in statement.formulas:
        if gaps := _with_gaps(table, formula.columns):
            warn(
                f"The formula {formula.text!r} takes the training mean in the rows where "
                f"{listing(gaps)} is missing, as in row {np.argmax(table._gaps_in(gaps[0]))} "
                "(counting from 0)."
            )


def _with_gaps(table: Table, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name in table.columns and table._gaps_in(name).any()]


def check_costs(policy: Policy, table: Table) -> None:
    """Work out the costs in the caller's order, so that an error or a warning names their row."""
    warn_of_idle_actions(policy, table)
    if policy.menu is not None:
        return
    policy.scores(table, np.zeros(len(table)))
    is_reversed = policy.costs(table).is_reversed
    if is_reversed.any():
        warn(
            f"In {is_reversed.sum():,} rows, such as row {np.argmax(is_reversed)} (counting from "
            "0), both mistakes cost less than the right decisions, so low risks are flagged "
            "there. Check the signs: a gain is a cost below 0."
        )


def warn_of_idle_actions(policy: Policy, table: Table) -> None:
    """Warn of each action that the costs rule out at every risk."""
    for action in idle_actions(policy.costs(table)):
        name = repr(policy.action_names[action])
        subject = f"Deciding on {name}" if policy.menu is None else f"The action {name}"
        where = " in any of these rows" if policy.statement.formulas else ""
        warn(f"{subject} can never be best{where}, whatever the risk. Check the costs.")


def warn_of_new_costs(fitted: Policy, new: Policy, table: Table) -> None:
    """Give the warnings of `fit` about costs that came later, and say what they cannot change."""
    for region in new.statement.regions:
        if region not in fitted.statement.regions:
            may_match = len(table) < _ROWS_THAT_SHOULD_MATCH or region.contains(table).any()
            for doubt in region._doubts(table, int(may_match)):
                warn(doubt.replace("no training row", "none of these rows"))

    stated = new.statement
    has_enough_rows = not stated.formulas or len(table) >= _ROWS_THAT_SHOULD_MATCH
    if has_enough_rows and (stated.actions or not stated.has_plain_costs):
        warn_of_idle_actions(new, table)
    for pledge in fitted.pledges:
        if pledge not in new.pledges:
            warn(f"The new costs leave out {pledge.promise.name!r}. State it again to keep it.")

    names = {record.name for record in fitted.statement.records}
    for record in new.statement.records:
        if record.shapes_the_fit and record.name not in names:
            warn(f"Only costs can change after the fit, so {record.name} stays as it was fitted.")
    if new.statement.all(Cap) and not new.tolls:
        warn("This model's caps are part of its fit, and may not hold under new costs. Refit it.")


def warn_of_light_weights(mean_weight: float, C: float) -> bool:
    """Warn if the weights look like shares, which C does not make up for. Say whether they do."""
    are_light = max(mean_weight, C * mean_weight) < _LIGHT
    if are_light:
        warn(
            f"sample_weight averages {mean_weight:.2g}. A weight is a number of repeats, so the "
            "rows count for little and the model is probably underfitted. Divide the weights by "
            "their mean.",
            DataWarning,
        )
    return are_light


def warn_of_small_C(C: float, pull: float, rows: int, is_constant: Callable[[], bool]) -> None:
    """Warn if C leaves the rows too weak to move F.

    `pull` is the mean of a row's cost times K(x, x): the most that one row adds to F.
    """
    if 0 < pull < _LIGHT and (pull * rows < _LEAST_REACH or is_constant()):
        warn(
            f"With C={C:g} and these weights, a row moves the scores by about {pull:.2g} at most, "
            "so the model is constant or nearly so. Raise C, or let PriorSVCCV choose it.",
            DataWarning,
        )


def warn_of_weightings(settings: Settings, sample: Sample) -> None:
    """Warn if a scheme's weights keep its costs from a model that decides by sign."""
    if not settings.loss.gives_risks:
        for record in settings.statement.all(Weighting):
            if doubt := record.doubt_without_risks(sample):
                warn(doubt)


def warn_of_guessed_positive(
    statement: Statement, pos_label: object, labels: Labels, sample: Sample
) -> None:
    """Warn if it matters which class is positive, and nobody said."""
    if pos_label is not None or labels.are_conventional:
        return
    if _takes_sides(statement, sample):
        warn(
            f"The costs and rules take {labels.positive_label!r} as the positive class, only "
            f"because it sorts last of {listing(labels.classes)}. Set pos_label to say which you "
            "mean."
        )


def _takes_sides(statement: Statement, sample: Sample) -> bool:
    is_one_sided = MeshSource | KnowledgeSource | Promise
    if any(
        isinstance(record, is_one_sided) and not record.suits_many_classes
        for record in statement.records
    ):
        return True
    if not statement.has_plain_costs:
        return True
    swapped = replace(sample, y=-sample.y, positive_share=1 - sample.positive_share)
    return not np.allclose(statement.weights(sample), statement.weights(swapped))
