"""What a run shows, in sentences computed from its tables. Each task opens with its verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from causalsweep.core.text import count, printable
from causalsweep.report.tables.breakdown import RANKED_BY
from causalsweep.report.tables.build import Tables
from causalsweep.report.tables.differences import ranked_arms
from causalsweep.report.tables.table import money, p_value, signed
from causalsweep.stats.intervals import ALPHA
from causalsweep.task_api.exhibits import Finding, arm_name, listed, percent
from causalsweep.task_api.layout import Layout, Row
from causalsweep.task_api.scoring import WITHOUT_REASK
from causalsweep.task_api.task_results import UNSCORED, TaskResults
from causalsweep.task_api.user_code import blaming_code

CLEAR, CLOSE, TIE = "Clear lead", "May be chance", "Tie"

_MANY_LOST = 0.1
_LONGEST_LEVEL = 60


def findings(tables: Tables) -> list[Finding]:
    """Task by task, the weightiest first. Each sentence can be read without the others."""
    found = [
        replace(finding, text=printable(finding.text), task=task.layout.name)
        for task in tables.tasks
        if task.has_results
        for finding in _of_task(task)
    ]
    return found or [Finding("No trial has an answer, so there is no score to report.")]


def _of_task(task: TaskResults) -> list[Finding]:
    layout, own = task.layout, task.own(Finding)
    with blaming_code(layout):
        own += map(Finding, map(str, layout.findings(task) if layout.findings else ()))
    if not task.has_scores:
        return own or [Finding("No case has a right answer to score against.")]
    rows = task["lead"].filter(metric=layout.headline.column).to_dicts() if "lead" in task else []
    gaps = [f"{arm_name(row)} is {_gap(layout, row, _rival(row))}" for row in rows]
    verdict = _verdict(layout, ranked_arms(task), {row["against"]: row for row in rows})
    if (
        layout.headline.column == RANKED_BY
        and "breakdown_ratios" in task
        and verdict.verdict != TIE
    ):
        low = task["breakdown_ratios"]["ratio_low"][0]  # of the first against the second
        verdict = replace(verdict, verdict=CLEAR if low and low > 1 else CLOSE)
    return [
        verdict,
        *map(Finding, (*_stopping(task), *_effects(task))),
        *own,
        *map(Finding, (*gaps, *_follow_ups(task))),
    ]


def _verdict(layout: Layout, ranked: Sequence[Row], leads: dict[str, Row]) -> Finding:
    """Who is best, at what cost, whether that is beyond chance, and what makes it unsafe."""
    best, metric = ranked[0], layout.headline
    tied = [r for r in ranked if all(r.get(k) == best.get(k) for k in (metric.column, UNSCORED))]
    facts = f"{metric.name} {metric.shown(best[metric.column])}"
    if best["usd_per_trial"]:
        facts += f", ${money(1000 * best['usd_per_trial'])} per 1,000 trials"
    rival, baseline = leads.get("model") or leads.get("strategy"), leads.get("baseline")
    label, claims = _label(rival or baseline, metric.sign), []
    if tied[1:] and not (rival and rival["difference"]):
        label = TIE
        claims.append(f"ties with {listed([arm_name(row) for row in tied[1:]], 1)}")
    elif rival:
        p = "" if rival["no_interval"] else f" ({_p('adjusted p', rival['p_adjusted'])})"
        claims.append(f"is {_distance(layout, rival['difference'])} {_rival(rival)}{p}")
    if baseline:
        is_above = baseline["difference"] * metric.sign > 0
        verb = "is above" if baseline["no_interval"] else "is not clearly above"
        verb = "beats" if _label(baseline, metric.sign) == CLEAR else verb
        claims.append(f"{verb if is_above else 'does not beat'} the best baseline")
        is_mere_rule = baseline["versus_strategy"] not in layout.rivals
        if not is_above and (is_mere_rule or not rival):
            label = "No better than a baseline"
    said = f"{arm_name(best)} ({facts}) {', and '.join(claims) or 'ranks first'}."
    if (lost := 1 - best["ok_share"]) >= _MANY_LOST:
        said += f" It gave no answer in {percent(lost)} of its trials."
    return Finding(said, verdict=label)


def _label(lead: Row | None, sign: int) -> str:
    if not lead or lead["no_interval"]:
        return "Too few cases to tell" if lead else "Not tested"
    return CLEAR if lead["p_adjusted"] < ALPHA and lead["difference"] * sign > 0 else CLOSE


def _rival(lead: Row) -> str:
    if lead["against"] == "baseline":
        return f"the best baseline, {lead['versus_strategy']}"
    return f"{lead['versus']} with {lead['versus_strategy']}"


def _distance(layout: Layout, difference: float) -> str:
    if not difference:
        return "level with"
    side = "ahead of" if difference * layout.headline.sign > 0 else "behind"
    return f"{signed(abs(difference), layout.headline.digits)[1:]} {side}"


def _p(name: str, p: float) -> str:
    return f"{name} = {p_value(p)}".replace("= <", "< ")


def _gap(layout: Layout, row: Row, rival: str) -> str:
    """A row of a table of differences. Its interval is not adjusted, so the plain p comes first."""
    metric, stands = layout.headline, f"{_distance(layout, row['difference'])} {rival}"
    if row["no_interval"]:
        return f"{stands}; with {row['no_interval']} that can't be tested."
    low, high = sorted(row[f"difference_{end}"] * metric.sign for end in ("low", "high"))
    adjusted = row["p_adjusted" if "p_adjusted" in row else "p_holm"]
    evidence = f"95% interval {signed(low, metric.digits)} to {signed(high, metric.digits)}; "
    evidence += _p("p", row["p"]) + f", {_p('adjusted p', adjusted)}" * (adjusted != row["p"])
    verdict = "is more than chance explains" if adjusted < ALPHA else "may be chance"
    return f"{stands} ({evidence}), which {verdict}."


def _effects(task: TaskResults) -> Iterator[str]:
    """For each factor but the strategy, the level that differs most from its first."""
    if "effects" not in task:
        return
    rows = task["effects"].filter(
        pl.col("factor") != "strategy", metric=task.layout.headline.column
    )
    for own in rows.partition_by("factor"):
        top = max(own.to_dicts(), key=lambda row: abs(row["difference"]))
        level, versus = (top[name][:_LONGEST_LEVEL] or '""' for name in ("level", "versus"))
        among = f", the largest of {own.height:,} differences" * (own.height > 1)
        depends = f" It depends on {top['interacts_with']}." if top["interacts_with"] else ""
        gap = _gap(task.layout, top, versus)
        yield f"Effect of {top['factor']}{among}: {level} is {gap}{depends}"


def _stopping(task: TaskResults) -> Iterator[str]:
    if "stopping" in task:
        stops, usd = task["stopping"], task["stopping"]["usd_saved"]
        worth = (
            f", or about ${money(float(usd.sum()))}" if usd.sum() and not usd.has_nulls() else ""
        )
        saved = count(int(stops["trials_saved"].sum()), "trial")
        yield f"{count(stops.height, 'arm')} stopped early, which saved {saved}{worth}."
    elif task.stops is not None:
        yield "No arm met the rule in `stop`, so none was stopped early."


def _follow_ups(task: TaskResults) -> Iterator[str]:
    metric = task.layout.headline
    columns = (metric.column, metric.column + WITHOUT_REASK)
    if "reask" in task and columns[1] in task["reask"]:
        change = (pl.col(columns[0]) - pl.col(columns[1])).abs()
        for row in (
            task["reask"].drop_nulls(columns).sort(change, "reasked_share").tail(1).to_dicts()
        ):
            including, without = (metric.shown(row[column]) for column in columns)
            yield (
                f"{arm_name(row)} needed a follow-up in {percent(row['reasked_share'])} of its "
                f"trials: its {metric.name} is {including} with them and {without} without."
            )
