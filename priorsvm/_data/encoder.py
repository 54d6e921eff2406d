"""From raw tables to the kernel's coordinates: imputing, scaling and one-hot encoding."""

from __future__ import annotations

import unicodedata
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.checks import listing
from priorsvm._data.table import Matrix, Table, conform, dense, first_marked
from priorsvm._runtime.threads import spans
from priorsvm.exceptions import DataWarning, InputError

MOST_CATEGORIES = 1000


@dataclass(frozen=True, eq=False)
class Summary:
    """Weighted statistics of some rows, leaving out missing values. Summaries of parts add."""

    total: float
    weight: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray
    categories: dict[str, Counter[str]]

    @classmethod
    def of(cls, table: Table, weight: np.ndarray) -> Summary:
        categories = {}
        for name, values in table._texts.items():
            sums = np.bincount(values.codes.astype(int) + 1, weight, len(values.categories) + 1)[1:]
            categories[name] = +Counter(dict(zip(values.categories, sums, strict=True)))
        moments = _sparse_moments if sparse.issparse(table._numbers) else _dense_moments
        return cls(float(weight.sum()), *moments(table._numbers, weight), categories)

    def __add__(self, other: Summary) -> Summary:
        weight = self.weight + other.weight
        share, step = _ratio(other.weight, weight), other.mean - self.mean
        return Summary(
            self.total + other.total,
            weight,
            self.mean + share * step,
            self.scatter + other.scatter + step**2 * share * self.weight,
            {name: counts + other.categories[name] for name, counts in self.categories.items()},
        )


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, 1)


def _dense_moments(X: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    present = np.full(X.shape[1], weight.sum())
    sums = np.einsum("i,ij->j", weight, X)
    if gaps := np.isnan(sums).any():
        present, sums = weight @ ~np.isnan(X), weight @ np.nan_to_num(X)
    mean, scatter = _ratio(sums, present), np.zeros(X.shape[1])
    for at in spans(len(X), 2**15 // (X.shape[1] + 1)):
        deviation = np.nan_to_num(X[at] - mean) if gaps else X[at] - mean
        scatter += weight[at] @ np.square(deviation, out=deviation)
    return present, mean, scatter


def _sparse_moments(X: Any, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    def by_column(values: np.ndarray) -> np.ndarray:
        return np.bincount(X.indices, np.repeat(weight, np.diff(X.indptr)) * values, X.shape[1])

    present = weight.sum() - by_column(np.isnan(X.data))
    mean = _ratio(by_column(np.nan_to_num(X.data)), present)
    zeros = np.maximum(weight.sum() - by_column(np.ones(X.nnz)), 0)
    zeros[zeros < 1e-12 * weight.sum()] = 0
    return present, mean, by_column(np.nan_to_num(X.data - mean[X.indices]) ** 2) + zeros * mean**2


@dataclass(frozen=True, eq=False)
class Encoder:
    """Numeric columns come first, as (x − centre)/scale, then each text column's indicators."""

    columns: tuple[str, ...]
    named: bool
    is_sparse: bool
    impute: bool
    fill: np.ndarray
    categories: dict[str, list[str]]  # the most frequent first
    centre: np.ndarray
    scale: np.ndarray
    gamma: float  # the value of gamma="scale"

    @classmethod
    def of(cls, table: Table, summary: Summary, standardize: bool, impute: bool) -> Encoder:
        """`table` gives only the layout; the statistics are the summary's."""
        categories, shares = {}, []
        for name, counts in summary.categories.items():
            _check_categories(name, counts)
            categories[name] = sorted(counts, key=lambda value: (-round(counts[value], 9), value))
            share = np.array([counts[value] for value in categories[name]]) / summary.total
            share[0] = 1 - share[1:].sum()  # imputed rows join the most frequent category
            shares.append(share)
        if not summary.weight.all():
            name = list(table._positions)[np.argmin(summary.weight)]
            raise InputError(f"Column {name!r} has no values at all. Drop it.")
        mean = np.concatenate([summary.mean, *shares])
        variance = np.concatenate([summary.scatter / summary.total, *(p * (1 - p) for p in shares)])
        variance[variance <= (1e-13 * mean) ** 2] = 0
        centre, scale = np.zeros(len(mean)), np.ones(len(mean))
        if standardize:
            centre = mean
            numeric = slice(len(summary.mean))
            scale[numeric] = np.sqrt(np.where(variance[numeric] > 0, variance[numeric], 1))
        # The variance of all entries together, as in scikit-learn.
        spread = float(np.sum(variance / scale**2) + len(mean) * np.var((mean - centre) / scale))
        is_sparse = sparse.issparse(table._numbers)
        if is_sparse:
            # Only a column that is mostly non-zero can be this far off centre, so none fills in.
            centre = np.where(mean**2 > variance, centre, 0)
        gamma = 1 / spread if spread > 1e-300 else 1.0
        return cls(
            table.columns,
            table._named,
            is_sparse,
            impute,
            summary.mean,
            categories,
            centre,
            scale,
            gamma,
        )

    @property
    def outputs(self) -> list[str]:
        """The name of each encoded column. An indicator is called "column=category"."""
        numeric = [name for name in self.columns if name not in self.categories]
        pairs = self.categories.items()
        return numeric + [f"{name}={value}" for name, values in pairs for value in values]

    def read(self, X: Any, name: str = "X") -> Table:
        """New rows with the training columns, and nothing missing."""
        table = conform(X, self.columns, list(self.categories), self.named, name)
        if not self.impute:
            require_complete(table, name)
        return self.filled(table)

    def read_new(self, X: Any) -> Table:
        """As `read`, with warnings of whatever had to be assumed."""
        has_names = (
            X._named
            if isinstance(X, Table)
            else isinstance(X, pd.DataFrame) and isinstance(next(iter(X), 0), str)
        )
        table = self.read(X)
        if self.named and not has_names:
            warnings.warn(
                "X has no column names, but the training data had. Its columns are taken in the "
                "training order.",
                DataWarning,
                stacklevel=4,
            )
        self.warn_of_unseen(table)
        return table

    def filled(self, table: Table) -> Table:
        if not self.impute:
            return table
        numbers = table._numbers.copy()
        if sparse.issparse(numbers):
            numbers.data = np.where(
                np.isnan(numbers.data), self.fill[numbers.indices], numbers.data
            )
        else:
            numbers = np.where(np.isnan(numbers), self.fill, numbers)
        texts = {}
        for name, values in table._texts.items():
            usual = self.categories[name][0]
            texts[name] = values.set_categories(sorted({*values.categories, usual})).fillna(usual)
        return replace(table, _numbers=numbers, _texts=texts)

    def warn_of_unseen(self, table: Table) -> None:
        for name, known in self.categories.items():
            if unseen := sorted(set(table._texts[name].unique()) - set(known)):
                warnings.warn(
                    f"Column {name!r} has {listing(unseen)}, not seen in training, where it had "
                    f"{listing(known, 6)}. Such rows count as being in none of the categories.",
                    DataWarning,
                    stacklevel=4,
                )

    def __call__(self, table: Table) -> Matrix:
        if self.is_sparse:
            X = sparse.csr_array(table._numbers, copy=True)
            if self.centre.any():
                X = X - sparse.csr_array(np.ones((len(table), 1))) @ sparse.csr_array(
                    self.centre[None]
                )
            X.data /= self.scale[X.indices]
            return X
        X = dense(table._numbers)
        if self.categories:
            X, at = np.pad(X, ((0, 0), (0, len(self.centre) - X.shape[1]))), X.shape[1]
            for name, known in self.categories.items():
                codes = table._texts[name].set_categories(pd.Index(known, dtype=object)).codes
                X[:, at : at + len(known)] = codes[:, None] == np.arange(len(known))
                at += len(known)
        X = X - self.centre
        X /= self.scale
        return X


def missing_columns(table: Table, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name in table.columns and pd.isna(table[name]).any()]


def first_missing(table: Table) -> tuple[str, int] | None:
    found = first_marked(table, np.isnan)
    for column, values in table._texts.items():
        if not found and (values.codes < 0).any():
            found = column, int(np.argmin(values.codes))
    return found


def require_complete(table: Table, name: str = "X") -> None:
    if found := first_missing(table):
        others = [c for c in missing_columns(table, table.columns[:200]) if c != found[0]]
        raise InputError(
            f"{name} has a missing value (NaN) in column {found[0]!r}, row {found[1]} (counting "
            f"from 0){', and others in ' + listing(others) if others else ''}. Fill them in, drop "
            'the rows, or fit with missing="impute".'
        )


def _check_categories(name: str, counts: Counter[str]) -> None:
    if not counts:
        raise InputError(f"Column {name!r} has no values at all. Drop it.")
    if len(counts) > MOST_CATEGORIES:
        raise InputError(
            f"Column {name!r} has {len(counts):,} different texts; the limit is "
            f"{MOST_CATEGORIES:,}. "
            "Drop it if it is an identifier, convert it if it holds numbers, or group its values."
        )


def refuse_stray_words(X: Any, table: Table) -> None:
    """A column of numbers with a stray word in it must not quietly become categories."""
    for name, values in table._texts.items():
        given = X.dtypes.iloc[table.columns.index(name)] if isinstance(X, pd.DataFrame) else None
        if isinstance(given, pd.CategoricalDtype):
            continue
        numeric = (
            pd.to_numeric(pd.Series(values.categories, dtype=object), errors="coerce")
            .notna()
            .to_numpy()
        )
        stray = np.append(~numeric, False)[values.codes]
        mostly_numbers = stray.mean() <= 0.2 or numeric.sum() >= 5 * (~numeric).sum()
        if numeric.any() and stray.any() and mostly_numbers:
            row = int(np.argmax(stray))
            raise InputError(
                f"Column {name!r} holds numbers, but also {values[row]!r} in row {row} (counting "
                "from 0). Correct that value or make it NaN; if the column is meant as categories, "
                'convert it with .astype("category").'
            )


def warn_of_odd_categories(table: Table) -> None:
    for name, values in table._texts.items():
        folded = [
            unicodedata.normalize("NFKC", value).casefold().strip(" .")
            for value in values.categories
        ]
        if len(alike := values.categories[pd.Index(folded).duplicated(keep=False)]):
            warnings.warn(
                f"Column {name!r} has the spellings {listing(alike)}, which count as different "
                "categories. Make them one if they mean the same.",
                DataWarning,
                stacklevel=6,
            )
        if max(len(table) / 2, 20) < len(values.categories) <= MOST_CATEGORIES:
            warnings.warn(
                f"Column {name!r} has {len(values.categories)} different texts in {len(table)} "
                "rows, each of which becomes a category. Drop it if it is an identifier or a date.",
                DataWarning,
                stacklevel=6,
            )
