import json

import pytest

from causalsweep.core.errors import InputError
from causalsweep.graphs.formats.read import read_metadata
from causalsweep.graphs.network import Metadata, Variable

NODES = ("smoke", "Größe", "lung cancer")


def read(folder, document):
    path = folder / "words.json"
    path.write_text(json.dumps(document), encoding="utf-8-sig")
    return read_metadata(path, NODES)


def test_the_publications_file(tmp_path):
    smoke = {"name": "smoke", "label": "S", "role": "R", "levels": [0, True], "description": "D"}
    variables = [smoke | {"other": [{}]}, {"name": "Größe", "label": None}]
    assert read(tmp_path, {"field": "F", "context": "C", "variables": variables}) == Metadata(
        {"smoke": Variable("S", "R", ("0", "true"), "D")}, "F", "C"
    )


@pytest.mark.parametrize(
    "document",
    [
        [{"name": "lung cancer", "states": ["yes", "no"]}],
        {"Variables": [{"Name": ["Lung_Cancer"], "Levels": "yes, no"}]},
        [{"name": "lung cancer", "levels": ["yes", "no"], "label": float("nan")}],
        {"variables": {"lung cancer": {"levels": ["yes", "no"]}}},
    ],
)
def test_other_ways_to_write_it(tmp_path, document):
    assert read(tmp_path, document).variables == {"lung cancer": Variable(states=("yes", "no"))}


def test_all_problems_are_named_at_once(tmp_path):
    variables = [{"name": "smok"}, {"label": "x"}, "Gro\u0308ße", "Größe"]
    with pytest.raises(InputError) as caught:
        read(tmp_path, {"variables": [*variables, {"name": "smoke", "role": {}}]})
    assert [problem.partition("words.json: ")[2] for problem in caught.value.problems] == [
        "variable 1: the graph has no variable 'smok'. Did you mean 'smoke'?",
        "variable 2: it has no `name`. Give the name that it has in the graph.",
        "variable 4: 'Größe' is described twice. Keep one entry.",
        "variable 5: `role` should be text, in double quotes.",
    ]


def test_a_graph_file_is_not_taken_for_empty_metadata(tmp_path):
    with pytest.raises(InputError, match="has no `variables`"):
        read(tmp_path, {"nodes": ["smoke"], "edges": []})


def test_a_name_with_only_text_is_described_by_it(tmp_path):
    words = read(tmp_path, {"variables": {"smoke": "Smokes daily."}})
    assert words.variables == {"smoke": Variable(description="Smokes daily.")}
