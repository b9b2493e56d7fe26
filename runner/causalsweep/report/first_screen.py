"""What the page and the terminal open with: each task's ranking, and the gravest warnings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from causalsweep.core.text import count, dollars, printable
from causalsweep.report.exported import Export
from causalsweep.report.findings import findings
from causalsweep.report.own_load import load_warnings
from causalsweep.report.run_status import Provenance, spent
from causalsweep.report.tables.build import Tables
from causalsweep.report.tables.differences import ranked_arms
from causalsweep.report.tables.scores import notable
from causalsweep.stats.scores import is_uneven
from causalsweep.task_api.exhibits import (
    ARM,
    IS_MODEL,
    Notice,
    Table,
    arm_name,
    listed,
    percent,
    with_interval,
)
from causalsweep.task_api.layout import JUDGING
from causalsweep.task_api.task_results import TaskResults, shown_baselines
from causalsweep.task_api.user_code import blaming_code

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


def ranking(task: TaskResults) -> Table:
    """The arms from the best down, and the main baselines. Tokens stand in for an unknown price."""
    layout, overall, costs = task.layout, task["overall"], task.tables["cost"].frame
    usd = costs["usd_per_trial"]
    spends = ["usd_per_trial"] * bool(usd.sum())
    spends += ["tokens_per_trial"] * (usd.has_nulls() or not usd.sum()) + ["latency_p50_s"]
    arms = pl.DataFrame(ranked_arms(task), schema=overall.schema)
    frame = (
        pl.concat([arms, shown_baselines(overall, layout, 1)])
        .join(costs.select(*ARM, *spends), ARM, "left", maintain_order="left")
        .select(
            *ARM, *with_interval(layout.headline.column), *spends, *notable(layout, overall), "n"
        )
    )
    note = "Scores are on the cases that all arms have." * is_uneven(layout, overall)
    return task.table("ranking", "ranking", frame, note)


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
    if tiny := [
        model["name"] for model in provenance["models"] if "smollm2" in model["id"].lower()
    ]:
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
