"""Tasks that users write in Python."""

import sys

import pytest

import causalsweep as cs
from causalsweep.task_api import user_code
from tests.support.commands import by_models, command
from tests.support.every_task import responder
from tests.support.manual import write_files
from tests.support.sweeps import manifest

SCORE = 'return {"miss": abs(outcome.answer - case.target)}'
TWO = {"lengths": [2, 3]}


@pytest.fixture(autouse=True)
def the_manuals_task(workspace, server, monkeypatch):
    monkeypatch.setattr(user_code, "registered", {})
    monkeypatch.setattr("causalsweep.report.publish.build_charts", lambda *_: [])
    server.respond = responder()
    write_files("own-tasks.md", workspace.folder, server.url)


def edit(workspace, old, new):
    path = workspace.folder / "chains.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def using(server, name="chains", **table):
    table = {"task": "chains.py:TASK", "cases": 3, "lengths": [2], **table}
    return manifest(server.url, tasks={name: table}) | {"adjustment": None}


def misses(results):
    return by_models(results.chains)["miss"].round(6).to_list()


def test_the_manuals_example(workspace, server):
    ended = command(workspace.folder, "run", "chains.toml")
    assert ended.status == 0
    assert "Running the Python that chains.toml names: chains.py" in ended.err
    assert "(absolute error 0.00" in ended.out
    assert "chains_by_length" in workspace.load("chains").tables


def test_changed_scoring_makes_no_call_and_report_runs_it_only_when_asked(workspace, server):
    assert misses(workspace.run(using(server))) == [3] * 3
    edit(workspace, "abs(outcome", "2 * abs(outcome")
    assert command(workspace.folder, "report", "test").status == 0
    assert misses(workspace.load()) == [3] * 3
    assert command(workspace.folder, "report", "test", "--run-code").err == ""
    assert misses(workspace.load()) == [6] * 3
    edit(workspace, "2 * abs", "3 * abs")
    assert misses(workspace.run(using(server))) == [9] * 3
    assert len(server.requests) == 3


def test_a_registered_task_with_tables_findings_and_clusters(workspace, server):
    def make(rng):
        family = f"family {int(rng.random() * 6)}"
        return cs.TextCase(f"Say {rng.random()}", "yes", fields={"family": family})

    task = cs.Task(
        name="echo",
        series=lambda settings, context: [context.cases(30, make)],
        score=lambda case, outcome, settings: {"right": outcome.answer == case.target},
        metrics=[cs.Metric("right")],
        axes=[cs.Axis("family", role="case")],
        cluster="family",
        tables=lambda trials: [trials.table("count", "rows", trials.frame.select("right").count())],
        findings=lambda tables: [f"There are {tables['count'].item()} rows."],
        files=lambda tables: [("n.txt", str(tables["overall"]["n"][0]).encode())],
    )
    cs.register_task(task)
    server.respond = lambda request: "Hm.\n\nNo idea." if request.number < 3 else "**Answer:** yes."
    workspace.write(manifest(server.url, tasks={"echo": {"reask": False}}) | {"adjustment": None})
    report = command(workspace.folder, "run", "test.toml", "--json").json
    (row,) = report["tables"]["echo"]
    assert (row["n"], row["cases"], row["right"], row["unparsed_share"]) == (30, 6, 0.9, 0.1)
    assert "There are 30 rows." in report["findings"]
    assert (workspace.load().folder / "echo" / "n.txt").read_text() == "30"


def test_fields_that_are_no_columns_leave_the_results_alone(workspace, server):
    fields = "dict(status='x', model='scm', length=9, graph=object())"
    edit(workspace, "parse=float", f"parse=float, fields={fields}")
    trials = by_models(workspace.run(using(server)).chains)
    assert trials["model", "status", "length"].unique().rows() == [("m", "ok", 2)]


def test_a_cases_id_depends_on_no_sets_order_and_no_address():
    one, other = cs.TextCase("?", [{0, 8}, object()]), cs.TextCase("?", [{8, 0}, object()])
    assert list(one.target[0]) != list(other.target[0])
    assert one.columns == other.columns != cs.TextCase("?", [{0}, object()]).columns


def test_an_entry_point(workspace, server, monkeypatch):
    (info := workspace.folder / "lab-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[causalsweep.tasks]\nlinks = chains:TASK\n")
    monkeypatch.syspath_prepend(workspace.folder)
    assert misses(workspace.run(using(server, task="links"))) == [3] * 3
    del sys.modules["chains"]


def test_a_built_in_task_can_run_under_a_second_name(workspace, server):
    table = {"task": "discovery", "strategies": ["all_pairs"], "graphs": ["cancer"]}
    results = workspace.run(manifest(server.url, tasks={"strict": table}))
    assert (by_models(results.strict)["f1"].item(), results.strict_pairs.height) == (1, 20)
    assert command(workspace.folder, "report", "test", "--set", "threshold=0.99").status == 0
    assert by_models(workspace.load().strict)["f1"].item() == 0
    workspace.run(manifest(server.url))
    assert not list(results.folder.glob("strict*"))


@pytest.mark.parametrize(
    ("change", "table", "said"),
    [
        (None, {"task": "chains.py:TAKS"}, "Did you mean 'TASK'?"),
        (None, {"task": "chains.py:score"}, "is no task"),
        (None, {"task": "nowhere"}, "unknown task 'nowhere'"),
        (None, {"lenghts": [3]}, "tasks.chains.lenghts: unknown key. Did you mean 'lengths'?"),
        (None, {"cases": "many"}, "tasks.chains.cases: should be a valid integer"),
        (None, {"cases": 0}, "has no case"),
        (None, {"name": "calls"}, "would clash"),
        (None, {"name": "../up"}, "use up to 40 letters"),
        (("prod(effects)", "1 / 0"), {}, "ZeroDivisionError"),
        (("length=length)", "model=length)"), {}, "'model' can't be the name of a column"),
        (("rng, n=length: make_case(rng, n)", "rng: make_case(rng, length)"), TWO, "bind a loop's"),
        (("rng.uniform(-2, 2), 1", "type(rng)().random(), 9"), {}, "Draw from `rng` alone"),
        (("cs.TextCase(", "dict("), {}, "is no case"),
        (("yield context", "yield 1, context"), {}, "must yield what `context.cases"),
        (("yield context", "return context"), {}, "must yield what `context.cases"),
        (("metrics=[", "metrics=cs.Metric('m'), axes=["), {}, "give `metrics` as a list"),
        (("score=score", "score=score, axes=['length']"), {}, "give `axes` as a list"),
        (("score=score", "score=score, strategies=['cot']"), {}, "give `strategies` as a dict"),
        (("score=score", "score=score, cluster='lenght'"), {}, "Did you mean 'length'?"),
        (('better="lower"', 'better="less"'), {}, 'better = "higher" or "lower"'),
    ],
)
def test_a_task_that_cannot_serve_is_refused_before_any_call(
    workspace, server, change, table, said
):
    if change:
        edit(workspace, *change)
    with pytest.raises(cs.InputError) as refused:
        workspace.run(using(server, **table))
    assert said in str(refused.value)
    assert not server.requests


@pytest.mark.parametrize(
    ("returned", "said"),
    [
        ("3", "Return a dict"),
        ("{}", "gave no 'miss'"),
        ('{"mis": 3}', "Did you mean 'miss'?"),
        ('{"miss": -1}', "outside (0, None)"),
        ('{"miss": "far"}', "valid number"),
        ("{}[0]", "KeyError"),
    ],
)
def test_a_bad_score_fails_its_trial_and_says_why(workspace, server, returned, said):
    edit(workspace, SCORE, f"return {returned}")
    edit(workspace, '{"zero": 0.0}', "{}")
    (error,) = workspace.run(using(server)).chains.filter(status="failed")["error"].unique()
    assert said in error
