"""All that the page shows of a run but its trials: findings, tables, figures and provenance."""

import json
from collections.abc import Iterable, Sequence

from causalsweep.core.text import dollars
from causalsweep.report.exported import Export
from causalsweep.report.figures.write import EXTENSIONS
from causalsweep.report.findings import findings
from causalsweep.report.html.clipping import Json, clipped, lines
from causalsweep.report.html.grids import grids, link_counts
from causalsweep.report.html.listing import Listing, filters
from causalsweep.report.html.ranking import across_tasks, ranking
from causalsweep.report.run_status import Provenance, RunStatus, known_spend
from causalsweep.report.tables.build import Tables, tasks_in
from causalsweep.report.warnings import warnings
from causalsweep.task_api.exhibits import Chart

WHOLE_RUN = ""

_MOST_OF_MANIFEST = 100_000


def overview(results: Export, tables: Tables, charts: Sequence[Chart], listing: Listing) -> Json:
    provenance, found = results.provenance, findings(results, tables)
    models = {model["name"] for model in provenance["models"]}
    sections = {task.name: section(task.name, task.title) for task in tasks_in(tables)}
    sections[WHOLE_RUN] = section(WHOLE_RUN, "Cost and latency")
    for name, part in sections.items():
        own = [finding for finding in found if finding.task == name]
        part["findings"] = lines(finding.text for finding in own if finding.main)
        part["more_findings"] = lines(finding.text for finding in own if not finding.main)
    for task in tables.tasks:
        if task.has_scores:
            sections[task.layout.name]["ranking"] = ranking(task, models)
    if "profile" in tables:
        sections[WHOLE_RUN]["ranking"] = across_tasks(tables, models)
    for table, shown in grids(tables.values(), models):
        part = sections[table.task.name if table.task else WHOLE_RUN]
        is_open = table.leading and table.name != "profile"  # the overview has that one
        part["tables" if is_open else "more_tables"].append(shown)
    for name, part in sections.items():
        for shown in filter(None, [part["ranking"], *part["tables"], *part["more_tables"]]):
            link_counts(shown, listing)
        drawn = [chart for chart in charts if chart.task == name]
        part["figures"] = list(map(_figure, drawn))
        part["opening"] = [_figure(chart) for chart in _opening(drawn, part["ranking"])]
    return heading(provenance) | {
        "warnings": lines(warnings(results, tables)),
        "sections": list(sections.values()),
        "filters": filters(listing),
        "provenance": {label: lines(said) for label, said in _provenance(provenance).items()},
        "manifest": manifest_text(provenance["manifest"]),
    }


def section(name: str, title: str) -> Json:
    parts = ("findings", "more_findings", "tables", "more_tables", "figures", "opening")
    return {"task": name, "title": title, "ranking": None, **{part: [] for part in parts}}


def heading(status: RunStatus) -> Json:
    """What stands above every part of the page."""
    trials, cap = status["trials"], status["budget_usd"]
    unsure = status["maybe_billed_usd"]
    totals = {
        "Trials": f"{trials['done']:,} of {trials['planned']:,}",
        "Failed": f"{trials['failed']:,}" if trials["failed"] else "",
        "Models": f"{len(status['trials_by_model']):,}",
        "Spent": dollars(known_spend(status)) + ("" if cap is None else f" of {dollars(cap)}"),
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


def _opening(charts: Sequence[Chart], ranking: Json | None) -> Sequence[Chart]:
    """The ranking has the scores, so the chart beside it sets them against their cost."""
    arms = sum(bool(row["trials"]) for row in ranking["rows"]) if ranking else 0
    costs = [
        chart
        for spend in ("usd", "tokens")
        for chart in charts
        if arms > 1 and chart.kind == "frontier" and spend in chart.x.column
    ]
    return [chart for chart in charts if chart.leading] or [*costs, *charts][:1]


def _figure(chart: Chart) -> Json:
    best = " Each model is shown with its best strategy." * chart.best_only
    return {
        "name": chart.name,
        "title": chart.title,
        "caption": chart.caption + best,
        "files": [f"figures/{chart.name}.{extension}" for extension in EXTENSIONS],
    }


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
            f"Spent: {dollars(provenance['spent_usd'])}",
            f"Perhaps billed without a reply: {dollars(provenance['maybe_billed_usd'])}",
            f"Cost to reproduce: {dollars(provenance['cost_to_reproduce_usd'])}",
        ],
        "Prompt hashes": (
            f"{template}: {digest}" for template, digest in provenance["prompt_hashes"].items()
        ),
    }
