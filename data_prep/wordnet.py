"""Builds ImageNet's class hierarchies from WordNet, as Meta-Dataset does."""

import collections
import graphlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from scone_tf.data.hierarchy import Graph
from scone_tf.errors import InputError

from . import layout

CARNIVORE = "n02075296"  # The root of the valid split.
DEVICE = "n03183080"  # The root of the test split.


def _reachable(start: Iterable[str], edges: Mapping[str, Collection[str]]) -> set[str]:
    found, queue = set(start), list(start)
    while queue:
        new = set(edges.get(queue.pop(), ())) - found
        found |= new
        queue += new
    return found


class WordNet:
    """The nouns of `words.txt`, linked by `wordnet.is_a.txt`."""

    def __init__(self, is_a: Path, words: Path) -> None:
        self._is_a, self._words_path = is_a, words
        self._words = dict(layout.columns(words, 2))
        self._parents: dict[str, list[str]] = collections.defaultdict(list)
        self._children: dict[str, list[str]] = collections.defaultdict(list)
        for parent, child in layout.columns(is_a, 2):
            self._parents[child].append(parent)
            self._children[parent].append(child)

    def split(self, classes: Collection[str]) -> dict[str, Graph]:
        """The benchmark's division: carnivores are valid, devices test, and the rest train."""
        self._check(classes)
        animals, devices = (_reachable([root], self._children) for root in (CARNIVORE, DEVICE))
        valid = animals.intersection(classes)  # WordNet has no carnivorous device.
        test = devices.intersection(classes) - valid
        return {
            "train": self._graph(set(classes) - valid - test),
            "valid": self._graph(valid, within=animals),
            "test": self._graph(test, within=devices),
        }

    def unsplit(self, classes: Collection[str]) -> dict[str, Graph]:
        self._check(classes)
        return {"train": self._graph(classes), "valid": Graph({}, {}), "test": Graph({}, {})}

    def _check(self, classes: Collection[str]) -> None:
        if unknown := sorted(name for name in classes if name not in self._parents):
            raise InputError(
                f"{self._is_a} does not list the class {unknown[0]}. Download the file again, or "
                "remove that class."
            )
        above = _reachable([p for name in classes for p in self._parents[name]], self._parents)
        if inner := sorted(above.intersection(classes)):
            raise InputError(
                f"The class {inner[0]} has other classes below it in WordNet, which none of "
                "ILSVRC 2012 has. Use that set, or convert these images with `folder`."
            )
        if nameless := sorted(above.union(classes) - self._words.keys()):
            raise InputError(f"{self._words_path} lacks {nameless[0]}. Download it again.")

    def _graph(self, leaves: Collection[str], within: set[str] | None = None) -> Graph:
        """The leaves and their ancestors, less every node that has a single child."""
        nodes = _reachable(leaves, self._parents)
        nodes &= nodes if within is None else within
        below = {node: nodes.intersection(self._children.get(node, ())) for node in nodes}
        try:
            upwards = list(graphlib.TopologicalSorter(below).static_order())
        except graphlib.CycleError:
            raise InputError(f"{self._is_a} has a cycle. Download it again.") from None
        stand_in: dict[str, str] = {}  # A node itself, or what replaces it among its parents.
        children = {}
        for node in upwards:
            kept = sorted({stand_in[child] for child in below[node]})
            stand_in[node] = kept[0] if len(kept) == 1 else node
            if len(kept) != 1:
                children[node] = tuple(kept)
        return Graph(children, {node: self._words[node] for node in children})
