"""A folder to run sweeps in, through the Python API or as the real command."""

import json
import math
import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import causalsweep as cs
from causalsweep.report.publish import publish
from tests.support.adjustment_solver import solve

# Unlike twins, stratified cases are not paired, and can be small.
_SIX_CASES = {"strategies": ["simple"], "sizes": [6], "cases": 6, "sampling": "stratified"}


def faultless(request):
    return solve(request.prompt)


def manifest(url, *, provider=None, model=None, adjustment=None, **top):
    """One model on the server at `url`, and six one-call trials. Arguments add or replace keys."""
    return {
        "name": "test",
        "budget_usd": math.inf,
        "providers": {"lab": {"base_url": url, **(provider or {})}},
        "models": [{"provider": "lab", "id": "m", **(model or {})}],
        "adjustment": _SIX_CASES | (adjustment or {}),
        **top,
    }


def toml(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)} = {toml(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml, value))}]"
    return "inf" if value == math.inf else json.dumps(value, ensure_ascii=False)


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


class _TablesOnUse(cs.Results):
    """Tables take most of a small sweep's time, so they wait until a test looks in the folder."""

    @property
    def folder(self):
        if write := vars(self).pop("pending", None):
            write()
        return super().folder


def _run_with_tables_on_use(file, options):
    held = []

    def hold(results, *more):
        if results.folder.parent != Path(options["results"]).absolute():  # another thread's run
            return publish(results, *more)
        held.append(partial(publish, results, *more))
        return {}

    with mock.patch("causalsweep.sweep.publishing.publish", hold):
        results = _TablesOnUse(cs.run(file, **options).folder)
    results.pending = held[-1]
    return results


@dataclass(frozen=True)
class Workspace:
    folder: Path

    def write(self, content, name="test.toml"):
        lines = (f"{key} = {toml(value)}\n" for key, value in content.items() if value is not None)
        (self.folder / name).write_text("".join(lines), encoding="utf-8")
        return self.folder / name

    def run(self, content, *, tables=False, **options):
        """`tables=True` writes the tables at once, and not when the results are asked for them."""
        defaults = {"results": self.folder / "results", "cache": self.folder / "cache"}
        file, options = self.write(content), {**defaults, "report": False, **options}
        is_alone = threading.current_thread() is threading.main_thread()  # a patch is global
        if tables or options["report"] or "tasks" in content or not is_alone:
            return cs.run(file, **options)
        return _run_with_tables_on_use(file, options)

    def load(self, name="test"):
        return cs.load(self.folder / "results" / name)

    def start(self, *arguments, env=None, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "causalsweep", *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def cli(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            try:
                out, err = process.communicate(timeout=180)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)
