import gzip
import json
import pickle

import pytest

from causalsweep.core.errors import InputError
from causalsweep.graphs.sources import find_network, load_sources, shipped_networks
from causalsweep.manifest.base import GraphSettings


@pytest.fixture
def load(tmp_path):
    """Loads entries of `graphs` beside two copies of Asia, both with the stem `mine`."""
    asia = shipped_networks()["asia"].read_bytes()
    (tmp_path / "mine.json").write_bytes(asia)
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "mine.json.gz").write_bytes(gzip.compress(asia))
    return lambda *graphs: load_sources(
        list(map(GraphSettings.model_validate, graphs)), tmp_path, 0
    )


def labels(sources):
    return [(source.network.name, len(source.network.nodes)) for source in sources]


def test_there_is_a_source_for_each_graph_and_size(load):
    sources = load("alarm", {"source": "alarm", "cut_to": [5, 10]}, "old\\mine.json.gz")
    assert labels(sources) == [("alarm", 37), ("alarm", 5), ("alarm", 10), ("mine", 8)]
    assert len({source.digest for source in sources}) == 4
    assert pickle.loads(pickle.dumps(sources)) == sources


def test_a_shipped_network_is_found_in_any_letter_case(tmp_path):
    assert find_network("ASIA", tmp_path) == find_network("asia", tmp_path)


def test_another_size_or_label_keeps_a_cut(load):
    (alone,) = load({"source": "alarm", "cut_to": 10})
    _, among = load({"source": "alarm", "name": "icu", "cut_to": [5, 10]})
    assert alone.network.nodes == among.network.nodes


def test_a_name_tells_two_files_with_one_stem_apart(load):
    sources = load("mine.json", {"source": "old/mine.json.gz", "name": "old"})
    assert labels(sources) == [("mine", 8), ("old", 8)]


@pytest.mark.parametrize(
    "second",
    [
        {"source": "old/mine.json.gz", "cut_to": 5},
        {"source": "./mine.json", "cut_to": 8},
        {"source": "cancer", "name": "mine"},
        {"source": "cancer", "name": "random"},
    ],
)
def test_a_label_that_is_taken_is_refused(load, second):
    with pytest.raises(InputError, match=r"label .* name = "):
        load("mine.json", second)


def test_the_digest_follows_what_a_metadata_file_says(load, tmp_path):
    def digest(label, indent):
        words = {"variables": [{"name": "tub", "label": label}]}
        (tmp_path / "words.json").write_text(json.dumps(words, indent=indent))
        (source,) = load({"source": "asia", "metadata": {"L2": "words.json"}})
        assert source.own_metadata["L2"].variables["tub"].label == label
        return source.digest

    assert digest("TB", None) == digest("TB", 2) != digest("Consumption", None)


def test_all_problems_come_at_once(load):
    broken = {"source": "asia", "metadata": {"L2": "absent.json"}, "cut_to": [4, 5]}
    with pytest.raises(InputError) as caught:
        load("alram", "vocabulary", "absent.bif", broken)
    expected = [
        "Did you mean 'alarm'?",
        "neither a",
        "absent.bif: no",
        "absent.json: no",
        "cut to 4",
    ]
    for part, problem in zip(expected, caught.value.problems, strict=True):
        assert part in problem
