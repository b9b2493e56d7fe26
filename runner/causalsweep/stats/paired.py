"""Differences between arms (strategies, models, settings, runs) on the cases that both met."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice
from typing import Any, TypeVar

import numpy as np
import polars as pl

from causalsweep.stats import intervals
from causalsweep.stats.intervals import ALPHA, MIN_CASES, Floats, cases_needed, holm
from causalsweep.stats.scores import SEQUENTIAL, cluster_column, groups, values, why_no_interval
from causalsweep.task_api.layout import BASELINE

T = TypeVar("T")
Labels = dict[str, Any]

T_TEST, GUARDED, BETTING = "paired t-test", "guarded t-test", "betting test"

MOST_IN_PAIRS = 50
"""The pairs of more arms would be too many to read, or to hold."""

_MOST_AT_ONCE = 200_000  # scores, to bound the memory
_RESOLUTIONS = {"cases_for_5_points": 0.05, "cases_for_10_points": 0.1}


@dataclass(frozen=True)
class Arms:
    """Scores lined up by question: a case, shown in one way.

    Every question weighs the same, as in the score tables. So a case that was drawn twice weighs
    twice, though it is one observation.
    """

    labels: list[Labels]
    questions: pl.DataFrame
    """Sorted by their first column, the cluster."""
    scores: dict[str, Floats]
    """Arms by questions, averaged over repeats, with NaN where an arm has no score."""
    spans: Mapping[str, float]
    """The width of each metric's range, where that is not 1."""
    sequential: bool
    """Whether the number of cases depended on the scores."""

    def split(self, by: Sequence[str]) -> Iterator[tuple[Labels, "Arms"]]:
        """The same arms on each group of the questions."""
        keys, group = groups(self.questions, by)
        for position, key in enumerate(keys.to_dicts()):
            kept = np.flatnonzero(group == position)
            scores = {metric: score[:, kept] for metric, score in self.scores.items()}
            yield key, replace(self, questions=self.questions[kept], scores=scores)

    def means(self, metric: str) -> Floats:
        return known_mean(self.scores[metric], axis=1).round(12)

    def contrast(self, metric: str, arm: int, others: Mapping[int, float]) -> Labels:
        """One arm against a weighted mix of others, on the questions that all of them met."""
        score = self.scores[metric]
        theirs = np.sum([score[other] * share for other, share in others.items()], axis=0)
        return self.difference(metric, score[arm], theirs)

    def contrasts(self, metric: str, pairs: Sequence[tuple[int, int]]) -> Iterator[Labels]:
        """The first arm of each pair against the second. Many at once are far quicker."""
        score, step = self.scores[metric], max(1, _MOST_AT_ONCE // max(1, self.questions.height))
        for start in range(0, len(pairs), step):
            ours, theirs = np.array(pairs[start : start + step]).T
            yield from self._differences(metric, score[ours], score[theirs], 1)

    def difference(self, metric: str, ours: Floats, theirs: Floats, *, spans: int = 1) -> Labels:
        """What `with_tests` needs to know of two scores of each question. NaN is left out.

        `spans` is 2 if the scores are themselves differences.
        """
        return self._differences(metric, ours[None], theirs[None], spans)[0]

    @np.errstate(all="ignore")
    def _differences(self, metric: str, ours: Floats, theirs: Floats, spans: int) -> list[Labels]:
        """A row of `ours` and of `theirs` for each difference."""
        firsts = self.questions.to_series().is_first_distinct().arg_true().to_numpy()
        shared = ~np.isnan(ours + theirs)
        ours, theirs = np.where(shared, ours, 0), np.where(shared, theirs, 0)
        sizes, totals = (
            np.add.reduceat(terms, firsts, axis=1, dtype=np.float64)
            for terms in (shared, (ours - theirs).round(12))
        )
        questions, clusters = sizes.sum(axis=1), (sizes > 0).sum(axis=1).astype(float)
        mean, span = totals.sum(axis=1) / questions, float(self.spans.get(metric, 1) * spans)
        scatter = ((totals - sizes * mean[:, None]) ** 2).sum(axis=1)
        gaps = (totals / sizes).round(12)
        columns = {
            "cases": clusters,
            "score": ours.sum(axis=1) / questions,
            "versus_score": theirs.sum(axis=1) / questions,
            "difference": mean,
            "deviation": np.sqrt(scatter / (clusters - 1)) * clusters / questions,
            "largest": np.nanmax(abs(gaps), axis=1, initial=0),
            "test": np.where(intervals.needs_guard(gaps), GUARDED, T_TEST),
        }
        found = [
            {"metric": metric, **dict(zip(columns, row, strict=True)), "span": span}
            for row in zip(*(column.tolist() for column in columns.values()), strict=True)
        ]
        if self.sequential and np.isfinite(span):
            for row, means in zip(found, gaps, strict=True):
                if row["cases"]:
                    low, high, p = intervals.betting_test(means[~np.isnan(means)], span, ALPHA)
                    low, high = min(low, row["difference"]), max(high, row["difference"])
                    row |= {"test": BETTING, "low": low, "high": high, "p": p}
        return found


@np.errstate(all="ignore")
def known_mean(scores: Floats, axis: int = 0) -> Floats:
    """Without NaN."""
    return np.asarray(np.nansum(scores, axis=axis) / (~np.isnan(scores)).sum(axis=axis))


def line_up(
    trials: pl.DataFrame,
    arms: Sequence[str],
    matched: Sequence[str],
    metrics: Sequence[str],
    spans: Mapping[str, float] | None = None,
) -> Arms:
    """Trials are paired when they agree on the case, its number and the `matched` labels."""
    asked = [cluster_column(trials), "case_id", *["case"] * ("case" in trials.columns), *matched]
    labels, cell = groups(trials, arms)
    questions, question = groups(trials, list(dict.fromkeys(asked)))
    cell = cell * questions.height + question
    shape, scores = (labels.height, questions.height), {}
    for metric in metrics:
        score = pl.col(metric).cast(float).fill_nan(None)
        total, count = (
            np.bincount(cell, values(trials, terms), np.prod(shape)).astype(float, copy=False)
            for terms in (score.fill_null(0), score.is_not_null())
        )
        count[count == 0] = np.nan
        scores[metric] = np.divide(total, count, out=total).reshape(shape)
    return Arms(labels.to_dicts(), questions, scores, spans or {}, SEQUENTIAL in trials.columns)


def pairs_of(arms: Sequence[T], most: int) -> Iterator[tuple[T, T]]:
    """Every two or, of more than `most`, the first with each of the rest."""
    return islice(combinations(arms, 2), len(arms) - 1 if len(arms) > most else None)


def between(arms: Arms, factor: str) -> Iterator[Labels]:
    """The contrast of every two arms that differ in `factor` alone."""
    families: dict[tuple[Any, ...], list[int]] = {}
    for arm, labels in enumerate(arms.labels):
        if labels["model"] != BASELINE:
            rest = tuple(value for name, value in labels.items() if name != factor)
            families.setdefault(rest, []).append(arm)
    pairs = [pair for family in families.values() for pair in pairs_of(family, MOST_IN_PAIRS)]
    by_metric = zip(*(arms.contrasts(metric, pairs) for metric in arms.scores), strict=True)
    for (first, second), found in zip(pairs, by_metric, strict=False):
        labels = {**arms.labels[first], "versus": arms.labels[second][factor]}
        yield from (labels | contrast for contrast in found)


def with_tests(
    contrasts: Iterable[dict[str, Any]], unit: str, family: Sequence[str] = ()
) -> pl.DataFrame:
    """The contrasts with their intervals and p-values, each by the test that suits it.

    Rows that share the metric and the `family` labels are adjusted together.
    """
    frame = pl.DataFrame([row for row in contrasts if row["cases"]], infer_schema_length=None)
    if frame.is_empty():
        return frame
    cases, mean, deviation, largest, span = (
        values(frame, name).round(12)
        for name in ("cases", "difference", "deviation", "largest", "span")
    )
    plain = intervals.t_test(mean, deviation, cases)
    guarded = intervals.guarded_test(mean, deviation, largest, cases, span)
    is_guarded = (frame["test"] == GUARDED).to_numpy()
    chosen = np.where(is_guarded, guarded, plain)
    if "p" in frame.columns:
        betting = np.array([values(frame, name) for name in ("low", "high", "p")])
        chosen = np.where(np.isnan(betting) | np.isnan(chosen), chosen, betting)
    low, high, p = chosen
    adjusted, tests = np.empty_like(p), np.empty(len(p), np.int64)
    members = groups(frame, ["metric", *family])[1]
    for rows in np.split(np.argsort(members), np.cumsum(np.bincount(members))[:-1]):
        adjusted[rows], tests[rows] = holm(p[rows]), np.count_nonzero(~np.isnan(p[rows]))
    deviation = np.where(cases >= MIN_CASES, deviation, np.nan)
    points = np.where(np.isfinite(span), span, np.nan)
    sizes = {"cases_needed": mean} | {name: points * part for name, part in _RESOLUTIONS.items()}
    found = {
        "difference": mean,
        "difference_low": low.clip(-span, span),
        "difference_high": high.clip(-span, span),
        "p": p,
        "p_holm": adjusted,
    }
    needed = {
        name: np.where(is_guarded, *(cases_needed(size, deviation, x) for x in (largest, None)))
        for name, size in sizes.items()
    }
    return frame.drop(
        "deviation", "largest", "span", "test", "low", "high", "p", strict=False
    ).with_columns(
        pl.col("cases").cast(pl.Int64),
        *(pl.Series(name, column, nan_to_null=True) for name, column in found.items()),
        pl.when(pl.col("cases") >= MIN_CASES).then(frame["test"]).alias("test"),
        pl.Series("family_size", tests),
        pl.Series("p_t", plain[2], nan_to_null=True),
        pl.Series("p_guarded", guarded[2], nan_to_null=True),
        *(pl.Series(name, column, nan_to_null=True).cast(int) for name, column in needed.items()),
        why_no_interval(unit),
    )


def lead(arms: Arms, best: int, rivals: Sequence[int], choices: int, unit: str) -> pl.DataFrame:
    """For each metric, the best arm against the first of its rivals, allowing for the choice.

    The lead is real only if it is real over every rival, so the largest p-value counts (Berger,
    1982). Bonferroni's factor covers the number of `choices` of which `best` was the best.
    """
    contrasts = (
        {"rival": rival} | contrast
        for metric in arms.scores
        for rival, contrast in enumerate(arms.contrasts(metric, [(best, r) for r in rivals]))
    )
    if (tested := with_tests(contrasts, unit)).is_empty():
        return tested
    side, p = pl.col("difference").sign(), pl.col("p")
    largest = pl.when(side == side.first()).then(p).fill_null(1.0).max().over("metric")
    adjusted = pl.when(p.is_not_null()).then((choices * largest).clip(0, 1))
    return (
        tested.with_columns(p_holm=adjusted, family_size=choices)
        .filter(rival=0)
        .select(pl.exclude("rival", "^cases_for_.*$"))
        .rename({"p_holm": "p_adjusted", "family_size": "choices"})
    )
