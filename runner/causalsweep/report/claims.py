"""Sentences on who is best and on what makes a difference, each with its test and verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence

from causalsweep.core.text import count
from causalsweep.report.tables.ranking import SPENDS
from causalsweep.report.tables.table import p_value
from causalsweep.stats.intervals import ALPHA, MIN_CASES
from causalsweep.stats.scores import ON_ALL
from causalsweep.task_api.exhibits import arm_name, listed, with_interval
from causalsweep.task_api.layout import Layout, Metric, Row
from causalsweep.task_api.task_results import UNSCORED, TaskResults

_MOST_FACTORS = 6
_LONGEST_LEVEL = 60


def best_arm(layout: Layout, ranked: Sequence[Row]) -> str:
    """`ranked` is as `ranked_arms` gives it."""
    best, metric = ranked[0], layout.headline
    score, low, high = (best[column] for column in with_interval(metric.column))
    top = f"the {'highest' if metric.sign > 0 else 'lowest'} {metric.name}"
    is_outscored = any((row[metric.column] - score) * metric.sign > 0 for row in ranked)
    if is_outscored or ranked[-1].get(UNSCORED) != best.get(UNSCORED):
        top += " of the arms that " + (
            "answered most often" if UNSCORED in best else "were not beaten"
        )
    if low is None:
        doubt = f"no interval with fewer than {MIN_CASES} {layout.unit}"
    else:
        doubt = f"95% interval {metric.shown(low)} to {metric.shown(high)}"
    shared = " that all arms have" * (metric.column + ON_ALL in best)
    evidence = f"({doubt}; {_cases(layout, best)}{shared})"
    tied = [
        row
        for row in ranked
        if row[metric.column] == score and row.get(UNSCORED) == best.get(UNSCORED)
    ]
    if not tied[1:]:
        claim = f"{top}," if ranked[1:] else metric.name
        return f"{arm_name(best)} has {claim} {metric.shown(score)} {evidence}."
    if len(tied) == len(ranked):
        said = f"The {len(tied)} arms all tie, with {metric.name} {metric.shown(score)}."
    else:
        models = Counter(row["model"] for row in tied)
        whose = listed([f"{arms} of {model}" for model, arms in models.most_common()])
        tie = f"tie for {top}, {metric.shown(score)}"
        said = f"{len(tied)} arms {tie}: {whose}."
        if len(models) == len(tied):
            said = f"{len(tied)} models {tie}: {listed(list(models))}."
        elif len(models) == 1:
            said = f"{len(tied)} strategies of {best['model']} {tie}."
    for spend, words in SPENDS.items():
        if best[spend] is not None and all(row[spend] > best[spend] for row in tied[1:]):
            return f"{said} Of these, {arm_name(best)} {evidence} {words}."
    return f"{said} One is {arm_name(best)} {evidence}."


def lead_findings(task: TaskResults, ranked: Sequence[Row]) -> Iterator[tuple[str, str]]:
    """For each kind of rival, the best arm's lead, with a verdict on each leading metric."""
    layout, best = task.layout, ranked[0]
    for rows in task["lead"].partition_by("against") if "lead" in task else ():
        by_metric = {row["metric"]: row for row in rows.to_dicts()}
        if not (first := by_metric.get(layout.headline.column)):
            continue
        against, strategy = first["against"], first["versus_strategy"]
        rival = {
            "model": f"the next model's best, {first['versus']} with {strategy}",
            "strategy": f"its next strategy, {strategy}",
            "baseline": f"the best baseline, {strategy}",
        }[against] + f" at {layout.headline.shown(first['versus_score'])}"
        if first["cases"] != best["cases"]:
            rival += f", on the {_cases(layout, first)} both met"
        said = [f"{arm_name(best)} {gap(layout, first, rival)}"]
        for metric in layout.leading[1:]:
            if (row := by_metric.get(metric.column)) and not row["no_interval"]:
                lead = _distance(metric, row["difference"] * metric.sign)
                verdict = f" ({_p_values(row)}), {_verdict(row)}" * bool(row["difference"])
                said.append(f"On {metric.name} it is {lead}{verdict}.")
        yield against, " ".join(said)


def gap(layout: Layout, row: Row, rival: str) -> str:
    """A row of a table of differences, as the end of a sentence such as "is 0.10 ahead of ..."."""
    metric = layout.headline
    lead = row["difference"] * metric.sign
    stands = f"is {_distance(metric, lead)}{' of' * (lead > 0)}{' with' * (not lead)} {rival}"
    if row["no_interval"]:
        return f"{stands}; with {row['no_interval']} that can't be tested."
    if not lead:
        return f"{stands}."
    low, high = sorted(row[f"difference_{end}"] * metric.sign for end in ("low", "high"))
    interval = f"95% interval {_distance(metric, low)} to {_distance(metric, high)}"
    stands += f" ({interval}; {_p_values(row)}), {_verdict(row)}"
    needed = row.get("cases_needed") or 0
    if row["p"] >= ALPHA and round(lead, metric.digits) and needed > row["cases"]:
        about = f"about {round(needed, 2 - len(str(needed))):,} {layout.unit}"
        return f"{stands}; to show such a gap takes {about} or more."
    return f"{stands}."


def effect_findings(task: TaskResults) -> Iterator[tuple[str, str]]:
    """Each factor, with a sentence on the level that differs most from its first."""
    if "effects" not in task:
        return
    layout, rows = task.layout, task["effects"].to_dicts()
    for factor in list(dict.fromkeys(row["factor"] for row in rows))[:_MOST_FACTORS]:
        own = [r for r in rows if (r["factor"], r["metric"]) == (factor, layout.headline.column)]
        if not own or (top := max(own, key=lambda row: abs(row["difference"])))["no_interval"]:
            continue
        same = {r["metric"]: r for r in rows if (r["factor"], r["level"]) == (factor, top["level"])}
        tested = (m for m in layout.leading if m.column in same and same[m.column]["test"])
        changes = [_change(metric, same[metric.column]) for metric in tested]
        level, versus = (top[name][:_LONGEST_LEVEL] or '""' for name in ("level", "versus"))
        tied = sum(abs(row["difference"]) == abs(top["difference"]) for row in own)
        among = f", the largest of {len(own)} differences" * (len(own) > 1)
        among += f" (level with {count(tied - 1, 'other')})" * (tied > 1)
        depends = f" It depends on {top['interacts_with']}." if top["interacts_with"] else ""
        opening = f"Effect of {factor}, {level} against {versus}{among}"
        yield factor, f"{opening}: {'; '.join(changes)}.{depends}"


def _change(metric: Metric, row: Row) -> str:
    low, mean, high = (
        f"{row[f'difference{end}']:+z.{metric.digits}f}" for end in ("_low", "", "_high")
    )
    evidence = f"95% interval {low} to {high}; {_p_values(row)}"
    return f"{mean} {metric.name} ({evidence}), {_verdict(row)}"


def _adjusted(row: Row) -> float:
    return float(row["p_adjusted" if "p_adjusted" in row else "p_holm"])


def _verdict(row: Row) -> str:
    if _adjusted(row) < ALPHA:
        return "which is more than chance explains"
    return "which may be chance" + (", given how many were compared" if row["p"] < ALPHA else "")


def _p_values(row: Row) -> str:
    """Intervals are not adjusted, so the plain p comes first."""
    p, adjusted = p_value(row["p"]), p_value(_adjusted(row))
    said = f"p = {p}" + f", or {adjusted} adjusted" * (adjusted != p)
    return said.replace("= <", "< ")


def _cases(layout: Layout, row: Row) -> str:
    return count(row["cases"], layout.unit.removesuffix("s"))


def _distance(metric: Metric, gap: float) -> str:
    size = metric.shown(abs(gap))
    if not round(gap, metric.digits):
        size = f"under {metric.shown(10**-metric.digits)}"
    return f"{size} {'ahead' if gap > 0 else 'behind'}" if gap else "level"
