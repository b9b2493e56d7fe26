"""`causalsweep init`, `allow` and `graph`: what comes before a first run."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from causalsweep.cli.terminal import JsonOption, print_json, say
from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.files import shipped
from causalsweep.core.text import count
from causalsweep.providers.endpoint import is_web_address, origin_of

_MOST_CANDIDATES = 14  # listing tries every subset of them
_MOST_SETS_PRINTED = 64


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.")] = Path(
        "pilot.toml"
    ),
) -> None:
    """Write a commented starter manifest."""
    from causalsweep.manifest.load import run_name

    if file.is_dir():
        file /= "pilot.toml"
    elif file.suffix.lower() != ".toml":
        file = file.with_name(f"{file.name}.toml")
    starter = (shipped("manifests") / "starter.toml").read_text(encoding="utf-8")
    try:
        if not file.parent.exists():
            file.parent.mkdir(parents=True)
        with file.open("x", encoding="utf-8") as written:
            written.write(starter.replace('name = "starter"', f'name = "{run_name(file)}"', 1))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Choose another file name.") from None
    quoted = shlex.quote(str(file))
    say(
        f"Wrote {file}. Choose your models in it, put your API key in .env, and then:",
        f"  causalsweep plan {quoted}",
        f"  causalsweep run {quoted}",
    )


def allow(
    source: Annotated[str, typer.Argument(metavar="VARIABLE", help="What holds the key.")],
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="Where it may go.")],
    command: Annotated[
        bool, typer.Option("--command", help="VARIABLE is an api_key_command, which may run.")
    ] = False,
) -> None:
    """Let manifests send a key to an address other than its preset's."""
    from causalsweep.sweep.execution import keys

    is_source = source.isprintable() if command else source.isidentifier()
    if not (is_source and is_web_address(address)) or "@" in origin_of(address):
        raise InputError(
            "give a variable's name and an address, as in: "
            "causalsweep allow LAB_KEY http://127.0.0.1:8000"
        )
    try:
        keys.allow(source, address, is_command=command)
    except OSError as error:
        raise InputError(f"{keys.allowed_file()}: {error.strerror}. Set XDG_CONFIG_HOME.") from None
    say(f"Allowed. To take it back, delete its line from {keys.allowed_file()}.")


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
    from causalsweep.graphs.algorithms.dag import Dag, Query
    from causalsweep.graphs.algorithms.identification import estimand
    from causalsweep.graphs.sources import find_network

    network = find_network(file, Path())
    nodes, edges = network.nodes, network.edges
    x, y = treatment or network.treatment, outcome or network.outcome
    hidden = tuple(dict.fromkeys([*network.latent, *(latent or ())]))
    for name in (x, y, *hidden):
        if name is not None and name not in nodes:
            raise InputError(f"{network.name} has no node {name!r}. {did_you_mean(name, nodes)}")
    if (x and x == y) or x in hidden or y in hidden:
        raise InputError("the treatment and the outcome must be two different, observed nodes.")
    found: dict[str, Any] = {"name": network.name, "nodes": nodes, "edges": edges}
    found |= {"treatment": x, "outcome": y, "latent": hidden}
    if x and y:
        query = Query.of(dag := Dag.of(nodes, edges), x, y, hidden)
        canonical = query.canonical()
        found["canonical"] = None if canonical is None else dag.named(canonical)
        if query.allowed().bit_count() <= _MOST_CANDIDATES:
            found["minimal"] = [dag.named(mask) for mask in query.minimal_sets()]
            found["all"] = [dag.named(mask) for mask in query.all_sets()]
        found |= {"identifiable": True, "formula": None}
        with suppress(InputError):  # too long to write, which should not hide the rest
            found["formula"] = estimand(query)
            found["identifiable"] = found["formula"] is not None
    if as_json:
        print_json(found)
        return
    say(f"{network.name}: {count(len(nodes), 'node')}, {count(len(edges), 'edge')}")
    say(f"Nodes: {', '.join(nodes)}", *(f"  {a} -> {b}" for a, b in edges))
    if hidden:
        say(f"Latent: {', '.join(hidden)}")
    if not (x and y):
        say("For adjustment sets, give --treatment and --outcome.")
        return
    say(f"Treatment: {x}", f"Outcome: {y}")
    _print_sets(found)
    formula = f"Formula for the effect: {found['formula'] or '(too long to print)'}"
    say(formula if found["identifiable"] else "The effect is not identifiable.")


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
