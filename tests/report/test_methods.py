"""The methods paragraph."""

import re
import shutil
import subprocess
from datetime import UTC, datetime

import pytest

from tests.support.commands import command
from tests.support.server_script import Error
from tests.support.sweeps import faultless, manifest

NAME = r"a_b & 50% \input{x} @holm1979@ <b> 模"
PAPER = r"""\documentclass{article}\begin{document}\input{methods}
\bibliographystyle{plain}\bibliography{methods}\end{document}"""


def test_it_says_what_was_run_and_compiles(workspace, server):
    odd = {0: Error(400), 1: "I wonder.\nOr not."}
    server.respond = lambda request: odd.get(request.number) or faultless(request)
    model = {"name": NAME, "temperature": 0, "max_tokens": [500, 900]}
    table = {"strategies": ["simple", "cot"], "cases": 12, "sizes": [9], "reask": False}
    results = workspace.run(
        manifest(server.url, model=model, adjustment=table, seed=41), tables=True
    )

    text, folder = (results.folder / "methods.md").read_text(), results.folder
    day = datetime.fromtimestamp(results.calls["finished_at"].min(), UTC).date().isoformat()
    for fact in (day, "seed 41", "temperature = 0", "500 then 900", "12 cases", "24 trials, 22"):
        assert fact in text
    assert f"named it {results.calls['served_model'][0]}" in text and "<b>" not in text
    assert re.findall(r"(\d+) trials? ended with the status (\w+)", text) == [
        ("1", "failed"),
        ("1", "unparsed"),
    ]
    cited = re.findall(r"\\cite\{(\w+)\}", (folder / "methods.tex").read_text())
    assert sorted(cited) == re.findall(r"@\w+\{(\w+),", (folder / "methods.bib").read_text())
    assert {"wilson1927", "holm1979"} < set(cited) and "waudbysmith2024" not in cited

    if not shutil.which("bibtex"):
        pytest.skip("TeX is not installed")
    (folder / "paper.tex").write_text(PAPER)
    latex = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"]
    for step in latex, ["bibtex", "paper"], latex, latex:
        subprocess.run(step, cwd=folder, check=True, capture_output=True)
    assert "undefined" not in (folder / "paper.log").read_text(errors="replace")


def test_it_claims_no_interval_or_test_that_was_not_made(workspace, server):
    results = workspace.run(manifest(server.url, adjustment={"cases": 2}), tables=True)
    keys = re.findall(r"@\w+\{(\w+),", (results.folder / "methods.bib").read_text())
    assert keys == ["numan2025", "shpitser2010"]


def test_a_misspelt_export_is_warned_of_with_the_nearest_name(workspace, server):
    content = manifest(server.url, adjustment={"cases": 2}, export=["adjustment_latancy"])
    ended = command(workspace.folder, "run", workspace.write(content), "--json")
    [warning] = [text for text in ended.json["warnings"] if "adjustment_latancy" in text]
    assert "'adjustment_latency'" in warning
