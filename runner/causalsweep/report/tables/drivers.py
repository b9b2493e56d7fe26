"""Which features of cases go with each arm's errors, and what was wrong with its answers."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.special import stdtr

from causalsweep.report.tables.table import p_value, signed
from causalsweep.stats.intervals import ALPHA, MIN_CASES, Floats, holm
from causalsweep.stats.scores import Indices, cluster_column
from causalsweep.task_api.exhibits import ARM, IS_MODEL, Exhibit, Finding, Table, arm_name
from causalsweep.task_api.layout import Layout, Row
from causalsweep.task_api.task_results import TaskResults, by_arms

STRATUM = " stratum"
"""The column that numbers the groups of cases that are compared with each other."""

_MOST_FINDINGS = 3
_DRIVERS = (
    "The difference is the {} of cases that have more of the feature than the mean of their size, "
    "less that of the others. Explained is the share of the variance within sizes. The adjusted "
    "p is over an arm's features; of those under 0.05, the one that explains most is first. "
    "Features were not randomised, so these are associations."
)
_FAULTS = (
    "Each kind of fault, as a count and as a share of the wrong answers that could be read. An "
    "answer may have several."
)

_MOST_CUTS = 24


def driver_exhibits(task: TaskResults) -> Iterator[Exhibit]:
    layout = task.layout
    if layout.faults:
        yield _faults(task)
    if not layout.features:
        return
    found: list[Row] = []
    clear, arms = [], 0
    for own in (own for cases in _cases(task) for own in cases.partition_by(ARM)):
        arms += 1
        found += (rows := driver_rows(layout, own))
        if rows and rows[0]["p_holm"] < ALPHA:
            clear.append((own, rows[0]))
    frame = pl.DataFrame(found, infer_schema_length=None)
    note = _DRIVERS.format(layout.headline.name)
    yield task.table("drivers", "what goes with the errors", frame, note)
    # So that a run of many arms that err at random names no driver more often than one of them.
    clear = [(own, row) for own, row in clear if row["p_holm"] * arms < ALPHA]
    for own, row in sorted(clear, key=lambda pair: -pair[1]["explained_share"])[:_MOST_FINDINGS]:
        yield _finding(layout, own, row, arms)


def _cases(task: TaskResults) -> Iterator[pl.DataFrame]:
    """A few arms at a time. All trials of a case are one observation."""
    layout = task.layout
    score = pl.col(layout.headline.column).cast(float)
    # The size, and any other label that tells series of different cases apart.
    strata = [axis.column for axis in layout.axes if axis.role == "grid" and not axis.paired]
    labels = {*ARM, *strata, "case_id", cluster_column(task.frame), layout.headline.column}
    more = task.scored().select({"trial", *layout.features} - labels)
    for trials in by_arms(task.frame.select(labels), more, weight=3):
        yield (
            trials.filter(IS_MODEL, score.is_not_null())
            .sort(score * layout.headline.sign, "trial")
            .group_by(*ARM, *strata, "case_id")
            .agg(
                pl.col(*layout.features).cast(float).mean(),
                pl.first(cluster_column(trials)).alias("cluster"),
                score.mean(),
                pl.first("trial"),
            )
            .with_columns(pl.struct("model", *strata).rank("dense").alias(STRATUM))
            .sort(*ARM, "trial")
        )


def _arrays(layout: Layout, cases: pl.DataFrame, feature: str) -> tuple[Floats, Floats, Indices]:
    amounts, scores = (
        cases[name].cast(float).to_numpy() for name in (feature, layout.headline.column)
    )
    return amounts, scores, cases[STRATUM].to_numpy().astype(np.intp)


def driver_rows(layout: Layout, cases: pl.DataFrame) -> list[Row]:
    """One arm's features that vary, the strongest first."""
    rows, residuals = list[Row](), _centred(*_arrays(layout, cases, layout.headline.column)[1:])
    scatter = float(residuals @ residuals) or 1
    for feature in layout.features:
        if (known := cases.drop_nulls(feature)).height:
            clusters = np.unique(known["cluster"], return_inverse=True)[1]
            if found := _association(*_arrays(layout, known, feature), clusters):
                found["explained_share"] /= scatter
                rows.append({name: cases[name][0] for name in ARM} | {"feature": feature} | found)
    for row, adjusted in zip(rows, holm(np.array([row["p"] for row in rows])), strict=True):
        row["p_holm"] = adjusted
    rows.sort(key=lambda row: (-round(row["explained_share"], 12), round(row["p"], 12)))
    return sorted(rows, key=lambda row: not row["p_holm"] < ALPHA)


def _finding(layout: Layout, cases: pl.DataFrame, row: Row, arms: int) -> Finding:
    metric, feature = layout.headline, row["feature"]
    cases = cases.drop_nulls(feature)
    amounts, scores, strata = _arrays(layout, cases, feature)
    side = 1 if row["difference"] * metric.sign < 0 else -1
    excess, shortfall = side * _centred(amounts, strata), -metric.sign * _centred(scores, strata)
    order = [*["size"] * ("size" in cases), -side * pl.col(feature), "trial"]
    example = cases.filter((excess > 0) & (shortfall > 0)).sort(order).head(1).to_dicts()
    name, p = feature.replace("_", " "), p_value(row["p_holm"] * arms)
    said = (
        f"The errors of {arm_name(row)} go most with {name}: its {metric.name} is "
        f"{signed(abs(row['difference']), metric.digits)[1:]} worse where that is "
        f"{'above' if side > 0 else 'below'} the mean of like cases (p = {p} adjusted; an "
        "association, not a proven cause)."
    ).replace("= <", "< ")
    for case in example:
        size = f"size {case['size']:g}, " if "size" in case else ""
        where = f"trial {case['trial']} ({size}{name} {case[feature]:g})"
        return Finding(f"{said} The smallest such case is {where}.", trial=case["trial"])
    return Finding(said)


def _faults(task: TaskResults) -> Table:
    fault, answers = pl.col(task.layout.faults).alias("fault"), pl.col("answers")
    wrong = task.scored().filter(IS_MODEL).select(*ARM, fault).drop_nulls("fault")
    totals = wrong.group_by(ARM).len("wrong")
    if wrong.collect_schema()["fault"] == pl.List:
        wrong = wrong.explode("fault")
    counted = wrong.group_by(*ARM, "fault").agg(answers=pl.len().cast(int)).join(totals, ARM)
    counts = counted.collect().cast({name: task.frame.schema[name] for name in ARM})
    frame = counts.sort(*ARM, -answers, "fault").select(
        *ARM, "fault", answers, wrong_answers_share=answers / pl.col("wrong")
    )
    return task.table("faults", "why answers are wrong", frame, _FAULTS)


def _centred(numbers: Floats, strata: Indices) -> Floats:
    """Each number less the mean of its stratum."""
    means = np.bincount(strata, numbers) / np.bincount(strata).clip(1)
    return np.asarray(numbers - means[strata]).round(12)


def _association(feature: Floats, scores: Floats, strata: Indices, clusters: Indices) -> Row:
    """Each array has an entry for each case. Empty if the feature never varies within a stratum.

    `explained_share` is the scores' sum of squares within strata that a line or a step explains.
    """
    x, y = _centred(feature, strata), _centred(scores, strata)
    if not x.any():
        return {}
    above = _centred((x > 0).astype(float), strata)
    difference = float(above @ y / (above @ above))
    # Counts grow with the size, so without a common scale the largest cases would decide alone.
    x /= np.sqrt(np.bincount(strata, x**2) / np.bincount(strata).clip(1)).clip(1e-12)[strata]
    cuts = np.unique(feature)[1:]
    cuts = cuts[np.unique(np.linspace(0, 1, _MOST_CUTS) ** 2 * (len(cuts) - 1) // 1).astype(int)]
    shapes = [x, above, *(_centred((feature >= cut) * 1.0, strata) for cut in cuts)]
    explained = max((one @ y) ** 2 / (one @ one) for one in shapes if one.any())
    p = _p_value(x, y, strata, clusters)
    return {"difference": difference, "explained_share": float(explained), "p": p}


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
