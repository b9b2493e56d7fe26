import re
from pathlib import Path

import pytest

from causalsweep.core.errors import Problems
from causalsweep.core.files import shipped
from causalsweep.manifest.load import load_manifest
from causalsweep.sweep.prepare import prepare
from causalsweep.task_api.catalog import built_in_settings
from tests.support.sweeps import manifest

CLEAN = """\
name = "étude"
[providers.lab]
api = "openai"
base_url = "http://127.0.0.1:1/v1"
[[models]]
provider = "lab"
id = "m"
[adjustment]
strategies = [{ name = "cot" }]
sampling = "uniform"
metadata = "L1"
[discovery]
strategies = ["all_pairs"]
graphs = ["asia", { source = "Mine.bif", metadata = { L2 = "words.json" } }]
metadata = ["L0", "L3"]
"""


def loaded(source):
    problems = Problems()
    file = load_manifest(source, built_in_settings(), problems)
    problems.raise_if_any()
    return file


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"```toml\n{CLEAN}```\n".replace("= ", "=\u00a0").encode(),
        re.sub(r"L\d", lambda level: level[0].lower(), CLEAN).encode(),
        re.sub(r"lab|openai|uniform|asia", lambda word: word[0].upper(), CLEAN).encode(),
        CLEAN.replace('"lab"', '"Lab"').encode(),
        re.sub(r"\w+ =|\[+\w+", lambda key: key[0].title(), CLEAN).encode(),
    ],
    ids=["bom", "utf-16", "cp1252", "crlf", "pasted", "levels", "names", "provider", "keys"],
)
def test_a_manifest_as_people_save_it(tmp_path, saved):
    (tmp_path / "clean.toml").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "saved.toml").write_bytes(saved)
    assert loaded(tmp_path / "saved.toml").manifest == loaded(tmp_path / "clean.toml").manifest


def test_a_name_may_hold_an_accent_as_a_separate_character(workspace):
    path = workspace.write(manifest("http://127.0.0.1:1/v1", name="e\u0301tude"))
    assert loaded(path).manifest.name == "\u00e9tude"


def test_a_manifest_with_no_name_takes_its_files(workspace):
    path = workspace.write(manifest("http://127.0.0.1:1/v1", name=None), "pilot (1).toml")
    assert loaded(path).manifest.name == "pilot -1"


def test_a_dict_may_hold_paths_and_ranges_and_is_left_unchanged():
    task = {"sizes": range(4, 7), "graphs": (Path("mine.bif"),), "metadata": ["l2"]}
    content = manifest("http://127.0.0.1:1/v1", adjustment=task)
    settings = loaded(content).manifest.adjustment
    assert (settings.sizes, settings.metadata) == ((4, 5, 6), ("L2",))
    assert settings.graphs[0].source == "mine.bif"
    assert content["adjustment"]["metadata"] == ["l2"]


@pytest.mark.parametrize("name", sorted(path.stem for path in shipped("manifests").glob("*.toml")))
@pytest.mark.slow
async def test_every_shipped_manifest_is_valid(name):
    problems = Problems()
    sweep = await prepare(loaded(name), problems)
    assert (problems.found, sweep.warnings) == ([], ())
    assert sweep.grid.size > 0


@pytest.mark.parametrize(
    "line",
    [
        b"LAB_KEY=from-the-file\n",
        b'\xef\xbb\xbfexport LAB_KEY = "from-the-file" # mine\r\n',
        "LAB_KEY=from-the-file \r\n".encode("utf-16"),
    ],
)
@pytest.mark.usefixtures("allowed")
def test_a_key_from_dotenv_reaches_the_server_and_no_file(workspace, server, line):
    (workspace.folder / ".env").write_bytes(line)
    workspace.run(manifest(server.url, provider={"api_key_env": "LAB_KEY"}))
    assert {r.headers["Authorization"] for r in server.requests} == {"Bearer from-the-file"}
    written = (path for path in workspace.folder.glob("*/**/*") if path.is_file())
    assert not [path for path in written if b"from-the-file" in path.read_bytes()]


@pytest.mark.usefixtures("allowed")
def test_the_environment_wins_over_dotenv(workspace, server, monkeypatch):
    (workspace.folder / ".env").write_text("LAB_KEY=from-the-file")
    monkeypatch.setenv("LAB_KEY", "exported")
    workspace.run(manifest(server.url, provider={"api_key_env": "LAB_KEY"}))
    assert server.requests[0].headers["Authorization"] == "Bearer exported"
