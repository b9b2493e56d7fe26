"""Tables as people see them, and as files."""

import csv
import shutil
import subprocess

import polars as pl
import pytest

from causalsweep.report.tables.build import build_tables
from causalsweep.report.tables.latex import ROWS_PER_PAGE
from causalsweep.report.tables.table import amount, best_cells, display, money
from causalsweep.report.tables.write import write_tables
from causalsweep.task_api.catalog import built_in
from causalsweep.task_api.exhibits import Table, percent
from tests.support.result_folders import skilled_run


def written(folder, suffix, **columns):
    write_tables({"t": Table("t", "A title", pl.DataFrame(columns), "A note.")}, folder)
    return (folder / f"t.{suffix}").read_text("utf-8")


def test_display_joins_an_interval_to_its_score_and_drops_idle_labels():
    frame = pl.DataFrame(
        {
            "model": ["a\x1b[2J", "b"],
            "graph": "random",
            "encoding": "json",
            "f1": [0.5, None],
            "f1_low": [0.25, None],
            "f1_high": [0.75, None],
            "ok_share": [0.999, 0.0],
        }
    )
    assert display(Table("t", "", frame, "", built_in("adjustment"))) == (
        ["model", "F1", "ok"],
        [["a\\x1b[2J", "0.50 [0.25, 0.75]", ">99%"], ["b", "–", "0%"]],
    )


def test_small_amounts_never_look_like_zero():
    assert [amount(x) for x in (0, 1.23e-6, 0.9996, 1234.5)] == ["0", "0.00000123", "1.00", "1,234"]
    assert percent(0.0001) == "<1%"


def test_dollars_have_cents_and_no_string_of_zeros():
    assert [money(x) for x in (14.1, 0.0473, 6.37e-6, 0)] == ["14.10", "0.047", "<0.0001", "0.00"]
    table = Table("t", "", pl.DataFrame({"usd_per_trial": [6.37e-6]}))
    assert display(table) == (["$ per 1,000 trials"], [["0.0064"]])
    means = pl.DataFrame({"metric": ["usd_per_trial", "tokens"], "mean_amount": [6.37e-4, 5]})
    assert display(Table("t", "", means))[1] == [
        ["$ per 1,000 trials", "0.637"],
        ["tokens", "5.00"],
    ]


def test_the_best_is_bold_among_models_on_the_same_cases(tmp_path):
    frame = pl.DataFrame(
        {
            "model": ["a", "b", "c", "baseline", "a", "b"],
            "size": [4, 4, 4, 4, 6, 6],
            "n": 9,
            "f1": [0.801, 0.799, 0.5, 1.0, 0.1, 0.2],
            "exact": 0.5,
        }
    )
    table = Table("t", "", frame, "", built_in("adjustment"))
    assert best_cells(table) == {(0, 3), (1, 3), (5, 3)}
    write_tables([table], tmp_path)
    assert "| b | 6 | 9 | **0.20** | 0.50 |" in (tmp_path / "t.md").read_text()
    assert "among rows of the same size, baselines aside." in (tmp_path / "t.tex").read_text()
    assert r"b & 6 & 9 & \textbf{0.20} & 0.50" in (tmp_path / "t.tex").read_text()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
@pytest.mark.parametrize("options", ["12pt", "twocolumn"])
def test_the_latex_of_a_long_wide_table_compiles_and_fits_its_pages(tmp_path, options):
    scores = {f"s{i}{end}": -0.5 for i in range(16) for end in ("", "_low", "_high")}
    frame = pl.DataFrame({"model": [f"[lab]/é_{i // 3}" for i in range(150)], "n": 9, **scores})
    write_tables([Table("t", "A title", frame, "A long note of 100%. " * 20)], tmp_path)
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass[{options}]{{article}}\usepackage{{booktabs,graphicx}}"
        r"\begin{document}\input{t}\end{document}"
    )
    words = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "paper"]
    log = subprocess.run(words, cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"Overfull" not in log and b"too large" not in log


def test_a_wide_latex_table_goes_on_with_its_labels(tmp_path):
    text = written(tmp_path, "tex", model=["m"], n=[1], **{f"column {i}": [i] for i in range(20)})
    rows = [line.split(" & ") for line in text.splitlines() if line.startswith("m & ")]
    assert len(rows) == 2 and sum(len(row) - 1 for row in rows) == 21


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", " =a", "\ta", "\r=a"])
def test_a_csv_cell_cannot_run_but_a_negative_number_stays_one(tmp_path, name):
    written(tmp_path, "csv", model=[name], difference=[-0.25])
    with (tmp_path / "t.csv").open(newline="") as file:
        assert list(csv.reader(file))[1] == [f"'{name}", "-0.25"]
    assert pl.read_parquet(tmp_path / "t.parquet").row(0) == (name, -0.25)


def test_markdown_keeps_names_as_text(tmp_path):
    text = written(tmp_path, "md", model=["<b>|*x*`[a](b)_", "multi_step"])
    assert r"| &lt;b&gt;\|\*x\*\`[a]\(b)\_ |" in text
    assert "| multi_step |" in text


def test_latex_keeps_names_as_text(tmp_path):
    text = written(tmp_path, "tex", model=[r"[a]_&%$#\input{x}~^"], n=[1])
    escaped = r"{[}a{]}\_\&\%\$\#\textbackslash{}input\{x\}\textasciitilde{}\textasciicircum{}"
    assert rf"{escaped} & 1 \\" in text


def test_latex_has_no_character_that_stops_pdflatex(tmp_path):
    text = written(tmp_path, "tex", model=["é-α通"], difference=[-0.25])
    assert r"é-$\alpha$\ifdefined\Umathchar 通\else(U+901A)\fi{} & $-$0.25 \\" in text


def test_a_long_latex_table_goes_on_under_one_label(tmp_path):
    text = written(tmp_path, "tex", n=range(ROWS_PER_PAGE + 1))
    first, second = text.split(r"\begin{table}")[1:]
    assert r"\label" in first and r"\label" not in second and "continued" in second
    assert f"\\midrule\n{ROWS_PER_PAGE} \\\\\n\\bottomrule" in second


def test_the_main_latex_table_has_sizes_across(tmp_path):
    results = skilled_run(tmp_path, {("m", "multi_step"): (1, 10)}, 4)
    write_tables(build_tables(results), tmp_path / "tables")
    lines = (tmp_path / "tables" / "adjustment_main.tex").read_text().splitlines()
    assert lines[lines.index(r"\toprule") + 1 : lines.index(r"\bottomrule")] == [
        r"\multicolumn{2}{c}{} & \multicolumn{3}{c}{4 nodes} & \multicolumn{3}{c}{6 nodes} \\",
        r"\cmidrule(lr){3-5} \cmidrule(lr){6-8}",
        r"model & strategy & F1 & exact & valid & F1 & exact & valid \\",
        r"\midrule",
        r"m & multi\_step" + " & 1.00" * 6 + r" \\",
    ]


def test_only_our_own_stale_files_are_removed(tmp_path):
    written(tmp_path, "csv", n=[1])
    (tmp_path / "mine.csv").write_text("kept")
    write_tables({"u": Table("u", "", pl.DataFrame({"n": [1]}), "")}, tmp_path)
    left = sorted(path.name for path in tmp_path.glob("[!.]*"))
    assert left == ["mine.csv", "u.csv", "u.md", "u.parquet", "u.tex"]
