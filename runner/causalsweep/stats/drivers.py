"""How a feature of cases goes with their scores, among cases of one size."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from causalsweep.stats.intervals import MIN_CASES, Floats
from causalsweep.stats.means import Indices

_MOST_CUTS = 24


class Association(NamedTuple):
    difference: float
    """The score where the feature is above the mean of its stratum, less that where it is not."""
    explained: float
    """The scores' sum of squares within strata that a line or a step in the feature explains."""
    p: float


def centred(numbers: Floats, strata: Indices) -> Floats:
    """Each number less the mean of its stratum."""
    means = np.bincount(strata, numbers) / np.bincount(strata).clip(1)
    return np.asarray(numbers - means[strata]).round(12)


def association(
    feature: Floats, scores: Floats, strata: Indices, clusters: Indices
) -> Association | None:
    """Each array has an entry for each case. None if the feature never varies within a stratum."""
    x, y = centred(feature, strata), centred(scores, strata)
    if not x.any():
        return None
    above = centred((x > 0).astype(float), strata)
    difference = float(above @ y / (above @ above))
    # Counts grow with the size, so without a common scale the largest cases would decide alone.
    x /= np.sqrt(np.bincount(strata, x**2) / np.bincount(strata).clip(1)).clip(1e-12)[strata]
    cuts = np.unique(feature)[1:]
    cuts = cuts[np.unique(np.linspace(0, 1, _MOST_CUTS) ** 2 * (len(cuts) - 1) // 1).astype(int)]
    shapes = [x, above, *(centred((feature >= cut) * 1.0, strata) for cut in cuts)]
    explained = max((one @ y) ** 2 / (one @ one) for one in shapes if one.any())
    return Association(difference, float(explained), _p_value(x, y, strata, clusters))


def _p_value(x: Floats, y: Floats, strata: Indices, clusters: Indices) -> float:
    """A score test with the larger of two variances.

    The clustered one is too small for a rare feature whose cases all went well. The one of
    shuffled scores ignores clusters.
    """
    if (count := len(np.unique(clusters[x != 0]))) < MIN_CASES:
        return np.nan
    clustered = (np.bincount(clusters, x * y) ** 2).sum()
    shuffled = np.bincount(strata, x**2) @ (
        np.bincount(strata, y**2) / (np.bincount(strata) - 1).clip(1)
    )
    return float(2 * stdtr(count - 1, -abs(x @ y) / np.sqrt(max(clustered, shuffled) or 1)))
