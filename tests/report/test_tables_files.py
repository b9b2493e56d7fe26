"""Tables as people see them, and as files."""

import csv
import shutil
import subprocess

import polars as pl
import pytest

from causalsweep.core.errors import InputError
from causalsweep.report.publish import every_format, write_tables
from causalsweep.report.tables.build import build_tables
from causalsweep.report.tables.table import (
    FORMATS,
    ROWS_PER_PAGE,
    amount,
    best_cells,
    display,
    money,
)
from causalsweep.task_api.catalog import built_in
from causalsweep.task_api.exhibits import Table, percent
from tests.support.commands import command
from tests.support.every_task import TABLES, responder
from tests.support.result_folders import skilled_run
from tests.support.sweeps import manifest


def written(folder, suffix, **columns):
    write_tables(folder, every_format([Table("t", "A title", pl.DataFrame(columns), "A note.")]))
    return (folder / f"tables/t.{suffix}").read_text("utf-8")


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
        ["model", "F1", "answered"],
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
    assert b"| b | 6 | 9 | **0.20** | 0.50 |" in FORMATS["md"](table)
    assert rb"6 & 9 & \textbf{0.20} & 0.50" in FORMATS["tex"](table)


def test_halves_round_up_and_an_interval_agrees_with_its_p():
    frame = pl.DataFrame({"f1": [0.125, 0.145, 0.375], "difference": -0.12, "p": 0.0497})
    frame = frame.with_columns(
        difference_low=-0.24, difference_high=-0.0004, p_t=0.1, cases_needed=9
    )
    header, rows = display(Table("t", "", frame, "", built_in("adjustment")))
    assert header == ["F1", "difference", "p"]
    assert rows == [[f1, "-0.12 [-0.24, -0.0004]", "0.049"] for f1 in ("0.13", "0.15", "0.38")]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
@pytest.mark.parametrize("options", ["12pt", "twocolumn"])
def test_every_latex_table_compiles_and_fits_its_page_with_hostile_names(tmp_path, options):
    names = [
        r"[a]_&%$#\input{x}~^ \\ }",
        "é-α通 😀 <b>|",
        "x" * 300,
        "*lab/Llama-4-" * 9,
        "a\nb\x1b",
    ]
    names += [f"model {i}" for i in range(ROWS_PER_PAGE // 2)]
    skills = {(name, how): (0.5, 10) for name in names for how in ("[cot]", "#1")}
    tables = build_tables(skilled_run(tmp_path, skills, 6))
    del tables["adjustment_model_differences"]  # 40 pages of the same
    for name, table in tables.items():
        (tmp_path / f"{name}.tex").write_bytes(FORMATS["tex"](table))
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass[{options}]{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}"
        + "".join(rf"\input{{{name}}}\clearpage" for name in tables)
        + r"\end{document}"
    )
    words = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper"]
    log = subprocess.run(words, cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"Overfull" not in log and b"too large" not in log


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", " =a", "\ta", "\r=a"])
def test_a_csv_cell_cannot_run_but_a_negative_number_stays_one(tmp_path, name):
    written(tmp_path, "csv", model=[name], difference=[-0.25])
    with (tmp_path / "tables/t.csv").open(newline="") as file:
        assert list(csv.reader(file))[1] == [f"'{name}", "-0.25"]
    assert pl.read_parquet(tmp_path / "tables/t.parquet").row(0) == (name, -0.25)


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
    frame = build_tables(results)["adjustment_main"].frame
    assert frame.select("^.* nodes: f1$", "usd_per_trial", "n").rows() == [(1, 1, 0.01, 4)]


def test_only_our_own_stale_files_are_removed(tmp_path):
    written(tmp_path, "csv", n=[1])
    (tmp_path / "tables/mine.csv").write_text("kept")
    write_tables(tmp_path, [("u.csv", b"")])
    assert sorted(path.name for path in tmp_path.glob("tables/[!.]*")) == ["mine.csv", "u.csv"]


def test_any_table_is_written_on_request_beside_those_asked_for_before(tmp_path):
    results = skilled_run(tmp_path, {("m", "a"): (1, 10), ("m", "b"): (0, 10)}, 6)
    first, second = results.export("adjustment_lead"), results.export("*_overall")
    assert {path.suffix for path in first} == {".csv", ".md", ".tex", ".parquet"}
    assert pl.read_parquet(second[-1]).equals(results.table("adjustment_overall"))
    assert all(path.exists() for path in first)
    with pytest.raises(InputError, match="adjustment_lead"):
        results.export("adjustment_laed")


@pytest.mark.slow
def test_a_run_of_every_task_fits_a_screen_and_a_folder(workspace, server, no_figures):
    server.respond = responder()
    second = {"discovery": "by_source", "interventions": "self_critique"}
    tasks = {
        name: table | {"strategies": [table["strategies"][0], second.get(name, "cot")]}
        for name, table in TABLES.items()
    }
    models = [{"provider": "lab", "id": name} for name in "abcd"]
    workspace.write(manifest(server.url, **tasks) | {"models": models})
    ended, folder = command(workspace.folder, "run", "test.toml"), workspace.load().folder
    assert (ended.status, len(tasks)) == (0, 5) and len(ended.out.splitlines()) <= 64
    assert sum(path.is_file() for path in folder.rglob("*")) <= 120
    for name in tasks:
        assert 1 < len(list(folder.glob(f"figures/{name}_*.pdf"))) <= 4
        assert (folder / f"tables/{name}_main.tex").exists()
    asked = command(workspace.folder, "report", "test", "--export", "discovery_lead")
    assert asked.status == 0 and (folder / "tables/discovery_lead.md").exists()
