"""Precision, recall, F1, balanced accuracy and the confusion table, against counts by hand."""

import json

import pytest

from tests.support.commands import by_models, command
from tests.support.sweeps import manifest

YES_NO = {("yes", "yes"): 6, ("yes", "no"): 2, ("yes", "?!"): 2, ("no", "no"): 27, ("no", "yes"): 3}


def run(workspace, server, counts, **table):
    pairs = [pair for pair, count in counts.items() for _ in range(count)]
    rows = [{"q": f"{n} Say {said}", "a": truth} for n, (truth, said) in enumerate(pairs)]
    (workspace.folder / "d.json").write_text(json.dumps(rows))
    server.respond = lambda request: f"Answer: {request.prompt.split()[2]}"
    table = {"dataset": "d.json", "prompt": "{{ q }}", "target": "a", "reask": False, **table}
    return workspace.run(manifest(server.url, tasks={"d": table}) | {"adjustment": None})


def test_yes_no(workspace, server):
    run(workspace, server, YES_NO)
    assert command(workspace.folder, "report", "test").status == 0  # with no manifest at hand
    results = workspace.load()
    no, yes = by_models(results.table("d_classes"))[
        "class", "n", "precision", "recall", "f1"
    ].rows()
    assert no == pytest.approx(("no", 30, 27 / 29, 27 / 30, 54 / 59))
    assert yes == pytest.approx(("yes", 10, 6 / 9, 6 / 10, 12 / 19))
    model, majority = results.table("d_balanced").rows(named=True)
    assert (model["n"], model["balanced_accuracy"], majority["balanced_accuracy"]) == (
        40,
        0.75,
        0.5,
    )
    # The rare class makes it less sure than 40 trials would: their interval is 0.27 wide.
    assert 0.29 < model["balanced_accuracy_high"] - model["balanced_accuracy_low"] < 0.45
    confusion = by_models(results.table("d_confusion")).drop("model", "strategy")
    assert confusion.columns == ["truth", "answered no", "answered yes", "unanswered"]
    assert confusion.rows() == [("no", 27, 3, 0), ("yes", 2, 6, 2)]


def test_a_class_that_is_never_answered_and_one_that_is_never_right(workspace, server):
    counts = {("up", "up"): 3, ("down", "flat"): 1}
    results = run(workspace, server, counts, choices=["up", "down", "flat"])
    assert by_models(results.table("d_classes"))["class", "precision", "recall", "f1"].rows() == [
        ("down", None, 0, 0),
        ("flat", 0, None, 0),
        ("up", 1, 1, 1),
    ]
    assert by_models(results.table("d_balanced"))["balanced_accuracy"].to_list() == [0.5]
