"""Monotonic constraints that hold everywhere, by the signs of the coefficients of f."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorsvm._data.encoder import Encoder
from priorsvm._data.matrices import Matrix
from priorsvm._problem.constraints import LinearConstraint
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._expansion import Expansion
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._standard import Linear
from priorsvm.schemes._knowledge import Knowledge
from priorsvm.schemes._monotone.constraint import MonotonicConstraint, MonotonicKnowledge


def holds_everywhere(knowledge: Knowledge, kernels: list[Kernel]) -> bool:
    """Whether it is a direction that the signs of these kernels' coefficients can guarantee."""
    return isinstance(knowledge, MonotonicKnowledge) and all(
        isinstance(kernel, Linear)
        or (isinstance(kernel, SoftBoxKernel) and knowledge.name in kernel.obeys)
        for kernel in kernels
    )


def sign_constraints(
    knowledge: list[Knowledge], kernel: Kernel, encoder: Encoder, like: Matrix
) -> list[LinearConstraint]:
    """The constraints for whatever of this knowledge holds everywhere. `like` is encoded rows."""
    kept = _kept_by_signs(knowledge, kernel)
    if not isinstance(kernel, SoftBoxKernel):
        return [_on_coefficients(item.direction, encoder, like) for item in kept]
    if not (kept and kernel.signed.any()):
        return []
    name = " and ".join(item.name for item in kept)
    return [LinearConstraint.sign_bounds(name, like, np.flatnonzero(kernel.signed), 1)]


def _kept_by_signs(knowledge: list[Knowledge], kernel: Kernel) -> list[MonotonicKnowledge]:
    monotonic = (item for item in knowledge if isinstance(item, MonotonicKnowledge))
    return [item for item in monotonic if holds_everywhere(item, [kernel])]


def with_exact_signs(f: Expansion, knowledge: list[Knowledge], encoder: Encoder) -> Expansion:
    """f without a solver's last traces of a wrong sign, which would show far from the data."""
    kept = _kept_by_signs(knowledge, f.kernel)
    if not kept:
        return f
    if isinstance(f.kernel, SoftBoxKernel):
        theta = f.coef @ f.functionals.box_features(f.kernel)
        return Expansion.from_box_weights(
            f.kernel, np.where(f.kernel.signed, np.maximum(theta, 0), theta)
        )
    weights = f.functionals.linear_features().T @ f.coef
    for direction in (item.direction for item in kept):
        columns = _columns_of(direction, encoder)
        turned = direction.sign * weights[columns]
        turned = np.maximum.accumulate(turned) if direction.order else np.maximum(turned, 0)
        weights[columns] = direction.sign * turned
    return Expansion(f.kernel, weights[None], np.ones(1))


def _columns_of(direction: MonotonicConstraint, encoder: Encoder) -> np.ndarray:
    """The encoded column of a number, or the indicators of an order from low to high."""
    name = direction.column
    outputs = [name] if direction.order is None else [f"{name}={v}" for v in direction.order]
    return np.array([encoder.outputs.index(output) for output in outputs])


def _on_coefficients(
    direction: MonotonicConstraint, encoder: Encoder, like: Matrix
) -> LinearConstraint:
    """A direction of a linear F: a coefficient's sign, or the order of its categories' ones."""
    columns = _columns_of(direction, encoder)
    signs = LinearConstraint.sign_bounds(direction.get_name(), like, columns, direction.sign)
    if direction.order is None:
        return signs
    return replace(
        signs, matrix=signs.matrix[1:] - signs.matrix[:-1], lower_bound=signs.lower_bound[1:]
    )
