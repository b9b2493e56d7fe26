"""All that the page shows of a run but its trials: findings, tables, figures and provenance."""

import base64
import gzip
import json
from collections.abc import Iterable, Mapping, Sequence

from causalsweep.core.text import dollars
from causalsweep.report.exported import Export
from causalsweep.report.findings import CLEAR, findings
from causalsweep.report.first_screen import ranking, warnings
from causalsweep.report.html.clipping import Json, clipped, lines
from causalsweep.report.html.grids import grid, link_counts, ranked
from causalsweep.report.html.listing import Listing, filters
from causalsweep.report.run_status import Provenance, RunStatus, spent
from causalsweep.report.tables.build import Tables, tasks_in
from causalsweep.report.tables.write import FORMATS
from causalsweep.task_api.exhibits import Chart, File

Drawn = Sequence[tuple[Chart, Mapping[str, bytes]]]
"""The charts that are shown, each with its files by their extensions."""

MOST_FILE_BYTES = 5_000_000
WHOLE_RUN = ""

_MOST_OF_MANIFEST, _MOST_FINDINGS, _LONGEST_FINDING = 100_000, 100, 1500


def overview(results: Export, tables: Tables, drawn: Drawn, listing: Listing) -> Json:
    provenance, room = results.provenance, MOST_FILE_BYTES
    models = {model["name"] for model in provenance["models"]}

    def held(files: Mapping[str, bytes], *formats: str) -> dict[str, str]:
        """Those that still fit, compressed. The page links only to what it holds."""
        nonlocal room
        found = {}
        for end in (end for end in formats if len(files[end]) < 2 * room):
            packed = base64.b64encode(gzip.compress(files[end], 5, mtime=0)).decode()
            if len(packed) <= room:
                found[end], room = packed, room - len(packed)
        return found

    sections = {task.name: section(task.name, task.title) for task in tasks_in(tables)}
    sections[WHOLE_RUN] = section(WHOLE_RUN, "Cost and latency")
    for one in findings(tables):
        said = {"text": clipped(one.text, _LONGEST_FINDING), "trial": one.trial}
        if len(own := sections[one.task]["findings"]) < _MOST_FINDINGS:
            own.append(said | {"verdict": one.verdict})
    for chart, files in drawn:
        best = " Each model is shown with its best strategy." * chart.best_only
        figure = {"name": chart.name, "title": chart.title, "caption": chart.caption + best}
        sections[chart.task]["figures"].append(figure | {"files": held(files, "svg", "pdf", "csv")})
    for task in tables.tasks:
        part = sections[task.layout.name]
        if task.has_scores:
            is_clear = part["findings"][0]["verdict"] == CLEAR
            link_counts(shown := ranked(ranking(task), models, is_clear=is_clear), listing)
            part["ranking"] = shown
        part["texts"] = [
            (f.title, f.content.decode())
            for f in task.own(File)
            if f.title and isinstance(f.content, bytes)
        ]
    for table in sorted(tables.values(), key=lambda table: not table.name.endswith("_main")):
        link_counts(shown := grid(table, models, len(tables)), listing)
        formats = ("csv", "tex") if len(shown["rows"]) == shown["height"] else ("csv",)
        shown["files"] = held({end: FORMATS[end](table) for end in formats}, *formats)
        part = sections[table.task.name if table.task else WHOLE_RUN]
        part["tables" if table.leading else "more_tables"].append(shown)
    return heading(provenance) | {
        "warnings": lines(warnings(results, tables)),
        "sections": list(sections.values()),
        "filters": filters(listing),
        "provenance": {label: lines(said) for label, said in _provenance(provenance).items()},
        "manifest": manifest_text(provenance["manifest"]),
    }


def section(name: str, title: str) -> Json:
    parts = ("findings", "tables", "more_tables", "figures", "texts")
    return {"task": name, "title": title, "ranking": None, **{part: [] for part in parts}}


def heading(status: RunStatus) -> Json:
    """What stands above every part of the page."""
    trials, cap = status["trials"], status["budget_usd"]
    unsure = status["maybe_billed_usd"]
    totals = {
        "Trials": f"{trials['done']:,} of {trials['planned']:,}",
        "Failed": f"{trials['failed']:,}" if trials["failed"] else "",
        "Models": f"{len(status['trials_by_model']):,}",
        "Spent": spent(status) + ("" if cap is None else f" of {dollars(cap)}"),
        "Perhaps also billed": f"up to {dollars(unsure)}" if unsure else "",
        "Last start": "".join(str(start["started"])[:10] for start in status["starts"][-1:]),
    }
    return {
        "name": status["name"],
        "state": status["state"],
        "stopped": lines(status["stopped"]),
        "done": trials["done"] / max(1, trials["planned"]),
        "totals": {label: value for label, value in totals.items() if value},
    }


def manifest_text(manifest: Json) -> str:
    return clipped(json.dumps(manifest, indent=2, ensure_ascii=False), _MOST_OF_MANIFEST)


def _provenance(provenance: Provenance) -> dict[str, Iterable[str]]:
    served = provenance["served_models"]
    return {
        "Version": [f"causalsweep {provenance['version']}"],
        "Runs": (
            f"{start['started']} to {start['ended'] or 'no recorded end'}"
            for start in provenance["starts"]
        ),
        "Models": (
            f"{model['name']}: asked {model['provider']} for {model['id']}; "
            f"served by {', '.join(served.get(model['name']) or ['unknown'])}"
            for model in provenance["models"]
        ),
        "Money": [
            f"Spent: {spent(provenance)}",
            f"Perhaps billed without a reply: {dollars(provenance['maybe_billed_usd'])}",
            f"Cost to reproduce: {dollars(provenance['cost_to_reproduce_usd'])}",
        ],
        "Prompt hashes": (
            f"{template}: {digest}" for template, digest in provenance["prompt_hashes"].items()
        ),
    }
