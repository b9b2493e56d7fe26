"""The runs that may be served, and the list of them. Nothing outside the results folder is."""

from collections import defaultdict
from functools import lru_cache, partial
from pathlib import Path

from causalsweep.core.errors import InputError
from causalsweep.core.text import dollars, duration
from causalsweep.report.html.clipping import Json, lines
from causalsweep.report.run import newest_first, summary
from causalsweep.store.folder import run_folders
from causalsweep.view.run import Paced, RunView

_RUNS_IN_MEMORY = 4


class Runs:
    def __init__(self, results: Path) -> None:
        self._results = results
        self._view = lru_cache(_RUNS_IN_MEMORY)(RunView)
        self._summaries = defaultdict[Path, Paced[Json]](Paced)

    def run(self, name: str) -> RunView:
        for folder in run_folders(self._results):
            if folder.name == name:
                self._refuse_links(folder)
                return self._view(folder)
        raise InputError(f"There is no run named {name!r} in {self._results}.")

    def listed(self) -> Json:
        known = [
            self._summaries[folder].get(partial(self._summary, folder))
            for folder in run_folders(self._results)
        ]
        return {"folder": str(self._results), "runs": list(map(_row, newest_first(known)))}

    def _summary(self, folder: Path) -> Json:
        try:
            self._refuse_links(folder)
        except InputError as error:
            return {"name": folder.name, "state": "unreadable", "error": str(error)}
        return summary(folder)

    def _refuse_links(self, folder: Path) -> None:
        for path in (folder, *folder.glob("*")):
            if not path.resolve().is_relative_to(self._results.resolve()):
                raise InputError(f"{path} links outside {self._results}, so it is not served.")


def _row(run: Json) -> Json:
    named = {"name": run["name"], "state": run["state"]}
    if "trials" not in run:
        return named | {"done": 0, "totals": {}, "lines": [run.get("error", "")]}
    trials, left = run["trials"], run["seconds_left"]
    totals = {
        "Trials": f"{trials['done']:,} of {trials['planned']:,}",
        "Spent": run["spent"],
        "Last start (UTC)": run["started"][:16].replace("T", " "),
    }
    if left:
        totals["Time left"] = f"about {duration(left)}"
    if unsure := run["maybe_billed_usd"]:
        totals["Perhaps also billed"] = f"up to {dollars(unsure)}"
    return named | {
        "stopped": lines(run["troubles"] if run["state"] == "running" else run["stopped"]),
        "command": run["command"],
        "done": trials["done"] / max(1, trials["planned"]),
        "totals": totals,
        "lines": ["{task}: best {metric} {shown}".format_map(arm) for arm in run["best"]],
    }
