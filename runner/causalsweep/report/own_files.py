"""Writes the output files that tasks have of their own."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import orjson

from causalsweep.core.errors import InputError
from causalsweep.core.files import replacing
from causalsweep.report.exported import own_folder
from causalsweep.report.tables.write import csv
from causalsweep.store.run_store import RunStore
from causalsweep.task_api.case import Case
from causalsweep.task_api.exhibits import File
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.task import Task
from causalsweep.task_api.task_results import TaskResults
from causalsweep.task_api.user_code import blaming_code

Placed = tuple[Path, bytes]


def write_case_files(store: RunStore, layouts: Sequence[Layout], folder: Path) -> None:
    def files(task: Layout) -> Iterator[Placed]:
        if isinstance(task, Task) and task.restore:
            for row in store.cases(task.name):
                case = task.restore(orjson.loads(row.record))
                if type(case).files is Case.files:
                    return  # its cases have none, so the rest need not be restored
                yield from _placed(task, case.files())

    for layout in layouts:
        _write(files(layout), folder, f".{layout.name}-case-files")


def write_task_files(task: TaskResults) -> None:
    files = [
        (file.path, file.content if isinstance(file.content, bytes) else csv(file.content).encode())
        for file in task.own(File)
    ]
    with blaming_code(task.layout):
        files += task.layout.files(task) if task.layout.files else ()
    _write(_placed(task.layout, files), task.run_folder, f".{task.layout.name}-files")


def _placed(layout: Layout, files: Iterable[tuple[str, bytes]]) -> Iterator[Placed]:
    for name, content in files:
        if not _is_inside(name):
            raise InputError(f"task {layout.name!r}: give its file {name!r} a relative path.")
        yield own_folder(layout) / name, content


def _write(files: Iterable[Placed], folder: Path, index_name: str) -> None:
    """An index lists what was written, so that only our own stale files are removed."""
    index, written = folder / index_name, set()
    earlier = index.read_text("utf-8", "replace").splitlines() if index.exists() else []
    for path, content in files:
        if path.as_posix() not in written:
            written.add(path.as_posix())
            with replacing(folder / path) as scratch:
                scratch.write_bytes(content)
    for name in filter(_is_inside, set(earlier) - written):
        (folder / name).unlink(missing_ok=True)
    if written or earlier:
        with replacing(index) as scratch:
            scratch.write_text("\n".join(sorted(written)), "utf-8")


def _is_inside(name: str) -> bool:
    return bool(name) and not Path(name).anchor and ".." not in Path(name).parts
