"""A kernel that is given as its matrix.

The fit sees each row as its number, and looks the kernel up. The fitted function is then linear in
what `predict` is given: each new row's kernel values against the training rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from priorsvm._data.conversion import as_table
from priorsvm._data.encoder import Encoder
from priorsvm._data.summary import ColumnRanges, TableSummary
from priorsvm._data.table import Table, numeric_matrix, numeric_table, require_complete
from priorsvm._model.predictor import Predictor
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import PrecomputedKernel, numbered_rows, require_symmetric, row_numbers
from priorsvm.kernels._expansion import Expansion
from priorsvm.kernels._standard import Linear
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._monotone import MonotonicConstraint

_ROW_NUMBER = "the row's number in the precomputed kernel"


@dataclass(frozen=True, eq=False)
class Precomputed:
    """The kernel's matrix on the training rows."""

    kernel: PrecomputedKernel
    encoder: Encoder  # reads new rows of the matrix, and leaves them as they are

    @classmethod
    def of(cls, X: Any, scheme: CompiledScheme, landmarks: Any) -> Precomputed:
        """Check the matrix, and refuse what would need the rows themselves."""
        reads_columns = scheme.regions() or scheme.formulas
        if reads_columns or scheme.defining("meshes") or scheme.all(MonotonicConstraint):
            raise InputError(
                'Regions, rules and directions need the columns, which kernel="precomputed" hides. '
                "Give the rows themselves, with a function or a Kernel subclass as kernel."
            )
        if np.ndim(landmarks):
            raise InputError('With kernel="precomputed", landmarks must be a number of rows.')
        table = as_table(X)
        gram = numeric_matrix(table)
        if table.categories or sparse.issparse(gram):
            raise InputError(
                'With kernel="precomputed", X must be dense numbers, and not sparse or text.'
            )
        require_complete(table)
        if gram.shape[0] != gram.shape[1]:
            raise InputError(
                'With kernel="precomputed", X must be the square matrix of K between the training '
                f"rows, but it has the shape {gram.shape}."
            )
        require_symmetric(gram)
        summary = TableSummary.of(table, np.ones(len(table)), thresholds=())
        encoder = Encoder.of(table, summary, standardize=False, impute=False)
        unknown = np.full(len(gram), np.nan)  # kernel values have no units to warn of
        ranges = ColumnRanges(unknown, unknown, is_sparse=False)
        return cls(PrecomputedKernel(gram), replace(encoder, ranges=ranges))

    @cached_property
    def rows(self) -> Table:
        """What the fit is given in place of X."""
        return numeric_table((_ROW_NUMBER,), numbered_rows(len(self.kernel.gram)))

    def find(self, X: Any) -> Table:
        """The training rows of which X holds the kernel values."""
        numbers = {row.tobytes(): number for number, row in enumerate(self.kernel.gram)}
        wanted = [row.tobytes() for row in self.encoder(self.encoder.read(X))]
        if not all(row in numbers for row in wanted):
            raise InputError(
                'With kernel="precomputed", F takes only rows of the training matrix, since the '
                "kernel between other rows is not known. Add them to it, with a sample_weight of 0."
            )
        return self.rows[np.array([numbers[row] for row in wanted])]

    def predictor(self, on_numbers: Predictor) -> Predictor:
        """The fitted function, taking kernel values in place of row numbers."""
        (f,) = on_numbers.expansions
        picks = sparse.eye_array(len(self.kernel.gram), format="csr")[row_numbers(f.centres)]
        linear = Expansion(Linear(), picks, f.coef)
        return Predictor(self.encoder, [linear], on_numbers.intercept, f.squared_norm())
