"""Slips in a user's records are named before any call."""

from random import Random

import pytest

import causalsweep as cs
from tests.support.sweeps import manifest


def refusal(workspace, server, rows, **table):
    (workspace.folder / "d.csv").write_text("".join(f"{row}\n" for row in rows))
    discovery = {"strategies": ["all_pairs"], "graphs": [{"data": "d.csv"}], **table}
    with pytest.raises(cs.InputError) as refused:
        workspace.run(manifest(server.url, adjustment=None, discovery=discovery))
    assert not server.requests
    return str(refused.value)


def test_a_column_that_repeats_another_is_named_when_pc_would_fail(workspace, server):
    pytest.importorskip("causallearn")
    rng = Random(0)
    rows = [f"{t},{t * 1.8 + 32:.1f},{rng.random()}" for t in rng.choices(range(40), k=50)]
    said = refusal(workspace, server, ["celsius,fahrenheit,wind", *rows], baselines=["pc"])
    assert "'celsius'" in said and "'fahrenheit'" in said and "wind" not in said


def test_a_state_typed_once_with_a_full_stop_is_no_new_state(workspace, server):
    rows = ["soil,crop", "wet,A+", "dry.,A-", *["dry,A+", "wet,A-"] * 5]
    said = refusal(workspace, server, rows)
    assert "'soil'" in said and "'dry.'" in said and "crop" not in said


def test_a_word_does_not_turn_a_quantity_into_categories(workspace, server):
    rows = ["age,crop", *(f"{20 + n},{n % 2}" for n in range(12)), "unknown,1"]
    assert "line 14" in refusal(workspace, server, rows)
