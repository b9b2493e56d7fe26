import copy
from contextlib import suppress

import pytest

import causalsweep as cs
from causalsweep.core.errors import Problems
from causalsweep.manifest.load import load_manifest
from causalsweep.sweep.execution.starting import trial_keys
from causalsweep.sweep.prepare import prepare
from causalsweep.task_api.catalog import built_in_settings
from tests.support.commands import CANCER, command
from tests.support.sweeps import manifest

SECRET = "sk-abcdefghijklmnopqrstuvwxyz0123456789"


def refusal(workspace, server, content):
    with pytest.raises(cs.InputError) as refused:
        workspace.run(content)
    assert not server.requests
    assert not (workspace.folder / "results").exists()
    return refused.value.problems


def test_all_wrong_keys_are_reported_at_once_and_then_all_wrong_names(workspace, server):
    (workspace.folder / "mine.j2").write_text("{{ descripton }}")
    content = manifest(
        server.url,
        repeets=2,
        provider={"api_key_env": "CAUSALSWEEP_TEST_UNSET"},
        model={"temperature": "warm"},
        adjustment={"strategies": ["multistep", {"template": "mine.j2"}], "truth": "canonicle"},
        discovery={**CANCER, "graphs": ["cancr"]},
    )
    content["models"].append({"provider": "labb", "id": "other"})
    workspace.write(content)

    ended = workspace.cli("run", "test.toml")

    assert (ended.returncode, ended.stdout, server.requests) == (2, "", [])
    assert [line[:17] for line in ended.stderr.splitlines()] == ["Error: test.toml:"] * 3
    for said in ("'repeats'", "'canonical'", "models[1].temperature"):
        assert said in ended.stderr

    del content["repeets"], content["models"][0]["temperature"], content["adjustment"]["truth"]
    found = refusal(workspace, server, content)
    meant = ("'multi_step'", "'description'", "'cancer'", "'labb'", "CAUSALSWEEP_TEST_UNSET")
    assert [sum(word in problem for problem in found) for word in meant] == [1] * len(found)


def test_keys_as_other_tools_name_them(workspace, server):
    content = manifest(server.url)
    content["models"] = [{"provider": "lab", "model": "m", "base_url": server.url}]
    named, misplaced = refusal(workspace, server, content)
    assert "models[1].model: unknown key. Did you mean 'id'?" in named
    assert "[providers.NAME]" in misplaced


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"reask": True}, "belongs in a task's table"),
        ({"vary": {"temperature": [0, 1]}}, "belongs in a [[models]] table"),
        ({"adjustment": {"system": "Be brief."}}, "belongs in a [[models]] table"),
        ({"adjustment": {"conversation": True}}, "belongs with a chain in `strategies`"),
        ({"model": {"stop": ["END"]}}, "in `extra_body` if it lists stop sequences"),
        ({"model": {"reasoning_effort": ["low", "high"]}}, "vary = { reasoning_effort = [...] }"),
        ({"cache_tag": 2}, "Put it in quotes"),
    ],
)
def test_a_misplaced_part_of_an_experiment_is_shown_its_place(workspace, server, changes, said):
    (problem,) = refusal(workspace, server, manifest(server.url, **changes))
    assert said in problem


def test_the_tasks_are_checked_even_with_no_usable_model(workspace, server):
    model = {"provider": "lub", "id": "m"}
    (workspace.folder / "mine.j2").write_text("{{ descripton }}")
    strategies = ["simpel", {"template": "mine.j2"}]
    content = manifest(server.url, models=[model], adjustment={"strategies": strategies})
    found = "\n".join(refusal(workspace, server, content))
    assert "Did you mean 'simple'?" in found
    assert "mine.j2, line 1" in found


def test_a_list_whose_only_entry_is_wrong_is_not_also_called_empty(workspace, server):
    (only,) = refusal(workspace, server, manifest(server.url, adjustment={"encodings": ["xml"]}))
    assert "adjustment.encodings[1]" in only


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"adjustment": {"sizes": [1]}}, "adjustment"),
        ({"adjustment": {"sizes": [3], "cases": 100_000}}, "cases"),
        ({"adjustment": {"sizes": [6, 6]}}, "repeats an earlier one"),
        ({"adjustment": {"cases": True}}, "not true or false"),
        ({"adjustment": {"strategies": []}}, "should not be empty"),
        ({"adjustment": {"strategies": ["pairwise"]}}, "belongs in the [discovery] table"),
        (
            {"questions": {"strategies": ["instructions"]}},
            "[adjustment] or [identification] table. Choose from: cot,",
        ),
        ({"adjustment": {"strategies": ["cot", "CoT"]}}, "appears twice"),
        ({"adjustment": {"seed": 3}}, "belongs at the top"),
        ({"adjustment": {"metadata": ["L4"]}}, "should be 'L0', 'L1', 'L2' or 'L3'"),
        ({"name": "../up"}, "becomes a folder"),
        ({"models": {"provider": "lab", "id": "m"}}, "[[models]]"),
        ({"models": [{"provider": "lab", "id": "m"}] * 2}, "label is taken"),
        ({"model": {"max_tokens": [200, 100]}}, "small to large"),
        ({"prompts": "nowhere"}, "not a folder with .j2 files"),
    ],
)
def test_one_mistake_gives_one_sentence(workspace, server, change, said):
    (problem,) = refusal(workspace, server, manifest(server.url, **change))
    assert said in problem
    assert "test.toml" in problem


def test_a_budget_needs_a_hosted_models_price(workspace, server):
    content = manifest(server.url, provider={"preset": "groq"}, budget_usd=1)
    assert "price is unknown" in refusal(workspace, server, content)[0]


def places_in(value, place=()):
    inside = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in inside:
        yield (*place, key)
        yield from places_in(value[key], (*place, key))


@pytest.mark.parametrize("junk", ["", "x", -1, 2**70, True, [[]], {"Name": {"X": 1}}], ids=repr)
@pytest.mark.slow
async def test_junk_in_any_place_is_reported_or_usable_but_never_a_crash(junk):
    whole = manifest(
        "http://127.0.0.1:1/v1",
        provider={"api": "openai", "headers": {"a": "b"}, "extra_body": {"a": 1}},
        model={"price": {"input": 1, "output": 1}, "tags": {"a": 1}, "max_tokens": [9]},
        adjustment={"strategies": [{"name": "debate", "base": "cot"}], "latents": {"6": 1}},
        discovery={**CANCER, "graphs": [{"source": "cancer", "metadata": {}, "cut_to": 3}]},
        seed=1,
    )
    for *outer, last in places_in(whole):
        table = content = copy.deepcopy(whole)
        for key in outer:
            table = table[key]
        table[last], problems = copy.deepcopy(junk), Problems()
        with suppress(cs.InputError):
            sweep = await prepare(load_manifest(content, built_in_settings(), problems), problems)
            assert problems.found or (
                sweep.grid.size and trial_keys(sweep.file, sweep.grid, sweep.templates)
            )


def test_a_misspelt_preset_table_is_not_ignored(workspace, server):
    content = manifest(server.url)
    content["providers"]["opnai"] = {"concurrency": 2}
    (problem,) = refusal(workspace, server, content)
    assert "Did you mean 'openai'?" in problem


@pytest.mark.parametrize(
    "change",
    [
        {"provider": {"api_key": SECRET}},
        {"provider": {"api_key_env": SECRET}},
        {"provider": {"api": SECRET}},
        {"model": {"key": SECRET}},
        {"OPENAI_API_KEY": SECRET},
    ],
)
def test_a_misplaced_key_is_refused_and_not_echoed(workspace, server, change):
    assert SECRET not in "".join(refusal(workspace, server, manifest(server.url, **change)))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"api_key = {SECRET}", "Put text in quotes"),
        ("name = “pilot”", "straight quotes"),
        ("budget_usd = 0,5", "decimals with a point"),
        ('prompts = "C:\\Users\\me"', "single quotes"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * 2**21, "over the limit"),
        ("\0\1\2", "not a text file"),
        ("", "models: this is required"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_is_no_manifest(tmp_path, text, said):
    (tmp_path / "m.toml").write_text(text, encoding="utf-8")
    ended = command(tmp_path, "plan", "m.toml")
    assert ended.status == 2
    assert said in ended.err
    assert SECRET not in ended.err


def test_a_missing_manifest_names_the_nearest(tmp_path):
    assert "Did you mean 'quickstart'?" in command(tmp_path, "plan", "quikstart").err


def test_a_guess_at_an_unknown_key_brings_no_error_of_its_own(workspace, server):
    (only,) = refusal(workspace, server, manifest(server.url, model={"streem": "Be brief."}))
    assert "models[1].streem: unknown key. Did you mean 'stream'?" in only
