"""`vary`, the effects of factors, and fresh replies."""

import tomllib
from collections import Counter

import pytest

import causalsweep as cs
from causalsweep.core.files import shipped
from causalsweep.report.tables.build import build_tables
from tests.support.commands import by_models, command
from tests.support.result_folders import skilled_run
from tests.support.sweeps import faultless, manifest

WRONG = "Answer: ['nobody']"


def test_the_shipped_study_states_the_planted_effect_first(workspace, server):
    shares = {"low": 10, "medium": 12, "high": 15}  # of every 20 replies, so many are right
    asked = Counter()

    def respond(request):
        asked[effort := request.body["reasoning_effort"]] += 1
        return faultless(request) if asked[effort] * 7 % 20 < shares[effort] else WRONG

    server.respond = respond
    text = (shipped("manifests") / "effort.toml").read_text()
    content = tomllib.loads(text) | {"providers": {"lab": {"base_url": server.url}}}
    content["models"][0] |= {"provider": "lab", "price": {"input": 0.1, "output": 0.4}}
    workspace.write(content)
    first = command(workspace.folder, "run", "test.toml", "--no-report", "--json").json["findings"][
        1
    ]

    results = workspace.load("effort")
    effects = results.table("adjustment_effects")
    effect = effects.filter(level="high", metric="exact").row(0, named=True)
    assert effect["difference_low"] < 0.25 < effect["difference_high"]
    assert all(word in first for word in ("reasoning_effort", "high is", "ahead of low"))
    assert f"{effect['difference']:.2f} ahead" in first and "more than chance" in first
    assert by_models(results.adjustment)["reasoning_effort"].n_unique() == 3
    assert len(text.splitlines()) < 25


def test_vary_crosses_settings_and_gives_each_a_column(workspace, server):
    vary = {"id": ["a", "b"], "temperature": [0, 0.7], "extra_body": [{"top_k": 1}]}
    content = manifest(server.url, adjustment={"cases": 1})
    trials = by_models(
        workspace.run(content | {"models": [{"provider": "lab", "vary": vary}]}).adjustment
    )
    asked = {(r.body["model"], r.body["temperature"], r.body["top_k"]) for r in server.requests}
    assert asked == {(name, heat, 1) for name in "ab" for heat in (0, 0.7)}
    assert trials.select("model", *vary).row(3) == (
        'b (temperature=0.7, extra_body={"top_k":1})',
        *("b", 0.7, '{"top_k":1}'),
    )


@pytest.mark.parametrize(
    ("vary", "said"),
    [
        ({"temprature": [0]}, "Did you mean 'temperature'?"),
        ({"temperature": [0, -1]}, "temperature[2]"),
        ({"reasoning_effort": ["low", "LOW"]}, "repeats an earlier value"),
        ({"extra_body": {"top_k": [1, 2]}}, "list whole tables"),
        ({"temperature": []}, "should not be empty"),
        ({"seed": list(range(100)), "max_tokens": list(range(1, 100))}, "over 1,000"),
    ],
)
def test_a_bad_vary_table_is_refused(workspace, server, vary, said):
    with pytest.raises(cs.InputError) as refused:
        workspace.run(manifest(server.url, model={"vary": vary}))
    assert said in str(refused.value) and "models[1].vary" in str(refused.value)
    assert "?." not in str(refused.value)


def effects_of(folder, skill, models):
    skills = {(m, s): (skill(m, s), 100) for m in models for s in ("plain", "cot")}
    facts = [
        {"name": name, "id": name, "provider": "lab", "tags": tags} for name, tags in models.items()
    ]
    return build_tables(skilled_run(folder, skills, 300, provenance={"models": facts}))


def test_tags_are_factors_and_the_others_are_held(tmp_path):
    models = {
        "a": {"effort": "low", "big": False},
        "b": {"effort": "high", "big": False},
        "c": {"effort": "high", "big": True},
    }
    tables = effects_of(tmp_path, lambda model, _: {"a": 0.3, "b": 0.5, "c": 1}[model], models)
    found = tables["adjustment_effects"].frame.filter(metric="f1")
    assert found["factor"].to_list() == ["effort", "big", "strategy"]
    assert found["difference"].to_list() == pytest.approx([0.2, 0.5, 0], abs=0.06)
    assert found["interacts_with"].null_count() == 3


def test_an_effect_that_depends_on_another_factor_is_flagged(tmp_path):
    models = {"a": {"effort": "low"}, "b": {"effort": "high"}}
    tables = effects_of(tmp_path, lambda *arm: 0.9 if arm == ("b", "cot") else 0.4, models)
    effort = {"factor": "effort", "metric": "f1"}
    assert (
        tables["adjustment_effects"].frame.filter(**effort)["interacts_with"].item() == "strategy"
    )
    simple = dict(
        tables["adjustment_interactions"].frame.filter(**effort)["at", "difference"].rows()
    )
    assert simple == pytest.approx({"plain": 0, "cot": 0.5}, abs=0.08)


def test_a_cache_tag_buys_fresh_replies_and_compare_says_when_there_are_none(workspace, server):
    for name, tag in ("first", None), ("same", None), ("later", "week-2"), ("again", "week-2"):
        price = {"price": {"input": 1 + (name == "later"), "output": 0}}
        workspace.run(manifest(server.url, name=name, cache_tag=tag, model=price))
    assert len(server.requests) == 12
    assert "week-2" not in str([request.body for request in server.requests])
    compared = command(workspace.folder, "compare", "first", "same").out
    assert compared.count("\nThe runs rest on the same stored replies for 6 of their 6") == 4
    (warning,) = command(workspace.folder, "compare", "first", "same", "--json").json["warnings"]
    assert "same stored replies for 6 of their 6" in warning and warning.endswith("fresh replies.")
    assert "same stored replies" not in command(workspace.folder, "compare", "first", "later").out
    costs = command(workspace.folder, "compare", "first", "later", "--json").json[
        "adjustment_run_costs"
    ]
    assert [row["metric"] for row in costs] == [
        "usd_per_trial",
        "tokens_per_trial",
        "seconds_per_trial",
    ]
    assert costs[0]["versus_amount"] == pytest.approx(2 * costs[0]["mean_amount"])


def test_a_run_warns_of_arms_that_rest_on_the_same_replies(workspace, server):
    strategies = ["simple", {"name": "simple", "label": "plain"}, "cot"]
    content = manifest(server.url, adjustment={"strategies": strategies})
    content["models"] += [{**content["models"][0], "name": "twin"}]
    content["models"] += [{**content["models"][0], "name": "fresh", "cache_tag": "2"}]
    workspace.write(content)
    warned = command(workspace.folder, "run", "test.toml", "--no-report", "--json").json["warnings"]
    same = [warning for warning in warned if "same stored replies" in warning]
    assert [warning[:20] for warning in same] == ["m and twin send the ", "These strategies res"]
    assert same[1].endswith("plain, simple.")
