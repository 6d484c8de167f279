"""What keeps a result from being compared with published ones, as marks and their footnotes."""

import collections
from collections.abc import Iterable

from scone_tf.evaluation.results import Row
from scone_tf.system import console

_MARKS = UNOFFICIAL, OUTSIDE_DATA, SEEN_CLASSES = "†", "‡", "§"


class Caveats:
    """The caveats of some rows, each given with its method's name.

    Attributes:
        text: The footnotes, or nothing if no row has a caveat.
    """

    def __init__(self, rows: Iterable[tuple[str, Row]]) -> None:
        self._of_method: dict[str, set[str]] = collections.defaultdict(set)
        self._of_source: dict[str, set[str]] = collections.defaultdict(set)
        subjects: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
        for method, row in rows:
            source = str(row["source"])
            if row.get("unofficial"):
                self._of_source[source].add(UNOFFICIAL)
                text = "Not the benchmark's classes, images or split, so not comparable with "
                subjects[UNOFFICIAL, f"{text}published results"].append(source)
            if row.get("unknown_data") or row.get("public_data"):
                self._of_method[method].add(OUTSIDE_DATA)
                data = row.get("public_data") or "data that is not recorded"
                text = f"Pre-trained on {data}, which may hold the test classes, or these images"
                subjects[OUTSIDE_DATA, text].append(method)
            if seen := row.get("seen_classes"):
                self._of_method[method].add(SEEN_CLASSES)
                self._of_source[source].add(SEEN_CLASSES)
                text = f"Training saw, by name, {seen} of the {row.get('classes')} tested classes"
                subjects[SEEN_CLASSES, f"{text} of {source}"].append(method)
        footnotes = [
            f"{mark} {text}: {', '.join(dict.fromkeys(subjects[mark, text]))}."
            for mark, text in sorted(subjects, key=lambda key: _MARKS.index(key[0]))
        ]
        self.text = console.printable(" ".join(footnotes))

    def of_method(self, method: str) -> str:
        """The marks to put after a method's name."""
        return _joined(self._of_method[method])

    def of_source(self, source: str) -> str:
        """The marks to put after a source's name."""
        return _joined(self._of_source[source])


def _joined(marks: set[str]) -> str:
    return "".join(mark for mark in _MARKS if mark in marks)
