import pytest

from causalsweep.task_api.case import Outcome
from causalsweep.task_api.task import own_columns
from causalsweep.tasks.adjustment.task import TASK
from tests.support.adjustment_cases import SETTINGS, case_of

# A confounder Z, an instrument I, a mediator M with its child K, and a collider C of A and B.
FULL = case_of("ZX ZY IX XM MY MK AX AC BC BY CD", latent=["A", "B"])
PLAIN, REVERSED = case_of("XY"), case_of("YX")


@pytest.mark.parametrize(
    ("case", "outcome", "expected"),
    [
        (FULL, Outcome("ok", ["I", "Z"]), (1, 1, 1, True, True)),
        (FULL, Outcome("ok", ["Z"]), (1, 0.5, 2 / 3, False, True)),
        (FULL, Outcome("ok", ["I", "Z", "Q"]), (2 / 3, 1, 0.8, False, False)),
        (FULL, Outcome("ok", []), (0, 0, 0, False, False)),
        (PLAIN, Outcome("ok", []), (1, 1, 1, True, True)),
        (PLAIN, Outcome("ok", None), (0, 0, 0, False, False)),
        (REVERSED, Outcome("ok", None), (1, 1, 1, True, True)),
        (REVERSED, Outcome("ok", []), (0, 0, 0, False, False)),
        (REVERSED, Outcome("unparsed"), (0, 0, 0, False, False)),
        (REVERSED, Outcome("failed"), (None,) * 5),
    ],
)
def test_scores(case, outcome, expected):
    row = own_columns(TASK, case, outcome, SETTINGS)
    assert tuple(map(row.get, ["precision", "recall", "f1", "exact", "valid"])) == expected


@pytest.mark.parametrize(
    ("case", "answer", "words"),
    [
        (FULL, ["I", "Z"], "It is correct."),
        (FULL, ["Z"], "valid, but not exact: it lacks I."),
        (FULL, ["I"], "path open: X <- Z -> Y."),
        (FULL, ["Z", "D"], "X <- A -> C <- B -> Y. C is a collider there, opened by adjusting for"),
        (FULL, ["Z", "M"], "lies on a causal path: M."),
        (FULL, ["Z", "K"], "descends from a node on a causal path: K."),
        (FULL, ["Z", "A"], "Latent, so it can't be adjusted for: A."),
        (FULL, ["Z", "Q"], "Not in the graph: Q."),
        (FULL, None, "{I, Z} is valid."),
        (REVERSED, [], "path open: X <- Y."),
        (case_of("UX UY", latent=["U"]), [], "Latent on that path: U."),
        (case_of("YM MX", truth="outcome_ancestors"), [], "matches the formula asked for"),
    ],
)
def test_explanations(case, answer, words):
    assert words in " ".join(TASK.explain(case, Outcome("ok", answer), SETTINGS))
