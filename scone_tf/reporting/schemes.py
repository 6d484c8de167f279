"""Compares the sampling schemes, within scenarios that differ in nothing else."""

import collections
from collections.abc import Iterator

from scone_tf.evaluation.statistics import mean_and_interval, ranks
from scone_tf.reporting.accuracy_tables import DIFFERENCE_COLUMNS, difference_cells, difference_note
from scone_tf.reporting.comparison import Comparison, difference, on_shared_seeds, per_episode
from scone_tf.reporting.inputs import Result
from scone_tf.reporting.items import Cell, Number, Table

_Scenario = dict[str, list[Result]]  # A scheme's results, one per seed.


def scheme(result: Result) -> str:
    return str(result.training.get("sampling") or "baseline")


def _scenarios(comparison: Comparison) -> list[_Scenario]:
    """A scenario is a learner, a backbone, a conditioning, training episodes and a test."""
    found: dict[tuple, _Scenario] = collections.defaultdict(dict)
    for method in comparison.methods:
        for test in comparison.tests:
            if (results := comparison(method, test)) and "sampling" in results[0].training:
                row, training = results[0].row, results[0].training
                model = [row.get(key) for key in ("learner", "backbone", "max_shot", "trained_on")]
                key = (str([*model, training.get("way"), training.get("shots")]), test)
                found[key].setdefault(scheme(results[0]), results)
    return [scenario for scenario in found.values() if len(scenario) > 1]


def against_baseline(comparison: Comparison) -> Iterator[Table]:
    rows: list[list[Cell]] = [
        [
            results[0].method,
            comparison.title(results[0].test),
            *difference_cells(difference(results, scenario["baseline"])),
        ]
        for scenario in (_scenarios(comparison) if comparison.paired else [])
        for name, results in scenario.items()
        if name != "baseline" and "baseline" in scenario
    ]
    if rows:
        rows.sort(key=lambda row: comparison.methods.index(str(row[0])))
        title, header = "Each scheme minus its baseline", ["Method", "Test", *DIFFERENCE_COLUMNS]
        yield Table("schemes", title, difference_note(rows), header, rows)


def tally(comparison: Comparison) -> Iterator[Table]:
    counts: dict[str, dict[str, list[int]]] = {"In domain": {}, "Across domains": {}}
    for scenario in _scenarios(comparison):
        groups = on_shared_seeds(list(scenario.values()))
        figures = [mean_and_interval(per_episode(results)) for results in groups]
        places, first = ranks(figures), groups[0][0]
        seen = first.test.source in first.row.get("trained_on", ())
        for name, (mean, _), place in zip(scenario, figures, places, strict=True):
            count = counts["In domain" if seen else "Across domains"].setdefault(name, [0, 0, 0])
            for column, hit in enumerate((True, mean == max(figures)[0], place == min(places))):
                count[column] += hit
    rows: list[list[Cell]] = [
        [domain, name, *(Number(count, form="d") for count in found)]
        for domain, by_scheme in counts.items()
        for name, found in by_scheme.items()
    ]
    if rows:
        note = (
            "A scenario is one learner, backbone and test, on the seeds that all its schemes "
            "have. Among the best: tied for the first place in the rank test."
        )
        header = ["Tests", "Scheme", "Scenarios", "Best", "Among the best"]
        yield Table("tally", "How often each scheme is best", note, header, rows)
