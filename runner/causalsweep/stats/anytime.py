"""Tests and intervals that stay valid wherever sampling stops, by betting on bounded scores.

The method is that of Waudby-Smith and Ramdas (2024). A gambler stakes a fixed share of their
capital on each score being above some mean. If that mean is the true one, the chance that the
capital ever grows `1 / alpha`-fold is at most `alpha`. We average over several stakes.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_STAKES = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.55, 0.8])
_BISECTIONS = 14


class Bets:
    """Scores from 0 to 1, in groups that are numbered from 0 and that each have a score."""

    def __init__(self, scores: Floats, group: NDArray[np.intp] | None = None) -> None:
        group = np.zeros(len(scores), np.intp) if group is None else group
        # Equal scores are bet on together, which is what makes yes-or-no scores cheap.
        kinds, self._counts = np.unique(group + 1j * scores.clip(0, 1), return_counts=True)
        self._group, self._scores = kinds.real.astype(np.intp), kinds.imag
        self._starts = np.flatnonzero(np.diff(self._group, prepend=-1))

    def log_evidence(self, mean: Floats | float, *, above: bool) -> Floats:
        """Each group's log capital after betting that its true mean is above, or below, `mean`."""
        bet = np.broadcast_to(mean, len(self._starts))[self._group]
        odds = self._scores / bet if above else (1 - self._scores) / (1 - bet)
        growth = np.log1p(np.outer(odds - 1, _STAKES)) * self._counts[:, None]
        capital = np.logaddexp.reduce(np.add.reduceat(growth, self._starts), axis=1)
        return np.asarray(capital - np.log(len(_STAKES)))

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        """The means that neither bet refutes. Both ends are rounded outward."""
        ends = []
        for above in (True, False):
            refuted = np.full(len(self._starts), 0.0 if above else 1.0)
            kept = 1 - refuted
            for _ in range(_BISECTIONS):
                middle = (refuted + kept) / 2
                is_refuted = self.log_evidence(middle, above=above) >= np.log(2 / alpha)
                refuted, kept = (
                    np.where(is_refuted, middle, refuted),
                    np.where(is_refuted, kept, middle),
                )
            ends.append(refuted)
        return ends[0], ends[1]


def of_differences(gaps: Floats, span: float) -> Bets:
    """Differences between two scores of that range, as scores in which 1/2 is no difference."""
    return Bets((gaps / span + 1) / 2)


def betting_test(gaps: Floats, span: float, alpha: float) -> tuple[float, float, float]:
    """The interval of a mean difference, and the two-sided p-value that it is 0."""
    sample = of_differences(gaps, span)
    low, high = ((2 * end.item() - 1) * span for end in sample.interval(alpha))
    evidence = max(sample.log_evidence(0.5, above=above).item() for above in (True, False))
    return low, high, min(2 * float(np.exp(-evidence)), 1)
