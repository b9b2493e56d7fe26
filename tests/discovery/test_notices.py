"""What is said of a user's own variables and records before any call."""

import pytest

from causalsweep.core.errors import InputError
from causalsweep.tasks.discovery.series import notices

DATA, VARIABLES = {"data": "f.csv"}, {"variables": "f.csv"}
DESCRIBED = "name,description\na,Rain\nb,Mud"


def records(first, last=""):
    return "a,b\n" + "".join(f"{first(row)},{row % 2}\n" for row in range(40)) + last


@pytest.mark.parametrize(
    ("text", "entry", "table", "notice"),
    [
        (DESCRIBED, VARIABLES, {}, None),
        (DESCRIBED, VARIABLES, {"metadata": "L1"}, "are in no prompt"),
        ("name,descripton\na,Rain\nb,Mud", VARIABLES, {}, "see only the names"),
        (records(lambda row: row % 20), DATA, {"baselines": "pc"}, None),
        (records(lambda row: row % 3, "4+,1"), DATA, {}, None),
        (records(lambda row: 100 + 3 * row), DATA, {}, "as an identifier does"),
        (records(lambda row: row % 4 or ""), DATA, {}, None),
        (records(lambda row: row % 4 or ""), DATA, {"baselines": "pc"}, "30 of the 40"),
    ],
)
def test_a_likely_mistake_gets_one_notice(build, tmp_path, text, entry, table, notice):
    (tmp_path / "f.csv").write_text(text)
    said = list(notices(build(graphs=[entry], **table)))
    assert [notice in one for one in said] == ([True] if notice else [])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("m,34,1.5\nf,22,1.7\nm,31,1.2", "seems to have no header"),
        (records(lambda row: f"P{row}"), "Remove a column that is no variable"),
    ],
)
def test_records_that_cannot_name_the_variables_are_refused(build, tmp_path, text, problem):
    (tmp_path / "f.csv").write_text(text)
    with pytest.raises(InputError, match=problem):
        build(graphs=[DATA])


@pytest.mark.parametrize(
    "table",
    [
        {"sizes": [4]},
        {"sizes": [4], "graphs": ["asia"], "metadata": ["L0", "L1", "L2"]},
        {"sizes": [4], "metadata": "L3", "hint_share": 0},
        {"graphs": [VARIABLES], "metadata": "L0"},
    ],
)
def test_a_graph_that_could_only_be_guessed_is_refused(build, tmp_path, table):
    (tmp_path / "f.csv").write_text(DESCRIBED)
    with pytest.raises(InputError, match="evidence") as refusal:
        build(**table)
    assert len(refusal.value.problems) == 1


@pytest.mark.parametrize("table", [{"metadata": ["L1", "L3"]}, {"evidence": ["none", "rows"]}])
def test_a_guess_may_be_the_control_for_hints_or_evidence(build, table):
    assert len(build(sizes=[4], **table)) == 2


def test_baselines_with_no_records_are_refused(build):
    with pytest.raises(ValueError, match="`data`"):
        build(graphs=[VARIABLES], baselines="pc")
