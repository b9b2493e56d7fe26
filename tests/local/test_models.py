"""Ids, files and identities: everything that is settled before a server starts."""

import subprocess
import sys

import pytest

from causalsweep.core.errors import InputError
from causalsweep.local.child import usable_cpus
from causalsweep.local.models import check_model, choose_files, model_identity

REPOSITORY = [
    "README.md",
    "m-Q4_K.gguf",
    "m-Q4_K_M.gguf",
    "m.q8_0.gguf",
    "m-BF16.gguf",
    "mmproj-Q8_0.gguf",
    "F16/m-F16-00002-of-00002.gguf",
    "F16/m-F16-00001-of-00002.gguf",
]


@pytest.mark.parametrize(
    ("choice", "files"),
    [
        (None, ["m-Q4_K_M.gguf"]),
        ("Q4_K", ["m-Q4_K.gguf"]),
        ("Q8_0", ["m.q8_0.gguf"]),
        ("m-BF16.gguf", ["m-BF16.gguf"]),
        ("f16", ["F16/m-F16-00001-of-00002.gguf", "F16/m-F16-00002-of-00002.gguf"]),
    ],
)
def test_a_quantisation_or_name_picks_its_files(choice, files):
    assert choose_files(REPOSITORY, choice, place="o/r") == files


@pytest.mark.parametrize(
    ("names", "choice", "message"),
    [
        (REPOSITORY, "Q5_0", "no single GGUF is 'Q5_0'"),
        (["a.gguf", "b.gguf"], None, "Name one of: a.gguf, b.gguf"),
        (["pytorch_model.bin"], None, "no GGUF or safetensors"),
        (["model.safetensors", "config.json"], None, "lacks tokenizer.json"),
        (["model.safetensors"], "Q4_K_M", "Drop ':Q4_K_M'"),
    ],
)
def test_an_unclear_choice_is_refused(names, choice, message):
    with pytest.raises(InputError, match=message):
        choose_files(names, choice, place="o/r")


@pytest.mark.parametrize(
    ("model_id", "message"),
    [
        ("modle.gguf", "Did you mean 'model.gguf'"),
        ("models/absent.gguf", "no such model file"),
        ("llama3", "owner/repo"),
        ("page.gguf", "not a GGUF"),
        ("pointer.gguf", "git lfs pull"),
        ("big-00001-of-00002.gguf", "big-00002-of-00002.gguf: no such model file"),
        ("x" * 5000, "Check the id|no such model"),
    ],
    ids=lambda value: value[:20],
)
def test_missing_and_wrong_files_are_named(tmp_path, model_id, message):
    (tmp_path / "model.gguf").write_text("GGUF")
    (tmp_path / "big-00001-of-00002.gguf").write_text("GGUF")
    (tmp_path / "page.gguf").write_text("<html>")
    (tmp_path / "pointer.gguf").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match=message):
        check_model(model_id, tmp_path)


def test_a_missing_extra_comes_with_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(InputError, match=r"pip install .*\[local\]"):
        check_model("owner/repo", tmp_path)


def test_checking_imports_nothing_heavy():
    script = (
        "import sys, pathlib, causalsweep.local.models as models\n"
        "models.check_model('owner/repo', pathlib.Path())\n"
        "print({'xllamacpp', 'huggingface_hub', 'gguf', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_hub_id_stands_for_itself(tmp_path):
    assert model_identity("owner/repo:Q4_K_M", tmp_path) == "owner/repo:Q4_K_M"


@pytest.mark.parametrize("place", [10, 20 * 2**20, -1])
def test_identity_follows_the_content_and_not_the_path(tmp_path, place):
    content = bytearray(b"GGUF".ljust(24 * 2**20))
    (tmp_path / "a.gguf").write_bytes(content)
    before = model_identity("a.gguf", tmp_path)
    (tmp_path / "moved").mkdir()
    moved = (tmp_path / "a.gguf").rename(tmp_path / "moved" / "b.gguf")
    assert model_identity("moved/b.gguf", tmp_path) == model_identity("moved", tmp_path) == before
    content[place] ^= 1
    moved.write_bytes(content)
    assert model_identity("moved", tmp_path) != before


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
    ],
)
def test_a_container_quota_limits_the_threads(tmp_path, monkeypatch, files, cpus):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == cpus
