"""States and probability tables, in BIF and in our own format."""

import json

import pytest

from causalsweep.graphs.network import ProbabilityTable, Variable
from tests.support.graph_files import read, refusal

HEAD = """// A comment; with {signs}
network "Wet grass" { property url = http://example.org/a; }
variable rain { type discrete [ 2 ] { no, very heavy }; property "position = (1; 2)"; }
variable age { type discrete[3] { <5, (5_12], 12+ }; }
variable wet { type discrete [ 2 ] { "yes" "no" }; }
probability ( rain ) { table 0.8, 0.2; } /* two
lines */
probability ( age ) { table 0.33 0.33 0.33; }
"""
ROWS = """probability ( wet | rain, age ) {
  (no, <5) 0.1, 0.9;
  (very heavy, <5) 0.4, 0.6;
  (no, (5_12]) 0.2, 0.8;
  (very heavy, (5_12]) 0.5, 0.5;
  (no, 12+) 3e-1, 0.7;
  (very heavy, 12+) 0.6, 0.4;
}"""
WET = ProbabilityTable(
    ("rain", "age"), ((0.1, 0.9), (0.2, 0.8), (0.3, 0.7), (0.4, 0.6), (0.5, 0.5), (0.6, 0.4))
)


@pytest.mark.parametrize(
    "block",
    [
        ROWS,
        ROWS.replace("(no, <5)", "default"),
        'probability ( "wet" "rain" "age" ) { table .1 .2 .3 .4 .5 .6 .9 .8 .7 .6 .5 .4 ; }',
    ],
)
def test_bif_rows_are_ordered_with_the_last_parent_fastest(tmp_path, block):
    network = read(tmp_path, "g.bif", HEAD + block)
    assert network.tables["wet"] == WET
    assert network.metadata.variables["age"].states == ("<5", "(5_12]", "12+")


def test_a_rounded_row_is_scaled_to_sum_to_one(tmp_path):
    [row] = read(tmp_path, "g.bif", HEAD + ROWS).tables["age"].rows
    assert row == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("0.1, 0.9", "0.1, 0.5", "has 0.1, 0.5 in row 1"),
        ("0.1, 0.9", "-0.1, 1.1", "from 0 to 1"),
        ("0.1, 0.9", "nan, 0.9", "from 0 to 1"),
        ("0.1, 0.9", "0,1, 0,9", "line 10: expected 2 "),
        ("(no, <5) 0.1, 0.9;", "", "no row for ('no', '<5')"),
        ("(no, <5)", "(no, 12+)", "is there twice"),
        ("(no, <5)", "(noo, <5)", "'noo, <5' needs one each of 'no'"),
        ("| rain", "| rian", "line 9: 'rian' is not among the nodes. Did you mean 'rain'?"),
        ("[3]", "[4]", "line 4: 4 states are announced and 3 listed"),
        (ROWS, "", "no `probability` block, and so no list of parents, for 'wet'"),
        (ROWS, ROWS + ROWS, "two `probability` blocks"),
        (ROWS, "probability ( wet ) { }", "no probability table for 'wet'"),
    ],
)
def test_a_slip_in_bif_is_named(tmp_path, old, new, said):
    assert said in refusal(tmp_path, "g.bif", (HEAD + ROWS).replace(old, new))


def native(**changes):
    effect = {"name": "b", "states": ["0", "1"], "parents": ["a"], "table": [[1, 0], [0.3, 0.7]]}
    cause = {"name": "a", "label": "A", "role": "r", "description": "d", "states": ["x", "y"]}
    document = {"format": "causalsweep-graph/1", "name": "mine", "field": "f", "context": "c"}
    variables = [effect | changes, cause | {"table": [[0.5, 0.5]]}]
    return json.dumps(document | {"variables": variables, "treatment": "a", "outcome": "b"})


def test_our_own_format_keeps_everything(tmp_path):
    network = read(tmp_path, "g.json", native())
    assert (network.name, network.nodes, network.edges) == ("g", ("b", "a"), (("a", "b"),))
    assert (network.metadata.domain, network.metadata.context) == ("f", "c")
    assert network.metadata.variables["a"] == Variable("A", "r", ("x", "y"), "d")
    assert network.tables["b"] == ProbabilityTable(("a",), ((1, 0), (0.3, 0.7)))
    assert (network.treatment, network.outcome) == ("a", "b")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"table": [[1, 0]]}, "wrong shape"),
        ({"table": [1, 0]}, "rows of numbers"),
        ({"states": []}, "needs the variable's states"),
        ({"parents": ["z"]}, "variable 'b': 'z' is not among the nodes"),
        ({"parents": ["a", "a"]}, "listed twice"),
    ],
)
def test_a_slip_in_our_own_format_is_named(tmp_path, changes, said):
    assert said in refusal(tmp_path, "g.json", native(**changes))
