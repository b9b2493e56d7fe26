"""Writes what people read of a run: its tables, its tasks' own files, its figures and report."""

import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import orjson

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.files import replacing
from causalsweep.report.export import write_files
from causalsweep.report.exported import Export, own_folder
from causalsweep.report.figures.build import build_charts
from causalsweep.report.html.page import report_page
from causalsweep.report.tables.build import Tables, build_tables
from causalsweep.report.tables.write import FORMATS, csv
from causalsweep.report.trials import TrialReader
from causalsweep.store.database import store_errors
from causalsweep.store.run_store import RunStore
from causalsweep.task_api.case import Case
from causalsweep.task_api.exhibits import Chart, File, Table, tidy
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.task import Task
from causalsweep.task_api.user_code import blaming_code

REPORT_NAME, ARCHIVE = "report.html", "all.zip"

Files = Iterable[tuple[str, bytes]]


def publish(results: Export, tasks: Sequence[Layout], trials: TrialReader | None) -> Tables:
    """Writes the tables and, given the trials, the figures and the report."""
    folder = results.folder
    with store_errors(folder):
        tables = build_tables(results, tasks)
        write_tables(folder, _table_files(tables))
        for task in tables.tasks:
            layout = task.layout
            files = [
                (one.path, one.content if isinstance(one.content, bytes) else csv(one.content))
                for one in task.own(File)
            ]
            with blaming_code(layout):
                files += layout.files(task) if layout.files else ()
            write_files(folder, f".{layout.name}-files", _placed(layout, files))
        if trials:
            charts = build_charts(results, tables)
            asked = results.provenance["manifest"].get("export", ())
            names = [chart.name for chart in charts]
            results.provenance["warnings"] += [
                f"`export`: this run has no figure {name!r}. {did_you_mean(name, names)}"
                for name in asked
                if name not in names
            ]
            drawn = [(chart, figure_formats(chart)) for chart in charts if chart.leading]
            kept = ((f"{c.name}.{end}", own[end]) for c, own in drawn for end in ("pdf", "png"))
            write_figures(folder, [*kept, *every_format(c for c in charts if c.name in asked)])
            with replacing(folder / REPORT_NAME) as path:
                path.write_bytes(report_page(results, tables, drawn, trials))
    return tables


def _table_files(tables: Tables) -> Files:
    """Every table once, in an archive. The few that most readers want are also loose files."""
    archive = io.BytesIO()
    with ZipFile(archive, "w") as zipped:
        for name, table in tables.items():
            zipped.writestr(ZipInfo(f"{name}.parquet"), FORMATS["parquet"](table))
            suffix = name.removeprefix(table.task.name) if table.task else name
            is_loose = table.leading or suffix in ("", "_overall")
            for end in FORMATS if suffix.endswith("_main") else ["csv"] * is_loose:
                yield f"{name}.{end}", FORMATS[end](table)
    yield ARCHIVE, archive.getvalue()


def figure_formats(chart: Chart) -> dict[str, bytes]:
    from causalsweep.report.figures.images import images  # matplotlib is slow to import

    return images(chart) | {"csv": csv(tidy(chart.data))}


def every_format(exhibits: Iterable[Table | Chart]) -> Files:
    for one in exhibits:
        if isinstance(one, Table):
            yield from ((f"{one.name}.{end}", write(one)) for end, write in FORMATS.items())
        else:
            yield from ((f"{one.name}.{end}", own) for end, own in figure_formats(one).items())


def write_tables(folder: Path, files: Files, *, add: bool = False) -> list[Path]:
    return write_files(folder / "tables", ".written", files, [*FORMATS, "zip"], add=add)


def write_figures(folder: Path, files: Files, *, add: bool = False) -> list[Path]:
    return write_files(folder / "figures", ".drawn", files, ("svg", "pdf", "png", "csv"), add=add)


def remove_report(folder: Path) -> None:
    """A report of fewer or other trials would mislead beside the new tables."""
    (folder / REPORT_NAME).unlink(missing_ok=True)
    write_figures(folder, [])


def write_case_files(store: RunStore, layouts: Sequence[Layout], folder: Path) -> None:
    def files(task: Layout) -> Iterator[tuple[str, bytes]]:
        if isinstance(task, Task) and task.restore:
            for row in store.cases(task.name):
                case = task.restore(orjson.loads(row.record))
                if type(case).files is Case.files:
                    return  # its cases have none, so the rest need not be restored
                yield from case.files()

    for layout in layouts:
        write_files(folder, f".{layout.name}-case-files", _placed(layout, files(layout)))


def _placed(layout: Layout, files: Files) -> Files:
    for name, content in files:
        if not name or Path(name).anchor or ".." in Path(name).parts:
            raise InputError(f"task {layout.name!r}: give its file {name!r} a relative path.")
        yield (own_folder(layout) / name).as_posix(), content
