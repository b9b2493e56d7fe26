import pytest

from causalsweep.core.errors import InputError
from causalsweep.core.tables import read_table
from causalsweep.tasks.discovery.named_graphs import read_p_values
from tests.support.graph_files import arrows, read, refusal
from tests.support.workbooks import workbook

EDGES = [["From", "To"], ["a", "b"], ["b", "NA"]]


@pytest.mark.parametrize(
    "content",
    [
        workbook(edges=EDGES),
        workbook(empty=[], old=[["x", "y"]], edges=EDGES, hidden=["old"]),
        workbook(edges=[[], ["My graph"], [], *([None, *row] for row in EDGES)]),
        workbook(m=[[None, "a", "b", "NA"], ["a", 0, 1e-12], ["b", False, None, True], ["NA"]]),
    ],
    ids=["plain", "other sheets", "title and margin", "matrix"],
)
def test_a_graph_in_a_workbook_whatever_its_extension(tmp_path, content):
    assert arrows(read(tmp_path, "g.csv", content)) == {"a>b", "b>NA"}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (workbook(edges=EDGES, latent=[["a"]]), "the sheets 'edges', 'latent'"),
        (workbook(edges=[]), "holds no table"),
        (workbook(edges=EDGES)[:-30], "Save the sheet again"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "Save the sheet again"),
        (workbook(edges={1: ["a"], 10**6: [None] * 25 + ["b"]}), "10,000,000 cells"),
        (workbook(edges={4: ["from", "to", "type"], 6: ["a", "b", "--"]}), "line 6: the edge"),
    ],
    ids=["two sheets", "empty", "cut", "old and damaged", "stray cell", "line"],
)
def test_refusals(tmp_path, content, said):
    assert said in refusal(tmp_path, "g.xlsx", content)


def test_headings_pick_the_sheet_of_a_data_file_and_numbers_keep_every_digit(tmp_path):
    path = tmp_path / "tests.xlsx"
    tests = [["node_i", "node_j", "p_value"], ["a", "b", 3e-15], ["a", "c", 0.1234567890123]]
    path.write_bytes(workbook(about=[["Made by", "us"]], tests=tests))
    assert read_p_values(path, "abc") == {("a", "b"): 3e-15, ("a", "c"): 0.1234567890123}
    with pytest.raises(InputError, match="the sheets 'about', 'tests'"):
        read_table(path)


def test_a_typed_decimal_comma_does_not_change_the_other_numbers(tmp_path):
    (tmp_path / "t.xlsx").write_bytes(workbook(t=[["a", "b"], [1.234, "0,5"]]))
    table = read_table(tmp_path / "t.xlsx")
    assert list(map(table.number, table.rows[0].cells)) == [1.234, 0.5]
