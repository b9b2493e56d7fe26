"""Whole sweeps on the real 135M model."""

import psutil

from tests.support.sweeps import wait_until

MODEL = {"provider": "local", "id": "HuggingFaceTB/SmolLM2-135M-Instruct", "temperature": 0}


def sweep(cases, **model):
    return {
        "name": "test",
        "models": [{**MODEL, **model}],
        "adjustment": {"strategies": ["simple"], "sizes": [6], "cases": cases},
    }


def test_a_real_model_answers_and_a_second_run_loads_none(workspace):
    content = sweep(1, max_tokens=200, structured=True, concurrency=2)
    results = workspace.run(content)
    assert results.adjustment.filter(model=MODEL["id"])["status"].to_list() == ["ok"]
    (call,) = results.calls.to_dicts()
    assert call["input_tokens"] > 100
    assert call["output_tokens"] > 10
    assert call["cost_usd"] == 0
    assert "n_slots = 2," in (results.folder / "local-server.log").read_text()
    again = workspace.run({**content, "name": "again"})
    assert again.calls["cached"].to_list() == [True]
    assert "Loading" in (results.folder / "run.log").read_text()
    assert "Loading" not in (again.folder / "run.log").read_text()


def test_a_server_that_dies_stops_its_model_rather_than_being_waited_for(workspace):
    def answered():
        return workspace.cli("cache", "info").stdout.count(MODEL["id"])

    with workspace.start("run", workspace.write(sweep(200, max_tokens=1)), "--no-report") as run:
        wait_until(answered, 120)
        (server,) = psutil.Process(run.pid).children()
        server.kill()
        _, errors = run.communicate(timeout=60)
    assert run.returncode == 1
    assert "is stopped" in errors
