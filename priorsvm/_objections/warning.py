"""Warn of each direction, bound and rule that the training rows clearly contradict."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, ndtr

from priorsvm._expressions.region import Region
from priorsvm._model.training import Training
from priorsvm._objections.trends import trends
from priorsvm._objections.witnesses import Witnesses
from priorsvm._parallel.threads import own_threads
from priorsvm._statement.bounds import Bound
from priorsvm._statement.caps import Cap
from priorsvm._statement.directions import Direction
from priorsvm._statement.quantities import ValueBound
from priorsvm._statement.rules import Assertion, Rule, WholeRule
from priorsvm._statement.statement import Statement
from priorsvm._warnings import warn
from priorsvm.exceptions import KnowledgeWarning

CONTRADICTED = "The data contradicts"  # how each of these warnings starts

_UNLIKELY = 0.01  # the chance of any warning on a true statement, shared among its parts
# Enough rows would expose any error. These are too small to matter.
_HARMLESS_SLOPE = 0.05  # in log-odds, for a standard deviation of a column's rank
_HARMLESS_EXCESS = 0.1  # in log-odds, past a bound


def warn_if_contradicted(statement: Statement, training: Training) -> None:
    """Give a warning for each contradicted part, pointing at the caller of `fit`."""
    directions = list(dict.fromkeys(statement.all(Direction)))
    bounds = list(dict.fromkeys(statement.all(Bound)))
    rules: list[Assertion] = [rule for rule in statement.all(Rule) if rule.weight > 0]
    rules += statement.all(WholeRule)
    parts = len(directions) + len(bounds) + len(rules)
    if not parts:
        return
    oversampling = 0.0
    if statement.prevalence is not None:
        oversampling = logit(training.sample.positive_share) - logit(statement.prevalence)
    hearing = _Hearing(
        statement=statement,
        training=training,
        rows=Witnesses.of(training, training.sample.y > 0),
        label=repr(training.labels.positive_label),
        oversampling=oversampling,
        unlikely=_UNLIKELY / parts,
    )
    with own_threads():
        objections = list(hearing.against_directions(directions))
    objections += [objection for bound in bounds for objection in hearing.against_bound(bound)]
    objections += [objection for rule in rules for objection in hearing.against_rule(rule)]
    for name, evidence in objections:
        warn(
            f"{CONTRADICTED} {name!r}: {evidence}. Check it, and which class is positive. "
            "priorsvm.metrics.check_knowledge measures what it costs.",
            KnowledgeWarning,
        )


def warn_if_targets_contradict(statement: Statement, training: Training) -> None:
    """The same for a regression. A direction is tested on whether y is above its median."""
    directions = list(dict.fromkeys(statement.all(Direction)))
    bounds = list(dict.fromkeys(statement.all(ValueBound)))
    if not (directions or bounds):
        return
    given, sample = training.given, training.sample
    cut = np.quantile(sample.y, 0.5, weights=sample.weight, method="inverted_cdf")
    if cut == sample.y.max():
        cut = sample.y.max(where=sample.y < cut, initial=sample.y.min())
    halves = replace(training, given=replace(given, y=np.where(given.y > cut, 1.0, -1.0)))
    hearing = _Hearing(
        statement=statement,
        training=halves,
        rows=Witnesses.of(halves, sample.y > cut),
        label=f"y > {cut:g}",
        oversampling=0.0,
        unlikely=_UNLIKELY / (len(directions) + len(bounds)),
    )
    with own_threads():
        objections = list(hearing.against_directions(directions))
    objections += [each for bound in bounds for each in hearing.against_limit(bound, given.y)]
    for name, evidence in objections:
        warn(f"{CONTRADICTED} {name!r}: {evidence}. It is kept all the same.", KnowledgeWarning)


_Objection = tuple[str, str]  # a record's name, and the evidence against it


@dataclass(frozen=True, eq=False)
class _Hearing:
    """One-sided tests of a statement's parts on the training rows."""

    statement: Statement
    training: Training
    rows: Witnesses
    label: str  # of the positive class
    oversampling: float  # the log-odds in these rows, less those in the population
    unlikely: float  # the level of each test

    def against_directions(self, directions: list[Direction]) -> Iterator[_Objection]:
        """A Wald test of each column's trend within the direction's region."""
        for region in dict.fromkeys(direction.region for direction in directions):
            here = [
                replace(direction, order=direction.order_in(self.rows.table))
                for direction in directions
                if direction.region == region
            ]
            for trend in trends(here, self.rows.within(region).as_learned):
                direction = trend.direction
                agreement = direction.sign * trend.slope
                if ndtr((agreement + _HARMLESS_SLOPE) / trend.error) < self.unlikely:
                    low, high = trend.values
                    before, after = map(self._percent, trend.log_odds)
                    evidence = (
                        f"with the other columns held fixed, the risk of {self.label} goes from "
                        f"about {before} to {after} as {direction.column} goes from {low} to "
                        f"{high} ({-agreement / trend.error:.1f} standard errors)"
                    )
                    yield direction.name, evidence

    def against_bound(self, bound: Bound) -> Iterator[_Objection]:
        if self._falls_short(bound.region, bound.side, bound.risk):
            yield bound.name, self._tally(bound.region)

    def against_limit(self, bound: ValueBound, targets: np.ndarray) -> Iterator[_Objection]:
        """A sign test: under a true bound, no more than about half of the targets lie beyond it."""
        units, given = self.training.units, self.training.given
        inside = self._inside(bound.region)
        beyond = inside & (bound.side * (targets - bound.risk) < 0)
        opposing = given.weight * beyond * given.confidence
        if units.binomial_test(given.weight * inside, opposing, 0.5) < self.unlikely:
            count, total = units.counts @ beyond, units.counts @ inside
            yield bound.name, f"y is beyond that in {count:,} of its {total:,} rows"

    def against_rule(self, rule: Assertion) -> Iterator[_Objection]:
        """A rule stands if its class is the likelier one there, or the cheaper one to decide on."""
        rows = self.rows.within(rule.region)
        is_capped = any(cap.label == rule.label for cap in self.statement.all(Cap))
        if is_capped or not len(rows):  # a cap can make any risk worth deciding on its class
            return
        thresholds = np.append(self.statement.costs(rows.table).break_even, 0.5)
        if rule.label > 0:
            limit = np.nanmin(thresholds)
            needs = "at least"
        else:
            limit = np.nanmax(thresholds)
            needs = "at most"
        if self._falls_short(rule.region, rule.label, limit):
            yield (
                rule.name,
                f"{self._tally(rule.region)}, where the rule needs {needs} {100 * limit:.3g}%",
            )

    def _falls_short(self, region: Region | None, side: int, risk: float) -> bool:
        """A binomial test of a floor (side 1) or a ceiling (−1)."""
        given = self.training.given
        weight = given.weight * self._inside(region)
        least_share = expit(side * (logit(risk) + self.oversampling) - _HARMLESS_EXCESS)
        opposing = weight * (given.y != side) * given.confidence  # in doubt, for the expert
        chance = self.training.units.binomial_test(weight, opposing, 1 - least_share)
        return chance < self.unlikely

    def _tally(self, region: Region | None) -> str:
        units = self.training.units
        inside = self._inside(region)
        positive = inside & (units.outcome > 0)
        share = (units.total_weight @ positive) / (units.total_weight @ inside)
        return (
            f"{units.counts @ positive:,} of its {units.counts @ inside:,} rows are {self.label}, "
            f"a risk of {self._percent(logit(min(share, 1)))}"
        )

    def _inside(self, region: Region | None) -> np.ndarray:
        """For each of the caller's rows."""
        table = self.rows.table
        inside = np.ones(len(table), bool) if region is None else region.contains(table)
        return self.training.distinct.spread(inside) > 0

    def _percent(self, log_odds: float) -> str:
        """The risk in the population, for these log-odds in the rows."""
        return f"{100 * expit(log_odds - self.oversampling):.3g}%"
