"""Class hierarchies in which a node may have several parents, as in WordNet."""

import dataclasses
import graphlib
from collections.abc import Mapping
from typing import Any

_MAX_SPANNED = 5_000_000  # A deep chain of nodes would take memory by the square of its length.


@dataclasses.dataclass(frozen=True)
class Graph:
    """A directed acyclic graph whose leaves are classes. Both maps have every node as a key."""

    children: Mapping[str, tuple[str, ...]]
    words: Mapping[str, str]

    def leaves(self) -> list[str]:
        return sorted(node for node, below in self.children.items() if not below)

    def spans(self) -> dict[str, frozenset[str]]:
        """The distinct leaves at or below each node, in the order of the nodes' ids."""
        spans: dict[str, frozenset[str]] = {}
        work = 0
        for node in graphlib.TopologicalSorter(self.children).static_order():
            below = [spans[child] for child in self.children[node]]
            if (work := work + sum(map(len, below))) > _MAX_SPANNED:
                raise ValueError(f"the hierarchy's nodes span over {_MAX_SPANNED:,} classes in all")
            spans[node] = frozenset().union(*below) if below else frozenset([node])
        return dict(sorted(spans.items()))

    def to_json(self) -> list[dict[str, Any]]:
        parents: dict[str, list[str]] = {node: [] for node in sorted(self.children)}
        for node in parents:
            for child in self.children[node]:
                parents[child].append(node)
        return [
            {
                "wn_id": node,
                "words": self.words[node],
                "children_ids": sorted(self.children[node]),
                "parents_ids": above,
            }
            for node, above in parents.items()
        ]

    @classmethod
    def from_json(cls, nodes: list[dict[str, Any]]) -> "Graph":
        children = {node["wn_id"]: tuple(sorted(node["children_ids"])) for node in nodes}
        if len(children) < len(nodes):
            raise ValueError("the hierarchy has a node twice")
        unknown = {child for below in children.values() for child in below} - children.keys()
        if unknown:
            raise ValueError(f"the hierarchy has no node {min(unknown)!r}")
        try:
            graphlib.TopologicalSorter(children).prepare()
        except graphlib.CycleError:
            raise ValueError("the hierarchy has a cycle") from None
        graph = cls(children, {node["wn_id"]: node["words"] for node in nodes})
        graph.spans()  # Meets its limit while the caller still knows the file.
        return graph
