"""Draws the heat map, the radar, and latency under a rising load."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from causalsweep.core.text import capitalised
from causalsweep.report.figures.canvas import (
    TITLE_SIZE,
    categories,
    each_series,
    legend_of,
    model_panels,
    new_figure,
    positions,
)
from causalsweep.report.figures.style import COLOURS, INK, wrapped
from causalsweep.report.tables.table import heading
from causalsweep.task_api.exhibits import Chart

_BANDS = {"p90": 0.3, "p99": 0.12}


def heat_map(chart: Chart) -> Figure:
    figure, panels = model_panels(chart, {}, height=1, below=0.6)
    for axes, rows in panels:
        steps = rows[chart.x.column].unique().sort().to_numpy()
        scores = rows.sort(chart.y.column, chart.x.column)[chart.series].to_numpy()
        grid = scores.reshape(len(steps), len(steps))
        mesh = axes.pcolormesh(
            steps, steps, grid, vmin=0, vmax=1, cmap="viridis", edgecolors="face", linewidth=0.2
        )
        axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        axes.set_yticks([0, 0.5, 1], ["0", "0.5", "1"])
        # Colour alone can't be read to two digits, so the corners and the centre are printed.
        for row, column in [(0, 0), (0, -1), (-1, 0), (-1, -1), (len(steps) // 2,) * 2]:
            score, x, y = grid[row, column], steps[column], steps[row]
            place = {
                "ha": {0: "left", 1: "right"}.get(x, "center"),
                "va": {0: "bottom", 1: "top"}.get(y, "center"),
            }
            axes.text(x, y, f"{score:.2f}", place, color=INK if score > 0.55 else "white")
    thickness = 0.08 / figure.get_figheight()
    label = heading(chart.series, chart.words)
    figure.colorbar(mesh, ax=figure.axes, location="top", aspect=35, pad=thickness, label=label)
    return figure


def radar(chart: Chart) -> Figure:
    legend = legend_of(chart, joined=True)
    figure, panels = model_panels(chart, legend, 1.3, projection="polar")
    names = [capitalised(heading(name, chart.words)) for name in categories(chart, chart.x)]
    spokes = np.linspace(0, 2 * np.pi, len(names), endpoint=False)
    for axes, own in panels:
        for rows, look, _ in each_series(chart, own):
            angles = spokes[positions(chart, chart.x, rows).astype(int)]
            corners = np.column_stack([angles, positions(chart, chart.y, rows)])
            axes.plot(*np.vstack([corners, corners[:1]]).T, **look.line(markersize=2.6))
        # Spokes on the diagonals leave their names room in the corners.
        axes.set(theta_offset=np.pi / 4, ylim=(0, 1), yticks=[0.25, 0.5, 0.75, 1], yticklabels=[])
        axes.set_xticks(spokes, names, fontsize=TITLE_SIZE)
        axes.tick_params(labelbottom=True, pad=6)
    return figure


def load(chart: Chart) -> Figure:
    """Latency beside throughput as concurrency rises, with a row for each model."""
    blue, orange = COLOURS[:2]
    line = {"marker": "o", "markersize": 3, "linewidth": 1.1, "clip_on": False}
    legend = {"p50": Line2D([], [], color=blue, marker="o", markersize=3)} | {
        f"to {name}": Patch(color=blue, alpha=alpha, linewidth=0) for name, alpha in _BANDS.items()
    }
    models = chart.data.partition_by("model")
    figure = new_figure(chart, 1.45 * len(models), legend)
    for rows, pair in zip(models, figure.subplots(len(models), 2, squeeze=False), strict=True):
        (times, rates), at_once = pair, rows["concurrency"].to_list()
        times.plot(at_once, rows["latency_p50_s"], color=blue, **line)
        lower = rows["latency_p50_s"]
        for name, alpha in _BANDS.items():
            upper = rows[f"latency_{name}_s"]
            times.fill_between(at_once, lower, upper, color=blue, alpha=alpha, linewidth=0)
            lower = upper
        times.set_ylabel("Seconds per call")
        times.set_title(wrapped(rows["model"][0], 24), loc="left")
        rates.plot(at_once, rows["calls_per_minute"], color=orange, **line)
        rates.set_ylabel("Calls per minute")
        for axes in pair:
            axes.set_xscale("log", base=2)
            axes.set_xticks(at_once, [f"{number:,}" for number in at_once])
            axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
            axes.minorticks_off()
            axes.grid(axis="y")
    return figure
