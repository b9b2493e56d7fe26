"""The minimal and optimal targets, worked examples, and the prompts that ask for `Answer:`."""

import gzip
import hashlib
import json

import pytest

from causalsweep.core.errors import InputError
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.task import own_columns
from causalsweep.tasks.adjustment.task import TASK
from tests.support.adjustment_cases import DATA, SETTINGS, FakeAsk, case_of, cases, series, trial
from tests.support.adjustment_solver import solve

NEW = {
    "hard": {"sampling": "hard"},
    "hard, thesis": {"sampling": "hard", "truth": "outcome_ancestors", "shots": 2},
    "minimal": {"truth": "minimal", "latents": 2, "shots": 3},
    "optimal": {"truth": "optimal", "shots": 1},
}
TWO_WAYS = "AX BX CA CB CD DY XY"  # {A, B}, {C} and {D} are minimal


def scores(case, answer):
    return TASK.score(case, Outcome("ok", answer), SETTINGS)


def test_exactly_dagittys_minimal_sets_are_exact():
    with gzip.open(DATA / "adjustment.jsonl.gz") as lines:
        rows = [row for row in map(json.loads, lines) if "minimal" in row]
    assert len(rows) > 500
    for row in rows:
        roles = row["edges"], row["treatment"], row["outcome"]
        case = case_of(*roles, latent=row["latent"], nodes=row["nodes"], truth="minimal")
        minimal = list(map(sorted, row["minimal"]))
        assert sorted(case.true_answer) in minimal if minimal else case.true_answer is None
        for z in [*minimal, *row.get("all", []), *(probe["set"] for probe in row["probes"])]:
            assert scores(case, z)["exact"] == (sorted(z) in minimal), row["id"]


@pytest.mark.parametrize(
    ("answer", "truth", "f1", "sentence"),
    [
        (["C"], ["C"], 1, "It is correct."),
        (["A", "D"], ["D"], 2 / 3, "It is valid, but not minimal: it stays valid without A."),
        (["A"], ["A", "B"], 2 / 3, "It is not valid, and it lacks B."),
        (["D", "Q"], ["D"], 2 / 3, "Not in the graph: Q."),
        (None, ["A", "B"], 0, "The answer: no valid set exists."),
    ],
)
def test_an_answer_is_compared_with_a_minimal_set_near_it(answer, truth, f1, sentence):
    case = case_of(TWO_WAYS, truth="minimal")
    row = scores(case, answer)
    assert (row["truth"], row["f1"]) == (truth, pytest.approx(f1))
    assert sentence in TASK.explain(case, Outcome("ok", answer), SETTINGS)


def test_the_optimal_set_has_the_mediators_parents_and_no_instrument():
    case = case_of("IX ZX ZW WY XM VM MY MK PK", truth="optimal")
    assert case.true_answer == ["V", "W"]


@pytest.mark.parametrize("sampling", ["stratified", "uniform"])
def test_optimal_cases_have_an_effect_and_no_latent(sampling):
    drawn = cases(truth="optimal", sizes=[4, 9], graphs="asia", sampling=sampling)
    assert len(drawn) == 200 + 18  # in asia, 18 pairs are joined by a directed path
    for case in drawn:
        assert case.query.causal()
        assert not case.latent
        assert scores(case, case.true_answer)["valid"]


@pytest.mark.parametrize(
    ("graph", "settings", "message"),
    [
        ("", {"sizes": 8, "latents": 1}, "without latent nodes"),
        ("", {"sizes": 2, "sampling": "uniform"}, "only 2 distinct"),
        ("U [latent] U -> X -> Y", {"graphs": "g.dagitty"}, "without latent nodes"),
        ("X [exposure] Y [outcome] Y -> X", {"graphs": "g.dagitty"}, "affects the outcome"),
    ],
)
def test_optimal_is_refused_where_it_is_undefined(tmp_path, graph, settings, message):
    (tmp_path / "g.dagitty").write_text(f"dag {{ {graph} }}")
    with pytest.raises(InputError, match=message):
        series(truth="optimal", folder=tmp_path, **settings)


@pytest.mark.parametrize(
    ("kind", "digest"),
    [
        ("hard", "dd1dfd5d7fde"),
        ("hard, thesis", "2cb8da460590"),
        ("minimal", "d92adc500fa1"),
        ("optimal", "a9354fce05d5"),
    ],
)
async def test_a_faultless_model_is_exact_and_the_prompts_never_change(kind, digest):
    sent = []
    for number, case in enumerate(cases(sizes=8, cases=12, **NEW[kind])):
        for strategy in TASK.strategies:
            ask = FakeAsk(structured=number % 5 == 4)
            row = own_columns(TASK, case, await trial(strategy, case, ask), SETTINGS)
            assert row["exact"], (strategy, case)
            assert all(value for column, value in row.items() if "_vs_" in column)
            sent.append(ask.prompts)
        assert scores(case, case.answer(case.export().target))["exact"]
    assert hashlib.sha256(json.dumps(sent).encode()).hexdigest()[:12] == digest


async def test_a_chain_that_drops_nothing_does_not_follow():
    case = case_of(TWO_WAYS, truth="minimal")
    outcome = await trial("multi_step", case, FakeAsk(final="Answer: [A, B, C, D]"))
    row = own_columns(TASK, case, outcome, SETTINGS)
    assert (row["first_wrong_step"], row["final_vs_input"], row["valid"]) == ("final", False, True)


@pytest.mark.parametrize("kind", ["hard", "minimal", "optimal"])
def test_worked_examples_are_right_and_on_other_graphs(kind):
    settings = NEW[kind] | {"shots": 6}
    case, other = cases(sizes=[7, 9], cases=1, **settings)
    assert case.examples == other.examples
    examples = case.examples.split("Worked example ")[1:]
    assert len({example.partition("\n")[2] for example in examples}) == 6
    assert not any(node in case.examples for node in case.nodes)
    for example in examples:
        graph = example.partition("\nThe nodes on causal paths")[0]
        solved = solve(case.render("adjustment/instructions", description=graph))
        truth, given = (text.split("Answer: ")[1].split("\n")[0] for text in (solved, example))
        assert given == truth or (kind == "minimal" and "[" in given and "[" in truth)


@pytest.mark.parametrize("strategy", TASK.strategies)
async def test_the_placeholder_is_read_and_an_echo_is_not(strategy):
    (case,) = cases(sizes=6, cases=1, sampling="hard", truth="minimal")
    assert (await trial(strategy, case, FakeAsk(lambda _: TASK.placeholder))).status == "ok"
    assert (await trial(strategy, case, FakeAsk(lambda prompt: prompt))).status == "unparsed"
