"""The public view of a fitted function: `expansion_`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorsvm._data.encoder import Encoder
from priorsvm._data.matrices import Matrix, dense, stack_rows
from priorsvm._data.table import TableLike
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._expansion import Expansion, Functionals, gram


@dataclass(frozen=True, eq=False, repr=False)
class KernelExpansion:
    """A fitted function as a sum of kernel terms: f(x) = Σ_j coefficients[j]·K(x, centres[j]).

    K is the kernel, and x is a row as `encode` gives it. With `intercept` added, f is
    `decision_function`, or under the logistic loss the log-odds of `classes_[1]`. Bounds on the
    probability are applied afterwards, and are no part of f. An estimator's `expansion_` is one.

    Attributes
    ----------
    intercept : float
        The intercept b. Each of `parts` has 0.
    """

    _encoder: Encoder
    _parts: list[Expansion]
    _sign: int
    intercept: float

    def __repr__(self) -> str:
        kernels = ", ".join(repr(part.kernel) for part in self._parts)
        return f"<expansion on {len(self.coefficients)} centres, with {kernels}>"

    @property
    def centres(self) -> Matrix:
        """A row for each term, in the kernel's coordinates, as `encode` gives them."""
        centres = stack_rows([part.centres for part in self._parts])
        return centres.copy() if self._encoder.is_sparse else dense(centres).copy()

    @property
    def coefficients(self) -> np.ndarray:
        """A number for each centre."""
        return self._sign * np.concatenate([part.coef for part in self._parts])

    @property
    def along(self) -> np.ndarray:
        """For each centre −1, or its column by which K is differentiated, after `Model.slope`.

        With `Boxes`, a term is one feature of the kernel. This is its number, and its centre is 0.
        """
        return np.concatenate([part.functionals.along for part in self._parts])

    @property
    def kernel(self) -> Kernel:
        """K, with every parameter a number. A sum of several expansions has `parts` instead."""
        if len(self._parts) > 1:
            raise AttributeError(
                "This model sums several expansions, such as a prior mean. Each of `parts` has one."
            )
        return self._parts[0].kernel

    @property
    def parts(self) -> list[KernelExpansion]:
        """An expansion for each kernel. They add up to this one."""
        return [KernelExpansion(self._encoder, [part], self._sign, 0.0) for part in self._parts]

    @property
    def columns(self) -> list[str]:
        """The names of the encoded columns: numeric ones, "column=category", then indicators."""
        return self._encoder.feature_names_out

    def encode(self, X: TableLike) -> Matrix:
        """Impute, scale and one-hot encode rows, as the training rows were.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units.

        Returns
        -------
        {ndarray, sparse array} of shape (n_samples, n_columns)
            The rows in the kernel's coordinates, which `columns` names.
        """
        return self._encoder(self._encoder.read(X))

    def sections(self, X: TableLike) -> np.ndarray:
        """Compute the kernel between rows and the centres.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units.

        Returns
        -------
        ndarray of shape (n_samples, n_centres)
            The matrix for which f is `sections(X) @ coefficients`.
        """
        rows = Functionals.at(self.encode(X))
        return np.hstack([gram(part.kernel, rows, part.functionals) for part in self._parts])
