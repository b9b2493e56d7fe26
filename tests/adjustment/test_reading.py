import pytest

from causalsweep.core.asking import NoAnswer, Reply
from tests.support.adjustment_cases import case_of

CASE = case_of([], "X8", "X9", nodes=[f"X{node}" for node in range(12)])


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("The canonical set is {X1, X2}, less X2.\nAnswer: [X1]", ["X1"]),
        ("**Answer:** No valid adjustment set exists.", None),
        ('Answer: "no valid set".', None),
        ("Answer: [no valid set]", None),
        ("Answer: no valid set (the path through X5 stays open)", None),
        ('{"explanation": "Answer: [X1]", "answer": "no valid set"}', None),
        ('{"answer": []}', []),
        ("Answer: $\\emptyset$", []),
        ("Answer: none", "unparsed"),
        ("Answer: [none]", "unparsed"),
        ("Answer: [X1]\nAnswer: no valid set", "unparsed"),
        ("Answer: []\nAnswer: no valid set", "unparsed"),
        ("Answer: [X1] or no valid set", "unparsed"),
        ("The canonical set is {X1, X2}.", "unparsed"),
    ],
)
def test_a_set_the_empty_set_and_no_set_are_kept_apart(reply, answer):
    try:
        assert CASE.answer(reply) == answer
    except NoAnswer as lost:
        assert lost.status == answer


def test_what_a_strategy_may_return():
    assert CASE.answer({"X10", "x2", "Q"}) == ["X2", "X10", "Q"]
    assert CASE.answer(None) is None
    with pytest.raises(TypeError, match="collection of node names"):
        CASE.answer(3)
    assert CASE.answer([Reply("X1"), Reply("Q")]) == ["X1", "Q"]
    with pytest.raises(TypeError, match="collection of node names"):
        CASE.answer([Reply("Answer: ['X1']"), Reply("Answer: no valid set")])


def test_the_vote_keeps_none_apart_from_empty():
    assert CASE.vote([[], None, None, ["X1"]]) == (None, 0.5)
    assert CASE.vote([["X2", "X1"], None, ["X1", "X2"], None]) == (["X1", "X2"], 0.5)
