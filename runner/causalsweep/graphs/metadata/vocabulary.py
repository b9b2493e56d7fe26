"""Words for the variables of a random DAG, drawn without a look at its edges."""

import json
from functools import cache
from math import lcm
from random import Random
from typing import Any

from causalsweep.core.shipped import shipped
from causalsweep.graphs.algorithms.dag import some
from causalsweep.graphs.algorithms.sampling import state_names
from causalsweep.graphs.network import Metadata, Network, Variable

VOCABULARY_FILE = "vocabulary.json"


def draw_words(network: Network, seed: str) -> Metadata:
    """Each variable becomes some quantity in some unit of a made-up plant, and no two the same."""
    vocabulary, rng = _vocabulary(), Random(f"{seed}/words")
    units, quantities = some(rng, vocabulary["units"]), some(rng, vocabulary["quantities"])
    pairs = lcm(len(units), len(quantities))
    variables = {}
    for position, node in enumerate(sorted(network.nodes)):
        unit, quantity = units[position % len(units)], quantities[position % len(quantities)]
        if position >= pairs:
            unit = f"{unit} {position // pairs + 1}"
        variables[node] = Variable(
            label=f"{unit} {quantity['label']}",
            role=quantity["role"],
            states=state_names(network, node),
            description=f"{quantity['description']} in the {unit} unit.",
        )
    return Metadata(variables, vocabulary["field"], vocabulary["context"])


@cache
def _vocabulary() -> Any:
    return json.loads((shipped("graphs") / VOCABULARY_FILE).read_bytes())
