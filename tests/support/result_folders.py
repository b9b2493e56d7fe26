"""Run folders with known contents, written straight to Parquet."""

import json
from itertools import permutations, product
from pathlib import Path

import numpy as np
import polars as pl

from causalsweep.report.exported import built_in_schemas
from causalsweep.report.results import Results
from causalsweep.task_api.catalog import built_in, with_headline
from causalsweep.task_api.layout import as_json
from causalsweep.tasks.discovery.scoring import decide, tally

FRAMES = built_in_schemas()
LABELS = {"model": "m", "strategy": "simple", "graph": "random", "size": 4, "metadata": "L1"}
ADJUSTMENT_SCORES = ("precision", "recall", "f1", "exact", "valid")


def trial(case, score=1.0, **columns):
    """An adjustment trial whose scores all follow from `score`. None makes it a failed one."""
    scores = dict.fromkeys(ADJUSTMENT_SCORES[:3], score)
    if score is not None:
        scores |= {"exact": score == 1, "valid": score > 0}
    status = "failed" if score is None else "ok"
    row = {"case": case, "case_id": f"case {case}", "repeat": 0, "status": status}
    return LABELS | row | {"encoding": "json", "shuffle": 0} | scores | columns


def call(number, **columns):
    """A call of the adjustment trial with this number."""
    usage = {"latency_s": 1.0, "input_tokens": 80, "output_tokens": 20, "cost_usd": 0.01}
    row = {"trial": number, "task": "adjustment", "step": "answer", "finished_at": 1e9 + number}
    delivery = {"batch": False, "paid": True, "attempts": 1, "throttled": 0}
    return LABELS | row | usage | delivery | columns


def discovery_trial(number, rng, *, size=4, **labels):
    """A trial with random probabilities, some of them missing, and its rows of pairs."""
    labels = LABELS | {"trial": number, "size": size, "case": number, "repeat": 0} | labels
    pairs = []
    for a, b in permutations(range(size), 2):
        is_edge = a < b and rng.random() < 0.5
        p_edge = round(rng.betavariate(3, 1) if is_edge else rng.betavariate(1, 3), 1)
        p_no_edge = None if rng.random() < 0.15 else round(rng.random(), 1)
        pairs.append(labels | {"is_edge": is_edge, "p_edge": p_edge, "p_no_edge": p_no_edge})
    counts = tally((decide(p["p_edge"], p["p_no_edge"], 0.7), p["is_edge"]) for p in pairs)
    names = ("tp", "fp", "fn", "tn", "ue", "un", "missing", "abstained", "coverage")
    scores = {name: getattr(counts, name) for name in names} | vars(counts.scores(0.5, 0.5))
    scores |= {f"{name}_share": scores[name] / len(pairs) for name in ("abstained", "missing")}
    row = {"status": "ok", "case_id": f"graph {labels['case']}", "evidence": "none"}
    return row | scores | labels, pairs


def write_run(folder: Path, *, provenance=None, **frames) -> Results:
    """Each frame is a list of rows or a DataFrame. Trials are numbered in the order given."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in frames.items():
        if isinstance(rows, list):
            numbers = (None if row["model"] == "baseline" else i for i, row in enumerate(rows))
            rows = [{"trial": number} | row for number, row in zip(numbers, rows, strict=True)]
            rows = pl.DataFrame(rows, schema=FRAMES[name])
        whole = pl.concat([pl.DataFrame(schema=FRAMES[name]), rows], how="diagonal_relaxed")
        whole.cast(FRAMES[name]).write_parquet(folder / f"{name}.parquet", row_group_size=20_000)
    tasks = {name: {"strategies": []} for name in ("adjustment", "discovery")}
    facts = {
        "name": folder.name,
        "complete": True,
        "stopped": [],
        "trials": dict.fromkeys(("planned", "done", "failed"), 0),
        "models": [],
        "layouts": [as_json(with_headline(built_in("adjustment"), "f1"))],  # a graded headline
        "served_models": {},
        "warnings": [],
        "unpriced_calls": 0,
        **dict.fromkeys(("spent_usd", "maybe_billed_usd", "cost_to_reproduce_usd")),
    }
    provenance = {**(provenance or {})}
    provenance["manifest"] = {"seed": 0, **tasks, **provenance.get("manifest", {})}
    (folder / "provenance.json").write_text(json.dumps(facts | provenance))
    return Results(folder)


def skilled_run(folder, skills, cases, *, seed=0, repeats=1, provenance=None) -> Results:
    """`skills` maps (model, strategy) to its chance of a right answer and its tokens per trial."""
    rng = np.random.default_rng(seed)
    rows, calls = [], []
    for case, repeat, (arm, (skill, tokens)) in product(
        range(cases), range(repeats), skills.items()
    ):
        labels = {"model": arm[0], "strategy": arm[1], "size": 4 + case % 2 * 2, "repeat": repeat}
        if arm[0] != "baseline":
            calls.append(call(len(rows), input_tokens=tokens, output_tokens=0, **labels))
        rows.append(trial(case, float(rng.random() < skill), **labels))
    return write_run(folder, adjustment=rows, calls=calls, provenance=provenance)
