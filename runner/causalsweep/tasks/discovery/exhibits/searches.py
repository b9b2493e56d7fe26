"""PC and GES on a run's records files, with the results kept for the next report."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

from causalsweep.core.files import replacing
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.task_api.task_results import TaskResults
from causalsweep.tasks.discovery import algorithms
from causalsweep.tasks.discovery.algorithms import Arrows
from causalsweep.tasks.discovery.records import Records
from causalsweep.tasks.discovery.samples import from_csv
from causalsweep.tasks.discovery.settings import Algorithm


def baselines_of(task: TaskResults) -> list[Algorithm]:
    given = task.settings.get("baselines", [])
    names: list[Any] = [given] if isinstance(given, str) else given
    return [name.lower() for name in names]


class Searches:
    def __init__(self, task: TaskResults) -> None:
        self.algorithms = baselines_of(task)
        self._folder = task.run_folder / task.folder
        self._read = lru_cache(maxsize=4)(self._file)
        self._found: dict[str, list[Edge] | None] = {}

    @contextmanager
    def remembered(self) -> Iterator["Searches"]:
        path = self._folder / ".searches.json"
        with suppress(OSError, ValueError):
            self._found = orjson.loads(path.read_bytes())
        earlier = len(self._found)
        try:
            yield self
        finally:
            if len(self._found) > earlier:
                with replacing(path) as scratch:
                    scratch.write_bytes(orjson.dumps(self._found))

    def records(self, file: str, nodes: Collection[str]) -> Records:
        return self._read(self._folder / file, tuple(sorted(nodes)))[0]

    def learn(self, algorithm: Algorithm, file: str, nodes: Collection[str]) -> Arrows | None:
        """None if the algorithm finds no graph, or is not installed on this machine."""
        records, digest = self._read(self._folder / file, tuple(sorted(nodes)))
        key = f"{algorithm} {digest}"
        if key not in self._found and algorithms.is_installed():
            arrows = algorithms.learn(algorithm, records)
            self._found[key] = None if arrows is None else sorted(arrows)
        found = self._found.get(key)
        return None if found is None else frozenset((source, target) for source, target in found)

    @staticmethod
    def _file(path: Path, nodes: tuple[str, ...]) -> tuple[Records, str]:
        content = path.read_bytes()
        return from_csv(content.decode(), list(nodes)), hashlib.sha256(content).hexdigest()
