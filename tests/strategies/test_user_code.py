import re
import subprocess
import sys
from pathlib import Path

import pytest

import causalsweep as cs
from causalsweep.task_api import user_code
from tests.support.commands import by_models, command
from tests.support.sweeps import faultless, manifest

DIRECT = """
async def direct(case, ask, *, greeting: str = "Hello."):
    return await ask(f"{greeting} {case.description}\\n{case.definition}\\n{case.answer_format}")
"""


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(user_code, "registered", {})


def using(server, *strategies):
    return manifest(server.url, adjustment={"strategies": strategies})


def scores(results):
    return set(by_models(results.adjustment).select("strategy", "exact").rows())


def test_registering_from_python(workspace, server):
    @cs.register_strategy
    async def plain(case, ask):
        return await ask(case.render("adjustment/simple"))

    @cs.register_strategy(name="twice")
    async def repeated(case, ask, *, base="plain"):
        await base(case, ask)
        return await base(case, ask)

    results = workspace.run(using(server, "plain", "twice"))

    assert scores(results) == {("plain", True), ("twice", True)}
    assert len(server.requests) == 6
    with pytest.raises(cs.InputError, match="built-in"):
        cs.register_strategy(plain, "CoT")
    with pytest.raises(cs.InputError, match="async def"):
        cs.register_strategy(lambda case, ask: [], "lazy")


def test_a_function_in_a_file_with_options(workspace, server):
    (workspace.folder / "own.py").write_text(DIRECT)
    results = workspace.run(using(server, {"name": "own.py:direct", "greeting": "Hi."}))
    assert scores(results) == {("direct", True)}
    assert {prompt[:3] for prompt in server.prompts} == {"Hi."}


def test_an_entry_point(workspace, server):
    site = workspace.folder / "site"
    (info := site / "lab_ideas-1.0.dist-info").mkdir(parents=True)
    (site / "lab_ideas.py").write_text(DIRECT)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lab-ideas\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[causalsweep.strategies]\nidea = lab_ideas:direct\n")
    workspace.write(using(server, "idea"))

    ended = workspace.cli("run", "test.toml", "--no-report", env={"PYTHONPATH": str(site)})

    assert ended.returncode == 0, ended.stderr
    assert "runs Python code: idea" in ended.stderr
    assert scores(workspace.load()) == {("idea", True)}


@pytest.mark.parametrize(
    ("source", "entry", "said"),
    [
        (DIRECT, "own.py:direkt", "Did you mean 'direct'?"),
        (DIRECT, "own.py", "Name the function too"),
        (DIRECT, "other.py:direct", "no such file"),
        (DIRECT, {"name": "own.py:direct", "greeting": 3}, "greeting: should be a valid string"),
        (DIRECT.replace(' = "Hello."', ""), "own.py:direct", "needs the option 'greeting'"),
        ("def direct(case, ask): ...", "own.py:direct", "async def"),
        ("\nasync def direct(:", "own.py:direct", "own.py, line 2: SyntaxError"),
        ("import no_such_module", "own.py:direct", "line 1: ModuleNotFoundError"),
        (
            "import causalsweep\ncausalsweep.run(__file__.replace('own.py', 'test.toml'))",
            "own.py:direct",
            'if __name__ == "__main__"',
        ),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_serve_is_bad_input(workspace, server, source, entry, said):
    (workspace.folder / "own.py").write_text(source)
    with pytest.raises(cs.InputError) as refused:
        workspace.run(using(server, entry))
    assert said in str(refused.value)
    assert not server.requests


@pytest.mark.parametrize("fault", ["1 / 0", "raise SystemExit(3)"])
def test_an_exception_fails_only_its_trials_and_mending_it_costs_nothing(
    workspace, server, capsys, fault
):
    own = workspace.folder / "own.py"
    own.write_text(DIRECT.replace("return", "reply =") + f"    {fault}\n")
    content = using(server, "own.py:direct", "simple")

    results = workspace.run(content)

    assert scores(results) == {("direct", None), ("simple", True)}
    shown = command(workspace.folder, "show", "test", 0).out
    for told in (results.adjustment["error"][0], capsys.readouterr().err, shown):
        assert 'own.py", line 4, in direct' in told
        assert fault in told
    own.write_text(DIRECT)
    assert workspace.run(content).complete
    assert len(server.requests) == 12


def test_the_manuals_code_runs_from_another_folder(workspace, server):
    page = (Path(__file__).parents[2] / "docs/strategies.md").read_text(encoding="utf-8")
    page = page.partition("\n## Conversations")[0]
    files = {
        name: text for text, name in re.findall(r"```\w+\n(\{?# (\S+\.\w+).*?)```", page, re.S)
    }
    assert set(files) == {"terse.j2", "ideas.py", "ideas.toml", "sweep.py"}
    for name, text in files.items():
        (workspace.folder / name).write_text(text.replace("http://127.0.0.1:8000/v1", server.url))

    def respond(request):
        asked = re.search(r"End with the line (\w+): ", request.prompt)
        return f"{asked[1]}: ['X0']" if asked else faultless(request)

    server.respond = respond
    ended = subprocess.run(
        [sys.executable, "sweep.py"], cwd=workspace.folder, capture_output=True, text=True
    )

    assert ended.returncode == 0, ended.stderr
    results = workspace.load("ideas")
    assert scores(results) == {(name, True) for name in ("cot", "terse", "three_steps", "voted")}
    steps = results.calls.filter(strategy="three_steps", case=0)["step"]
    assert steps.to_list() == ["causes", "effects", "decide"]
    assert any("causes of the treatment or the outcome are ['X0']" in p for p in server.prompts)
