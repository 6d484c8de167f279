"""Builds ImageNet's class hierarchies from WordNet, as Meta-Dataset does."""

import collections
import graphlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.data.hierarchy import Graph

from . import layout

CARNIVORE = "n02075296"  # The root of the valid split.
DEVICE = "n03183080"  # The root of the test split.


Edges = Mapping[str, Collection[str]]


def _reachable(start: Iterable[str], edges: Edges) -> set[str]:
    found, queue = set(start), list(start)
    while queue:
        new = set(edges.get(queue.pop(), ())) - found
        found |= new
        queue += new
    return found


def _reversed(edges: Edges) -> Edges:
    back = collections.defaultdict(list)
    for node, targets in edges.items():
        for target in targets:
            back[target].append(node)
    return back


def _pruned(children: Edges, leaves: Collection[str], root: str | None = None) -> Edges:
    """The leaves and their ancestors up to `root`, less each node with a single child.

    Where two removed paths met again, a node is left with one child. Upstream's graphs keep it.
    """
    nodes = _reachable(leaves, _reversed(children))
    if root:
        nodes &= _reachable([root], children)
    below = {node: nodes.intersection(children.get(node, ())) for node in nodes}

    def stand_in(node: str) -> str:
        while len(below[node]) == 1:
            (node,) = below[node]
        return node

    return {node: set(map(stand_in, below[node])) for node in nodes if len(below[node]) != 1}


class WordNet:
    """The hierarchy of `wordnet.is_a.txt` over some `classes`, named by `words.txt`."""

    def __init__(self, is_a: Path, words: Path, classes: Collection[str]) -> None:
        self._classes, self._words = set(classes), dict(layout.columns(words, 2))
        self._parents = collections.defaultdict(list)
        for parent, child in layout.columns(is_a, 2):
            self._parents[child].append(parent)
        self._check(is_a, words)
        self._children = _reversed(self._parents)
        self._whole = _pruned(self._children, classes)

    def split(self) -> dict[str, Graph]:
        """The benchmark's division: carnivores are valid, devices test, and the rest train."""
        valid = self.below(CARNIVORE)
        test = self.below(DEVICE) - valid
        graphs = {"train": self._graph(_pruned(self._whole, self._classes - valid - test))}
        for split, leaves, root in (("valid", valid, CARNIVORE), ("test", test, DEVICE)):
            # A partial copy of ImageNet can lose the root in the first pruning.
            children = self._whole if root in self._whole else self._children
            graphs[split] = self._graph(_pruned(children, leaves, root))
        return graphs

    def below(self, node: str) -> set[str]:
        """The classes under a node."""
        return self._classes & _reachable([node], self._children)

    def unsplit(self) -> dict[str, Graph]:
        return {"train": self._graph(self._whole), "valid": Graph({}, {}), "test": Graph({}, {})}

    def _graph(self, children: Edges) -> Graph:
        ordered = {node: tuple(sorted(below)) for node, below in children.items()}
        return Graph(ordered, {node: self._words[node] for node in children})

    def _check(self, is_a: Path, words: Path) -> None:
        classes, parents = self._classes, self._parents
        if unknown := sorted(classes - parents.keys()):
            raise InputError(
                f"{is_a} does not list the class {unknown[0]}. Download the file again, or "
                "remove that class."
            )
        above = _reachable([parent for name in classes for parent in parents[name]], parents)
        if inner := sorted(above & classes):
            raise InputError(
                f"The class {inner[0]} has other classes below it in WordNet, which none of "
                "ILSVRC 2012 has. Use that set, or convert these images with `folder`."
            )
        if nameless := sorted((above | classes) - self._words.keys()):
            raise InputError(f"{words} lacks {nameless[0]}. Download it again.")
        try:
            graphlib.TopologicalSorter({node: parents.get(node, ()) for node in above}).prepare()
        except graphlib.CycleError:
            raise InputError(f"{is_a} has a cycle. Download it again.") from None
