"""Replies are reused only from the weights that gave them, where a server tells those."""

import pytest

import causalsweep as cs
from tests.support.engine_runs import trials
from tests.support.sweeps import faultless, manifest


def vllm(step):
    return {"data": [{"id": "other"}, {"id": "m", "root": f"/checkpoints/{step}", "created": 1}]}


def llamacpp(step):
    return {"data": [{"id": f"step-{step}.gguf", "meta": {"size": 10}}]}


def ollama(step):
    return {"models": [{"name": "m:latest", "digest": f"{step:064}"}]}


@pytest.mark.parametrize("listing", [vllm, llamacpp, ollama])
def test_new_weights_are_asked_again_and_old_ones_are_not(workspace, server, listing):
    content = manifest(server.url, provider={"preset": listing.__name__})

    def valid(step, **options):
        server.models = step and listing(step)
        server.respond = faultless if step == 1 else lambda _: "Answer: [X0, X1, X2, X3, X4, X5]"
        return trials(workspace.run(content, **options))["valid"].mean(), server.served

    assert valid(1) == (1, 6)
    assert valid(2) == (0, 12)
    assert valid(None) == valid(2, offline=True) == (0, 12)
    folders = {"cache": workspace.folder / "cache", "results": workspace.folder / "other"}
    assert cs.plan(content, **folders)["cached"] == 6
    assert valid(1) == (1, 12)
