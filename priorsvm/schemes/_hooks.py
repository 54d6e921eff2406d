"""Records that stand for the methods of a user's own scheme.

A subclass of `Scheme` may define `costs`, `weights` and so on. Each such hook takes the place of
the records that would otherwise answer that question, and its answers are checked.
"""

from __future__ import annotations

import inspect
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from priorsvm._data.checks import check_number, check_per_row, require_rows
from priorsvm._data.table import Table
from priorsvm._expressions.formula import Formula
from priorsvm._expressions.notation import Line
from priorsvm._expressions.region import Region
from priorsvm._statement.costs import ClassCosts
from priorsvm._statement.demands import Knowledge, Mesh
from priorsvm._statement.records import Claim, KnowledgeSource, MeshSource, Price, Record, Weighting
from priorsvm._statement.sample import Sample
from priorsvm._statement.statement import Statement
from priorsvm._statement.weightings import (
    ConfidenceMargins,
    ConfidenceWeights,
    Prevalence,
    PrintedWeight,
)

if TYPE_CHECKING:
    from priorsvm.schemes._base import Scheme

HOOKS = ("class_costs", "costs", "margins", "weights", "meshes", "knowledge", "regions")


def with_hooks(scheme: Scheme, records: list[Record], hooks: Collection[str]) -> list[Record]:
    """The records of a scheme that defines these hooks, given those that it inherits."""
    inherited = Statement(tuple(records))
    if "class_costs" in hooks:
        name = f"Each of {type(scheme).__name__}.class_costs"
        usual = (check_number(name, cost, above=0) for cost in scheme.class_costs())
        records = _replacing(records, ClassCosts, ClassCosts(*usual))
    if "costs" in hooks:
        records = _replacing(records, Price, OwnCosts(scheme))
    if "margins" in hooks:
        records = _replacing(records, ConfidenceMargins, OwnMargins(scheme))
    if "weights" in hooks:
        implied = Statement(tuple(r for r in records if isinstance(r, Price | Prevalence)))
        own = OwnWeights(scheme, implied)
        records = _replacing(records, (ConfidenceWeights, PrintedWeight), own)
    if "meshes" in hooks:
        records = _replacing(records, MeshSource, OwnMeshes(scheme))
    if "knowledge" in hooks:
        records = _replacing(records, KnowledgeSource, OwnKnowledge(scheme))
    return [*records, Description(scheme, inherited)]


def _replacing(records: list[Record], kinds: type | tuple[type, ...], new: Record) -> list[Record]:
    kept = [record for record in records if not isinstance(record, kinds)]
    remembered = [Overridden(record) for record in records if isinstance(record, kinds)]
    return [*kept, *remembered, new]


@dataclass(frozen=True, eq=False)
class Overridden(Record):
    """An inherited record that a hook answers for. It still describes the scheme to people."""

    record: Record

    shapes_the_fit = False

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def regions(self) -> list[Region]:
        return self.record.regions

    @property
    def formulas(self) -> list[Formula]:
        return self.record.formulas

    def claims(self, table: Table) -> list[Claim]:
        return self.record.claims(table)

    def in_words(self, positive: str, negative: str) -> list[str]:
        return self.record.in_words(positive, negative)

    def require_meaning_for_risks(self) -> None:
        self.record.require_meaning_for_risks()


@dataclass(frozen=True, eq=False)
class Description(Record):
    """What a user's scheme says to people: its docstring, and the regions that it adds."""

    scheme: Scheme
    inherited: Statement

    shapes_the_fit = False

    @property
    def name(self) -> str:
        return type(self.scheme).__name__

    @property
    def regions(self) -> list[Region]:
        return [
            region for region in _regions_of(self.scheme) if region not in self.inherited.regions
        ]

    def claims(self, table: Table) -> list[Claim]:
        return [self._claim(region, table[region.contains(table)]) for region in self.regions]

    def in_words(self, positive: str, negative: str) -> list[str]:
        docstring = inspect.cleandoc(type(self.scheme).__doc__ or "")
        summary = " ".join(docstring.split("\n\n")[0].split())
        return [f"The scheme {self.scheme!r} applies. {summary}".strip()]

    def _claim(self, region: Region, inside: Table) -> Claim:
        """What the costs show of the region, or else just whose region it is."""
        if len(inside):
            price = OwnCosts(self.scheme)
            mistakes = zip(("false alarm", "miss"), price.factors(inside), price.usual, strict=True)
            changed = {name: cost / usual for name, cost, usual in mistakes if any(cost != usual)}
            if changed:
                says = ", ".join(f"{name} × {_span(factor)}" for name, factor in changed.items())
                return Claim(region, says, mistake=list(changed)[-1])
        return Claim(region, self.name)


def _regions_of(scheme: Scheme) -> list[Region]:
    """The hook's answer, in which a rule may stand for its region."""
    return [rule if isinstance(rule, Region) else Region(rule) for rule in scheme.regions()]


def _span(values: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(f"{value:.3g}" for value in (values.min(), values.max())))


@dataclass(frozen=True, eq=False)
class _Hook(Record):
    """A method of a user's scheme. Which of the scheme's parameters it reads cannot be told."""

    scheme: Scheme

    subject = ""
    is_opaque = True

    @property
    def name(self) -> str:
        return f"the {self.subject} of {self.scheme!r}"

    @property
    def family(self) -> str:
        return f"the {self.subject} of {type(self.scheme).__name__}"


class OwnCosts(_Hook, Price):
    """The hook `costs`."""

    subject = "costs"

    @property
    def usual(self) -> tuple[float, float]:
        return self.scheme.class_costs()

    @property
    def priced_regions(self) -> list[Region]:
        return _regions_of(self.scheme)

    def factors(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        name = f"{type(self.scheme).__name__}.costs"
        false_alarm, miss = (check_per_row(name, c, len(table)) for c in self.scheme.costs(table))
        for cost in (false_alarm, miss):
            require_rows(name, cost, cost > 0, "above 0")
        return false_alarm, miss

    def notation(self) -> list[Line]:
        return [(f"the cost of the row's mistake under {self.scheme!r}, in false alarms",)]


@dataclass(frozen=True, eq=False)
class OwnWeights(_Hook, Weighting):
    """The hook `weights`, as a factor on the weights that the scheme's costs imply."""

    implied: Statement

    subject = "weights"

    @property
    def shapes_the_fit(self) -> bool:  # type: ignore[override]
        return not self.implied.all(Price)  # beside costs, weights are taken to stand for them

    def weights(self, sample: Sample) -> np.ndarray:
        implied = self.implied.weights(sample)
        return np.divide(self._stated(sample), implied, np.ones(len(implied)), where=implied > 0)

    def counts(self, sample: Sample) -> np.ndarray:
        """Beside costs, what favours one label is a preference, which must not bend the risks."""
        own = self.weights(sample)
        if not self.implied.all(Price) or self._corrects_the_sampling(sample):
            return own
        other = self.weights(replace(sample, y=-sample.y))
        # A row that only one label leaves out was dropped on purpose.
        return np.where(other > 0, np.sqrt(own * other), own)

    def doubt_without_risks(self, sample: Sample) -> str | None:
        costs = self.implied.costs(sample.X)
        label_blind = np.allclose(self._stated(sample), self._stated(replace(sample, y=-sample.y)))
        if not label_blind or np.allclose(costs.miss, costs.false_alarm):
            return None
        return (
            f"{type(self.scheme).__name__}.weights treats both classes alike, but its costs do "
            "not, and a hinge model follows the weights alone. Leave out the method `weights`, so "
            'that they follow from the costs, or use loss="logistic".'
        )

    def notation(self) -> list[Line]:
        beyond = ", divided by its costs" if self.implied.all(Price) else ""
        return [(f"the weight that {self.scheme!r} gives the row{beyond}",)]

    def _corrects_the_sampling(self, sample: Sample) -> bool:
        rarer = replace(sample, positive_share=sample.positive_share / 2)
        return not np.allclose(self.weights(sample), self.weights(rarer))

    def _stated(self, sample: Sample) -> np.ndarray:
        name = f"{type(self.scheme).__name__}.weights"
        weights = check_per_row(name, self.scheme.weights(sample), len(sample.y))
        require_rows(name, weights, weights >= 0, "0 or more")
        return weights


class OwnMargins(_Hook, Weighting):
    """The hook `margins`."""

    subject = "margins"

    def margins(self, sample: Sample) -> np.ndarray:
        name = f"{type(self.scheme).__name__}.margins"
        return check_per_row(name, self.scheme.margins(sample), len(sample.y))

    def margin_notation(self) -> list[Line]:
        return [(f"the margin that {self.scheme!r} gives the row",)]


class OwnMeshes(_Hook, MeshSource):
    """The hook `meshes`."""

    subject = "meshes"

    def meshes(self, sample: Sample) -> list[Mesh]:
        return list(self.scheme.meshes(sample))


class OwnKnowledge(_Hook, KnowledgeSource):
    """The hook `knowledge`."""

    subject = "convex knowledge"

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        return list(self.scheme.knowledge(sample))
