"""What the figures show, how they are laid out, and their files."""

import csv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import combinations, product
from random import Random
from xml.etree import ElementTree

import matplotlib
import polars as pl
import pytest
from fontTools.ttLib import TTFont
from matplotlib.font_manager import FontEntry, findfont, fontManager

from causalsweep.core.text import wrapped
from causalsweep.report.figures import images
from causalsweep.report.figures.build import MOST_MODELS, build_charts
from causalsweep.report.figures.canvas import COLOURS, WIDTH
from causalsweep.report.publish import every_format
from causalsweep.report.tables.build import build_tables
from causalsweep.task_api.exhibits import PlotAxis
from tests.support.result_folders import call, discovery_trial, skilled_run, trial, write_run

pytestmark = pytest.mark.slow

STRATEGIES = ("simple", "instructions", "cot", "multi_step")


def charts_of(results):
    return {chart.name: chart for chart in build_charts(results, build_tables(results))}


def charts_for(folder, models, **options):
    skills = {
        (model, strategy): (0.3 + 0.1 * i, 100 * 4**i)
        for model, (i, strategy) in product(models, enumerate(STRATEGIES))
    }
    baselines = {("baseline", "parents_of_treatment"): (0.4, 0), ("baseline", "none"): (0.1, 0)}
    return charts_of(skilled_run(folder, skills | baselines, 24, **options))


@pytest.fixture(scope="module")
def chart(tmp_path_factory):
    names = [r"$\frac{a$ <b>&", "=1+1", "_hidden 模型"]
    return charts_for(tmp_path_factory.mktemp("run"), names)["adjustment_f1"]


def test_a_ranking_draws_the_tables_scores_and_intervals(tmp_path):
    results = skilled_run(tmp_path, {("m", "a"): (0.6, 10), ("baseline", "b"): (0.2, 0)}, 30)
    model, baseline = build_tables(results)["adjustment_overall"].frame.to_dicts()
    (axes,) = images.painted(charts_of(results)["adjustment_f1"]).axes
    rule, marker = (list(line.get_xdata()) for line in axes.lines)
    assert rule == [baseline["f1"]] * 2
    assert list(axes.collections[0].get_segments()[0][:, 0]) == [model["f1_low"], model["f1_high"]]
    assert marker == [model["f1"]]


def drawn_labels(axis):
    low, high = sorted(axis.get_view_interval())
    labels = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=False)
    return [label for place, label in labels if low <= place <= high]


@pytest.mark.parametrize(
    ("name", "number"),
    list(product(["adjustment_f1", "adjustment_f1_by_size", "adjustment_f1_vs_cost"], [1, 4, 15])),
)
def test_long_names_fit_a_column_without_touching(tmp_path, name, number):
    models = [f"some-laboratory/Llama-4.{i}-Maverick-170B-128E-Instruct-FP8" for i in range(number)]
    chart = charts_for(tmp_path, models)[name]
    figure = images.painted(chart)
    with images._styled():
        figure.draw_without_rendering()
        texts = [*figure.texts, *figure.legends[0].get_texts()]
        for axes in figure.axes:
            ticks = [*drawn_labels(axes.xaxis), *drawn_labels(axes.yaxis)]
            texts += [axes.title, *axes.texts, *ticks]
        boxes = [text.get_window_extent() for text in texts if text.get_text()]
    assert figure.get_figwidth() == WIDTH
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(a.padded(-1).overlaps(b) for a, b in combinations(boxes, 2))
    assert set(models) <= {text.get_text().replace("\n", "") for text in texts}


def models_named(*names, **more):
    return [{"name": name, "provider": "lab", "id": name, "tags": {}} | more for name in names]


def test_a_model_keeps_its_colour_whatever_its_rank_and_whoever_is_missing(tmp_path):
    skills = {("a", "x"): (0, 10), ("b", "x"): (0.5, 20), ("c", "x"): (1, 30)}
    models = models_named("absent", "a", "b", "c")
    charts = charts_of(skilled_run(tmp_path, skills, 10, provenance={"models": models}))
    for name in ("f1", "f1_by_size", "f1_vs_tokens"):
        side = "x" if name == "f1" else "y"
        lines = images.painted(charts[f"adjustment_{name}"]).axes[0].lines
        drawn = {getattr(line, f"get_{side}data")()[0]: line.get_color() for line in lines[-3:]}
        assert (drawn[0], drawn[1]) == (COLOURS[1], COLOURS[3])


def test_a_model_with_no_price_is_named_and_tokens_are_shown_instead(tmp_path):
    rows = [trial(0, model=model) for model in "ab"]
    calls = [call(0, model="a"), call(1, model="b", cost_usd=None)]
    charts = charts_of(write_run(tmp_path, adjustment=rows, calls=calls))
    assert [n for n, c in charts.items() if c.leading] == [
        "adjustment_f1",
        "adjustment_f1_vs_tokens",
    ]
    assert charts["adjustment_f1_vs_cost"].footnote.endswith(" b")


def test_what_the_run_varied_is_shown(tmp_path):
    efforts = {"low": 0, "high": 1}
    models = [models_named(e, base="m", varied={"effort": e})[0] for e in efforts]
    skills = {(effort, "x"): (skill, 10) for effort, skill in efforts.items()}
    chart = charts_of(skilled_run(tmp_path, skills, 6, provenance={"models": models}))
    chart = chart["adjustment_f1_by_effort"]
    assert chart.leading and chart.data["level", "f1"].rows() == list(efforts.items())


def test_very_long_names_keep_both_ends():
    short = wrapped(f"start{'x' * 5000}end", 20).replace("\n", "")
    assert short.startswith("start") and short.endswith("end") and len(short) < 130


def test_a_strategy_with_options_is_named_in_full():
    name = "all_pairs(reasoning=cot, structured=true)"
    assert wrapped(name, 21).splitlines() == ["all_pairs(reasoning=", "cot, structured=true)"]


def test_each_of_many_models_has_its_own_panel(tmp_path):
    skills = {(f"m{i}", "a"): (i % 2, 10) for i in range(9)}
    chart = charts_of(skilled_run(tmp_path, skills, 4))["adjustment_exact_by_size"]
    drawn = {a.get_title(): list(a.lines[-1].get_ydata()) for a in images.painted(chart).axes}
    assert drawn == {f"m{i}": [i % 2] * 2 for i in range(9)}


def test_no_line_joins_categories_that_have_no_order(tmp_path):
    chart = charts_for(tmp_path, ["m"])["adjustment_f1_by_size"]
    strata = replace(chart, kind="points", x=replace(chart.x, scale="category"))
    assert {line.get_ls() for line in images.painted(strata).axes[0].lines} == {"None"}


def test_names_stay_text_and_the_callers_settings_are_untouched(chart):
    with matplotlib.rc_context({"text.usetex": True}), ThreadPoolExecutor() as threads:
        before = matplotlib.rcParams.copy()
        named = threads.submit(list, every_format([chart])).result()
        assert dict.__eq__(matplotlib.rcParams, before)
    files = {name.rpartition(".")[2]: content for name, content in named}
    texts = set(ElementTree.fromstring(files["svg"]).itertext())
    assert {r"$\frac{a$ <b>&", "=1+1", "_hidden 模型"} <= texts
    assert "'=1+1" in {row["model"] for row in csv.DictReader(files["csv"].decode().splitlines())}
    assert files["png"].startswith(b"\x89PNG") and b"/Type3" not in files["pdf"]


def test_an_installed_font_supplies_the_letters_that_ours_lacks(chart, tmp_path, monkeypatch):
    with TTFont(findfont("cmr10")) as font:
        for table in font["cmap"].tables:
            if table.isUnicode():
                table.cmap |= dict.fromkeys(map(ord, "模型"), "A")
        font.save(tmp_path / "stand-in.ttf")
    entry = FontEntry(str(tmp_path / "stand-in.ttf"), name="Stand-in", size="scalable")
    monkeypatch.setattr(fontManager, "ttflist", [entry, *fontManager.ttflist])
    monkeypatch.setattr(images, "FALLBACK_FONTS", ("Not installed", "Stand-in"))
    assert b"+cmr10" in images.images(chart)["pdf"].lower()


def test_each_axis_of_data_quality_is_shown_with_the_others_at_their_best(tmp_path):
    rng = Random(0)
    trials = [
        discovery_trial(i, rng)[0]
        | {"evidence": "rows", "sample_size": size, "noise": noise, "dropped": 0.0}
        for i, (size, noise) in enumerate(product((50, 200), (0.0, 0.3)))
    ]
    charts = charts_of(write_run(tmp_path, discovery=trials))
    by_noise, by_size = (
        charts[f"discovery_f1_by_{axis}"].data for axis in ("noise", "sample_size")
    )
    assert by_noise.select("sample_size", "noise").rows() == [(200, 0), (200, 0.3)]
    assert by_size.select("sample_size", "noise").rows() == [(50, 0), (200, 0)]
    assert "discovery_f1_by_dropped" not in charts


def test_a_figure_says_when_it_is_not_the_whole(tmp_path):
    models = [f"m{i}" for i in range(MOST_MODELS + 1)]
    chart = charts_for(tmp_path, models, provenance={"complete": False})["adjustment_latency"]
    assert chart.footnote == f"partial run; the best {MOST_MODELS} of {MOST_MODELS + 1}"
    assert chart.data["model"].n_unique() == MOST_MODELS


@pytest.mark.parametrize(
    ("low", "high", "ticks"), [(110, 5500, [100, 300, 1000, 3000]), (20, 600, [30, 100, 300])]
)
def test_a_short_log_scale_has_ticks_between_its_powers(chart, low, high, ticks):
    data = pl.DataFrame({"model": "m", "strategy": ["a", "b"], "tokens": [low, high]})
    (axes,) = images.painted(replace(chart, data=data, x=PlotAxis("tokens", scale="amount"))).axes
    left, right = axes.get_xlim()
    assert [tick for tick in axes.get_xticks() if left <= tick <= right] == ticks
