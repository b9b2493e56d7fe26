"""The one reader of answers. The replies are model-written and model-labelled."""

import random
import re
from contextlib import suppress
from functools import partial

import orjson
import pytest

from causalsweep.core.asking import NoAnswer
from causalsweep.core.spelling import Names
from causalsweep.task_api import answer_types
from causalsweep.task_api.answer_types import members, number, text, yes_no
from causalsweep.task_api.reading import read_answer, without_reasoning
from causalsweep.tasks.discovery.reading import read_probabilities

NAMES = Names([f"X{node}" for node in range(12)])
nodes, edges = partial(answer_types.nodes, NAMES), partial(answer_types.edges, NAMES)
choice = partial(answer_types.choice, {"A": "up", "B": "down", "C": "no change"})
letter = partial(answer_types.choice, dict.fromkeys("ABCD", ""))
TYPES = (number, text, yes_no, members, nodes, edges, choice, letter)


def read(reply, parse=number, label="Answer"):
    try:
        return read_answer(reply, parse, label)
    except NoAnswer as lost:
        return lost.status


@pytest.mark.parametrize("parse", [number, int])
@pytest.mark.parametrize(
    "ending",
    [
        "Answer: 12",
        "Answer: 12\r\n\r\nI hope that helps.",
        "It is so. Answer: 12.",
        "### ✅ **Final Answer:** 12 🎉",
        "**Answer: 12**",
        "*Answer*: `12`",
        "__Answer:__\u00a012",
        "> 3. Answer: 12",
        "### Answer\n12",
        "**Final Answer**\n\\[\n\\boxed{12}\n\\]",
        "Answer:\n```text\n12\n```",
        "### Final Answer:\nAnswer: 12",
        "### Final Answer\nThe total is small.\n\n$$\\boxed{12}$$",
        r"\[ \boxed{\text{Answer: } 12} \]",
        r"\textbf{Answer}: $12$",
        "Final Answer: The final answer is $\\boxed{12}$. I hope it is correct.",
        "Twice 6 is 12. So the answer is 12.",
        "Thus the answer is:\n\n**12**",
        "That gives $\\boxed{12}$ in all.",
        "<answer>\n12\n</answer>",
        '```json\n{"explanation": "Answer: 7", "answer": 12}\n```',
        "Answer: 12 (two rows of 6)",
        "Answer: 12, because each row has 6",
        "Answer: 7\n\nThe two should be multiplied.\n\n**Corrected Answer: 12**",
        "Answer: 7\nNo, wait.\nAnswer: 12",
        "Answer: 7\nThat left out the second row.\nAnswer: 12",
        "Answer: Let me work it out.\nAnswer: 12",
        "Solver 1's answer: 7\nSolver 2's answer: 12\nAnswer: 12",
        "One row is $\\boxed{6}$.\nAnswer: 12",
        "In this simple example, the result is:\nAnswer: 12",
        "If we add the rows, we get:\nAnswer: 12",
        "Answer: 12\nActually, this also follows from symmetry.",
        "Answer: 12\nThe answer is even.",
        "<think>Answer: 7</think>Answer: 12<think>Answer: 8",
        "<|channel|>final<|message|>Answer: 12<|return|>",
    ],
)
def test_the_last_marked_answer_is_read(ending, parse):
    assert read(f"Some work.\n{ending}", parse) == 12


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "12",
        "So there are 12.",
        "Answer:",
        "Answer: 12\nAnswer: 7",
        "Answer: 12. Answer: 7",
        "Answer: 12\nor\nAnswer: 7",
        "Answer: 12\nor 7",
        "Answer: 12 or 7",
        "Answer: 12 (or maybe 7)",
        "Answer: 12 (7)",
        "Answer: 12 (1 / 7)",
        "Answer: 12\n7",
        "Answer: 12 - 7 apples",
        "Answer: 12 (in thousands)",
        "Answer: 12 (million)",
        "\\boxed{12} \\boxed{7}",
        "\\boxed{12} or 7",
        "<answer>12</answer><answer>7</answer>",
        "The answer is 12. The answer is 7.",
        "Answer: 12\nOther answer: 7",
        "Answer: 12\nSo we get \\boxed{7}",
        "Answer: 12\nAnswer: I can't decide",
        "Answer: 12\n\nWith one more row in the box:\nAnswer: 18",
        "Answer: 12\nWait, that is wrong.",
        "Answer: 12\nActually, it is 7.",
        "Answer: 12. No, 7",
        "Example:\nAnswer: 12",
        "If there were no rows, we would write:\nAnswer: 12",
        "It rains. If U = 0, the answer is \\boxed{12}",
        "I don't think the answer is 12.",
        "The answer is 12.\nThat is what a hasty reader says.",
        "Wrong answer: 12",
        "❌ Answer: 12",
        "Answer: \\boxed{12} million",
        "Answer:\n- 12",
        'Answer: 12\n\nYour turn. End with a line that starts with "Answer:".',
        "<think>Answer: 12",
    ],
)
def test_prose_doubt_and_several_answers_are_unparsed(ending):
    assert read(f"Some work.\n{ending}") == "unparsed"


@pytest.mark.parametrize(
    ("parse", "answer", "spellings"),
    [
        (number, 0.25, [".25", "+0.250", "25%", "25 pp", "1/4", "0,25", "≈ 0.25", "2.5e-1"]),
        (number, 0.25, [r"$\dfrac{1}{4}$", r"\(25\%\)", "P(Y=1 | X=0, Z=1) = 1/4 = 0.25"]),
        (number, 0.25, ["0.25 (25%)", "0.25 (approximately)", "0.25...", '"0.25"']),
        (number, -5, ["-$5", "−5", "$-5$", r"-\$5.00", r"-\frac{10}{2}"]),
        (number, 9500, ["9,500", r"$\boxed{9{,}500}$"]),
        (number, 2**53 + 1, ["9007199254740993"]),
        (yes_no, "no", ["No", "**false**", r"$\text{No}$", "No, as it is dry", "No (it is dry)"]),
        (choice, "B", ["B", "(b)", "$B$", "Option B", "down", "B. down", "(B) Down", "B (down)"]),
        (letter, "B", ["B) a new pump", "B, because A is too slow"]),
        (text, "collider", ['"Collider."', r"$\boxed{\text{collider}}$", "collider (two arrows)"]),
        (str, "$5 and $ 6", ["$5 and $ 6 💡"]),
        (partial(text, like="f (x)"), "f (x)", ["f (x)"]),
        (members, ["a", "b c"], ['["b c", "A"]', "{a, b c}", "a and b c", "\n- a\n- b c"]),
        (members, [], ["[]", r"$\emptyset$", "none", r"\{\}", "[] (nothing is needed)"]),
        (nodes, ["X1", "X10"], ["['X10', 'X1']", "[x1, x1, X10]", r"$\{X_1,\, X_{10}\}$"]),
        (nodes, ["X1", "X10"], ["X1, and X10", "Z = {X₁, X₁₀}", "[\n 'X1',\n 'X10'\n]"]),
        (nodes, ["X1", "X10"], ["\n1. **X1**\n\n2. **X10**\nDone.", "[X1, X10] (both confound)"]),
        (nodes, ["X1", "Q"], ["[Q, X1]"]),
        (edges, [("X0", "X1"), ("X1", "X3")], ["X1 -> X3, X0 -> X1", "X0→X1→X3"]),
        (edges, [("X0", "X1"), ("X1", "X3")], ["X0 -> X1\nX1 -> X3", "\n- X0 -> X1\n- X1 -> X3"]),
        (edges, [("X0", "X1")], [r"$X_0 \to X_{1}$", '["X0 -> X1"]', "X0 -> X1 (the only one)"]),
        (edges, [], ["none", "None.", "[]", "no edges"]),
    ],
)
def test_spellings(parse, answer, spellings):
    for spelling in spellings:
        assert read(f"Some work.\nAnswer: {spelling}", parse) == answer, spelling


@pytest.mark.parametrize(
    ("parse", "spellings"),
    [
        (number, ["3 quarters", "0.2 to 0.3", "1/0", "1/4 = 0.35", "a = 1, b = 2", "nan", "1e999"]),
        (number, ["<= 3", "3?", "2 * 3", "3, 4", "9" * 19, r"1\frac{1}{2}", "1 if U = 1"]),
        (partial(number, percent=False), ["60%"]),
        (
            yes_no,
            [
                "yes or no",
                "Yes, if it rains",
                "No doubt",
                "Yes. No.",
                "yes\nno",
                "yes/no",
                "yes (no)",
            ],
        ),
        (choice, ["A or B", "A. down", "A, B", "D", "A and B"]),
        (letter, ["(A) (B)", "A) or B)", "A. B", "AB"]),
        (text, ["It is a collider", "fork or collider"]),
        (members, ["a or b", "[a], [b]", "[a] or [b]", '[["a"], ["b"]]']),
        (nodes, ["unknown", "every node but X3", "[X1, ...]", "[X1, X", "{X1}, {X2}"]),
        (nodes, ["X1 - a confounder, X3 - an instrument", "[X1] and X3", "[X1] (and X3)"]),
        (nodes, ["\n- X1\n- X3 blocks the other path", "[X1] (X3)", "X1\nX2", "{X1, X2} \\ {X2}"]),
        (edges, ["X0 <- X1", "X0 <-> X1", "X0 -> X1, X2", "X0 -> X1 or X1 -> X0", "X0 ->"]),
    ],
)
def test_what_is_not_of_the_type_is_unparsed(parse, spellings):
    for spelling in spellings:
        assert read(f"Some work.\nAnswer: {spelling}", parse) == "unparsed", spelling


@pytest.mark.parametrize(
    ("reply", "parse", "answer"),
    [
        ("12", number, 12),
        ("```\n[X1]\n```", nodes, ["X1"]),
        ("No, because the season drives both.", yes_no, "no"),
        ("Are they correlated?\nYes, strongly.\nBut the season drives both.", yes_no, "unparsed"),
        ("Option A, a pump, would not explain it. Option C would.", letter, "unparsed"),
        ("So " + "we go on and on " * 10, str, "unparsed"),
    ],
)
def test_an_unmarked_reply_must_be_one_short_line(reply, parse, answer):
    assert read(reply, parse) == answer


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("[Age, years, St. John]", ["age, years", "St. John"]),
        ("['Crohn's', 'PM[2.5]']", ["Crohn's", "PM[2.5]"]),
        (r"$\{\text{blood\_pressure}, A\}$", ["blood_pressure", "A"]),
        ("[None]", ["None"]),
    ],
)
def test_awkward_names(written, expected):
    names = ["age, years", "St. John", "Crohn's", "PM[2.5]", "blood_pressure", "a", "A", "None"]
    assert read(f"Answer: {written}", partial(answer_types.nodes, Names(names))) == expected


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Descendants: [X2]\n**Ancestors**: {X1}\nIntersection: []", ["X1"]),
        ("Ancestors: [X1]\nNon-ancestors: [X2]\nAnswer: [X3]", ["X1"]),
        ('{"explanation": "Ancestors: [X5]", "ancestors": ["X1"]}', ["X1"]),
        ("Treatment ancestors: [X0]\nOutcome ancestors: [X3]", "unparsed"),
        ("For X8\nAncestors: [X0]\nFor X9\nAncestors: [X3]", "unparsed"),
        ("So \\boxed{X1}", "unparsed"),
    ],
)
def test_another_label(reply, answer):
    assert read(reply, nodes, "Ancestors") == answer


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("a<think>b</think>c", "a\nc"),
        ("a</THINK>b", "b"),
        ("a<thinking>b", "a"),
        ("[THINK]a[/THINK]b", "b"),
        ("a<b", "a<b"),
        ("<think>a</think><|begin_of_box|>b", "b"),
        ("analysisWe need a.assistantfinalb", "b"),
        ("analysisWe need a.", ""),
        ("analysis shows b", "analysis shows b"),
        ("<|channel|>analysis<|message|>a<|end|><|channel|>final<|message|>b", "b"),
        ("a<|channel|>final <|constrain|>json<|message|>b", "b"),
        ("<|channel>thought\na<channel|>b", "b"),
        ("<|begin_of_thought|>a<|end_of_thought|>b", "b"),
        ("<seed:think>a</seed:think>b", "b"),
        ("<|inner_prefix|>a<|inner_suffix|>b", "b"),
        ("<thoughts>a</thoughts>b", "b"),
        ("Thinking...\na\n...done thinking.b", "b"),
        ("Here is my thought process:a Here is my response:b", "b"),
    ],
)
def test_reasoning_is_removed(reply, kept):
    assert without_reasoning(reply) == kept


PIECES = [
    *"[]{}()<>'\"`*$|:=,;.-\\ \n∅%\0",
    *("X1", "X2", "Answer: ", "\nAnswer:\n", "the answer is ", "<answer>", '{"answer": ', "\n- "),
    *('{"X1 -> X2": ', '"probability": ', "X1 -> X3: ", " -> ", "', '", "_{", " (", "a ", " and "),
    *("0.5", "80", "1e999", "٣", "²", r"\boxed{", r"\frac{", r"\ud800", "Wait, ", "If ", "<think>"),
]


def read_in_every_way(reply):
    for parse in TYPES:
        with suppress(NoAnswer):
            yield read_answer(reply, parse)
    for pairs in [("X1", "X2")], [("X1", "X2"), ("X1", "X3")]:
        for probability in read_probabilities(reply, NAMES, pairs).values():
            assert 0 <= probability <= 1


def test_any_reply_gives_an_answer_that_fits_in_json_or_none():
    rng, answers = random.Random(0), []
    for _ in range(1000):
        answers += read_in_every_way("".join(rng.choices(PIECES, k=rng.randint(1, 10))))
    assert len(orjson.loads(orjson.dumps(answers))) > 500


@pytest.mark.parametrize("piece", ["[", "{", " ", "', '", "Answer: ", r"\boxed{", " (", '"\\'])
def test_a_huge_repetitive_reply_is_still_read(piece):
    noise = piece * (100_000 // len(piece))
    assert read(f"Answer: {noise}x", nodes) == "unparsed"
    assert read(f"Answer: {noise}x\nThat was a mistake.\nAnswer: [X1]", nodes) == ["X1"]


def test_an_error_in_a_users_parser_shows_only_on_the_answer_itself():
    parse = {"yes": True}.__getitem__
    assert read("Answer: yes\nThanks!", parse) is True
    with pytest.raises(KeyError):
        read("Answer: no", parse)


def test_the_short_cuts_for_usual_replies_read_as_the_long_way_does(monkeypatch):
    rng, never = random.Random(0), re.compile("(?!)")
    above = ("", "So it is.", "For example:", "**If so:**", "My answer is 3", r"\boxed{2}", "{")
    pieces = ("X1", "X2", "yes", "B", "0.5", "-0", "7", "3.10", "none", "or", "answer", "_", "wait")
    pieces += ("[", "]", "'", '"', ", ", " ", " -> ", ".", "-", " - ", "*", ":")
    lasts = ("".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(1500))
    replies = [rng.choice(above) + "\n" * rng.randint(1, 2) + f"Answer: {last}" for last in lasts]
    quick = [repr(read(reply, parse)) for reply in replies for parse in TYPES]
    monkeypatch.setattr("causalsweep.task_api.reading._USUAL", never)
    monkeypatch.setattr(answer_types, "_PLAIN_DECIMAL", never)
    assert [repr(read(reply, parse)) for reply in replies for parse in TYPES] == quick
    assert {"0.5", "7", "0", "3.1", "'yes'", "['X1']", "'unparsed'"} <= set(quick)
