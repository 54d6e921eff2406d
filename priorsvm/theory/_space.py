"""A kernel's space of functions, on the unscaled points of a distribution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorsvm._expressions.region import Region
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel, require_mercer
from priorsvm.kernels._standard import KernelLike, Regional, as_kernel
from priorsvm.schemes._compiled import compile_scheme
from priorsvm.theory._distributions import Distribution

_POINTS_FOR_VARIANCE = 2**12
_POINTS_FOR_MERCER = 2**8


@dataclass(frozen=True, eq=False)
class Space:
    """A kernel with every parameter a number, and the regions that it sees."""

    kernel: Kernel
    regions: list[Region]

    @classmethod
    def of(cls, given: KernelLike, distribution: Distribution) -> Space:
        kernel = as_kernel(given)
        if kernel._needs_learning():
            raise InputError(
                f"The theory concerns a fixed kernel, but {kernel!r} is learned from the rows. "
                "Use one such as Gaussian(gamma=10)."
            )
        scale = _gamma_scale(distribution)
        if isinstance(kernel, Regional):
            regions = compile_scheme(distribution.scheme).regions()
            if not regions:
                raise InputError('The kernel "region" needs a distribution with a region.')
            return cls(kernel._with_regions(scale, distribution.dimension, len(regions)), regions)
        resolved = kernel._resolved(scale, distribution.dimension)
        require_mercer(resolved, distribution._spread(_POINTS_FOR_MERCER))
        return cls(resolved, [])

    def rows(self, X: np.ndarray) -> np.ndarray:
        """The points as the kernel takes them: followed by a 0 or a 1 for each region."""
        return np.column_stack([X, *(region.contains(X) for region in self.regions)])


def _gamma_scale(distribution: Distribution) -> float:
    """What gamma="scale" tends to on large samples: 1/(columns · the variance of all entries)."""
    X = distribution._spread(_POINTS_FOR_VARIANCE)
    density = distribution._density(X)
    mean = np.average(X.mean(axis=1), weights=density)
    return float(1 / np.average(((X - mean) ** 2).sum(axis=1), weights=density))
