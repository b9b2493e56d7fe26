"""Tasks made from a file of questions and answers."""

import csv
import gzip
import json
import pickle

import polars as pl
import pytest

import causalsweep as cs
from causalsweep.tasks.dataset.rows import Spool
from causalsweep.tasks.dataset.settings import literal
from tests.support.commands import by_models, command
from tests.support.manual import DOCS, write_files
from tests.support.sweeps import manifest

ROWS = [
    {"q": f"Café n°{n}:\n\n  is {n} even?", "a": "no" if n % 2 else "yes", "meta": {"rung": n % 3}}
    for n in range(12)
]
FLAT = [{"q": row["q"], "a": row["a"], "meta.rung": row["meta"]["rung"]} for row in ROWS]


@pytest.fixture(autouse=True)
def always_yes(server, monkeypatch):
    server.respond = lambda _: "Answer: yes"
    monkeypatch.setattr("causalsweep.report.publish.build_charts", lambda *_: [])


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def asking(server, **table):
    table = {"dataset": "d.jsonl", "prompt": "{{ q }}", "target": "a", "shuffle": False, **table}
    table = {key: value for key, value in table.items() if value is not None}
    return manifest(server.url, tasks={"mine": table}) | {"adjustment": None}


def run(workspace, server, rows=ROWS, **table):
    (workspace.folder / "d.jsonl").write_text(lines(rows))
    return workspace.run(asking(server, **table))


def test_the_manuals_example(workspace, server):
    write_files("datasets.md", workspace.folder, server.url)
    rows = (DOCS / "datasets.md").read_text().split("```json\n")[1].partition("```")[0]
    (workspace.folder / "rungs.jsonl").write_text(rows)
    ended = command(workspace.folder, "run", "rungs.toml")
    assert ended.status == 0
    assert "rungs_by_meta_rung" in workspace.load("rungs").tables
    trials = by_models(workspace.load("rungs").rungs).filter(strategy="direct")
    assert sorted(trials["meta.rung", "correct"].rows()) == [(1, True), (2, False)]


def save_csv(path, encoding="utf-8", title="", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        file.write(title)
        writer = csv.DictWriter(file, list(FLAT[0]), **dialect)
        writer.writeheader()
        writer.writerows(FLAT)


SAVED = {
    "d.json": lambda path: path.write_text(json.dumps(ROWS, indent=1), "utf-8-sig"),
    "d.jsonl.gz": lambda path: path.write_bytes(gzip.compress(lines(ROWS).encode())),
    "windows.jsonl": lambda path: path.write_text(f"{lines(ROWS)}\n", "utf-16", newline="\r\n"),
    "d.parquet": lambda path: pl.DataFrame(ROWS).write_parquet(path),
    "d.csv": save_csv,
    "floats.csv": lambda path: (
        pl.DataFrame(FLAT).cast({"meta.rung": float}).rename(str.upper).write_csv(path)
    ),
    "excel.csv": lambda path: save_csv(path, "cp1252", "My questions;;\r\n\r\n", delimiter=";"),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_trials(workspace, server, name):
    clean = run(workspace, server, by=["meta.rung"]).mine
    SAVED[name](workspace.folder / name)
    assert workspace.run(asking(server, dataset=name, by=["meta.rung"])).mine.equals(clean)
    assert (len(server.requests), by_models(clean)["correct"].sum()) == (12, 6)


@pytest.mark.parametrize(
    ("row", "table", "said"),
    [
        ({"a": "yes"}, {}, "line 13: in the prompt, 'q' is undefined"),
        ({"q": "?"}, {}, "line 13: there is no field 'a'"),
        ({"q": "?", "a": "perhaps"}, {"scorer": "yes_no"}, "line 13: the target"),
        ({"q": None, "a": "no"}, {}, "line 13: in the prompt, a field that it shows is null"),
        ({"q": "?", "a": "no"}, {"by": ["meta.rung"]}, "line 13: there is no field 'meta.rung'"),
        (ROWS[0], {"by": ["meta.rnug"]}, "Did you mean 'meta.rung'?"),
        ({"q": "?", "a": "No."}, {"by": ["a"]}, "'No.' and 'no'"),
        (ROWS[0], {"scorer": "yesno"}, "Did you mean 'yes_no'?"),
        (ROWS[0], {"scorer": "number"}, "line 1: the target"),
        (ROWS[0], {"prompt": "Hello"}, "the same for every row"),
        (ROWS[0], {"prompt": "{{ my q }}"}, "got 'q'. Write a field as {{ name }}, or as {{ row["),
        (ROWS[0], {"dataset": None, "datset": "d.jsonl"}, "Did you mean 'dataset'?"),
        (
            {"q": "?", "a": "B", "o": ["B", "A"]},
            {"scorer": "choice", "choices": "o", "dataset": "last.jsonl"},
            'Give both, as "B. A" or "A. B"',
        ),
        ({"data": ROWS}, {"dataset": "last.json"}, 'add rows = "data"'),
        ({"data": ROWS}, {"dataset": "last.json", "rows": "dat"}, "no list of rows under 'dat'"),
        (ROWS[0], {"dataset": "gone.csv"}, "no such file"),
        ([1], {}, "line 13: each row should be an object"),
    ],
)
def test_a_bad_row_or_setting_is_named_before_any_call(workspace, server, row, table, said):
    (workspace.folder / "d.jsonl").write_text(lines([*ROWS, row]))
    for name in ("last.json", "last.jsonl"):
        (workspace.folder / name).write_text(lines([row]))
    with pytest.raises(cs.InputError) as refused:
        workspace.run(asking(server, **table))
    assert said in str(refused.value) and "tasks.mine" in str(refused.value)
    assert not server.requests


@pytest.mark.parametrize(
    ("table", "target", "replies"),
    [
        ({"scorer": "exact"}, "New York", {'"new york."': True, "York": False}),
        ({"scorer": "yes_no"}, False, {"No": True, "Yes, as it rains": False, "Yes or no": None}),
        (
            {"scorer": "choice", "choices": "options"},
            "down",
            {"B": True, "(A) up": False, "A or B": None},
        ),
        (
            {"scorer": "choice", "choices": "options", "first_choice": 0},
            1,
            {"down": True, "A. down": None},
        ),
        (
            {"scorer": "number", "tolerance": 0.1},
            0.3,
            {"0.4": True, "1/4": True, "41%": False, "3 or 4": None},
        ),
        ({"scorer": "set"}, "['b' 'a']", {"['a', 'b']": True, "set()": False}),
        ({"scorer": "set"}, ["b", "a"], {"{A, B}": True, '["a"]': False, "a or b": None}),
    ],
)
def test_the_scorers(workspace, server, table, target, replies):
    rows = [{"q": f"<{reply}>", "a": target, "options": ["up", "down"]} for reply in replies]
    server.respond = lambda request: f"So.\nAnswer: {request.prompt[1:].partition('>')[0]}"
    trials = by_models(run(workspace, server, rows, **table).mine)
    found = [
        right if status == "ok" else None for status, right in trials["status", "correct"].rows()
    ]
    assert found == list(replies.values())


@pytest.mark.parametrize(
    ("cell", "options"),
    [("['a, b', \"it's\"]", ["a, b", "it's"]), ("['up'\n 'down']", ["up", "down"]), ("[a]", None)],
)
def test_lists_as_pandas_saves_them(cell, options):
    assert literal(cell) == options


@pytest.mark.parametrize(
    ("table", "truths"),
    [
        ({"scorer": "yes_no"}, ["yes", "no"]),
        ({"scorer": "choice", "choices": "o", "first_choice": 0}, ["B", "A"]),
    ],
)
def test_floats_and_capitals_in_a_csv_file(workspace, server, table, truths):
    options = "\"['up', 'down']\""
    (workspace.folder / "d.csv").write_text(f"Q,A,O,Story\nx,1.0,{options},s\ny,0.0,{options},t\n")
    results = workspace.run(asking(server, dataset="d.csv", cluster="story", **table))
    assert by_models(results.mine)["truth", "story"].rows() == list(zip(truths, "st", strict=True))


def test_options_that_are_named_like_letters(workspace, server):
    server.respond = lambda _: "Answer: A"
    rows = [{"q": "?", "a": target, "o": ["B", "A"]} for target in ("A. B", "B. A")]
    trials = by_models(run(workspace, server, rows, scorer="choice", choices="o").mine)
    assert trials["correct"].to_list() == [True, False]


def test_clusters_and_reserved_names(workspace, server):
    rows = [{**row, "model": f"<b>{n % 2}", "story": n // 2} for n, row in enumerate(ROWS)]
    results = run(workspace, server, rows, by=["model"], cluster="story")
    overall = results.table("mine_overall")
    assert overall["strategy", "n", "cases"].rows() == [("direct", 12, 6), ("majority", 12, 6)]
    by_model = by_models(results.table("mine_by_row_model"))
    assert by_model["row.model", "correct"].rows() == [("<b>0", 1), ("<b>1", 0)]


def test_cases_and_limit_take_a_seeded_sample_of_a_sorted_file(workspace, server):
    rows = [{"q": n, "a": n < 200} for n in range(400)]
    few = by_models(run(workspace, server, rows, shuffle=None, cases=20).mine)
    more = by_models(run(workspace, server, rows, shuffle=None, cases=60).mine)
    assert few["row_number"].equals(more["row_number"].head(20))
    assert len(server.requests) == 60 and 0.35 < more["correct"].mean() < 0.65
    pilot = workspace.run(asking(server, shuffle=None) | {"name": "pilot"}, limit=20).mine
    assert set(by_models(pilot)["row_number"]) == set(few["row_number"])


GSM8K = {"q": "2 pens of 500 sheep?", "a": "2 * 500 = 1000 sheep.\n#### 1,000"}
SCORES = {"q": "What wets the street?", "s": {"wind": 0, "rain": 1, "sun": 0}}
BEST = "s | dictsort(by='value') | last | first"
OPTIONS = "What wets the street?\n\nA. wind\nB. rain\nC. sun\n"


@pytest.mark.parametrize(
    ("file", "text", "table", "truth", "prompt"),
    [
        ("d.jsonl", lines([GSM8K]), {"target": "a.split('####')[-1]"}, "1000", GSM8K["q"]),
        *(
            ("d.json", json.dumps({"all": [SCORES]}), {"rows": "all", **table}, "B", OPTIONS)
            for table in (
                {"choices": "s", "target": "s"},
                {"choices": "s", "target": BEST},
                {"choices": "s.keys()", "target": f"{{{{ {BEST} }}}}"},
            )
        ),
        (
            "d.csv",
            "What wets the street?,wind,rain,sun,B\n",
            {"columns": ["q", "x", "y", "z", "a"], "choices": "[x, y, z]"},
            "B",
            OPTIONS,
        ),
        ("d.csv", f"q,right answer\n{'x' * 140_000},7\n", {"target": "right answer"}, "7", "xxx"),
    ],
    ids=["gsm8k", "big-bench", "best", "keys", "no header", "long cell"],
)
def test_public_layouts_need_only_a_manifest(workspace, server, file, text, table, truth, prompt):
    (workspace.folder / file).write_text(text)
    server.respond = lambda _: f"Answer: {truth}"
    trials = by_models(workspace.run(asking(server, dataset=file, **table)).mine)
    assert trials["truth", "correct"].rows() == [(truth, True)]
    assert server.prompts[0].startswith(prompt)


@pytest.mark.parametrize(
    ("row", "table"),
    [
        (ROWS[0], {"prompt": "{{ q }} {{ a }}"}),
        (ROWS[0], {"prompt": "{{ row }}"}),
        (ROWS[0], {"prompt": "{{ q }}{% if a == 'yes' %} Surely.{% endif %}"}),
        (ROWS[0], {"prompt": "{{ meta | tojson }}", "target": "meta.rung"}),
        (ROWS[0], {"strategies": [{"template": "own.j2"}]}),
        (GSM8K, {"prompt": "{{ q }} {{ a }}", "target": "a.split('####')[-1]"}),
        (SCORES, {"prompt": "{{ q }} {{ s }}", "target": "s", "choices": "s"}),
    ],
)
def test_a_prompt_that_shows_its_target_is_refused(workspace, server, row, table):
    (workspace.folder / "own.j2").write_text("{{ description }} {{ row.a }}")
    with pytest.raises(cs.InputError, match="shows the target"):
        run(workspace, server, [row], **table)
    assert not server.requests


@pytest.mark.parametrize(
    ("row", "prompt", "target"),
    [
        ({"q": "yes or no?", "a": "yes"}, "{{ q }}", "a"),
        ({"m": {"q": "?", "a": "yes"}}, "{{ m.q }}", "m.a"),
        ({"t": "yes or no? #### yes"}, "{{ t.split('####')[0] }}", "t.split('####')[1]"),
        ({"o": ["no", "yes"], "n": 1}, "{{ o }}", "o[n]"),
    ],
)
def test_a_prompt_may_hold_the_targets_words(workspace, server, row, prompt, target):
    assert run(workspace, server, [row], prompt=prompt, target=target).mine["correct"].all()


@pytest.mark.parametrize(
    ("targets", "reply", "correct"),
    [
        ([0.5, "2"], "0.50", [True, False]),
        ([True, "No"], "Yes, it does", [True, False]),
        (["(B)", "(C)"], "B) rain", [True, False]),
        ([["b", "a"], []], "{a, b}", [True, False]),
        (["007", "7"], "007", [True, False]),
        (["60%", "150%"], "60 %", [True, False]),
        ([2**53 + 1, 2**53], str(2**53 + 1), [True, False]),
    ],
)
def test_the_scorer_follows_from_the_targets(workspace, server, targets, reply, correct):
    server.respond = lambda _: f"Answer: {reply}"
    rows = [{"q": number, "a": target} for number, target in enumerate(targets)]
    assert by_models(run(workspace, server, rows).mine)["correct"].to_list() == correct


@pytest.mark.parametrize(
    ("targets", "said"), [(["60%", 12], "60%"), ([0, 1], "yes_no"), ([3, 0.5, "n/a"], "line 3")]
)
def test_targets_of_no_one_kind_are_refused(workspace, server, targets, said):
    with pytest.raises(cs.InputError, match=said):
        run(workspace, server, [{"q": "?", "a": target} for target in targets])


def test_labels_that_are_equal_as_numbers_stay_apart(workspace, server):
    labels = [f"1.{number}" for number in range(1, 21)]
    (workspace.folder / "d.csv").write_text("q,a,s\n" + "".join(f"{s}?,no,{s}\n" for s in labels))
    trials = by_models(workspace.run(asking(server, dataset="d.csv", cluster="s")).mine)
    assert trials["s"].to_list() == labels


def test_report_scores_again_but_runs_a_scorer_only_when_asked(workspace, server):
    server.respond = lambda _: "Answer: 1.5"
    run(workspace, server, [{"q": "?", "a": 1}], scorer="number")
    assert command(workspace.folder, "report", "test", "--set", "tolerance=0.5").err == ""
    assert workspace.load().mine["correct", "absolute_error"].row(0) == (True, 0.5)

    own = workspace.folder / "own.py"
    own.write_text(
        "def near(answer, target, row):\n    return float(answer) > target and 'q' in row"
    )
    assert run(workspace, server, [{"q": "?", "a": 1}], scorer="own.py:near").mine["correct"].item()
    own.write_text("def near(answer, target):\n    return False")
    assert command(workspace.folder, "report", "test").status == 0
    assert workspace.load().mine["correct"].item()
    command(workspace.folder, "report", "test", "--run-code")
    assert not workspace.load().mine["correct"].item()


def test_rows_reach_a_worker_without_their_file():
    assert list(pickle.loads(pickle.dumps(Spool([b"a", b"", b"bc"])))) == [b"a", b"", b"bc"]
