"""Every task, built-in or a user's, gets the same from the rest of the program."""

import re
from pathlib import Path

import polars as pl
import pytest

import causalsweep as cs
from causalsweep.task_api.catalog import BUILT_IN
from tests.support.commands import by_models, command
from tests.support.every_task import SHARED_STRATEGIES, TABLES, own_tasks, responder
from tests.support.server import ModelServer
from tests.support.sweeps import Workspace, manifest

TASKS = [*BUILT_IN, "chains", "sums"]
SOURCE = Path(cs.__file__).parent

pytestmark = pytest.mark.xdist_group("contract")


def every_task(url, folder):
    def widened(table):
        return {**table, "strategies": [*table["strategies"][:2], *SHARED_STRATEGIES]}

    own = {name: widened(table) for name, table in own_tasks(folder).items()}
    model = {"price": {"input": 1, "output": 2}}
    return manifest(url, model=model, tasks=own) | {n: widened(TABLES[n]) for n in BUILT_IN}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """A run that was stopped and resumed, and then reported with no server and no user's code."""
    workspace = Workspace(tmp_path_factory.mktemp("contract"))
    with ModelServer(responder()) as server:
        content = every_task(server.url, workspace.folder)
        workspace.write(content)
        plan = command(workspace.folder, "plan", "test.toml", "--json").json
        assert not workspace.run(content, limit=20).complete
        assert workspace.run(content).complete
        calls = len(server.requests)
    again = workspace.run(content, offline=True, results=workspace.folder / "again")
    assert again.complete
    assert calls == again.calls["key"].n_unique() <= plan["calls"]
    (workspace.folder / "chains.py").write_text("raise SystemExit('this must not run')")
    with pytest.MonkeyPatch.context() as patch:
        blank = dict.fromkeys(("svg", "pdf", "png"), b"")
        patch.setattr("causalsweep.report.figures.images.images", lambda chart: blank)
        report = command(workspace.folder, "report", "test", "--json").json
    return workspace, again, report


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_trials_survive_a_resume_and_a_report(ran, task):
    workspace, again, _ = ran
    trials = getattr(workspace.load(), task)
    assert trials.equals(getattr(again, task))
    assert {"model", "strategy", "case", "repeat"} <= set(trials.columns)
    assert set(trials["status"]) == {"ok"}
    assert set(trials["strategy"]) >= {"self_consistency", "self_critique", "debate"}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_tables_figures_and_the_explorer(ran, task):
    workspace, _, report = ran
    folder = workspace.load().folder
    for suffix in ("overall", "strategy_differences", "vs_baseline", "equal_spend", "agreement"):
        assert workspace.load().table(f"{task}_{suffix}").height
    assert task in pl.read_csv(folder / "tables" / "cost.csv")["task"]
    assert 2 <= len(list((folder / "figures").glob(f"{task}_*.pdf"))) <= 4
    assert f'"task":"{task}"' in (folder / "report.html").read_text()
    assert report["tables"][task]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_show_and_compare(ran, task):
    workspace, _, _ = ran
    number = by_models(getattr(workspace.load(), task))["trial"][0]
    shown = command(workspace.folder, "show", "test", number, "--json").json
    assert shown["task"] == task and shown["explanation"] and shown["exchanges"]
    assert task in command(workspace.folder, "show", "test", "--all").out
    tables = command(workspace.folder, "compare", "test", "again/test", "--json").json
    assert {row["difference"] for row in tables[f"{task}_run_differences"]} == {0}


@pytest.mark.slow
def test_the_report_opens_with_a_profile_across_the_tasks(ran):
    folder = ran[0].load().folder
    profile = pl.read_csv(folder / "tables" / "profile.csv")
    assert dict(profile["task", "score"].rows()) == pytest.approx(
        {task: int(task != "chains") for task in TASKS}
    )
    assert profile["baseline"].null_count() == 0


@pytest.mark.slow
def test_an_unbounded_metric_that_is_better_when_lower(ran):
    workspace, _, report = ran
    results = workspace.load()
    overall = results.table("chains_overall").filter(strategy="direct").row(0, named=True)
    assert [overall[f"miss{end}"] for end in ("", "_low", "_high")] == pytest.approx([3, 3, 3])
    gap = results.table("chains_strategy_differences").row(0, named=True)
    assert (gap["versus"], gap["difference"]) == ("cot", pytest.approx(3))
    assert 1 < gap["difference_low"] <= 3 <= gap["difference_high"]
    frontier = results.table("frontier").filter(task="chains", on_token_frontier=True)
    assert "cot" in frontier["strategy"] and "debate" not in frontier["strategy"]
    (verdict,) = (said for said in report["findings"] if "(absolute error" in said)
    assert "m with cot (absolute error 0.00" in verdict


def test_generic_code_names_no_task():
    """The exceptions are released public names, and the graph algorithm."""
    allowed = {
        "report/results.py": {"adjustment", "discovery"},
        "store/run_format.py": {"adjustment", "f1"},  # how the first release ranked
        "report/tables/scores.py": {"f1"},  # of a class, in any task
        "cli/reporting.py": {"discovery"},
        "cli/setup.py": {"adjustment", "identification"},
    }
    # "questions" is also an everyday word, so that name counts only as a whole string or module.
    plain = "|".join(name for name in BUILT_IN if name != "questions")
    named = re.compile(
        rf"(?<![a-z])(?:{plain}|f1)(?![a-z0-9])|(?<=[\"'])questions(?=[\"'/_])", re.I
    )
    for path in SOURCE.rglob("*"):
        place = path.relative_to(SOURCE).as_posix()
        if path.suffix in (".py", ".js", ".html") and not place.startswith(("tasks/", "graphs/")):
            text = re.sub(
                r"(?i)holm's adjustment|member of the adjustment set", "", path.read_text("utf-8")
            )
            assert {word.lower() for word in named.findall(text)} <= allowed.get(place, set()), (
                place
            )
