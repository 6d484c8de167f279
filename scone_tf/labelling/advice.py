"""The table of `suggest`: images to label, then doubtful examples, then all other examples."""

import collections
import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from scone_tf.heads.base import Head
from scone_tf.labelling import embedding, fitted, given, suggestions
from scone_tf.labelling.bulk import comparable, rank
from scone_tf.labelling.extraction import Extractor
from scone_tf.labelling.prediction import UNKNOWN
from scone_tf.labelling.rows import name_cell
from scone_tf.labelling.support import Example
from scone_tf.system.spreadsheet import as_text, csv_line

FORMAT = 1


class Advice(NamedTuple):
    """A row. `label` is a person's, `predicted` the model's, and `same_as` another example."""

    path: str
    label: Any
    reason: str
    predicted: Any = None
    same_as: str | None = None


@dataclasses.dataclass(frozen=True)
class Adviser:
    """`features` are those of the `examples`. Fewer than two classes give no `state`."""

    extractor: Extractor
    head: Head
    examples: Sequence[Example]
    features: np.ndarray
    state: fitted.Fitted | None = None

    @classmethod
    def of(cls, state: fitted.Fitted, extractor: Extractor) -> "Adviser":
        head, support = state.decision.head, state.support
        if state.held is None:
            state = fitted.fit(state.featurizer, state.reader, support, head)
        return cls(extractor, head, support.examples, support.features, state)

    @classmethod
    def without_classifier(
        cls, extractor: Extractor, head: Head, labels: given.Given | None
    ) -> "Adviser":
        """`labels` has one class at most."""
        if labels is None or not labels.paths:
            size = extractor.featurizer.learner.feature_size
            return cls(extractor, head, [], np.zeros((0, size), np.float32))
        paths, digests, features = embedding.embed_files(extractor, list(map(str, labels.paths)))
        examples = [Example(labels.names[0], *file) for file in zip(paths, digests, strict=True)]
        return cls(extractor, head, examples, features)

    def advise(self, paths: list[str], of_no_class: list[str], count: int) -> list[Advice]:
        found = self._to_label(paths, of_no_class, count) if paths else []
        found += self._on_examples()
        return found + [Advice(path, UNKNOWN, "example") for path in of_no_class]

    def _to_label(self, paths: list[str], of_no_class: list[str], count: int) -> list[Advice]:
        paths, digests, features = embedding.embed_files(self.extractor, paths + of_no_class)
        rejected = set(of_no_class)
        known = [row for row, path in enumerate(paths) if path in rejected]
        taken = {each.digest for each in self.examples if each.by_person}
        taken |= {digests[row] for row in known}
        first_copies: dict[str | None, int] = {}
        for row, digest in enumerate(digests):
            if digest not in taken:
                first_copies.setdefault(digest, row)
        known += [len(paths) + i for i, each in enumerate(self.examples) if each.by_person]
        vectors = np.concatenate([comparable(self.head, x) for x in (features, self.features)])
        guesses: list[Any] = [None] * len(paths)
        margins = None
        if self.state:
            best, _, margins = rank(self.state.decision, features)
            classes = self.state.classes
            guesses = [classes[label] for label in best]
        candidates, labelled = (np.array([*x], int) for x in (first_copies.values(), known))
        chosen = suggestions.to_label(vectors, candidates, labelled, margins, count)
        return [Advice(paths[row], None, "next", guesses[row]) for row in chosen]

    def _on_examples(self) -> list[Advice]:
        names = [each.path or f"example {i}" for i, each in enumerate(self.examples)]
        found: dict[int, Advice] = {}
        if self.state and (held := self.state.held):
            classes = self.state.classes
            for position, other in suggestions.mislabelled(
                held.positions, held.labels, held.logits
            ):
                name = self.examples[position].name
                found[position] = Advice(names[position], name, "mislabelled", classes[other])
        for position, twin in self.state.twins if self.state else ():
            copy = Advice(names[position], self.examples[position].name, "duplicate")
            found[position] = found.get(position, copy)._replace(same_as=names[twin])
        for position, example in enumerate(self.examples):
            found.setdefault(position, Advice(names[position], example.name, "example"))
        return [row for position, row in found.items() if self.examples[position].by_person]


def lines(found: Sequence[Advice], form: str) -> Iterator[str]:
    if form == "jsonl":
        yield from (json.dumps(row._asdict() | {"format": FORMAT}) + "\n" for row in found)
        return
    yield csv_line(list(Advice._fields))
    for row in found:
        path, twin = as_text(row.path, "./"), as_text(row.same_as or "", "./")
        yield csv_line([path, name_cell(row.label), row.reason, name_cell(row.predicted), twin])


def summary(found: Sequence[Advice]) -> str:
    counts = collections.Counter(row.reason for row in found)
    text = f"Images to label next: {counts['next']:,}."
    if counts["next"] < len(found):
        text += (
            f" Examples that look mislabelled: {counts['mislabelled']:,}."
            f" Near copies: {sum(row.same_as is not None for row in found):,}."
        )
    return text
