"""95% intervals and tests in which a case, not a trial, is one observation.

Each function takes arrays with one entry per estimate. docs/statistics.md gives the methods.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, betaincinv, ndtri, stdtr, stdtrit

Floats = NDArray[np.float64]

ALPHA = 0.05
POWER = 0.8
MIN_CASES = 5
"""With fewer cases than this there is no interval and no test."""

_Z = float(ndtri(1 - ALPHA / 2))

_STAKES = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.55, 0.8])
_BISECTIONS = 14


def _t(cases: Floats) -> Floats:
    """The critical value. It is NaN for too few cases, and so is all that is made from it."""
    return np.where(cases >= MIN_CASES, stdtrit(cases - 1, 1 - ALPHA / 2), np.nan)


@np.errstate(all="ignore")
def score_interval(
    mean: Floats, error: Floats, cases: Floats, even_cases: Floats
) -> tuple[Floats, Floats]:
    """Wilson's interval for a score in [0, 1], at the sample size that its standard error implies.

    `even_cases` is the number of equally weighted cases that the sample is worth. No score in
    [0, 1] varies more than a yes or no does, so the implied size is never less than that.
    """
    spread = mean * (1 - mean)
    size = np.fmax(spread * (_Z / (_t(cases) * error)) ** 2, even_cases)
    pull = _Z**2 / size
    centre = (mean + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * spread + pull**2 / 4) / (1 + pull)
    # Cases that all score alike don't rule out a rare kind that scores 0 or 1.
    unseen = np.where(cases >= MIN_CASES, 1 - ALPHA ** (1 / cases), np.nan)
    low = np.minimum(centre - reach, mean * (1 - unseen))
    high = np.maximum(centre + reach, mean + (1 - mean) * unseen)
    return low.clip(0, 1), high.clip(0, 1)


def amount_interval(mean: Floats, error: Floats, cases: Floats) -> tuple[Floats, Floats]:
    """Student's interval, for a quantity that lacks a bound on one side or both."""
    reach = _t(cases) * error
    return mean - reach, mean + reach


@np.errstate(all="ignore")
def t_test(mean: Floats, deviation: Floats, cases: Floats) -> tuple[Floats, Floats, Floats]:
    """The paired t-test's interval and two-sided p-value of a mean difference."""
    error = deviation / np.sqrt(cases)
    p = np.where(mean == 0, 1, 2 * stdtr(cases - 1, -abs(mean) / error))
    return *amount_interval(mean, error, cases), np.where(cases >= MIN_CASES, p, np.nan)


@np.errstate(all="ignore")
def guarded_test(
    mean: Floats, deviation: Floats, largest: Floats, cases: Floats, span: Floats | float = 1
) -> tuple[Floats, Floats, Floats]:
    """The t-test, made to allow for a rare kind of case that the sample has missed.

    That kind goes the other way by as much as the `largest` difference seen. `span` is the width
    of the score's range, which may be infinite. The interval excludes 0 just when p < 0.05.
    Both also allow for the exact sign test, on wins and losses counted in units of `largest`.
    """
    low, high, p = t_test(mean, deviation, cases)
    extreme = np.where(largest > 0, largest, np.where(np.isfinite(span), span, 0))
    unseen = 1 - (ALPHA / 2) ** (1 / cases)
    low = np.minimum(low, mean - unseen * (extreme + mean))
    high = np.maximum(high, mean + unseen * (extreme - mean))
    missed = np.where(extreme > 0, 2 * (1 + abs(mean) / extreme) ** -cases, 1)
    net, squares = cases * mean, (cases - 1) * deviation**2 + cases * mean**2
    moved = np.fmax(squares / largest, abs(net))
    wins, losses = (np.fmax((moved + side * net) / (2 * largest), 1e-9) for side in (1, -1))
    low = np.minimum(low, moved / cases * (2 * betaincinv(wins, losses + 1, ALPHA / 2) - 1))
    high = np.maximum(high, moved / cases * (1 - 2 * betaincinv(losses, wins + 1, ALPHA / 2)))
    exact = 2 * betainc(np.fmax(wins, losses), np.fmin(wins, losses) + 1, 0.5)
    return low, high, np.max([p, missed, exact], axis=0).clip(0, 1)


def needs_guard(gaps: Floats) -> NDArray[np.bool_]:
    """Whether a row's differences are so alike that their scatter says little of unseen cases.

    That is so with yes-or-no scores, and where most cases tie. NaN is left out.
    """
    ordered, known = np.sort(gaps, axis=1), (~np.isnan(gaps)).sum(axis=1)
    kinds = 1 + (np.diff(ordered, axis=1) > 0).sum(axis=1)
    middle = np.take_along_axis(ordered, known[:, None] // 2, axis=1)  # any majority holds it
    return np.asarray((kinds <= 3) | (2 * (ordered == middle).sum(axis=1) > known))


@np.errstate(all="ignore")
def cases_needed(difference: Floats, deviation: Floats, largest: Floats | None = None) -> Floats:
    """The cases at which a true difference of this size is found four times in five.

    That is by the t-test or, given the `largest` difference, by the guarded test.
    """
    needed = ((_Z + ndtri(POWER)) * deviation / difference) ** 2 + _Z**2 / 2
    if largest is not None:
        extreme = np.where(largest > 0, largest, 1)
        needed += 2 * extreme / abs(difference)  # what the sign test's whole steps cost
        needed = np.maximum(needed, np.log(2 / ALPHA) / np.log1p(abs(difference) / extreme))
    needed = np.ceil(np.maximum(needed, MIN_CASES))
    return np.where(needed < 1e15, needed, np.nan)


def holm(p: Floats) -> Floats:
    """Holm's adjustment over one family of tests. A NaN is no test, and stays NaN."""
    order = np.argsort(p)
    remaining = np.count_nonzero(~np.isnan(p)) - np.arange(len(p))
    adjusted = np.empty_like(p)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * remaining), 1)
    return adjusted


class Bets:
    """Tests and intervals that stay valid wherever sampling stops (Waudby-Smith and Ramdas, 2024).

    A gambler stakes a fixed share of their capital on each score being above some mean. If that
    mean is the true one, the chance that the capital ever grows `1 / alpha`-fold is at most
    `alpha`. We average over several stakes.
    """

    def __init__(self, scores: Floats, group: NDArray[np.intp] | None = None) -> None:
        """Scores from 0 to 1, in groups that are numbered from 0 and that each have a score."""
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
