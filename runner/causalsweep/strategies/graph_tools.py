"""`with_tools`: the model may look things up in the graph that its prompt shows."""

from collections.abc import Sequence
from typing import Annotated, Any, Unpack

from pydantic import Field

from causalsweep.core.asking import (
    MAX_ROUNDS,
    Ask,
    AskWrapper,
    Message,
    Options,
    Prompt,
    Reply,
    Strategy,
    Tool,
    ToolError,
    split_prompt,
)
from causalsweep.graphs.algorithms.dag import Dag, Edge, Query
from causalsweep.manifest.base import Count


class GraphTools:
    """The methods' names, parameters and docstrings are sent, so a change is paid for again."""

    def __init__(self, nodes: Sequence[str], edges: Sequence[Edge]) -> None:
        self._dag = Dag.of(nodes, edges)

    def parents(self, node: str) -> list[str]:
        """The nodes with an edge into this node."""
        return self._dag.named(self._dag.parents[self._index(node)])

    def children(self, node: str) -> list[str]:
        """The nodes that this node has an edge into."""
        return self._dag.named(self._dag.children[self._index(node)])

    def ancestors(self, node: str) -> list[str]:
        """The nodes with a directed path to this node, not counting the node itself."""
        return self._dag.named(self._dag.ancestors(self._dag.parents[self._index(node)]))

    def descendants(self, node: str) -> list[str]:
        """The nodes that a directed path from this node reaches, not counting the node itself."""
        return self._dag.named(self._dag.descendants(self._dag.children[self._index(node)]))

    def is_d_separated(
        self, x: str, y: str, given: list[str], ignore_edges_out_of_x: bool = False
    ) -> bool:
        """Whether the nodes in `given` block every path between x and y.

        With ignore_edges_out_of_x, only paths that begin with an edge into x count.
        """
        first, second = self._index(x), self._index(y)
        blocked = sum({1 << self._index(node) for node in given})
        if x == y or x in given or y in given:
            raise ToolError("x and y must differ, and must not be in `given`.")
        ignored = self._dag.children[first] if ignore_edges_out_of_x else 0
        return Query(self._dag, first, second).separates(blocked, without=ignored)

    def _index(self, node: str) -> int:
        if node not in self._dag.names:
            raise ToolError(f"the graph has no node {node!r}. Spell it as the question does.")
        return self._dag.names.index(node)


class _WithTools(AskWrapper):
    def __init__(self, ask: Ask, case: Any, max_rounds: int) -> None:
        super().__init__(ask)
        graph, self._case, self._max_rounds = GraphTools(case.nodes, case.edges), case, max_rounds
        relatives = (graph.parents, graph.children, graph.ancestors, graph.descendants)
        self._tools: list[Tool] = [*relatives, graph.is_d_separated]

    @property
    def structured(self) -> bool:
        """A schema would leave the model no way to call a tool."""
        return False

    async def __call__(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        system, earlier, text = split_prompt(prompt, options.get("system"))
        first, *rest = (*earlier, Message("user", text))
        # Always the first message, so that each turn of a conversation begins alike.
        if isinstance(first, Message) and first.role == "user":
            first = Message("user", self._case.render("tools", question=first.text))
        options |= {"system": system, "tools": [*self._tools, *options.get("tools", ())]}
        return await self.ask([first, *rest], **Options(max_rounds=self._max_rounds) | options)


async def with_tools(
    case: Any,
    ask: Ask,
    *,
    base: Strategy,
    max_rounds: Annotated[Count, Field(le=100)] = MAX_ROUNDS,
) -> Any:
    """Every call of `base` may use tools on the case's `nodes` and `edges`."""
    return await base(case, _WithTools(ask, case, max_rounds))
