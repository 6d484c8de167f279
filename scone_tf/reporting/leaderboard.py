"""Our results beside rows of Meta-Dataset's leaderboard, none of which was measured here.

The figures are those of github.com/google-research/meta-dataset at commit 1676095.
"""

import json
from collections.abc import Sequence

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.reporting.comparison import Comparison
from scone_tf.reporting.inputs import Result, Test
from scone_tf.reporting.items import Cell, Number, Table

_SOURCES = (
    "ilsvrc_2012", "omniglot", "aircraft", "cu_birds", "dtd", "quickdraw", "fungi", "vgg_flower",
    "traffic_sign", "mscoco",
)  # fmt: skip
_EPISODES = 600
# Each board's training sources, in words and by name.
BOARDS = {
    "leaderboard_imagenet": ("ImageNet alone", _SOURCES[:1]),
    "leaderboard_all": ("all eight training sources", _SOURCES[:8]),
}
# Each method's accuracy and interval, in the order of `_SOURCES`.
_FIGURES = {
    "leaderboard_imagenet": {
        "Finetune": "45.78 1.10  60.85 1.58  68.69 1.26  57.31 1.26  69.05 0.90 "
        "42.60 1.17  38.20 1.02  85.51 0.68  66.79 1.31  34.86 0.97",
        "ProtoNet": "50.50 1.08  59.98 1.35  53.10 1.00  68.79 1.01  66.56 0.83 "
        "48.96 1.08  39.71 1.11  85.27 0.77  47.12 1.10  41.00 1.10",
        "fo-Proto-MAML": "49.53 1.05  63.37 1.33  55.95 0.99  68.66 0.96  66.49 0.83 "
        "51.52 1.00  39.96 1.14  87.15 0.69  48.83 1.09  43.74 1.12",
        "Simple CNAPs": "54.80 1.20  62.00 1.30  49.20 0.90  66.50 1.00  71.60 0.70 "
        "56.60 1.00  37.50 1.20  82.10 0.90  63.10 1.10  45.80 1.00",
        "CTX": "62.76 0.99  82.21 1.00  79.49 0.89  80.63 0.88  75.57 0.64 "
        "72.68 0.82  51.58 1.11  95.34 0.37  82.65 0.76  59.90 1.02",
        "TSA, ResNet-18": "59.50 1.10  78.20 1.20  72.20 1.00  74.90 0.90  77.30 0.70 "
        "67.60 0.90  44.70 1.00  90.90 0.60  82.50 0.80  59.00 1.00",
        "DIPA": "71.40 0.90  84.30 1.20  86.70 1.00  88.20 0.90  87.10 0.60 "
        "74.60 0.80  61.40 1.20  97.40 0.40  88.90 1.00  65.20 1.00",
    },
    "leaderboard_all": {
        "ProtoNet": "44.50 1.05  79.56 1.12  71.14 0.86  67.01 1.02  65.18 0.84 "
        "64.88 0.89  40.26 1.13  86.85 0.71  46.48 1.00  39.87 1.06",
        "fo-Proto-MAML": "46.52 1.05  82.69 0.97  75.23 0.76  69.88 1.02  68.25 0.81 "
        "66.84 0.94  41.99 1.17  88.72 0.67  52.42 1.08  41.74 1.13",
        "Simple CNAPs": "56.50 1.10  91.90 0.60  83.80 0.60  76.10 0.90  70.00 0.80 "
        "78.30 0.70  49.10 1.20  91.30 0.60  59.20 1.00  42.40 1.10",
        "SUR": "56.10 1.10  93.10 0.50  84.60 0.70  70.60 1.00  71.00 0.80 "
        "81.30 0.60  64.20 1.10  82.80 0.80  53.40 1.00  50.10 1.00",
        "FLUTE": "51.80 1.10  93.20 0.50  87.20 0.50  79.20 0.80  68.80 0.80 "
        "79.50 0.70  58.10 1.10  91.60 0.60  58.40 1.10  50.00 1.00",
        "URL": "57.51 1.08  94.51 0.41  88.59 0.46  80.54 0.69  76.17 0.67 "
        "81.94 0.56  68.75 0.95  92.11 0.48  63.34 1.19  54.03 0.96",
        "TSA": "57.35 1.05  94.96 0.38  89.33 0.44  81.42 0.74  76.74 0.72 "
        "82.01 0.57  67.40 0.99  92.18 0.52  83.55 0.90  55.75 1.06",
        "DIPA": "70.90 1.00  84.70 1.10  86.30 1.00  90.80 0.80  88.60 0.50 "
        "75.30 0.80  66.60 1.10  97.90 0.30  91.30 1.00  64.80 1.00",
    },
}


def _has_the_benchmarks_episodes(test: Test) -> bool:
    is_variable = not (test.way or test.shots or json.loads(test.config))
    return is_variable and test.split == "test" and test.source in _SOURCES


def _departures(results: Sequence[Result], board: str) -> list[str]:
    """How one method's protocol differs from the board's, beyond the caveats of every table."""
    found = []
    for result in results:
        trained_on = result.row.get("trained_on")
        if trained_on is None:
            found.append("its training data is not recorded")
        elif set(map(str, trained_on)) != set(BOARDS[board][1]):
            found.append(f"trained on {', '.join(map(str, trained_on)) or 'none of the sources'}")
        if len(result.accuracies) < _EPISODES:
            found.append(f"tested on {len(result.accuracies)} episodes, and not {_EPISODES}")
        if result.row.get("batch_norm") == "batch":
            found.append("its queries share their batch statistics")
    return list(dict.fromkeys(found))


def _row(method: str, figures: Sequence[tuple[float, float] | None]) -> list[Cell]:
    means = [figure[0] for figure in figures if figure]
    average: Cell = Number(float(np.mean(means))) if len(means) == len(figures) else ""
    return [method, *(Number(*figure) if figure else "" for figure in figures), average]


def table(board: str, comparison: Comparison) -> Table:
    tests = {test.source: test for test in comparison.tests if _has_the_benchmarks_episodes(test)}
    if not tests:
        raise InputError(
            "None of these results is of Meta-Dataset's episodes on its test classes, as the "
            "leaderboard's are. Run `evaluate` on its sources without --way, --shots and "
            "--queries, or leave --published out."
        )
    note = (
        f"The published rows are a selection, trained on {BOARDS[board][0]}. We did not measure "
        "them, and their backbones, image sizes and pre-training differ from one another."
    )
    rows = []
    for method in comparison.methods:
        if results := [each for test in tests.values() for each in comparison(method, test)]:
            own = {source: comparison.accuracy(method, test) for source, test in tests.items()}
            rows.append(_row(method, [own.get(source) for source in _SOURCES]))
            if departures := _departures(results, board):
                note += f" Unlike them, {method}: {'; '.join(departures)}."
    for method, text in _FIGURES[board].items():
        numbers = list(map(float, text.split()))
        figures = list(zip(numbers[::2], numbers[1::2], strict=True))
        rows.append(_row(f"{method} (published)", figures))
    header = ["Method", *_SOURCES, "Average"]
    return Table("leaderboard", "Beside Meta-Dataset's leaderboard", note, header, rows)
