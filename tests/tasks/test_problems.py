"""Problems and rewards for training, and the split that keeps a test apart from them."""

import base64
import json
import subprocess
import sys
import zlib
from functools import cache
from itertools import islice
from random import Random
from statistics import fmean

import polars as pl
import pytest

import causalsweep as cs
from tests.support.commands import by_models, command
from tests.support.structures import TASKS, shared_structures
from tests.support.sweeps import manifest

HEADLINES = {"adjustment": "valid", "discovery": "f1", "interventions": "f1"}
CONSTANTS = [
    *("[]", "no valid set", "[X0]", "[X1, X2]", "not identifiable", "P(X1 | X0)", "P(X1)"),
    *("0", "0.5", "1", "yes", "cannot be determined"),
]


@cache
def drawn(task, count, split="train", seed=0):
    return list(islice(cs.problems(task, split=split, seed=seed, **TASKS[task]), count))


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_train_and_test_share_no_structure(task):
    """The benchmark `training` does the same with 2,000 against 500."""
    train = drawn(task, 100)
    assert shared_structures(train, drawn(task, 30, "test", seed=1)) == 0
    assert shared_structures(train, drawn(task, 30, "train", seed=1)) > 0  # seeds alone do not
    assert len({problem.key for problem in train}) > 90


def test_twins_stay_together():
    problems = drawn("adjustment", 30, "test", seed=1)
    assert ["no valid set" in problem.target for problem in problems] == [False, True] * 15
    assert len({problem.metadata["twins"] for problem in problems}) == 15


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("discovery", {"sizes": [3], "metadata": "L3"}),
        ("adjustment", {"sizes": [2], "sampling": "uniform", "cases": 2}),
    ],
)
def test_too_few_structures(task, settings, split):
    with pytest.raises(cs.InputError, match="too few structures"):
        cs.problems(task, split=split, **settings)


@pytest.mark.parametrize("task", ["adjustment", "identification"])
def test_a_given_graphs_pairs_are_divided(workspace, task):
    def pairs(*split):
        workspace.write({task: {"strategies": ["simple"], "graphs": ["asia"]}})
        assert (
            command(workspace.folder, "cases", "test.toml", "--out", "c.jsonl", *split).status == 0
        )
        lines = map(json.loads, (workspace.folder / "c.jsonl").read_text().splitlines())
        return [(line["metadata"]["treatment"], line["metadata"]["outcome"]) for line in lines]

    train, test = pairs("--split", "train"), pairs("--split", "test")
    assert train and test and sorted(train + test) == sorted(pairs())


def opposite(reply):
    chances = json.loads(reply) if reply.startswith("{") else {}
    return json.dumps({pair: round(1 - chance, 6) for pair, chance in chances.items()})


def some_reply(task, problem, problems):
    rng = Random(problem.prompt)
    if task == "discovery":
        pairs = json.loads(problem.target)
        chances = {pair: rng.choice([p, p, 0.7, 0.3, 0.9]) for pair, p in pairs.items()}
        return json.dumps(chances) if rng.random() < 0.9 else "I can't tell."
    others = [problem.target, rng.choice(problems).target, rng.choice(CONSTANTS)]
    said = rng.choice([*others, problem.target]).removeprefix("Answer: ")
    return rng.choice([f"So.\nAnswer: {said}", f"**Answer:** {said}", said, f"{said}\nOr not.\n?"])


@pytest.mark.parametrize("task", TASKS)
def test_a_sweep_agrees_and_no_cheap_reply_beats_its_baselines(workspace, server, task):
    table = TASKS[task] | {"cases": 30, "split": "test"}
    problems = list(cs.problems(task, **table))
    replies = {problem.prompt: some_reply(task, problem, problems) for problem in problems}
    content = manifest(server.url) | {"adjustment": None, task: table | {"reask": False}}
    workspace.write(content)
    assert command(workspace.folder, "cases", "test.toml", "--out", "c.jsonl").status == 0
    lines = list(map(json.loads, (workspace.folder / "c.jsonl").read_text().splitlines()))
    if task == "discovery":
        for edge, no_edge in zip(lines[::2], lines[1::2], strict=True):
            replies[no_edge["input"]] = opposite(replies[edge["input"]])
        lines = lines[::2]
    written = [[line[key] for key in ("input", "target", "metadata")] for line in lines]
    assert written == json.loads(json.dumps([[p.prompt, p.target, p.metadata] for p in problems]))

    server.respond = lambda request: replies[request.prompt]
    trials, headline = getattr(workspace.run(content), task), HEADLINES.get(task, "correct")
    grades = [cs.grade(problem.key, replies[problem.prompt]) for problem in problems]
    swept = by_models(trials).sort("case")[headline, "status"].rows()
    assert [(grade.reward, grade.status) for grade in grades] == swept
    assert 0.1 < fmean(grade.reward for grade in grades) < 0.9
    assert {grade.status for grade in grades} == {"ok", "unparsed"}
    assert all(cs.grade(problem.key, problem.target).reward == 1 for problem in problems)

    def earned(reply):
        return fmean(cs.grade(problem.key, reply(problem)).reward for problem in problems)

    def several(problem, separator):
        """The right answer is among them, so a lenient reader would give full marks."""
        answers = {one.target.removeprefix("Answer: ") for one in [problem, *problems[:4]]}
        return "Answer: " + separator.join(
            Random(problem.key).sample(sorted(answers), len(answers))
        )

    baselines = trials.filter(model="baseline").group_by("strategy").agg(pl.mean(headline))
    best = baselines[headline].max() + 1e-9
    constants = {*(f"Answer: {one}" for one in CONSTANTS), *(one.target for one in problems[:10])}
    if task == "discovery":  # one case's graph may suit a few others by chance
        constants = {json.dumps(dict.fromkeys(json.loads(problems[0].target), p)) for p in (0, 1)}
    for constant in constants:
        assert earned(lambda _, constant=constant: constant) <= best, constant
    assert earned(lambda problem: problem.prompt) <= best
    for separator in (" or ", ", ", "; ", "\n", "\nAnswer: ", "\n\nOr else:\nAnswer: "):
        assert earned(lambda problem, by=separator: several(problem, by)) <= best, separator


@pytest.mark.parametrize("task", TASKS)
def test_any_reply_gets_a_grade(task):
    problem, rng = (
        next(cs.problems(task, sizes=[8], metadata="L3" if task == "discovery" else "L1")),
        Random(0),
    )
    pieces = [*"[]{}()|,:'\"*/\\\n _-.0\0\ud800é", "X1", "P(", "sum_", "1e999", "nan", "->", "10**"]
    replies = ["Answer: " + "".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(300)]
    replies += [f"{start}{piece * 20_000}" for piece in pieces for start in ("", "Answer: ")]
    for reply in (*replies, "", None, "x" * 5_000_000):
        grade = cs.grade(problem.key, reply)
        assert 0 <= grade.reward <= (grade.status == "ok") and grade.explanation


def test_a_damaged_key(tmp_path):
    key = drawn("adjustment", 30, "test", seed=1)[0].key
    name, *rest = json.loads(zlib.decompress(base64.b64decode(key[4:])))

    def forged(content):
        return key[:4] + base64.b64encode(zlib.compress(json.dumps(content).encode())).decode()

    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    flipped = [key[:n] + "AB"[key[n] == "A"] + key[n + 1 :] for n in range(0, len(key) - 4, 7)]
    others = [forged([f"{tmp_path}/own.py:TASK", *rest]), forged([name, *rest[:-1], {}])]
    for damaged in (
        *flipped,
        *others,
        key[:-8],
        key + "AAAA",
        "",
        None,
        [key],
        forged(" " * 2**25),
    ):
        with pytest.raises(cs.InputError):
            cs.grade(damaged, "Answer: []")
    assert not (tmp_path / "ran").exists()


def test_another_process_grades_and_imports_little():
    program = """
import sys, causalsweep as cs
next(cs.problems("adjustment", sizes=[12]))
print(cs.grade(*sys.argv[1:]).reward, {"matplotlib", "aiohttp", "sqlite3"} & set(sys.modules))
"""
    problem = drawn("adjustment", 30, "test", seed=1)[0]
    arguments = [sys.executable, "-c", program, problem.key, problem.target]
    assert subprocess.check_output(arguments, text=True).split() == ["1.0", "set()"]


def test_the_key_carries_the_scoring_settings():
    strict, loose = (next(cs.problems("questions", tolerance=t)) for t in (0.01, 0.1))
    near = f"Answer: {strict.metadata['value'] + 0.05}"
    assert (cs.grade(strict.key, near).reward, cs.grade(loose.key, near).reward) == (0, 1)


@pytest.mark.parametrize(
    ("task", "settings", "named"),
    [
        ("adjustmnt", {}, "adjustment"),
        ("adjustment", {"size": [8]}, "sizes"),
        ("adjustment", {"sizes": [8], "split": "dev"}, "split"),
        ("adjustment", {"sizes": [8], "strategies": ["multi_step"]}, "multi_step"),
        ("discovery", {"sizes": [12], "metadata": "L3"}, "one prompt"),
        ("questions", {"headline": "absolute_error"}, "no reward"),
    ],
)
def test_mistakes_are_refused_at_once(task, settings, named):
    with pytest.raises(cs.InputError, match=named):
        cs.problems(task, **settings)


def test_a_datasets_clusters_stay_on_one_side(tmp_path):
    rows = [{"q": f"{n}?", "o": ["up", "down"], "a": "down", "story": n // 3} for n in range(60)]
    (tmp_path / "d.json").write_text(json.dumps(rows))
    table = {"dataset": tmp_path / "d.json", "prompt": "{{ q }}", "target": "a", "choices": "o"}
    train, test = (
        list(cs.problems("dataset", split=split, cluster="story", cases=60, **table))
        for split in ("train", "test")
    )
    assert train and test and len(train) + len(test) == 60
    assert {p.metadata["story"] for p in train}.isdisjoint(p.metadata["story"] for p in test)
    replies = (test[0].target, "Answer: down", "Answer: A", "Answer: A or B")
    assert [cs.grade(test[0].key, reply).reward for reply in replies] == [1, 1, 0, 0]
