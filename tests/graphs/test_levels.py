import hashlib
import re
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.dag import random_dag
from causalsweep.graphs.levels import check_level, show
from causalsweep.graphs.network import Metadata, Network, Variable
from causalsweep.graphs.sources import Source, find_network

LEVELS = ("L0", "L1", "L2", "L3")
DESCRIBED = ("cancer", "earthquake", "survey", "asia", "sachs", "child", "insurance", "alarm")
CHAIN = Network("chain", ("rain", "mud", "slip"), (("rain", "mud"), ("mud", "slip")))
RAINFALL = Metadata({"rain": Variable(label="Rainfall")})


def shipped(name):
    return Source(find_network(name, Path()))


def drawn(size, edge_probability=0.4, seed="0"):
    dag = random_dag(Random(seed), size, edge_probability)
    return Network("random", dag.names, tuple(dag.edges()), latent=("X1",))


def text(source, level, seed="0", hint_share=0.5):
    return show(source, level, seed=seed, hint_share=hint_share).text


def stated_edges(block):
    """The edges that a reader of the hints learns."""
    edges = []
    for hint in re.findall("- .* affects .*", block):
        subject, *others = re.findall(r"X\d+", hint)
        if "is a mediator" in hint:
            edges += [(others[0], subject), (subject, others[1])]
        else:
            edges += [(subject, effect) for effect in others]
    return edges


@pytest.fixture(params=[*DESCRIBED, "random"])
def graph(request):
    return drawn(8) if request.param == "random" else shipped(request.param)


def test_each_level_keeps_the_one_below_and_adds_to_it(graph):
    codes, names, words, hints = (text(graph, level).splitlines() for level in LEVELS)
    assert codes != names and len(codes) == len(names)
    assert set(names) < set(words) < set(hints)
    for heading in ("Label", "Role", "States", "Description"):
        assert sum(line.startswith(f"  {heading}: ") for line in words) == len(names) - 1


def test_l0_holds_nothing_but_codes(graph):
    shown = show(graph, "L0", seed="0", hint_share=0.5)
    codes = [f"V{number + 1}" for number in range(len(shown.names))]
    assert list(shown.names.values()) == codes
    assert shown.text == "\n- ".join(["Variables:", *codes])


def test_codes_are_never_real_names():
    source = Source(Network("coded", ("V1", "v2", "VV3"), ()))
    names = show(source, "L0", seed="0", hint_share=0.5).names
    assert list(names.values()) == ["VVV1", "VVV2", "VVV3"]


def test_all_levels_share_one_order(graph):
    orders = {tuple(show(graph, level, seed="3", hint_share=0.5).names) for level in LEVELS}
    assert len(orders) == 1


@pytest.mark.parametrize("name", ["asia", "random"])
def test_a_cause_is_as_often_shown_after_its_effect_as_before(name):
    asia, forward = shipped("asia"), []
    for seed in map(str, range(500)):
        network = drawn(8, seed=seed) if name == "random" else asia.network
        order = list(show(network, "L1", seed=seed, hint_share=0.5).names)
        forward += [order.index(cause) < order.index(effect) for cause, effect in network.edges]
    assert sum(forward) / len(forward) == pytest.approx(0.5, abs=0.03)


def test_the_order_of_a_file_does_not_reach_the_text():
    asia = shipped("asia").network
    turned = replace(asia, nodes=asia.nodes[::-1], edges=asia.edges[::-1])
    assert [text(Source(asia), level) for level in LEVELS] == [
        text(Source(turned), level) for level in LEVELS
    ]


def test_a_random_dags_words_know_nothing_of_its_edges():
    assert text(drawn(8, 0.1), "L2") == text(drawn(8, 0.9), "L2") != text(drawn(8), "L2", seed="1")


def test_the_vocabulary_never_runs_out():
    network = Network("random", tuple(f"X{node}" for node in range(3000)), ())
    assert len(set(re.findall("Label: .*", text(network, "L2")))) == 3000


@pytest.mark.parametrize("seed", [str(seed) for seed in range(25)])
def test_hints_are_true_recorded_and_cover_their_share(seed):
    network, smaller = drawn(10, seed=seed), frozenset()
    for share in (0, 0.25, 0.5, 1):
        shown = show(network, "L3", seed=seed, hint_share=share)
        assert sorted(stated_edges(shown.text)) == sorted(shown.hinted)
        assert smaller <= shown.hinted <= set(network.edges)
        assert abs(len(shown.hinted) - share * len(network.edges)) <= 0.5
        assert set(re.findall(r"(\w+) is hidden", shown.text)) <= set(network.latent)
        smaller = shown.hinted


def test_all_four_kinds_of_hint_occur():
    block = "".join(text(drawn(8, seed=seed), "L3") for seed in "01234")
    for kind in (r"- X\d+ directly affects", "is a mediator", "is a common cause", "is hidden"):
        assert re.search(kind, block)


def test_a_cause_that_is_left_out_is_hinted_without_a_name():
    shown = show(drawn(3, 0), "L3", seed="0", hint_share=1, confounded=[("X0", "X2")])
    first, second = (name for name in shown.names if name != "X1")
    assert shown.text.endswith(f"out):\n- {first} and {second} share a hidden cause.")
    assert not shown.hinted


def test_l3_differs_from_l2_with_no_edge_to_hint():
    assert text(drawn(3, 0), "L3").startswith(text(drawn(3, 0), "L2") + "\n\nCausal hints")


@pytest.mark.parametrize("level", ["L2", "L3"])
def test_a_level_without_text_is_refused_by_name(level):
    with pytest.raises(InputError, match=f"'hailfinder' has no text for level {level}"):
        check_level(shipped("hailfinder"), level)


def test_our_hints_build_on_an_own_l2_file():
    source = Source(CHAIN, {"L2": RAINFALL})
    shown = show(source, "L3", seed="0", hint_share=0.5)
    assert "- rain\n  Label: Rainfall" in text(source, "L2")
    assert shown.text.startswith(text(source, "L2")) and len(shown.hinted) == 1


def test_an_own_l3_file_replaces_our_hints():
    source = Source(CHAIN, {"L3": Metadata(context="Rain makes mud.")})
    shown = show(source, "L3", seed="0", hint_share=1)
    assert shown.text == "Context: Rain makes mud.\n" + text(source, "L1")
    assert not shown.hinted


@pytest.mark.parametrize(
    ("own", "level", "blamed"),
    [
        ({"L2": Metadata()}, "L2", "L2"),
        ({"L2": Metadata()}, "L3", "L2"),
        ({"L1": RAINFALL, "L2": RAINFALL}, "L2", "L2"),
        ({"L2": RAINFALL, "L3": RAINFALL}, "L3", "L3"),
    ],
)
def test_an_own_file_that_adds_nothing_is_refused(own, level, blamed):
    with pytest.raises(InputError, match=f"level {level}.* {blamed} = "):
        text(Source(CHAIN, own), level)


def test_shipped_text_is_pinned():
    """Any change here makes users pay again for replies that they have stored."""
    graphs = [*map(shipped, DESCRIBED), drawn(8), drawn(50)]
    everything = "".join(text(graph, level) for graph in graphs for level in LEVELS)
    assert text(shipped("cancer"), "L3").endswith(
        "- Pollution\n"
        "  Label: Air pollution\n"
        "  Role: environmental condition\n"
        "  States: low, high\n"
        "  Description: How polluted the air is where the patient lives.\n"
        "\n"
        "Causal hints (each is true; they may leave effects out):\n"
        "- Cancer is a mediator: Smoker directly affects it, and it directly affects Xray."
    )
    assert hashlib.sha256(everything.encode()).hexdigest()[:16] == "18737e1121c31a00"
