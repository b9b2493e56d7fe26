"""The short index of a run's folder, which says what to open first."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from causalsweep.core.files import replacing
from causalsweep.report.tables.build import tasks_in
from causalsweep.report.tables.write import markdown_text
from causalsweep.task_api.exhibits import Table

INDEX_NAME = "INDEX.md"


def write_index(folder: Path, tables: Mapping[str, Table], complete: bool) -> None:
    lines = ["# What to open first", ""]
    if not complete:
        lines += ["This run is partial. `provenance.json` says why.", ""]
    lines += [
        f"- [{path}]({path}): {markdown_text(what)}"
        for path, what in _entries(tables)
        if (folder / path).exists()
    ]
    lines += [
        "",
        "A table is also there as .csv, .tex and .parquet, and a figure as .pdf and .svg.",
    ]
    with replacing(folder / INDEX_NAME) as index:
        index.write_text("\n".join(lines) + "\n", "utf-8")


def _entries(tables: Mapping[str, Table]) -> Iterator[tuple[str, str]]:
    yield "report.html", "The findings, tables, figures and trials on one page"
    for table in tables.values():
        if table.leading:
            yield f"tables/{table.name}.md", table.title
    for task in tasks_in(tables):
        score = task.headline
        yield f"figures/{task.name}_{score.column}.png", f"{task.title}: {score.name} by model"
        yield f"{task.name}.parquet", f"{task.title}: a row for each trial"
    yield "provenance.json", "The models, settings, dates and spending behind these results"
    yield "run.log", "Starts, notices and failures"
