"""The publications' exhibits and the notebook's views, from the shipped manifests' designs."""

import re
import tomllib
from pathlib import Path

import polars as pl
import pytest

import causalsweep as cs
from causalsweep.report.figures import images
from tests.support.simulated import Simulated, simulated_run

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
MODELS = [Simulated("faultless"), Simulated("<b>erring", errs=0.4)]


def run_of(folder, name, task, **changes):
    shipped = tomllib.loads((ROOT / "manifests" / f"{name}.toml").read_text("utf-8"))
    with pytest.MonkeyPatch.context() as patch:  # drawing is slow; the tests paint what they need
        patch.setattr(images, "images", lambda _: dict.fromkeys(("svg", "pdf", "png"), b""))
        return simulated_run(
            folder, MODELS, export=shipped["export"], **{task: shipped[task] | changes}
        )


@pytest.fixture(scope="module")
def thesis(tmp_path_factory):
    return run_of(tmp_path_factory.mktemp("thesis"), "thesis", "adjustment", cases=4)


@pytest.fixture(scope="module")
def asia(tmp_path_factory):
    return run_of(tmp_path_factory.mktemp("asia"), "asia", "discovery")


def test_every_exhibit_in_the_manual_is_written(thesis, asia):
    page = (ROOT / "docs/results.md").read_text("utf-8")
    for results, source in ((thesis, "Thesis"), (asia, "Paper")):
        rows = " ".join(re.findall(rf"^\| {source} .*", page, re.MULTILINE))
        names = set(re.findall(r"`((?:adjustment|discovery)_\w+)`", rows))
        assert len(names) >= 4 and names - {path.stem for path in results.folder.glob("*/*.*")} <= {
            "adjustment_by_size"
        }


def test_each_of_the_three_prompts_has_precision_recall_and_f1(thesis):
    table = thesis.table("adjustment_chain_main")
    assert table["part"].to_list() == ["intersection", "forbidden", "final"] * 2
    scores = table.select("^.* nodes: .*$")
    assert scores.width == 9 and (scores[:3].to_numpy() == 1).all()
    trials = thesis.adjustment.filter(model=MODELS[1].name, strategy="multi_step", size=8)
    means = [trials[name].mean() for name in ("intersection_recall", "forbidden_recall", "recall")]
    assert table["8 nodes: recall"][3:].to_list() == pytest.approx(means)
    assert (trials["forbidden_f1"] == 1).equals(trials["forbidden_vs_truth"])


def test_the_figure_of_latency_draws_the_mean_of_requests(thesis):
    calls = thesis.calls.filter(model="faultless", strategy="multi_step")
    means = calls.group_by("size").agg(pl.mean("latency_s")).sort("size")["latency_s"]
    drawn = thesis.figure("adjustment_latency_by_size").axes[0].lines[-1].get_ydata()
    assert list(drawn) == pytest.approx(means.to_list())


@pytest.mark.parametrize("name", ["f1_by_metadata", "radar", "f1_boxes", "f1_vs_cost"])
def test_the_models_share_one_panel(asia, name):
    figure = asia.figure(f"discovery_{name}")
    (axes,) = figure.axes
    named = {text.get_text() for text in [*figure.legends[0].texts, *axes.get_yticklabels()]}
    assert named >= {model.name for model in MODELS}


def drawn(results, name):
    return pl.read_csv(next(path for path in results.export(name) if path.suffix == ".csv"))


def test_a_box_pools_the_levels(asia):
    box = drawn(asia, "discovery_f1_boxes").row(1, named=True)
    scores = asia.discovery.filter(model=box["model"])["f1"].sort().to_list()
    assert [box["median_low"], box["median"], box["median_high"]] == pytest.approx(scores)


def test_the_drawn_graph_tells_uncertain_pairs_from_denied_ones(asia):
    pairs = drawn(asia, "discovery_graph").filter(model=MODELS[1].name)
    row = asia.trial(pairs["trial"][0]).row
    assert [(pairs["mark"] == m).sum() for m in ("doubted", "uncertain", "missed")] == [
        row[name] for name in ("ue", "un", "fn")
    ]
    assert f"F1 {row['f1']:.2f}" in asia.figure("discovery_graph").axes[1].get_title()


def test_results_and_trials_show_themselves_with_names_as_text(thesis):
    assert "96 of 96 trials done" in repr(thesis) and MODELS[1].name in repr(thesis)
    chain = thesis.adjustment.filter(model="faultless", strategy="multi_step")["trial"][0]
    trial = thesis.trial(chain)
    assert len(trial.prompts) == len(trial.replies) > 1 and trial.replies[0] in repr(trial)
    other = thesis.trial(thesis.adjustment.filter(model=MODELS[1].name)["trial"][0])
    for html in (thesis._repr_html_(), other._repr_html_()):
        assert "&lt;b&gt;erring" in html and "<b>erring" not in html


def test_wrong_names_get_a_hint(thesis):
    for find in (thesis.table, thesis.figure):
        with pytest.raises(cs.InputError, match="Did you mean 'adjustment_chain'"):
            find("adjustment_chian")
    with pytest.raises(cs.InputError, match="baseline"):
        thesis.trial(None)


def test_plan_and_compare(thesis, tmp_path):
    study = thesis.folder.parents[1]
    places = {"cache": study / "cache", "results": tmp_path}
    found = cs.plan(study / "simulated.toml", **places)
    assert found["trials"] == 96 and found["cached"] == found["calls"] > 96
    again = cs.run(study / "simulated.toml", offline=True, report=False, progress=False, **places)
    comparison = cs.compare(thesis, again.folder)
    assert set(comparison["adjustment_run_differences"]["difference"]) == {0}
    assert "same stored replies" in repr(comparison) and "<table>" in comparison._repr_html_()
    with pytest.raises(cs.InputError, match="an argument of its own"):
        cs.compare([thesis, again])
    with pytest.raises(cs.InputError, match="no table named 3"):
        again.table(3)


def test_the_manuals_first_example_runs(thesis, tmp_path, monkeypatch):
    example = re.search(
        r"```python\n(.*?)```", (ROOT / "docs/reference.md").read_text("utf-8"), re.S
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cs, "run", lambda *_, **__: thesis)  # the real one would call a provider
    exec(example[1].replace("gpt-4o-mini", MODELS[1].name), {})
    assert (tmp_path / "f1.pdf").read_bytes().startswith(b"%PDF")
