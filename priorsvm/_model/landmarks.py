"""Choose landmarks so that rare costly rows and mesh points are among them."""

import numpy as np


def strata_of(
    y: np.ndarray, scheme_weight: np.ndarray, sample_weight: np.ndarray, mesh: int = 0
) -> np.ndarray:
    """One integer for each combination of mesh, class and rough size of the two weights."""
    octave = np.clip(np.floor(np.log2(np.maximum(scheme_weight, 1e-300)) + 0.49), -30, 30)
    decade = np.clip(np.floor(np.log10(sample_weight) + 0.01), -30, 30)
    return (((mesh * 2 + (y > 0)) * 64 + octave + 32) * 64 + decade + 32).astype(np.int64)


def rank_within(strata: np.ndarray) -> np.ndarray:
    """How many earlier rows share each row's stratum."""
    order = np.argsort(strata, kind="stable")
    ranks = np.empty(len(strata), np.intp)
    ranks[order] = np.arange(len(strata)) - np.searchsorted(strata[order], strata[order])
    return ranks


def mass_by_stratum(strata: np.ndarray, weight: np.ndarray) -> dict[int, float]:
    names, position = np.unique(strata, return_inverse=True)
    return dict(zip(names.tolist(), np.bincount(position, weight).tolist(), strict=True))


def choose_landmarks(strata: np.ndarray, mass: dict[int, float], count: int) -> np.ndarray:
    """The first rows of each stratum: a quarter of the places equally, the rest by total weight.

    The rows are in hash order, so these are a random sample that any machine would agree on.
    """
    names = np.array(sorted(mass))
    weights = np.array([mass[name] for name in names])
    share = 0.25 / len(names) + 0.75 * weights / weights.sum()
    share = np.round(share, 9)  # sums in another order must give the same choice
    turn = rank_within(strata) / share[np.searchsorted(names, strata)]
    return np.lexsort((strata, turn))[:count]
