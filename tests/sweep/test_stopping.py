"""Sweeps that stop when their question is settled."""

import numpy as np
import polars as pl
import pytest

import causalsweep as cs
from causalsweep.manifest.base import StopSettings
from causalsweep.sweep.execution.early_stopping import Evidence, next_look
from causalsweep.task_api.layout import Metric
from tests.support.commands import by_models, command
from tests.support.server_script import Error
from tests.support.stopping import SKILLS, contest, skilled, stops
from tests.support.sweeps import Workspace, manifest, wait_until

FOUR = ("first", "second", "third", "best")


def table(results, name):
    return results.table(f"adjustment_{name}")


def elsewhere(workspace, server, **top):
    (folder := workspace.folder / "elsewhere").mkdir()
    return Workspace(folder).run(contest(server, folder, **top))


@pytest.mark.slow
def test_the_best_of_four_is_named_for_a_small_part_of_the_calls(workspace, server):
    workspace.write(contest(server, workspace.folder, FOUR, cases=1000))
    report = command(workspace.folder, "run", "test.toml", "--no-report", "--json").json
    results = workspace.load()
    print(f"\n{len(server.requests)} of 4,000 calls; {report['findings'][0]}")

    assert results.complete and len(server.requests) <= 0.15 * 4000
    assert "m with best (valid 0.82) is 0.30 ahead of m with second" in report["findings"][0]
    assert f"saved {4000 - len(server.requests):,} trials" in report["findings"][1]
    had = dict(by_models(results.adjustment).group_by("strategy").len().rows())
    assert had == {strategy: cases for _, strategy, cases, _ in stops(results)}
    for row in table(results, "strategy_differences").filter(metric="exact").to_dicts():
        assert row["test"] == "betting test"
        both = by_models(results.adjustment).filter(
            pl.col("case") < min(had[row["strategy"]], had[row["versus"]])
        )
        assert row["cases"] == both["cluster_id"].n_unique()
        gap = SKILLS[row["strategy"]] - SKILLS[row["versus"]]
        assert row["difference_low"] < gap < row["difference_high"]
        assert row["p_holm"] < 0.05 or row["versus"] != "best"

    calls = len(server.requests)
    assert command(workspace.folder, "run", "test.toml", "--no-report").status == 0
    assert command(workspace.folder, "status", "test", "--json").json["complete"]
    assert (len(server.requests), stops(workspace.load())) == (calls, stops(results))


@pytest.mark.slow
def test_a_killed_and_resumed_run_stops_at_the_same_case(workspace, server):
    whole = elsewhere(workspace, server)
    content, server.latency = contest(server, workspace.folder), 0.02
    before = server.served
    with workspace.start("run", workspace.write(content), "--no-report") as process:
        wait_until(lambda: server.served > before + 80)
        process.kill()
    assert workspace.run(content).adjustment.equals(whole.adjustment)
    assert stops(workspace.load()) == stops(whole)


@pytest.mark.slow
def test_pilots_and_batches_stop_at_the_same_case(workspace, server, monkeypatch):
    monkeypatch.setattr("causalsweep.engine.batches.batcher.QUIET_S", 0.02)
    batched = elsewhere(workspace, server, provider={"batch": True, "batch_poll_s": 0.01})
    content = contest(server, workspace.folder)
    for limit in (36, 50, 72):
        assert not workspace.run(content, limit=limit).complete
    assert stops(workspace.run(content)) == stops(batched)
    assert server.batches.created and workspace.load().complete


def test_a_failed_trial_delays_no_decision_and_its_repair_undoes_none(workspace, server):
    content = contest(server, workspace.folder)
    server.respond = lambda r: Error(400, "Not this one.") if r.number == 5 else skilled(r)
    first = workspace.run(content)
    decided = stops(first)
    assert (first.complete, len(decided)) == (False, 3)
    assert workspace.run(content).complete and stops(workspace.load()) == decided


def among_models(server, *names, **stop):
    server.respond = skilled
    content = manifest(server.url, adjustment={"cases": 240, "stop": stop})
    return content | {"models": [{"provider": "lab", "id": name} for name in names]}


def test_the_best_model(workspace, server):
    results = workspace.run(among_models(server, "first", "best", when="best_model", metric="F1"))
    assert [stop[::3] for stop in stops(results)] == [("best", "best"), ("first", "beaten")]
    assert table(results, "stopping")["beaten_by"].drop_nulls().to_list() == ["best"]


def test_plan_says_that_it_counts_cases_that_may_not_be_bought(workspace, server):
    workspace.write(among_models(server, "first", "best", when="best_model"))
    assert "adjustment has `stop`" in command(workspace.folder, "plan", "test.toml").out


def test_no_model_waits_for_a_rival_that_was_stopped_by_an_error(workspace, server):
    content = among_models(server, "first", "best", when="best_model")
    gone = Error(404, "The model `first` does not exist.")
    server.respond = lambda request: gone if request.body["model"] == "first" else skilled(request)
    assert workspace.run(content).provenance["trials"]["done"] == 12


def test_precise_stops_each_arm_when_its_interval_is_narrow_enough(workspace, server):
    results = workspace.run(among_models(server, "best", when="precise", half_width=0.12))
    row = by_models(table(results, "overall")).row(0, named=True)
    assert results.complete and row["n"] < 200
    assert 0.09 < (row["f1_high"] - row["f1_low"]) / 2 <= 0.12


@pytest.mark.parametrize(
    ("stop", "said"),
    [
        ("best_strategy", "only one strategy"),
        (True, "adjustment.stop.when: should be"),
        ({"when": "precise"}, "needs a `half_width`"),
        ({"when": "best_model", "half_width": 0.1}, "`half_width` is only for"),
        ({"when": "precise", "half_width": 5}, "as in 0.05 for 5% of its range"),
        ({"when": "precise", "half_width": 0.1, "metric": "exakt"}, "Did you mean 'exact'?"),
    ],
)
def test_a_stop_that_cannot_work_is_refused(workspace, server, stop, said):
    with pytest.raises(cs.InputError) as refused:
        workspace.run(manifest(server.url, adjustment={"stop": stop}))
    assert said in str(refused.value)


def simulate(skills, rng, cases=1000):
    """The share of the trials bought, and the arms left, with errors that go together."""
    arms = [("m", str(arm)) for arm in range(len(skills))]
    evidence = Evidence(StopSettings(when="best_strategy"), Metric("x"), arms, 1)
    luck = np.where(
        rng.random((len(arms), cases)) < 0.5, rng.random(cases), rng.random((len(arms), cases))
    )
    right = (luck < np.array(skills)[:, None]).tolist()
    running, bought, start = arms, 0, 0
    while len(running) > 1 and start < cases:
        end = min(next_look(start), cases)
        evidence.add(
            [(c, arm, right[int(arm[1])][c]) for c in range(start, end) for arm in running]
        )
        bought, start = bought + (end - start) * len(running), end
        found = evidence.stops(running) if end < cases else {}
        running = [arm for arm in running if found.get(arm, ("",))[0] != "beaten"]
    return bought / (cases * len(arms)), [int(arm) for _, arm in running]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("skills", "runs"),
    [
        ([0.7] * 2, 200),
        ([0.7] * 4, 60),
        ([0.6, 0.7, 0.75, 0.8], 60),
        ([SKILLS[arm] for arm in FOUR], 200),
    ],
)
def test_error_rates_and_savings(skills, runs):
    rng = np.random.default_rng(0)
    bought, left = zip(*(simulate(skills, rng) for _ in range(runs)), strict=True)
    named = np.mean([len(arms) == 1 for arms in left])
    lost = np.mean(
        [
            any(skill == max(skills) and arm not in arms for arm, skill in enumerate(skills))
            for arms in left
        ]
    )
    print(
        f"\n{skills}: bought {np.mean(bought):.1%}, winner named {named:.1%}, best lost {lost:.1%}"
    )
    assert lost <= 0.05
    if skills[-1] == 0.78:
        assert np.quantile(bought, 0.99) <= 0.15 and named == 1
