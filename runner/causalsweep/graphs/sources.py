"""Turns a manifest's `graphs` into networks: found, read, labelled and cut to size."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from itertools import cycle, islice
from os.path import exists
from pathlib import Path
from random import Random

from causalsweep.core.errors import InputError, Problems, did_you_mean
from causalsweep.core.files import shipped
from causalsweep.graphs.algorithms.dag import Dag, joined, members, reach, shuffled
from causalsweep.graphs.formats.read import read_metadata, read_network
from causalsweep.graphs.network import Metadata, Network
from causalsweep.manifest.base import GraphSettings, Level
from causalsweep.manifest.load import resolve_path

VOCABULARY_FILE = "vocabulary.json"
RANDOM = "random"
"""The `graph` label of random DAGs."""


@dataclass(frozen=True, slots=True)
class Source:
    """One named graph at one size. `network.name` is its `graph` label."""

    network: Network
    own_metadata: Mapping[Level, Metadata] = field(default_factory=dict)
    """What the user's own files say, by the level that each stands for."""
    digest: str = ""
    """Changes with what was read, and not with how the files were saved."""


def shipped_networks() -> dict[str, Path]:
    paths = sorted(shipped("graphs").glob("*.json"))
    return {path.stem: path for path in paths if path.name != VOCABULARY_FILE}


def find_network(name_or_path: str | Path, folder: Path) -> Network:
    """A shipped network, or a file relative to `folder`, which is then named after its stem."""
    return read_network(_locate(str(name_or_path), folder))


def load_sources(graphs: Sequence[GraphSettings], folder: Path, seed: int) -> list[Source]:
    """One source for each graph and cut size, no two with the same label and size."""
    problems = Problems()
    sources: list[Source] = []
    files: dict[str, Path] = {}
    for settings in graphs:
        with problems.at():
            network = read_network(path := _locate(settings.source, folder))
            network = replace(network, name=settings.name or network.name)
            own = {}
            for level, file in sorted(settings.metadata.items()):
                with problems.at():
                    words = resolve_path(folder, file)
                    own[level] = read_metadata(words, network.nodes, network.latent)
            name, path = network.name, path.resolve()
            sizes = settings.cut_to or [len(network.nodes)]
            taken = {len(other.network.nodes) for other in sources if other.network.name == name}
            if name == RANDOM or files.setdefault(name, path) != path or taken & {*sizes}:
                raise InputError(
                    f"graph {settings.source!r}: its label {name!r} is taken. Give it another, as "
                    f'in `{{ source = "{settings.source}", name = "{name}-2" }}`.'
                )
            for size in sizes:
                with problems.at():
                    part = cut(network, size, str(seed))
                    digest = hashlib.sha256(repr((part, own)).encode()).hexdigest()[:16]
                    sources.append(Source(part, own, digest))
    problems.raise_if_any()
    return sources


def _locate(given: str, folder: Path) -> Path:
    """A shipped network may be named in any letter case. A path is left as it is."""
    networks = shipped_networks()
    if given.lower() in networks:
        return networks[given.lower()]
    path = resolve_path(folder, given)
    # Unlike `Path.exists`, this one doesn't raise on a name that is too long.
    if not exists(path) and Path(given).stem == given:  # noqa: PTH110
        raise InputError(
            f"graph {given!r} is neither a shipped network nor a file in {folder}. "
            f"{did_you_mean(given, networks)}"
        )
    return path


def cut(network: Network, size: int, seed: str) -> Network:
    """A part of exactly `size` nodes. The network's own size gives it whole, connected or not.

    A part is connected and holds its own ancestors. So it hides no common cause, and its
    probability tables still hold as they are.
    """
    if size == len(network.nodes):
        return network
    search = _Search(Dag.of(sorted(network.nodes), network.edges))
    part = search.find(size, Random(f"{seed}/cut/{size}"))
    if part is None:
        # The survey has its own seed, so a size that it offers can be had under every seed.
        parts = search.survey()
        if size not in parts:
            sizes = {*parts, len(network.nodes)}
            nearest = sorted(sorted(sizes, key=lambda other: abs(other - size))[:10])
            raise InputError(
                f"graph {network.name!r} can't be cut to {size} nodes: found no connected part "
                "of that size that holds all its own ancestors. The nearest sizes that can be had: "
                f"{', '.join(map(str, nearest))}."
            )
        part = parts[size]
    kept, words = frozenset(search.dag.named(part)), network.metadata
    has_pair = kept >= {network.treatment, network.outcome}
    return replace(
        network,
        nodes=tuple(node for node in network.nodes if node in kept),
        edges=tuple(edge for edge in network.edges if kept.issuperset(edge)),
        metadata=replace(
            words, variables={node: v for node, v in words.variables.items() if node in kept}
        ),
        tables={node: table for node, table in network.tables.items() if node in kept},
        treatment=network.treatment if has_pair else None,
        outcome=network.outcome if has_pair else None,
        latent=tuple(node for node in network.latent if node in kept),
    )


class _Search:
    """Grows parts at random. An exact size is a subset-sum problem, so the tries are bounded."""

    def __init__(self, dag: Dag) -> None:
        self.dag = dag
        parents = {node: list(members(mask)) for node, mask in enumerate(dag.parents)}
        self._ancestors = [1 << node for node in parents]
        for node in TopologicalSorter(parents).static_order():
            self._ancestors[node] |= joined(self._ancestors, dag.parents[node])
        neighbours = list(map(int.__or__, dag.parents, dag.children))
        left, self._largest = (1 << len(neighbours)) - 1, 0  # the size of its largest component
        while left:
            component = reach(neighbours, left & -left)
            self._largest, left = max(self._largest, component.bit_count()), left & ~component
        self._tries = min(1000, 1 + 100_000 // len(dag.names))

    def find(self, size: int, rng: Random) -> int | None:
        if size > self._largest:
            return None
        parts = (part for growth in self._growths(size, rng) for part in growth)
        return next((part for part in parts if part.bit_count() == size), None)

    def survey(self) -> dict[int, int]:
        """One part of each size that can be found, by its size."""
        found: dict[int, int] = {}
        tries_left = 20 * self._tries
        for size in range(self._largest, 0, -1):
            growths = self._growths(size, Random(f"survey/{size}"))
            while size not in found and tries_left and (growth := next(growths, None)):
                found |= {part.bit_count(): part for part in growth}
                tries_left -= 1
        return found

    def _growths(self, limit: int, rng: Random) -> Iterator[Iterator[int]]:
        order = shuffled(rng, len(self._ancestors))
        starts = [node for node in order if self._ancestors[node].bit_count() <= limit]
        for start in islice(cycle(starts), self._tries):
            yield self._grow(start, limit, rng)

    def _grow(self, start: int, limit: int, rng: Random) -> Iterator[int]:
        """Ever larger parts: each adds a child of the last, with all that child's ancestors."""
        part, offered, candidates = 0, 1 << start, [start]
        while candidates:
            grown = part | self._ancestors[candidates.pop(int(rng.random() * len(candidates)))]
            if grown == part or grown.bit_count() > limit:
                continue
            for node in members(grown & ~part):
                candidates += members(self.dag.children[node] & ~offered)
                offered |= self.dag.children[node]
            part = grown
            yield part
