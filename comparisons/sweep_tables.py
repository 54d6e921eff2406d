"""The sweep's generated tables. Each comes from a population whose true risks are known."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import softmax

KINDS = ["smooth", "discrete", "skewed", "gappy", "rare", "wild", "sorted"]
KINDS += ["survey weights", "class weights", "counts", "copies", "groups"]
WILD = 999_999_999_999.0  # a code for "unknown"
CHANCE_OF_ANOTHER_KIND = 0.08  # for each of the others, so that they also meet in one table
GRADES = np.array(["m", "k", "t", "b", "r", "e"])  # by rising risk, which is not their own order
RISING_SHAPES = {
    "line": lambda z: z,
    "step": lambda z: 2.0 * (z > 0.3) - 1,
    "plateau": lambda z: 1.3 * np.tanh(2 * z),
}
SHAPES = RISING_SHAPES | {"bump": lambda z: 3 * np.exp(-2 * z**2) - 1}


@dataclass(frozen=True)
class Column:
    """A numeric column: a rising function of a standard normal value z, perhaps with gaps."""

    name: str
    levels: int  # 0 if it is continuous
    skew: float
    unit: float
    gap_share: float

    def draw(self, rows: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The values of z, and those that the table shows."""
        if self.levels:
            shown = random.integers(self.levels, size=rows).astype(float)
            z = 3 * shown / (self.levels - 1) - 1.5
        else:
            z = random.normal(size=rows)
            shown = self.unit * (np.exp(self.skew * z) if self.skew else z)
        is_gap = random.random(rows) < self.gap_share
        return np.where(is_gap, np.nan, z), np.where(is_gap, np.nan, shown)


@dataclass(frozen=True)
class Effect:
    """What one column adds to the log-odds of one class."""

    shape: str
    size: float
    of_a_gap: float

    def at(self, z: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(z), self.of_a_gap, self.size * SHAPES[self.shape](z))


@dataclass(frozen=True, eq=False)
class Rows:
    """A drawn table. Classes are numbered, and of two the positive one is 1."""

    X: pd.DataFrame
    outcome: np.ndarray
    risks: np.ndarray  # the true ones, a column for each class
    weight: np.ndarray  # of all the row's cases
    counts: np.ndarray | None = None
    unit: np.ndarray | None = None  # the same for the rows of one person, if there are several

    def take(self, kept: np.ndarray) -> Rows:
        X = self.X.iloc[kept].reset_index(drop=True)
        per_row = self.outcome, self.risks, self.weight, self.counts, self.unit
        return Rows(X, *(None if values is None else values[kept] for values in per_row))

    @property
    def effective_size(self) -> float:
        """Kish's number of equal, independent rows that are worth as much as these."""
        totals = self.weight if self.unit is None else np.bincount(self.unit, self.weight)
        return totals.sum() ** 2 / np.sum(totals**2 / (1 if self.counts is None else self.counts))


class Population:
    """Up to four numeric columns, often a column of text, and the risks that they determine."""

    def __init__(self, random: np.random.Generator, classes: int = 2, noise: bool = False) -> None:
        self.random = random
        self.kind = str(random.choice(KINDS))
        others = {kind for kind in KINDS if random.random() < CHANCE_OF_ANOTHER_KIND}
        self.traits = {self.kind} | others
        if "counts" in self.traits:  # a frequency table has no row twice
            self.traits -= {"copies", "groups"}
        self.is_discrete = self.kind == "discrete" or "counts" in self.traits
        self.columns = [self._column(name) for name in "abcd"[: random.integers(1, 5)]]
        self.names = [column.name for column in self.columns]
        self.grades = GRADES[: random.choice([0, 2, 3, 6], p=[0.4, 0.2, 0.2, 0.2])]
        self.labels = self._labels(classes)

        strength = random.choice([0, 0.5, 1, 2.5], p=[0.05, 0.3, 0.45, 0.2]) * (not noise)
        self.idle = self.names[-1] if len(self.names) > 1 else None  # it has no effect
        self.effects = [
            {name: self._effect(strength * (name != self.idle)) for name in self.names}
            for _ in range(classes - 1)
        ]
        self.grade_steps = strength * random.uniform(0, 0.6, classes - 1)
        self.offsets = np.zeros(classes)
        self._set_shares()

    @property
    def directions(self) -> dict[str, bool]:
        """For the columns in which the positives' risk is monotone, whether it rises."""
        effects = self.effects[0].items()
        return {name: bool(e.size >= 0) for name, e in effects if e.shape in RISING_SHAPES}

    def draw(self, rows: int) -> Rows:
        """Independent rows, each of weight 1."""
        X, scores = self._features(rows)
        risks = softmax(scores + self.offsets, axis=1)
        outcome = (self.random.random((rows, 1)) > risks.cumsum(axis=1)[:, :-1]).sum(axis=1)
        return Rows(X, outcome, risks, np.ones(rows))

    def training_rows(self, scale: float = 1) -> Rows:
        """A table to learn from. However it was sampled and listed, the true risks stay."""
        fewest, most = (150, 400) if "rare" in self.traits else (30, 160)
        size = int(scale * self.random.integers(fewest, most))
        rows = self.draw(size * (1 + ("survey weights" in self.traits)))
        steps = {
            "survey weights": self._surveyed,
            "class weights": self._thinned,
            "wild": self._with_wild_values,
            "counts": self._counted,
            "groups": self._visiting,
            "copies": self._copied,
            "sorted": lambda rows: rows.take(np.argsort(rows.outcome, kind="stable")),
        }
        for trait, step in steps.items():
            if trait in self.traits:
                rows = step(rows)
        return rows

    def per_row(self, rows: Rows) -> dict[str, np.ndarray]:
        """What a user would tell `fit` of these rows. Nobody tells it of copies."""
        given = {}
        if self.traits & {"survey weights", "class weights"}:
            given["sample_weight"] = rows.weight / (1 if rows.counts is None else rows.counts)
        if rows.counts is not None:
            given["counts"] = rows.counts
        if "groups" in self.traits:
            given["groups"] = rows.unit
        return given

    def _surveyed(self, rows: Rows) -> Rows:
        """A row's chance of being sampled depends on its risk, and its weight makes up for that."""
        random = self.random
        is_remote = (rows.risks[:, 0] > np.median(rows.risks[:, 0])) == random.integers(2)
        weight = random.integers(10, 25, len(rows.X)) * np.where(is_remote, 2, 1)
        is_sampled = random.random(len(weight)) < 10 / weight
        unit = random.choice([1, 10 ** random.uniform(-4, 2)])
        return replace(rows, weight=unit * weight.astype(float)).take(is_sampled)

    def _thinned(self, rows: Rows) -> Rows:
        """One in three of the first class is kept, and stands for all three."""
        is_first = rows.outcome == 0
        rows = replace(rows, weight=rows.weight * np.where(is_first, 3, 1))
        return rows.take(~is_first | (self.random.random(len(is_first)) < 1 / 3))

    def _with_wild_values(self, rows: Rows) -> Rows:
        """From one row to a twentieth of them have a code in place of a number."""
        X = rows.X.copy()
        at = self.random.choice(len(X), self.random.integers(len(X) // 20 + 1) or 1, replace=False)
        X.loc[at, "a"] = self.random.choice([-WILD, WILD])
        return replace(rows, X=X)

    def _counted(self, rows: Rows) -> Rows:
        """One row for each combination of values, class and weight."""
        cells = rows.X.assign(outcome=rows.outcome, weight=rows.weight)
        cell = cells.groupby(list(cells), dropna=False).ngroup()
        _, first, counts = np.unique(cell, return_index=True, return_counts=True)
        return replace(rows.take(first), weight=rows.weight[first] * counts, counts=counts)

    def _visiting(self, rows: Rows) -> Rows:
        """Each person comes up to four times, and is measured a little differently."""
        rows = _repeated(rows, self.random.integers(1, 5, len(rows.X)))
        X = rows.X.copy()
        for column in self.columns:
            if not column.levels:
                change = self.random.normal(0, 0.003, len(X)) * (X[column.name].abs() != WILD)
                X[column.name] *= 1 + change
        return replace(rows, X=X)

    def _copied(self, rows: Rows) -> Rows:
        """Among few distinct rows, copies of only some could not be told from further cases."""
        may_be_uneven = "gappy" not in self.traits and not all(c.levels for c in self.columns)
        if may_be_uneven and self.random.random() < 0.5:
            return _repeated(rows, self.random.integers(1, 5, len(rows.X)))
        return _repeated(rows, self.random.integers(2, 4))

    def probes(self, rows: int) -> pd.DataFrame:
        """So many fresh rows, and as many with a third of their numbers up to 1e6 units away."""
        X = self.draw(2 * rows).X
        for column in self.columns:
            distance = self.random.choice([-1, 1], rows) * 10 ** self.random.uniform(-1, 6, rows)
            shift = (self.random.random(rows) < 1 / 3) * column.unit * distance
            X[column.name] += np.append(np.zeros(rows), shift)
        return X

    def _column(self, name: str) -> Column:
        random = self.random
        # Beside another kind, only some of the columns are discrete.
        is_discrete = self.is_discrete or ("discrete" in self.traits and name in "ac")
        return Column(
            name,
            levels=int(random.integers(2, 6)) if is_discrete else 0,
            skew=random.uniform(0.7, 2.5) if "skewed" in self.traits else 0,
            unit=1 if is_discrete else 10 ** random.uniform(-2, 4),
            gap_share=random.choice([0.02, 0.2, 0.5]) if "gappy" in self.traits else 0,
        )

    def _labels(self, classes: int) -> np.ndarray:
        if self.random.random() < 0.5:
            return np.arange(classes)
        return np.array(["well", "ill", "mild", "acute", "other", "chronic"][:classes])

    def _effect(self, strength: float) -> Effect:
        shape = str(self.random.choice(list(SHAPES)))
        size = strength * self.random.choice([-1, 1]) * self.random.uniform(0.5, 1.5)
        return Effect(shape, size, strength * self.random.normal())

    def _features(self, rows: int) -> tuple[pd.DataFrame, np.ndarray]:
        """A table, and each class's score in its rows."""
        table = {}
        scores = np.zeros((rows, len(self.labels)))
        for column in self.columns:
            z, table[column.name] = column.draw(rows, self.random)
            scores[:, 1:] += np.transpose([own[column.name].at(z) for own in self.effects])
        if len(self.grades):
            frequency = 0.6 ** np.arange(len(self.grades))
            grade = self.random.choice(len(self.grades), rows, p=frequency / frequency.sum())
            table["grade"] = self.grades[grade]
            scores[:, 1:] += np.outer(grade, self.grade_steps)
        return pd.DataFrame(table), scores

    def _set_shares(self) -> None:
        """Move the offsets until the classes have about the wanted shares."""
        wanted = self.random.uniform(1, 4, len(self.labels))
        if "rare" in self.traits:
            wanted[-1] = self.random.uniform(0.01, 0.05) * wanted[:-1].sum()
        _, scores = self._features(300)
        for _ in range(10):
            shares = softmax(scores + self.offsets, axis=1).mean(axis=0)
            self.offsets += np.log(wanted / wanted.sum() / shares)


def _repeated(rows: Rows, times: np.ndarray | int) -> Rows:
    positions = np.arange(len(rows.X))
    unit = positions if rows.unit is None else rows.unit
    return replace(rows, unit=unit).take(positions.repeat(times))
