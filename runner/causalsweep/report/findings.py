"""What the page and the terminal open with: each task's verdict and ranking, and the warnings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from causalsweep.core.text import count, dollars, printable
from causalsweep.report.exported import Export
from causalsweep.report.own_load import load_warnings
from causalsweep.report.run_status import Provenance, spent
from causalsweep.report.tables.breakdown import RANKED_BY
from causalsweep.report.tables.build import Tables
from causalsweep.report.tables.differences import ranked_arms
from causalsweep.report.tables.scores import notable
from causalsweep.report.tables.table import money, p_value, signed
from causalsweep.stats.intervals import ALPHA
from causalsweep.stats.scores import is_uneven
from causalsweep.task_api.exhibits import (
    ARM,
    IS_MODEL,
    Finding,
    Notice,
    Table,
    arm_name,
    listed,
    percent,
    with_interval,
)
from causalsweep.task_api.layout import JUDGING, Layout, Row
from causalsweep.task_api.task import WITHOUT_REASK
from causalsweep.task_api.task_results import UNSCORED, TaskResults, shown_baselines
from causalsweep.task_api.user_code import blaming_code

CLEAR, CLOSE, TIE = "Clear lead", "May be chance", "Tie"

_LONGEST_LEVEL = 60

MOST_WARNINGS = 3

_MOST_ROWS, _MOST_FINDINGS = 20, 6  # on the screen, which the tasks share
_ROWS_OF_A_TASK = (3, 10)

_MANY = 0.1
_IDLE = "No tool was ever called by {}, so nothing is said of what tools do."
_LOSSES = {
    "truncated_share": "Many trials had a reply cut off: {}. Raise `max_tokens`.",
    "too_long_share": "Many prompts were too long for the model: {}.",
    "unparsed_share": "Many answers could not be read: {}. See them with `causalsweep show`.",
    "refused_share": "Many trials were refused: {}.",
}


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
    is_search = layout.headline.column == RANKED_BY
    if is_search and "breakdown_ratios" in task and verdict.verdict != TIE:
        low = task["breakdown_ratios"]["ratio_low"][0]  # of the first against the second
        test = f" The 95% interval of its size over the next starts at {low:.2f}." if low else ""
        verdict = Finding(verdict.text + test, verdict=CLEAR if low and low > 1 else CLOSE)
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
        if not is_above and (is_mere_rule or not rival or label == TIE):
            label = "No better than a baseline"
    said = f"{arm_name(best)} ({facts}) {', and '.join(claims) or 'ranks first'}."
    if (lost := 1 - best["ok_share"]) >= _MANY:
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
    rows = task["effects"].filter(metric=task.layout.headline.column)
    for own in rows.filter(pl.col("factor") != "strategy").partition_by("factor"):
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
        rows = task["reask"].drop_nulls(columns).sort(change, "reasked_share")
        for row in rows.tail(1).to_dicts():
            including, without = (metric.shown(row[column]) for column in columns)
            yield (
                f"{arm_name(row)} needed a follow-up in {percent(row['reasked_share'])} of its "
                f"trials: its {metric.name} is {including} with them and {without} without."
            )


def ranking(task: TaskResults) -> Table:
    """The arms from the best down, and the main baselines. Tokens stand in for an unknown price."""
    layout, overall, costs = task.layout, task["overall"], task.tables["cost"].frame
    usd = costs["usd_per_trial"]
    spends = ["usd_per_trial"] * bool(usd.sum())
    spends += ["tokens_per_trial"] * (usd.has_nulls() or not usd.sum()) + ["latency_p50_s"]
    arms = pl.DataFrame(ranked_arms(task), schema=overall.schema)
    rows = pl.concat([arms, shown_baselines(overall, layout, 1)])
    columns = [*ARM, *with_interval(layout.headline.column), *spends, *notable(layout, overall)]
    frame = rows.join(costs.select(*ARM, *spends), ARM, "left", maintain_order="left")
    note = "Scores are on the cases that all arms have." * is_uneven(layout, overall)
    return task.table("ranking", "ranking", frame.select(*columns, "n"), note)


def first_screen(results: Export, tables: Tables, warnings: Sequence[str]) -> Iterator[str | Table]:
    """The more tasks there are, the fewer rows and findings each gets."""
    found, tasks = findings(tables), [task for task in tables.tasks if task.has_results]
    yield from (finding.text for finding in found if not finding.task)
    for task in tasks:
        first, *rest = (finding for finding in found if finding.task == task.layout.name)
        title = f"{task.layout.title}: {first}"
        if task.has_scores:
            rest = rest[: _MOST_FINDINGS // len(tasks) ** 2]
            yield replace(_top(ranking(task), _MOST_ROWS // len(tasks)), title=title)
        else:  # its findings are all its results
            yield title
        yield from (f"- {finding}" for finding in rest)
    yield from (f"Warning: {warning}" for warning in warnings[:MOST_WARNINGS])
    if more := len(warnings[MOST_WARNINGS:]):
        yield f"The report and `--json` have {count(more, 'more warning')}."
    again = dollars(results.provenance["cost_to_reproduce_usd"])
    yield f"Spent: {spent(results.provenance)}. Cost to reproduce: {again}."


def _top(table: Table, room: int) -> Table:
    """If the arms are too many, each model has only its best strategy."""
    least, most = _ROWS_OF_A_TASK
    room, arms = min(max(room, least), most), table.frame.filter(IS_MODEL)
    if arms.height > room and arms["model"].n_unique() > 1:
        arms = arms.unique("model", keep="first", maintain_order=True)
    cut = f" These are the best {room} of {arms.height:,}." * (arms.height > room)
    frame = pl.concat([arms.head(room), table.frame.filter(~IS_MODEL)])
    return replace(table, frame=frame, note=(table.note + cut).strip())


def warnings(results: Export, tables: Tables) -> list[str]:
    """The gravest first: what is missing, then what skews the scores, then what skews the rest."""
    provenance, own = results.provenance, list[str]()
    for task in tables.tasks:
        layout, said = task.layout, [notice.text for notice in task.own(Notice)]
        with blaming_code(layout):
            said += layout.warnings(task) if layout.warnings else ()
        own += (f"{layout.title}: {text}" for text in said)
    found = [*_run_warnings(provenance), *_arm_warnings(tables), *own, *provenance["warnings"]]
    found += [*_same_replies(results), *load_warnings(results.scan("calls"))]
    return [printable(sentence) for sentence in dict.fromkeys(found)]


def _run_warnings(provenance: Provenance) -> Iterator[str]:
    trials, reasons = provenance["trials"], provenance["stopped"]
    if not provenance["complete"]:
        done = f"{trials['done']:,} of {count(trials['planned'], 'trial')} are done"
        yield " ".join([f"This run is partial: {done}.", *(reasons or ["Run it again to go on."])])
    if tiny := [m["name"] for m in provenance["models"] if "smollm2" in m["id"].lower()]:
        yield (
            f"{listed(tiny)}: so small a model answers near chance, so the results show only "
            "that the sweep works. To measure a real model, run `causalsweep init` and name your "
            "provider and model in the manifest that it writes."
        )
    for name, served in provenance["served_models"].items():
        if len(served) > 1:
            yield f"Several models answered as {name}, and its scores mix them: {listed(served)}."


def _same_replies(results: Export) -> Iterator[str]:
    """Strategies that send the same requests are one experiment under two names."""
    calls = results.scan("calls").drop_nulls("key").filter(~pl.col("task").str.ends_with(JUDGING))
    arms = calls.group_by("task", "model", "strategy").agg(pl.col("key").hash().sum(), pl.len())
    alike = arms.group_by("task", "model", "key", "len").agg(pl.col("strategy").sort()).collect()
    for names in alike["strategy"].unique().sort().to_list():
        if len(names) > 1:
            yield f"These strategies rest on the very same stored replies: {listed(names)}."


def _arm_warnings(tables: Tables) -> Iterator[str]:
    """One sentence for each kind of trouble, however many tasks have it."""
    hit: dict[str, list[tuple[float, str]]] = {sentence: [] for sentence in _LOSSES.values()}
    for task in tables.tasks:
        layout, where = task.layout, f" in {task.layout.name}" * (len(tables.tasks) > 1)
        for row in task["overall"].filter(IS_MODEL).to_dicts() if "overall" in task else ():
            arm = arm_name(row) + where
            for column, sentence in (_LOSSES | dict(layout.losses)).items():
                if (share := row.get(column) or 0) >= _MANY:
                    hit.setdefault(sentence, []).append((share, f"{arm} ({percent(share)})"))
            if row.get("tool_calls") == 0:
                hit.setdefault(_IDLE, []).append((0, arm))
            if row["cases"] and row["no_interval"]:
                advice = "" if is_uneven(layout, task["overall"]) else f" {layout.more_cases}."
                sentence = f"{{}}: scores on {row['no_interval']} have no interval or test.{advice}"
                hit.setdefault(sentence, []).append((0, layout.title))
    for sentence, arms in hit.items():
        if names := [name for _, name in sorted(dict.fromkeys(arms), key=lambda arm: -arm[0])]:
            yield sentence.replace("{}", listed(names, 2))
