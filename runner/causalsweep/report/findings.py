"""What a run shows, in sentences computed from its tables."""

from collections.abc import Iterator, Sequence

import polars as pl

from causalsweep.core.text import count, printable
from causalsweep.report.claims import best_arm, effect_findings, gap, lead_findings
from causalsweep.report.exported import Export
from causalsweep.report.tables.build import Tables
from causalsweep.report.tables.ranking import ranked_arms
from causalsweep.report.tables.table import amount, money
from causalsweep.task_api.exhibits import ARM, IS_MODEL, Finding, arm_name, percent
from causalsweep.task_api.layout import Layout, Metric, Row
from causalsweep.task_api.scoring import WITHOUT_REASK
from causalsweep.task_api.task_results import TaskResults
from causalsweep.task_api.user_code import blaming_code

_MOST_MAIN = 4
_MOST_ASKED = 2
_MOST_NAMED = 4


def findings(results: Export, tables: Tables) -> list[Finding]:
    """Task by task, the weightiest first. Each sentence can be read without the others."""
    found = [finding for task in tables.tasks if task.has_results for finding in _marked(task)]
    if not found:
        return [Finding("No trial has an answer, so there is no score to report.")]
    provenance = results.provenance
    if reproduce := provenance["cost_to_reproduce_usd"]:
        unsure = provenance["maybe_billed_usd"]
        more = f", and may have been billed up to ${money(unsure)} more" if unsure else ""
        spent = f"The whole run spent ${money(provenance['spent_usd'])}{more}"
        found.append(Finding(f"{spent}; it costs ${money(reproduce)} to reproduce."))
    return found


def _marked(task: TaskResults) -> Iterator[Finding]:
    layout, own = task.layout, [finding.text for finding in task.own(Finding)]
    with blaming_code(layout):
        own += map(str, layout.findings(task) if layout.findings else ())
    said = own or ["No case has a right answer to score against."]
    for i, text in enumerate(_task_findings(task, own) if task.has_scores else said):
        is_main = i < _MOST_MAIN or not task.has_scores  # then its own findings are all its results
        yield Finding(printable(text), printable(layout.title) * (not i), layout.name, is_main)


def _task_findings(task: TaskResults, own: Sequence[str]) -> Iterator[str]:
    """What the sweep was designed to ask comes first, but leaves room for the best result."""
    layout, ranked, effects = task.layout, ranked_arms(task), dict(effect_findings(task))
    best, arm = ranked[0], {name: ranked[0][name] for name in ARM}
    asked = [*_stopping(task), *(said for factor, said in effects.items() if factor not in ARM)]
    leads = dict(lead_findings(task, ranked))
    baseline = [leads.pop("baseline")] if "baseline" in leads else []
    rivals = list(leads.values())
    yield from (*asked[:_MOST_ASKED], best_arm(layout, ranked), *rivals[:1], *baseline)
    yield from (*own, *asked[_MOST_ASKED:], *rivals[1:])
    yield from (said for factor, said in effects.items() if factor in ARM)
    if "equal_spend" in task:
        # A rival that is one strategy is no better than the next strategy, which is named above.
        is_mix = ~pl.col("versus").is_in([row["strategy"] for row in ranked])
        for row in task["equal_spend"].filter(is_mix, **arm).to_dicts():
            rival = f"splitting the cases {row['versus']}"
            stands = gap(layout, row, rival)
            yield f"For the same tokens, {arm_name(best)} {stands}"
    if "reask" in task:
        yield _follow_ups(layout.headline, task["reask"].to_dicts())
    for row in task.tables["cost"].frame.filter(**arm).to_dicts():
        yield from _cost(layout, row)


def _stopping(task: TaskResults) -> Iterator[str]:
    if task.stops is None:
        return
    if "stopping" not in task:
        yield "No arm met the rule in `stop`, so none was stopped early."
        return
    stops = task["stopping"]
    parts: list[str] = []
    for reason, words in ("best", "is the best of its rivals"), ("precise", "is precise enough"):
        rows = stops.filter(reason=reason).to_dicts()
        parts += (
            f"{arm_name(row)} {words} after {count(row['cases'], 'case')}"
            for row in rows[:_MOST_NAMED]
        )
        parts += [f"so too for {len(rows) - _MOST_NAMED} more"] * (len(rows) > _MOST_NAMED)
    if beaten := stops.filter(reason="beaten").height:
        parts.append(f"{count(beaten, 'arm')} {'was' if beaten == 1 else 'were'} beaten")
    saved = int(stops["trials_saved"].sum())
    share = saved / (saved + task["overall"].filter(IS_MODEL)["trials"].sum())
    usd = None if stops["usd_saved"].has_nulls() else float(stops["usd_saved"].sum())
    worth = f", or about ${money(usd)}" if usd else ""
    saving = f"{count(saved, 'trial')} ({share:.0%}){worth}"
    yield f"Stopped early: {'; '.join(parts)}. That saved {saving}."


def _follow_ups(metric: Metric, rows: Sequence[Row]) -> str:
    most = max(rows, key=lambda row: row["reasked_share"])
    without, including = (
        "missing" if most[column] is None else metric.shown(most[column])
        for column in (metric.column + WITHOUT_REASK, metric.column)
    )
    tied = sum(row["reasked_share"] == most["reasked_share"] for row in rows) - 1
    rank = f"most (level with {count(tied, 'other')}), " if tied else "most, " * (len(rows) > 1)
    return (
        f"The scores include follow-ups to replies that could not be parsed. {arm_name(most)} "
        f"needed them {rank}in {percent(most['reasked_share'])} of its "
        f"trials: its {metric.name} is {including} with them and {without} without."
    )


def _cost(layout: Layout, row: Row) -> Iterator[str]:
    parts = []
    if row["tokens_per_trial"] is not None:
        parts.append(f"{row['tokens_per_trial']:,.0f} tokens")
    if row["latency_p50_s"] is not None:
        parts.append(f"a median of {amount(row['latency_p50_s'])} s")
    if row["usd_per_trial"] is None:
        price = "its price is unknown"
    elif row["usd_per_trial"] == 0:
        price = "it costs nothing"
    else:
        price = f"1,000 cost ${money(1000 * row['usd_per_trial'])}"
        if row["usd_per_correct"] is not None:
            price += (
                f", or ${money(1000 * row['usd_per_correct'])} per 1,000 {layout.correct_noun}s"
            )
    if parts:
        yield f"A trial of {arm_name(row)} takes {' and '.join(parts)}; {price}."
