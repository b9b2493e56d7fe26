"""The files of a consensus are read back, also after an expert's corrections."""

from itertools import permutations

import polars as pl

import causalsweep as cs
from causalsweep.report.tables.table import csv
from causalsweep.tasks.discovery.exhibits.consensus import (
    consensus,
    graph_files,
    model_graphs,
    without_cycles,
)


def test_a_graph_that_had_a_cycle_is_read_back_and_can_be_corrected(tmp_path):
    said = {("a", "b"): 1.0, ("b", "c"): 0.9, ("c", "a"): 0.8, ("a", "d"): 0.5}
    chances = ((pair, said.get(pair, 0.0)) for pair in permutations("abcd", 2))
    rows = [(model, 0, *pair, p, 1 - p) for pair, p in chances for model in "mn"]
    schema = ["model", "trial", "source", "target", "p_edge", "p_no_edge"]
    models = model_graphs(pl.DataFrame(rows, schema, orient="row"), 0.7)
    pairs, own = without_cycles(consensus(models)), without_cycles(models.filter(model="m"))
    files = {
        file.path: file.content if isinstance(file.content, bytes) else csv(file.content)
        for stem, frame in (("graphs/g", pairs), ("graphs/g/own", own))
        for file in graph_files(stem, frame, (None, None))
    }

    def read(name, content):
        (path := tmp_path / name.replace("/", "-")).write_bytes(content)
        return set(cs.read_graph(path).edges)

    assert [read(*file) for file in files.items()] == [{("a", "b"), ("b", "c")}] * 6
    table = files["graphs/g.csv"]
    assert b"c,a,no,closes a cycle" in table and b"a,d,no,uncertain" in table
    table = table.replace(b"a,b,yes", b"a,b,no")
    for pair in (b"c,a", b"a,d", b"b,d"):
        table = table.replace(pair + b",no", pair + b",yes")
    assert read("corrected.csv", table) == {("b", "c"), ("c", "a"), ("a", "d"), ("b", "d")}
