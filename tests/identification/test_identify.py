"""`cs.identify`, `cs.is_valid_formula` and `causalsweep graph`, against independent answers."""

import re
from itertools import combinations, product
from math import prod
from random import Random

import networkx as nx
import pytest

import causalsweep as cs
from causalsweep.tasks.identification.series import baselines
from tests.support.commands import command
from tests.support.identification_cases import (
    BACK_DOOR,
    FRONT_DOOR,
    case_of,
    cases,
    graph_of,
    oracle,
)


@pytest.mark.slow
def test_verdicts_and_strata_agree_with_other_packages_and_every_formula_is_valid():
    rows = list(oracle("identification"))
    assert len(rows) == 644
    for row, graph in rows:
        formula = cs.identify(graph, row["x"], row["y"])
        assert (formula is not None) == row["identifiable"], row
        assert case_of(graph, row["x"], row["y"]).stratum == row["kind"], row
        assert formula is None or cs.is_valid_formula(graph, row["x"], row["y"], formula), row


def test_grades_agree_with_the_expected_ones():
    rows = list(oracle("formulas"))
    assert len(rows) == 113
    for row, graph in rows:
        assert cs.is_valid_formula(graph, row["x"], row["y"], row["formula"]) == row["correct"], row


class BruteForce:
    """A random binary model, and the value of a formula in our own notation, by enumeration."""

    def __init__(self, graph, rng):
        self.nodes, self.parents = list(graph), {v: list(graph.predecessors(v)) for v in graph}
        self.chance = {
            (node, given): rng.uniform(0.05, 0.95)
            for node in graph
            for given in product((0, 1), repeat=len(self.parents[node]))
        }
        states = product((0, 1), repeat=len(graph))
        self.worlds = [dict(zip(self.nodes, world, strict=True)) for world in states]
        self.weights = [self.weight(world) for world in self.worlds]

    def weight(self, world, without=None):
        return prod(
            abs(world[v] - self.chance[v, tuple(world[p] for p in self.parents[v])])
            for v in self.nodes
            if v != without
        )

    def effect(self, x, y):
        return sum(self.weight(world, x) for world in self.worlds if world[x] and world[y])

    def probability(self, symbols, values):
        fixed = {symbol.rstrip("'"): values[symbol] for symbol in symbols}.items()
        pairs = zip(self.worlds, self.weights, strict=True)
        return sum(weight for world, weight in pairs if fixed <= world.items())

    def value(self, tokens, values):
        """The product up to the closing bracket, and the tokens after that."""
        total, power = 1, 1
        while tokens and tokens[0] != "]":
            token, *tokens = tokens
            symbols = re.findall(r"X\d+'*", token)
            if token == "/":
                power = -1
                continue
            if token.startswith("sum"):
                states = product((0, 1), repeat=len(symbols))
                parts = [
                    self.value(tokens, values | dict(zip(symbols, s, strict=True))) for s in states
                ]
                return total * sum(part for part, _ in parts), parts[0][1]
            if token == "[":
                factor, tokens = self.value(tokens, values)
            else:
                given = re.findall(r"X\d+'*", token.partition("|")[2])
                factor = self.probability(symbols, values) / self.probability(given, values)
            total, power = total * factor**power, 1
        return total, tokens[1:]


def test_formulas_and_grades_agree_with_brute_force():
    rng, seen = Random(0), []
    for case in cases(sizes=[4, 5], cases=20):
        graph, x, y = nx.DiGraph(case.edges), case.treatment, case.outcome
        graph.add_nodes_from(case.nodes)
        model, own = BruteForce(graph, rng), cs.identify(graph, x, y, case.latent)
        for formula in {own, *baselines(case).values()} - {None}:
            tokens = re.findall(r"sum_\{.*?\}|P\(.*?\)|\S", formula)
            is_right = abs(model.value(tokens, {x: 1, y: 1})[0] - model.effect(x, y)) < 1e-12
            assert cs.is_valid_formula(graph, x, y, formula, case.latent) == is_right, formula
            assert is_right or formula != own
            seen.append(is_right)
    assert min(seen.count(True), seen.count(False)) > 20


def test_latent_nodes_anywhere_in_the_graph():
    rng, identified = Random(1), 0
    for _ in range(100):
        graph = nx.DiGraph(pair for pair in combinations(range(8), 2) if rng.random() < 0.45)
        graph.add_nodes_from(range(8))
        x, *latent = rng.sample(range(7), 4)
        if formula := cs.identify(graph, x, 7, latent):
            identified += 1
            assert cs.is_valid_formula(graph, x, 7, formula, latent)
    assert 30 < identified < 100


def test_a_long_back_door_chain_is_not_lost_in_rounding():
    graph = nx.path_graph([*range(18), "X"], nx.DiGraph)
    graph.add_edges_from([(0, "Y"), ("X", "Y")])
    assert not cs.is_valid_formula(graph, "X", "Y", "P(y|x)")
    assert cs.is_valid_formula(graph, "X", "Y", 'sum_{"17"} P(y|x,"17") P("17")')


@pytest.mark.parametrize(
    "names",
    [
        ("blood pressure", "2nd dose", "heart-rate"),
        ("a", "A", "b"),
        ("y", "m", "x"),
        ("P", "sum", "do"),
        ('say "hi"', "f(x) = y | z", "back\\slash'"),
        ("Größe", "Σ", "年齢"),
        ("X1", "X_1", "x1"),
        ("sum_a", "BP", "Pr"),
        (0, 1, (2, 3)),
    ],
)
def test_any_names_work(names):
    x, _, y = names
    graph = nx.relabel_nodes(graph_of(FRONT_DOOR), dict(zip("XMY", names, strict=True)))
    formula = cs.identify(graph, x, y)
    assert cs.is_valid_formula(graph, x, y, formula)
    assert not cs.is_valid_formula(graph, x, y, formula.rpartition(" P(")[0])


def test_what_is_in_doubt_is_refused():
    graph = nx.DiGraph([("Ab", "X"), ("AB", "Y"), ("X", "Y")])
    with pytest.raises(cs.InputError, match="'ab' could be two nodes"):
        cs.is_valid_formula(graph, "X", "Y", "sum_ab P(y|x,ab) P(ab)")
    with pytest.raises(cs.InputError, match="both written '1'"):
        cs.identify(nx.DiGraph([(1, "1")]), 1, "1")
    with pytest.raises(cs.InputError, match="ends too soon"):
        cs.is_valid_formula(graph_of(BACK_DOOR), "X", "Y", "P(y|")
    with pytest.raises(cs.InputError, match="Give it as text"):
        cs.is_valid_formula(graph_of(BACK_DOOR), "X", "Y", None)


def test_latent_marks_of_a_file_count_and_the_command_prints_the_formula(tmp_path):
    text = "dag { X [exposure]; Y [outcome]; X -> M -> Y; U [latent]; U -> X; U -> Y }"
    (tmp_path / "g.dagitty").write_text(text)
    graph = cs.read_graph(tmp_path / "g.dagitty")
    formula = cs.identify(graph, "X", "Y")
    assert formula.startswith("sum_{M} P(M | X) sum_{X'} P(X') P(Y | ")
    assert not cs.is_valid_formula(graph, "X", "Y", "sum_u P(y|x,u) P(u)")
    printed = command(tmp_path, "graph", "g.dagitty").out
    assert f"No valid adjustment set exists.\nFormula for the effect: {formula}\n" in printed
    hidden = command(tmp_path, "graph", "g.dagitty", "--latent", "M", "--json").json
    assert (hidden["identifiable"], hidden["formula"]) == (False, None)
