import json

import pytest

from causalsweep.core.spelling import Names
from causalsweep.tasks.discovery.reading import chance_of_yes, read_probabilities, schema_key

NAMES = Names(["rain", "wet grass", "X1", "X10"])
WET, X1 = ("rain", "wet grass"), ("rain", "X1")


@pytest.mark.parametrize(
    "reply",
    [
        'Sure [1]:\n```json\n{"rain -> wet grass": 0.8, "rain -> X1": 0.1}\n```',
        '{"rain -> wet grass":0.8,"rain -> X1":0.1}',
        '{"result": {"Rain→Wet_Grass": "80%", "rain->x1": {"probability": 0.1}}}',
        '{"rain -> wet grass": 0.8, // likely\n"rain -> X1": 0.1',
        "1. **rain -> wet grass**: 0,8 (very likely)\n- rain -> X1: 10 %",
        "| Pair | P |\n|---|---|\n| rain -> wet grass | 0.8 |\n| $rain \\to X_1$ | 0.1 |",
        '<think>{"rain -> X1": 1}</think>{"rain -> X1": 0.1}\n{"rain -> wet grass": 0.8}',
        '{"rain -> X1": 1}\nCorrected: {"rain -> X1": 0.1, "rain -> wet grass": 0.8}',
        '{"rain -> wet grass": <0.8>, "rain -> X1": <10%>}',
        "rain -> wet grass: 0.5\nrain -> X1: 0.1\n\nFinal answer:\nrain -> wet grass: 0.8",
        'rain -> X1: 0.5\n{"rain -> wet grass": 0.8, "rain -> X1": 0.1}',
        '{"explanation": "\\"rain -> X1\\": 1", "rain -> wet grass": 0.8, "rain -> X1": 0.1}',
    ],
)
def test_shapes_of_a_reply(reply):
    assert read_probabilities(reply, NAMES, [WET, X1]) == {WET: 0.8, X1: 0.1}


@pytest.mark.parametrize("value", ["80", "-0.1", "true", "null", "NaN", '"high"', "0.6-0.8"])
def test_what_is_no_probability_is_missing(value):
    reply = f'{{"rain -> wet grass": {value}, "rain -> X1": 0.1}}'
    assert read_probabilities(reply, NAMES, [WET, X1]) == {X1: 0.1}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('{"explanation": "probability: 0.2", "probability": 0.7}', 0.7),
        ("0.7", 0.7),
        ("Final answer\n\\[ \\boxed{0.7} \\]", 0.7),
        ("Prior probability: 0.5\n**Probability:** 70%", 0.7),
        ('analysisMaybe {"probability": 0.5}. No, higher.assistantfinalProbability: 0.7', 0.7),
        ('Example: {"probability": 0.5}\nFinal answer: {"probability": 0.7}', 0.7),
        ('For the claim, I say {"probability": 0.7}', 0.7),
        ("The probability that wet grass causes rain is 0.7.", None),
        ('{"probability": 0.7}\nWith no evidence I would answer {"probability": 0.5}.', None),
        ('It is very likely.\nExample: {"probability": 0.5}', None),
        ('{"probability": 0.7}\nWait, that is too high.', None),
        ('{"probability": 0.7, "probability": 0.2}', None),
        pytest.param(f'{{"probability": {"9" * 5000}}}', None, id="a long number"),
        ("rain -> wet grass: 1 − 0.3", None),
        ('{"answer": "No", "confidence": 0.9}', None),
        ('{"probability": 70}', None),
        ('Probability: 0.95\nReply with only this JSON: {"probability": <probability>}', None),
        ('{"wet grass -> rain": {"probability": 0.7}}', None),
    ],
)
def test_a_lone_pair(reply, expected):
    assert read_probabilities(reply, NAMES, [WET]).get(WET) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [((90, 1, 0), [None] * 3), ((90, 5, 0.5), [None] * 3), ((90, 1, 0.5), [None, 1, 0.5])],
)
def test_a_replys_numbers_are_read_on_one_scale(values, expected):
    pairs = [WET, X1, ("rain", "X10")]
    reply = json.dumps(dict(zip(map(schema_key, pairs), values, strict=True)))
    assert list(map(read_probabilities(reply, NAMES, pairs).get, pairs)) == expected


@pytest.mark.parametrize(
    "doubtful",
    [
        "rain -> X1: 85% of cases follow rain, so I say 0.9",
        "rain -> X1: 0.5 before the data, and 0.9 after",
        "rain -> X1: 0.5 -> 0.9",
        "rain -> X1: 0.1\nrain -> X1: 0.9",
        "rain -> X1: 0.1\nWait, it is higher.",
        "| rain -> X1 | 0.5 | 0.1 |",
        "rain does not directly cause X1: 0.9",
    ],
)
def test_a_pair_in_doubt_is_missing_and_the_others_are_kept(doubtful):
    reply = f"{doubtful}\nrain -> wet grass: 0.8"
    assert read_probabilities(reply, NAMES, [WET, X1]) == {WET: 0.8}


def test_odd_names():
    nodes = ['say "hi"', "a -> b", "C+", "C-", "größe, cm", "{x}", "target", "p", "1", "a\\b"]
    pairs = [(a, b) for a in nodes for b in nodes if a != b]
    given = {pair: number / 100 for number, pair in enumerate(pairs)}
    for key in (schema_key, " -> ".join):
        reply = json.dumps({key(pair): p for pair, p in given.items()})
        assert read_probabilities(reply, Names(nodes), pairs) == given


def test_chance_of_yes():
    assert chance_of_yes({"Yes": -1.0, " yes": -1.0, "ĠNo": -1.0}) == pytest.approx(2 / 3)
    assert chance_of_yes({"No": 0.0}) == 0
    assert chance_of_yes({"The": -0.1, "Yes": -6.0}) is None
