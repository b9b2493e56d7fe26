import pytest

from causalsweep.core.errors import InputError
from causalsweep.core.tables import parse_csv, read_table

CLEAN = "name,group,value\na,x,0.5\nb,y,1.25\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        "Results, first wave;;\n;;\n" + SEMICOLONS,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\r\n,,,,\r\n"),
        CLEAN.replace("0.5", '"0,5"').replace("1.25", '"1,25"'),
        CLEAN.replace("value\n", "value\n,,(mg)\n"),
        "\ufeff# made by hand, at last, today\n" + CLEAN + "name,group,value\n",
        CLEAN + "Total,,1.75\n\n# Source: our survey\n",
        f"```csv\n{CLEAN}```\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    path = tmp_path / "t.csv"
    path.write_bytes(text.encode())
    table = read_table(path)
    assert table.header == ("name", "group", "value")
    assert [(*row.cells[:2], table.number(row.cells[2])) for row in table.rows] == [
        ("a", "x", 0.5),
        ("b", "y", 1.25),
    ]


def test_a_cell_may_be_long():
    assert len(parse_csv(f"a,b\n{'x' * 200_000},1\n").rows[0].cells[0]) == 200_000


def test_rows_know_their_lines():
    table = parse_csv('Title\n\na,b\n"two\nlines",1\n\nlast\n')
    assert table.header_line == 3
    assert table.rows == ((4, ("two lines", "1")), (7, ("last", "")))


def test_a_name_that_starts_with_a_hash_is_not_a_comment():
    table = parse_csv("# of visits,b\n# a comment\n# doses,1\n")
    assert (table.header, table.rows) == (("# of visits", "b"), ((3, ("# doses", "1")),))


def test_expected_headings_find_the_header_below_rows_as_wide():
    table = parse_csv("Author,me\nNode I,P-Value\na,1\n", headings=["node_i", "p_value"])
    assert (table.header_line, table.column("p", "p_value"), table.column("z")) == (2, 1, None)


@pytest.mark.parametrize(
    ("neighbour", "cell", "value"),
    [
        ("0,5", "1.234", 1234),
        ("0,5", "1,234", 1.234),
        ("0.5", "1,234", 1234),
        ("7", "1,234", 1.234),
        ("7", "1.234", 1.234),
        ("7", "1.234,5", 1234.5),
        ("7", "−1,5E-3", -0.0015),
        ("7", "5 %", 0.05),
        *(("7", cell, None) for cell in ("", ".", "NA", "inf", "1e999", "1_0", "1.2.3")),
    ],
)
def test_numbers(neighbour, cell, value):
    assert parse_csv(f"a;b\n{neighbour};{cell}\n").number(cell) == value


def test_a_number_in_doubt_is_not_guessed():
    with pytest.raises(InputError, match="decimals or thousands"):
        parse_csv('a,b\n1,"1,234"\n').number("1,234")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3: a cell never ends"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells"),
        (",,\n", "holds no table"),
        ("a,b\n" + "1,2\n" * 10, "over the limit of 10 rows"),
    ],
)
def test_refusals(text, said):
    with pytest.raises(InputError, match=said):
        parse_csv(text, max_rows=10)
