"""Tables and figures that are kept from the last run, or made in parts, are those made whole."""

from zipfile import ZipFile

import pytest
from polars.testing import assert_frame_equal

from causalsweep.core.errors import InputError
from causalsweep.report.tables import build, scores
from tests.support.commands import command
from tests.support.every_task import TABLES, responder
from tests.support.sweeps import manifest

MODELS = {"models": [{"provider": "lab", "id": name} for name in "ba"]}


def shown(folder):
    """All that was written for people, but for what tells one start from another."""
    with ZipFile(folder / "tables/all.zip") as archive:
        tables = {name: archive.read(name) for name in archive.namelist()}
    return tables | {path.name: path.read_bytes() for path in folder.glob("figures/*")}


@pytest.fixture
def made(monkeypatch):
    """The task of each set of score tables that is made, and the name of each figure."""
    seen, real = [], scores.score_tables
    monkeypatch.setattr(scores, "score_tables", lambda of: seen.append(of.layout.name) or real(of))

    def images(chart):
        seen.append(chart.name)
        content = chart.data.write_csv().encode()
        return {"svg": b'<svg xmlns="http://www.w3.org/2000/svg"/>', "pdf": content, "png": content}

    monkeypatch.setattr("causalsweep.report.figures.images.images", images)
    return seen


@pytest.mark.slow
def test_only_a_task_that_has_changed_gets_new_tables_and_figures(workspace, server, made):
    server.respond = responder()
    content = manifest(server.url, **TABLES) | MODELS
    folder = workspace.run(content, report=True).folder
    assert set(TABLES) < set(made)
    first = shown(folder)
    made.clear()
    workspace.run(content, report=True)
    assert (made, shown(folder)) == ([], first)

    content["questions"] = content["questions"] | {"cases": 6}
    workspace.run(content, report=True)
    assert {name.partition("_")[0] for name in made} == {"questions"}
    kept, page = shown(folder), (folder / "report.html").read_bytes()
    assert kept["questions.parquet"] != first["questions.parquet"]
    made.clear()
    assert command(workspace.folder, "report", "test").status == 0
    assert set(TABLES) < set(made)
    assert (shown(folder), (folder / "report.html").read_bytes()) == (kept, page)


def test_damaged_parts_are_made_again(workspace, server, made):
    folder = workspace.run(manifest(server.url), tables=True).folder
    first, archive = shown(folder), folder / ".parts/exhibits.zip"
    whole = archive.read_bytes()
    for damaged in whole[:50], whole[:100] + bytes(50) + whole[150:]:
        archive.write_bytes(damaged)
        made.clear()
        workspace.run(manifest(server.url), tables=True)
        assert (made, shown(folder)) == (["adjustment"], first)


@pytest.mark.slow
def test_tables_made_an_arm_at_a_time_are_the_same(workspace, server, monkeypatch):
    server.respond = responder()
    hard = {"strategies": ["simple", "cot"], "sizes": [10], "cases": 8, "sampling": "hard"}
    results = workspace.run(manifest(server.url, **TABLES | {"adjustment": hard}) | MODELS)
    whole = build.build_tables(results)
    for module in "task_api.task_results", "stats.scores", "tasks.discovery.exhibits.tables":
        monkeypatch.setattr(f"causalsweep.{module}.MOST_ROWS", 7)
    parts = build.build_tables(results)
    assert list(parts) == list(whole) and "adjustment_twins" in whole
    for name, table in whole.items():
        assert_frame_equal(parts[name].frame, table.frame, rel_tol=1e-9, abs_tol=1e-12)


def test_a_kept_table_is_never_written_outside_its_folder(workspace, server):
    archive = workspace.run(manifest(server.url), tables=True).folder / ".parts/exhibits.zip"
    with ZipFile(archive) as kept:
        members = {name: kept.read(name) for name in kept.namelist()}
    with ZipFile(archive, "w") as sent:
        for name, content in members.items():
            sent.writestr(name, content.replace(b'"adjustment_main"', b'"../../../x_main"'))
    with pytest.raises(InputError, match="x_main"):
        workspace.run(manifest(server.url), tables=True)
    assert not list(workspace.folder.glob("x_main*"))
