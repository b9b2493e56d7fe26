"""The size at which a score falls to a level. docs/breakdown.md gives the method.

Scores run from 0 (worst) to 1, and sizes are logarithms. The curve is a logistic one between a
ceiling and a floor. A fine grid of such curves is weighed by likelihood, which, unlike a search for
the best one, also works for an arm that is always right or that falls in one step.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from causalsweep.stats.intervals import ALPHA, MIN_CASES, Floats
from causalsweep.task_api.layout import Metric

_USUAL_LEVEL = 0.75
_SLOPES = (0.3, 0.6, 1, 1.5, 2.2, 3.3, 5, 8, 20)
_GUESSING = 0.5
_LAPSES = (0.002, 0.02, 0.1, 0.4)
"""How far the ceiling lies below 1, as shares of the way to the level."""
_STEPS = 60
_OUTSIDE = np.geomspace(0.05, 12, 12)
"""How far beyond the tested sizes a curve may meet the level."""
_RESAMPLES = 400
_MOST_CLUSTERS = 2000  # more are joined, which keeps them independent


def scaled(metric: Metric, score: Any) -> Any:
    """A score of a metric with two bounds, from 0 at its worst to 1 at its best."""
    return (score - metric.worst) * metric.sign / metric.span


def level_of(metric: Metric, given: object) -> float:
    """The `level` setting, scaled. A user's task may have a key of that name with another use."""
    is_level = isinstance(given, float) and 0 < scaled(metric, given) < 1
    return float(scaled(metric, given)) if is_level else _USUAL_LEVEL


@dataclass(frozen=True)
class Fit:
    """An end that lies outside `sizes` says only on which side it is."""

    sizes: Floats
    size: float
    low: float
    high: float
    """Both ends are NaN with too few clusters."""
    resampled: Floats


class Curves:
    """The candidate curves for scores at these sizes, which are distinct and sorted."""

    def __init__(self, sizes: Floats, level: float) -> None:
        self.sizes, self._level = sizes, level
        inside = np.linspace(sizes[0], sizes[-1], _STEPS)
        self._edges = np.concatenate([sizes[0] - _OUTSIDE[::-1], inside, sizes[-1] + _OUTSIDE])
        chances = self._at(sizes).clip(1e-9)
        self._logs = np.log(np.vstack([chances, 1 - chances])).astype(np.float32)
        # A shallow curve fits over a longer stretch of sizes, so it is given less weight.
        steepness = -np.diff(self._at(np.array([0, 0.01]), np.zeros(1)), axis=0)
        self._prior = (
            np.log(np.outer(steepness**0.5, np.diff(self._edges).clip(0, 0.2)))
            .ravel()
            .astype(np.float32)
        )

    def size(self, totals: Floats, counts: Floats) -> float:
        """The estimate, from the sum and the number of the scores at each size."""
        return float(self._quantile(self._weights(totals, counts), 0.5)[0])

    def curve(self, totals: Floats, counts: Floats, sizes: Floats) -> Floats:
        """The fitted score at any sizes. It meets the level at the estimate."""
        weights, at = self._weights(totals, counts), self.size(totals, counts)
        shapes = weights.reshape(-1, len(self._edges) - 1).sum(axis=1)
        return np.asarray(self._at(sizes, np.array([at])) @ shapes / shapes.sum())

    def fit(self, totals: Floats, counts: Floats, resamples: Floats) -> Fit:
        """`totals` and `counts` have a row for each cluster, and `resamples` a column for each."""
        total, count = totals.sum(axis=0), counts.sum(axis=0)
        size, mean = self.size(total, count), total / count
        # Trials of one cluster may be alike, and are then worth fewer independent ones.
        scatter = ((totals - counts * mean).sum(axis=1) ** 2).sum()
        worth = min((count @ (mean * (1 - mean)) + 1) / (scatter + 1), 1)
        weights = self._weights(worth * total, worth * count)
        low, high = (self._quantile(weights, share)[0] for share in (ALPHA / 2, 1 - ALPHA / 2))
        resampled = self._quantile(self._weights(resamples @ totals, resamples @ counts), 0.5)
        # Resampling sees no doubt in scores that fall in one step, but the likelihood does.
        least, most = np.quantile(resampled, [ALPHA / 2, 1 - ALPHA / 2])
        if np.count_nonzero(counts.sum(axis=1)) < MIN_CASES:
            return Fit(self.sizes, size, np.nan, np.nan, resampled)
        return Fit(self.sizes, size, min(low, least), max(high, most), resampled)

    def _at(self, sizes: Floats, meets: Floats | None = None) -> Floats:
        """A row for each size, and a column for each shape and place of meeting the level."""
        meets = (self._edges[1:] + self._edges[:-1]) / 2 if meets is None else meets
        level = self._level
        floors = np.linspace(0, _GUESSING if level > _GUESSING else level * 2 / 3, 3)
        tops = 1 - np.array(_LAPSES) * (1 - level)
        size, slope, bottom, top, meet = np.ix_(sizes, np.array(_SLOPES), floors, tops, meets)
        odds = (top - level) / (level - bottom) * np.exp(slope * (size - meet))
        return np.asarray(bottom + (top - bottom) / (1 + odds)).reshape(len(sizes), -1)

    def _weights(self, totals: Floats, counts: Floats) -> NDArray[np.float32]:
        seen = np.atleast_2d(np.hstack([totals, counts - totals])).astype(np.float32)
        logs = seen @ self._logs + self._prior
        return np.asarray(np.exp((logs - logs.max(axis=1, keepdims=True)).clip(-60)))

    def _quantile(self, weights: NDArray[np.float32], share: float) -> Floats:
        by_place = weights.reshape(len(weights), -1, len(self._edges) - 1).sum(axis=1)
        below = np.pad(by_place.cumsum(axis=1), ((0, 0), (1, 0)))
        return np.array([np.interp(share * row[-1], row, self._edges) for row in below])


def resampling(clusters: NDArray[np.intp]) -> tuple[NDArray[np.intp], Floats]:
    """Each trial's column, and how often each resample holds each column. Arms share them."""
    columns = np.unique(clusters, return_inverse=True)[1] % _MOST_CLUSTERS
    times = np.random.default_rng(0).poisson(size=(_RESAMPLES, columns.max() + 1))
    return columns, times.astype(float)


@np.errstate(all="ignore")
def log_ratio(first: Fit, second: Fit) -> tuple[float, float, float]:
    """The difference of two fits and its ends, each NaN where it would rest on an untested size.

    The ends combine the two intervals (Zou and Donner, 2008), with the correlation that shared
    cases give. An arm that is beyond its sizes counts as at the largest, which gives a lower end.
    """
    together = float(np.nan_to_num(np.corrcoef(first.resampled, second.resampled)[0, 1]))

    def lower_end(one: Fit, other: Fit) -> float:
        if not (one.low >= one.sizes[0] and other.high <= other.sizes[-1]):
            return np.nan
        size, low = np.minimum([one.size, one.low], one.sizes[-1])
        rival, high = np.maximum([other.size, other.high], other.sizes[0])
        down, up = size - low, high - rival
        return float(size - rival - np.sqrt(max(down**2 + up**2 - 2 * together * down * up, 0)))

    is_known = all(fit.sizes[0] <= fit.size <= fit.sizes[-1] for fit in (first, second))
    ratio = first.size - second.size if is_known else np.nan
    return ratio, lower_end(first, second), -lower_end(second, first)
