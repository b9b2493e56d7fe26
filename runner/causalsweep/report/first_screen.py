"""Each task's ranking with cost beside score, as the page and the terminal open with it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from causalsweep.core.text import count, dollars
from causalsweep.report.exported import Export
from causalsweep.report.findings import findings
from causalsweep.report.run_status import spent
from causalsweep.report.tables.build import Tables
from causalsweep.report.tables.ranking import ranked_arms
from causalsweep.report.tables.scores import notable
from causalsweep.stats.scores import is_uneven
from causalsweep.task_api.exhibits import ARM, IS_MODEL, Table, with_interval
from causalsweep.task_api.task_results import TaskResults, shown_baselines

MOST_WARNINGS = 3

_MOST_ROWS, _MOST_FINDINGS = 20, 6  # on the screen, which the tasks share
_ROWS_OF_A_TASK = (3, 10)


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
