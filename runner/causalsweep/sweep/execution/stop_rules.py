"""Decides, from the scores of a whole prefix of the cases, which arms need no more of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from math import fsum, log

import numpy as np

from causalsweep.manifest.base import StopSettings
from causalsweep.stats.anytime import Bets, of_differences
from causalsweep.stats.intervals import ALPHA, MIN_CASES
from causalsweep.task_api.layout import Metric

Arm = tuple[str, str]
"""A model and a strategy."""

_STEP = 12  # a multiple of the built-in tasks' rounds of strata
_GROWTH = 1.25


def next_look(cases: int) -> int:
    """The number of cases at the look after this one. Fewer looks mean fewer waits."""
    return _STEP * max(cases // _STEP + 1, int(cases * _GROWTH / _STEP))


def rivals(stop: StopSettings, models: Sequence[str], strategies: Sequence[str]) -> list[list[Arm]]:
    """The groups of arms that are decided on together."""
    if stop.when == "best_model":
        return [[(model, strategy) for model in models] for strategy in strategies]
    return [[(model, strategy) for strategy in strategies] for model in models]


class Evidence:
    """The scores of one group of arms, with a cluster of cases as one observation."""

    def __init__(
        self, stop: StopSettings, metric: Metric, arms: Sequence[Arm], groups: int
    ) -> None:
        self._stop = stop
        self._metric = metric
        self._scores: dict[Arm, list[float]] = {arm: [] for arm in arms}
        self._seen: set[object] = set()
        self._comparisons = groups * len(arms) * (len(arms) - 1)

    def add(self, scores: Sequence[tuple[object, Arm, float]]) -> None:
        """Takes all scores since the last look, each with its cluster and its arm.

        A cluster that an earlier look has seen is no new observation, and is left out.
        """
        by_cluster: dict[object, dict[Arm, list[float]]] = defaultdict(lambda: defaultdict(list))
        for cluster, arm, score in scores:
            if cluster not in self._seen:
                by_cluster[cluster][arm].append(score)
        self._seen.update(by_cluster)
        for arm, means in self._scores.items():
            means += (
                sum(s[arm]) / len(s[arm]) if arm in s else np.nan for s in by_cluster.values()
            )

    def total(self, arm: Arm) -> float:
        """The sum of the arm's scores so far, which shows whether they have changed."""
        return round(fsum(score for score in self._scores[arm] if not np.isnan(score)), 9)

    def stops(self, running: Sequence[Arm]) -> Mapping[Arm, tuple[str, Arm | None]]:
        """The arms that stop here, each with the reason and the arm, if any, that beat it."""
        if self._stop.half_width is not None:
            return {arm: ("precise", None) for arm in running if self._is_precise(arm)}
        beaten = {loser: winner for _, winner, loser in sorted(self._wins(running))}
        left = [arm for arm in running if arm not in beaten]
        if not left:  # a circle of wins, which uneven failures could make, settles nothing
            return {}
        found: dict[Arm, tuple[str, Arm | None]] = {a: ("beaten", by) for a, by in beaten.items()}
        return found | ({left[0]: ("best", None)} if len(left) == 1 else {})

    def _wins(self, running: Sequence[Arm]) -> Iterator[tuple[float, Arm, Arm]]:
        scores = {arm: np.array(self._scores[arm]) * self._metric.sign for arm in running}
        for winner, loser in permutations(running, 2):
            gaps = scores[winner] - scores[loser]
            if len(gaps := gaps[~np.isnan(gaps)]) and gaps.mean() > 0:
                sample = of_differences(gaps, self._metric.span)
                evidence = sample.log_evidence(0.5, above=True).item()
                if evidence >= log(self._comparisons / ALPHA):
                    yield round(evidence, 9), winner, loser

    def _is_precise(self, arm: Arm) -> bool:
        scores = np.array(self._scores[arm])
        if len(scores := scores[~np.isnan(scores)]) < MIN_CASES:
            return False
        least, span = self._metric.bounds[0] or 0, self._metric.span
        low, high = Bets((scores - least) / span).interval(ALPHA)
        return bool((high - low).item() * span / 2 <= (self._stop.half_width or 0))
