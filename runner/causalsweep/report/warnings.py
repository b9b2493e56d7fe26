"""What a reader must know before trusting a run's scores, and only they can mend."""

from collections.abc import Iterator

import polars as pl

from causalsweep.core.text import count, printable
from causalsweep.report.exported import Export
from causalsweep.report.own_load import load_warnings
from causalsweep.report.run_status import Provenance, failures_sentence
from causalsweep.report.tables.build import Tables
from causalsweep.stats.scores import is_uneven
from causalsweep.task_api.exhibits import IS_MODEL, Notice, arm_name, listed, percent
from causalsweep.task_api.layout import JUDGING
from causalsweep.task_api.task_results import TaskResults
from causalsweep.task_api.user_code import blaming_code

_MANY = 0.1
_LOSSES = {
    "truncated_share": "Many trials had a reply cut off: {}. Raise `max_tokens`.",
    "too_long_share": "Many prompts were too long for the model: {}.",
    "unparsed_share": "Many answers could not be read: {}. See them with `causalsweep show`.",
    "refused_share": "Many trials were refused: {}.",
}


def warnings(results: Export, tables: Tables) -> list[str]:
    found = [*_run_warnings(results.provenance), *_same_replies(results)]
    for task in tables.tasks:
        layout, own = task.layout, [notice.text for notice in task.own(Notice)]
        with blaming_code(layout):
            own += layout.warnings(task) if layout.warnings else ()
        found += [f"{layout.title}: {text}" for text in (*_task_warnings(task), *own)]
    found += load_warnings(results.scan("calls"))
    return [printable(sentence) for sentence in dict.fromkeys(found)]


def _run_warnings(provenance: Provenance) -> Iterator[str]:
    trials, reasons = provenance["trials"], provenance["stopped"]
    if not provenance["complete"]:
        done = f"{trials['done']:,} of {count(trials['planned'], 'trial')} are done"
        yield f"This run is partial: {done}.{'' if reasons else ' Run it again to carry on.'}"
        yield from (reason for reason in reasons if reason != failures_sentence(trials["failed"]))
    if trials["failed"]:
        yield failures_sentence(trials["failed"])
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
    yield from provenance["warnings"]


def _same_replies(results: Export) -> Iterator[str]:
    """Strategies that send the same requests are one experiment under two names."""
    calls = results.scan("calls").drop_nulls("key").filter(~pl.col("task").str.ends_with(JUDGING))
    arms = calls.group_by("task", "model", "strategy").agg(pl.col("key").hash().sum(), pl.len())
    alike = arms.group_by("task", "model", "key", "len").agg(pl.col("strategy").sort()).collect()
    for names in alike["strategy"].unique().sort().to_list():
        if len(names) > 1:
            yield f"These strategies rest on the very same stored replies: {listed(names)}."


def _task_warnings(task: TaskResults) -> Iterator[str]:
    layout = task.layout
    arms = task["overall"].filter(IS_MODEL).to_dicts() if "overall" in task else []
    for column, sentence in (_LOSSES | dict(layout.losses)).items():
        hit = [row for row in arms if (row.get(column) or 0) >= _MANY]
        hit.sort(key=lambda row: -row[column])
        if named := [f"{arm_name(row)} ({percent(row[column])})" for row in hit]:
            yield sentence.replace("{}", listed(named))
    if idle := [arm_name(row) for row in arms if row.get("tool_calls") == 0]:
        yield f"No tool was ever called by {listed(idle)}, so nothing is said of what tools do."
    if few := [row for row in arms if row["cases"] and row["no_interval"]]:
        advice = "" if is_uneven(layout, task["overall"]) else f" {layout.more_cases}."
        yield f"Scores on {few[0]['no_interval']} have no interval or test.{advice}"
