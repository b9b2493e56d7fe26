"""What the page shows of a run that has no tables yet: its progress, and the scores so far."""

from typing import Any, get_args

import polars as pl

from causalsweep.core.asking import Status
from causalsweep.core.text import duration
from causalsweep.report.html.clipping import Json, clipped, lines
from causalsweep.report.html.grids import grid, link_counts, ranked
from causalsweep.report.html.listing import filters
from causalsweep.report.html.overview import heading, manifest_text, section
from causalsweep.report.run import Run, Scores
from causalsweep.task_api.exhibits import Table

_SO_FAR = "Means of the trials so far, with no interval."


def progress(run: Run, scores: Scores) -> Json:
    status: Any = run.status(scores)
    facts, doing, models = run.store.facts(), status["activity"], status["trials_by_model"]
    top, left = heading(status), status["seconds_left"]
    if doing:
        top["totals"] |= {
            "Calls a minute": f"{sum(own['calls_per_minute'] for own in doing.values()):,.0f}",
            "Time left": f"about {duration(left)}" if left else "unknown",
        }
    rankings = {
        layout: ranked(Table(f"{layout.name}_ranking", "Ranking", ranking, _SO_FAR, layout), models)
        for layout, ranking in scores.rankings.items()
        if ranking.height
    }
    for shown in rankings.values():
        link_counts(shown, scores.listing)
    return top | {
        "progress": grid(_by_model(status), models),
        "errors": [(clipped(error, 1000), times) for error, times in scores.errors.items()],
        "stopped": lines(status["troubles"] if run.running else status["stopped"]),
        "warnings": lines(facts["warnings"]),
        "sections": [
            section(layout.name, layout.title) | {"ranking": rankings.get(layout)}
            for layout in scores.listing
        ],
        "filters": filters(scores.listing),
        "provenance": {},
        "manifest": manifest_text(facts["manifest"]),
    }


def _by_model(status: Json) -> Table:
    rows = []
    for model, counts in status["trials_by_model"].items():
        row: Json = {"model": model, "planned": counts["planned"]}
        row |= {f"{end}_trials": counts.get(end, 0) for end in get_args(Status)}
        if own := status["activity"].get(model):
            left = own["seconds_left"]
            row |= {
                "calls_per_minute": round(own["calls_per_minute"]),
                "in_flight": own["in_flight"],
                "retries": own["retries"],
                "throttled": own["throttled"],
                "time_left": duration(left) if left else "–",
                "state": own["state"],
            }
        rows.append(row)
    return Table("progress", "Progress by model", pl.DataFrame(rows))
