import asyncio
import inspect

import numpy as np
import polars as pl
import pytest
import typer

import causalsweep as cs
from causalsweep.cli.app import app
from causalsweep.core.asking import Options
from causalsweep.core.errors import Problems
from causalsweep.manifest.load import load_manifest
from causalsweep.task_api.catalog import built_in_settings
from tests.support.commands import command
from tests.support.sweeps import manifest

RUNNING = (
    "(manifest, *, results='results', cache='cache', limit=None, offline=False, report=True, "
    "scheduler=None, progress=True, replace=False)"
)
CLASSES = (
    *("Results", "InputError", "Ask", "NoAnswer", "ToolError"),
    *("Task", "TaskSettings", "TextCase", "Metric", "Axis", "Drawing"),
)
FUNCTIONS = {
    "register_task": "(task, name=None)",
    "run": RUNNING,
    "arun": RUNNING,
    "plan": "(manifest, *, results='results', cache='cache', limit=None)",
    "compare": "(*runs)",
    "load": "(run)",
    "problems": "(task, *, split='train', seed=0, **settings)",
    "grade": "(key, reply)",
    "random_system": "(size, *, seed=0, latents=0)",
    "read_graph": "(path)",
    "register_strategy": "(function=None, name=None)",
    "canonical_set": "(dag, x, y, latent=())",
    "is_valid_adjustment": "(dag, x, y, z, latent=())",
    "identify": "(dag, x, y, latent=())",
    "is_valid_formula": "(dag, x, y, formula, latent=())",
    "score_discovery": "(dag, p_edge, p_no_edge, threshold=0.7, alpha=0.5, beta=0.5)",
}
COMMANDS = {
    "init": "file",
    "plan": "manifest --limit --results --cache --json",
    "run": (
        "manifest --limit --offline --no-report --results --cache --scheduler --billed --replace "
        "--json"
    ),
    "status": "run --results --json",
    "runs": "--results --json",
    "profile": "manifest --concurrency --calls --model --results --json",
    "view": "run --results --port",
    "report": "run --threshold --alpha --beta --set --run-code --export --results --cache --json",
    "show": "run trial --prompts --model --strategy --status --wrong --all --results --cache "
    "--json",
    "compare": "runs --out --results --json",
    "cases": "manifest --out --task --strategy --split",
    "bundle": "run --out --include --run-code --results --cache",
    "reproduce": "file --out --run-code --no-report",
    "score": "manifest replies --name --no-report --results --json",
    "graph": "file --treatment -x --outcome -y --latent --json",
    "allow": "source address --command",
    "cache info": "--cache --json",
    "cache export": "file --run --model --results --cache",
    "cache import": "source --cache",
    "cache repair": "--cache",
    "cache prune": "--model --older-than --outcome --keep --batches --yes --results --cache",
}


def bare_signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def commands_of(group, prefix=""):
    for name, member in group.commands.items():
        if hasattr(member, "commands"):
            yield from commands_of(member, f"{name} ")
        else:
            yield prefix + name, " ".join(flag for p in member.params for flag in p.opts)


def test_the_public_surface():
    assert set(cs.__all__) == {*FUNCTIONS, *CLASSES}
    assert {name: bare_signature(getattr(cs, name)) for name in FUNCTIONS} == FUNCTIONS
    assert list(Options.__annotations__) == [
        *("step", "sample", "schema", "logprobs"),
        *("system", "tools", "max_rounds"),
    ]
    assert dict(commands_of(typer.main.get_command(app))) == COMMANDS


async def test_run_works_inside_a_running_loop_with_the_default_folders(
    tmp_path, server, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    results = cs.run(manifest(server.url), report=False, progress=False)
    assert results.complete
    assert cs.load("test").adjustment.equals(results.adjustment)
    assert cs.load(tmp_path / "results/test").calls.height == 6
    assert capsys.readouterr() == ("", "")


async def test_arun_can_be_cancelled_and_awaited_again(tmp_path, server):
    options = {"results": tmp_path / "results", "cache": tmp_path / "cache", "report": False}
    server.latency = 60
    running = asyncio.create_task(cs.arun(manifest(server.url), **options))
    while not (server.served or running.done()):
        await asyncio.sleep(0.01)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running

    server.latency = 0
    assert (await cs.arun(manifest(server.url), **options)).complete


def test_results_outlive_a_change_of_folder_and_never_pass_for_empty(tmp_path, server, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran = cs.run(manifest(server.url), report=False, progress=False)
    loaded = cs.load("test")
    monkeypatch.chdir(tmp_path / "cache")
    assert ran.calls.height == loaded.calls.height > 0
    with pytest.raises(cs.InputError, match="Did you mean 'adjustment'"):
        ran.scan("adjustmnet")
    (ran.folder / "calls.parquet").write_bytes(b"PAR1")
    with pytest.raises(cs.InputError, match="is damaged"):
        ran.scan("calls")
    (tmp_path / "results").rename(tmp_path / "moved")
    with pytest.raises(cs.InputError, match="is gone"):
        ran.scan("adjustment")


def test_a_tilde_is_the_home_folder(tmp_path, server, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    cs.run(manifest(server.url), results="~/r", cache="~/c", report=False, progress=False)
    assert cs.load("~/r/test").folder == tmp_path / "home/r/test"
    assert command(tmp_path, "status", "test", "--results=~/r").out.startswith("test is complete")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_a_dict_manifest_takes_arrays_for_lists():
    content, problems = manifest("http://127.0.0.1:1/v1"), Problems()
    content["adjustment"] |= {"sizes": np.arange(4, 9, 2), "strategies": pl.Series(["cot"])}
    assert load_manifest(content, built_in_settings(), problems).manifest.adjustment.sizes == (
        4,
        6,
        8,
    )
    assert problems.found == []
