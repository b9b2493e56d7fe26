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

from causalsweep.report.figures import images
from causalsweep.report.figures.build import MOST_MODELS, build_charts
from causalsweep.report.figures.style import WIDTH, series_looks, wrapped
from causalsweep.report.figures.write import EXTENSIONS, write_figures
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
    with images.styled():
        (axes,) = images.PAINTERS["ranking"](charts_of(results)["adjustment_f1"]).axes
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
    [("adjustment_f1", 12), ("adjustment_f1_by_size", 3), ("adjustment_f1_by_size", 11)],
)
def test_long_names_fit_a_column_without_touching(tmp_path, name, number):
    models = [f"some-laboratory/Llama-4.{i}-Maverick-170B-128E-Instruct-FP8" for i in range(number)]
    chart = charts_for(tmp_path, models)[name]
    with images.styled():
        figure = images.PAINTERS[chart.kind](chart)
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


def test_a_strategy_keeps_its_look_where_others_are_missing(chart):
    looks = series_looks(chart)
    alone = series_looks(replace(chart, data=chart.data.filter(strategy="cot")))
    assert alone == {"cot": looks["cot"]}
    assert len({look.marker for look in looks.values()}) == len(STRATEGIES)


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


def test_names_stay_text_and_the_callers_settings_are_untouched(chart, tmp_path):
    with matplotlib.rc_context({"text.usetex": True}), ThreadPoolExecutor() as threads:
        before = matplotlib.rcParams.copy()
        threads.submit(write_figures, [chart], tmp_path).result()
        assert dict.__eq__(matplotlib.rcParams, before)
    texts = set(ElementTree.parse(tmp_path / "adjustment_f1.svg").getroot().itertext())
    assert {r"$\frac{a$ <b>&", "=1+1", "_hidden 模型"} <= texts
    with (tmp_path / "adjustment_f1.csv").open(encoding="utf-8") as file:
        assert "'=1+1" in {row["model"] for row in csv.DictReader(file)}
    assert (tmp_path / "adjustment_f1.png").read_bytes().startswith(b"\x89PNG")
    assert b"/Type3" not in (tmp_path / "adjustment_f1.pdf").read_bytes()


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


def test_only_what_changed_is_drawn_and_stale_figures_go(chart, tmp_path, monkeypatch):
    drawn = []

    def blank(chart):
        drawn.append(chart.name)
        return dict.fromkeys(EXTENSIONS, b"")

    monkeypatch.setattr(images, "images", blank)
    first, second = replace(chart, name="first"), replace(chart, name="second")
    (tmp_path / "mine.png").touch()
    write_figures([first, second], tmp_path)
    write_figures([first, second], tmp_path)
    assert drawn == ["first", "second"]
    (tmp_path / "first.pdf").unlink()
    write_figures([first, replace(second, data=chart.data.with_columns(f1=0.5))], tmp_path)
    write_figures([replace(first, footnote="Partial run.")], tmp_path)
    assert drawn[2:] == ["first", "second", "first"]
    assert {path.stem for path in tmp_path.glob("[!.]*")} == {"first", "mine"}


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


def test_figures_without_data_are_left_out(tmp_path):
    unknown = {"cost_usd": None, "latency_s": None, "output_tokens": None, "paid": False}
    results = write_run(tmp_path, adjustment=[trial(0)], calls=[call(0, **unknown)])
    scores = ("f1", "f1_by_size", "valid_by_size", "exact_by_size")
    assert list(charts_of(results)) == [f"adjustment_{name}" for name in scores]


def test_a_figure_says_when_it_is_not_the_whole(tmp_path):
    models = [f"m{i}" for i in range(MOST_MODELS + 1)]
    chart = charts_for(tmp_path, models, provenance={"complete": False})["adjustment_latency"]
    assert chart.footnote == f"partial run; the first {MOST_MODELS} of {MOST_MODELS + 1}"
    assert chart.data.filter(pl.col("model") == models[-1]).is_empty()


@pytest.mark.parametrize(
    ("low", "high", "ticks"), [(110, 5500, [100, 300, 1000, 3000]), (20, 600, [30, 100, 300])]
)
def test_a_short_log_scale_has_ticks_between_its_powers(chart, low, high, ticks):
    data = pl.DataFrame({"model": "m", "strategy": ["a", "b"], "tokens": [low, high]})
    (axes,) = images.painted(replace(chart, data=data, x=PlotAxis("tokens", scale="amount"))).axes
    left, right = axes.get_xlim()
    assert [tick for tick in axes.get_xticks() if left <= tick <= right] == ticks
