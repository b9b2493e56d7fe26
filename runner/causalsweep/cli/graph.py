"""`causalsweep graph`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from causalsweep.cli.terminal import JsonOption, print_json, say
from causalsweep.core.errors import InputError, Problems, did_you_mean
from causalsweep.core.text import count

if TYPE_CHECKING:
    from causalsweep.graphs.network import Network

_MOST_CANDIDATES = 14  # listing tries every subset of them
_MOST_SETS_PRINTED = 64


def graph(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="A graph file, or a shipped network's name.", show_default=False
        ),
    ],
    treatment: Annotated[
        str | None,
        typer.Option(
            "--treatment", "-x", metavar="NODE", help="X, if not the one that the file marks."
        ),
    ] = None,
    outcome: Annotated[
        str | None,
        typer.Option(
            "--outcome", "-y", metavar="NODE", help="Y, if not the one that the file marks."
        ),
    ] = None,
    latent: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE", help="One more unobserved node. May be repeated."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """What was read from a graph file, its adjustment sets and a formula for the effect."""
    from causalsweep.graphs.sources import find_network

    network = find_network(file, Path())
    x, y = treatment or network.treatment, outcome or network.outcome
    hidden = tuple(dict.fromkeys([*network.latent, *(latent or ())]))
    _check_names(network, x, y, hidden)
    sets = _adjustment_sets(network, x, y, hidden) if x and y else {}
    formula = _formula(network, x, y, hidden) if x and y else {}
    if as_json:
        marks = {"treatment": x, "outcome": y, "latent": hidden}
        read = {"name": network.name, "nodes": network.nodes, "edges": network.edges}
        print_json({**read, **marks, **sets, **formula})
        return
    say(f"{network.name}: {count(len(network.nodes), 'node')}, {count(len(network.edges), 'edge')}")
    say(f"Nodes: {', '.join(network.nodes)}", *(f"  {a} -> {b}" for a, b in network.edges))
    if hidden:
        say(f"Latent: {', '.join(hidden)}")
    if sets:
        say(f"Treatment: {x}", f"Outcome: {y}")
        _print_sets(sets)
        _print_formula(formula)
    else:
        say("For adjustment sets, give --treatment and --outcome.")


def _check_names(network: "Network", x: str | None, y: str | None, hidden: tuple[str, ...]) -> None:
    problems = Problems()
    for name in (x, y, *hidden):
        if name is not None and name not in network.nodes:
            problems.add(
                f"{network.name} has no node {name!r}. {did_you_mean(name, network.nodes)}"
            )
    if x is not None and x == y:
        problems.add(f"the treatment and the outcome are both {x!r}. Give two different nodes.")
    problems.raise_if_any()
    if x in hidden or y in hidden:
        raise InputError(
            "the treatment and the outcome must be observed, so neither can be latent."
        )


def _adjustment_sets(network: "Network", x: str, y: str, hidden: tuple[str, ...]) -> dict[str, Any]:
    from causalsweep.graphs.algorithms.adjustment import Query
    from causalsweep.graphs.algorithms.dag import Dag

    dag = Dag.of(network.nodes, network.edges)
    query = Query.of(dag, x, y, hidden)
    canonical = query.canonical()
    sets: dict[str, Any] = {"canonical": None if canonical is None else dag.named(canonical)}
    if query.allowed().bit_count() <= _MOST_CANDIDATES:
        sets["minimal"] = [dag.named(mask) for mask in query.minimal_sets()]
        sets["all"] = [dag.named(mask) for mask in query.all_sets()]
    return sets


def _formula(network: "Network", x: str, y: str, hidden: tuple[str, ...]) -> dict[str, Any]:
    from causalsweep.graphs.algorithms.adjustment import Query
    from causalsweep.graphs.algorithms.dag import Dag
    from causalsweep.graphs.algorithms.identification import estimand

    try:
        formula = estimand(Query.of(Dag.of(network.nodes, network.edges), x, y, hidden))
    except InputError:  # too long to write, which should not hide the rest
        return {"identifiable": True, "formula": None}
    return {"identifiable": formula is not None, "formula": formula}


def _print_formula(found: dict[str, Any]) -> None:
    if found["formula"]:
        say(f"Formula for the effect: {found['formula']}")
    elif found["identifiable"]:
        say("The effect is identifiable, but its formula is too long to print.")
    else:
        say("The effect is not identifiable.")


def _print_sets(sets: dict[str, Any]) -> None:
    if sets["canonical"] is None:
        say("No valid adjustment set exists.")
        return
    say(f"Canonical adjustment set: {{{', '.join(sets['canonical'])}}}")
    if "all" not in sets:
        say(f"Other sets are listed only if at most {_MOST_CANDIDATES} nodes may be adjusted for.")
        return
    for title, found in (("Minimal sets", sets["minimal"]), ("All valid sets", sets["all"])):
        say(f"{title} ({len(found):,}):")
        say(*(f"  {{{', '.join(names)}}}" for names in found[:_MOST_SETS_PRINTED]))
        if len(found) > _MOST_SETS_PRINTED:
            say("  ... (--json lists them all)")
