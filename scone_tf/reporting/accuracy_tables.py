"""Accuracies with their ranks, paired differences, and the spread over seeds."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from scone_tf.evaluation.statistics import ranks
from scone_tf.reporting.comparison import Comparison, Difference, difference, shape
from scone_tf.reporting.inputs import Result
from scone_tf.reporting.items import Cell, Number, Table

Figures = Sequence[tuple[float, float] | None]  # One per method: a mean and its interval.


def ranked(figures: Figures) -> list[Number | None]:
    """Bold marks the methods that tie for the first place."""
    places = ranks([figure for figure in figures if figure])
    left = iter(places)
    return [
        Number(*figure, rank := next(left), rank == min(places) and len(places) > 1)
        if figure
        else None
        for figure in figures
    ]


def ranked_table(
    name: str, title: str, note: str, methods: Sequence[str], tests: Mapping[str, Figures]
) -> Table:
    numbers = {test: ranked(figures) for test, figures in tests.items()}
    rows: list[list[Cell]] = [[test, *(n or "" for n in row)] for test, row in numbers.items()]
    whole = [[n for n in row if n] for row in numbers.values() if all(row)]
    if len(whole) > 1:
        some = f" of {len(whole)}" if len(whole) < len(numbers) else ""
        means = np.mean([[(n.value, n.rank or 0) for n in row] for row in whole], axis=0)
        rows.append([f"Average{some}", *(Number(value) for value, _ in means)])
        if len(methods) > 1:
            rows.append([f"Average rank{some}", *(Number(rank) for _, rank in means)])
    return Table(name, title, note, ["Test", *methods], rows)


def without_ranks(table: Table) -> Table:
    rows = [
        [dataclasses.replace(cell, rank=None) if isinstance(cell, Number) else cell for cell in row]
        for row in table.rows
    ]
    return dataclasses.replace(table, rows=rows)


def _network(result: Result) -> str:
    backbone, size = result.row.get("backbone"), result.row.get("image_size")
    return " at ".join(filter(None, [backbone and str(backbone), size and f"{size} px"]))


def _setting(comparison: Comparison) -> str:
    """A caption's first sentences: what all of the results have in common."""
    networks = {_network(result) for result in comparison.results}
    counts = {len(result.accuracies) for result in comparison.results}
    shapes = {shape(test) for test in comparison.tests}
    text = f"All models use {min(networks)}. " if len(networks) == 1 and all(networks) else ""
    if len(counts) == 1:
        kind = f" ({min(shapes)})" if len(shapes) == 1 else ""
        text += f"Each test has {min(counts):,} episodes{kind}. "
    elif len(shapes) == 1:
        text += f"The episodes are {min(shapes)}. "
    return text


def _machine(facts: Mapping[str, Any]) -> str:
    precision, replicas = facts.get("precision"), facts.get("replicas")
    on = f"{replicas} replica" if replicas == 1 else f"{replicas} replicas"
    return ", ".join(filter(None, [precision and str(precision), replicas and on]))


def models(comparison: Comparison) -> Table:
    """What each method is. A method whose results differ in this gets a row for each kind."""
    seeds: dict[tuple[str, ...], set[int | None]] = {}
    for result in comparison.results:
        facts = [result.row.get(key) for key in ("learner", "backbone", "image_size", "batch_norm")]
        machines = (_machine(result.training), _machine(result.row))
        kind = (result.method, *(str(fact or "") for fact in facts), *machines)
        seeds.setdefault(kind, set()).add(result.seed)
    rows: list[list[Cell]] = [[*kind, Number(len(each), form="d")] for kind, each in seeds.items()]
    header = ["Method", "Learner", "Backbone", "Image size", "Batch norm"]
    header += ["Trained in", "Tested in", "Seeds"]
    note = "The image size is in pixels. Batch norm names the statistics that were used."
    return Table("models", "The models", note, header, rows)


def accuracies(comparison: Comparison) -> Iterator[Table]:
    methods = comparison.methods
    tests = {
        comparison.title(test): [comparison.accuracy(method, test) for method in methods]
        for test in comparison.tests
    }
    note = (
        f"{_setting(comparison)}Accuracy is in percent and averaged over the seeds, with 95% "
        "intervals over episodes. Bold figures tie for the first place in Meta-Dataset's rank "
        "test, which is unpaired."
    )
    table = ranked_table("accuracy", "Accuracy", note, methods, tests)
    yield without_ranks(table).upright("Method")
    if len(methods) > 1:
        note = "Accuracy in percent, with each rank in brackets. Methods that tie share places."
        yield dataclasses.replace(table, name="ranks", title="Ranks", note=note).upright("Method")


DIFFERENCE_COLUMNS = ["Over episodes", "Over seeds", "Seeds"]


def difference_note(rows: Sequence[Sequence[Cell]]) -> str:
    """`rows` end with the cells of `DIFFERENCE_COLUMNS`."""
    note = (
        "Differences are in percentage points, on the same episodes and seeds, with 95% "
        "intervals. A bold figure's interval excludes zero. The interval over episodes holds for "
        "these trained models only."
    )
    if any(over_seeds for *_, over_seeds, _ in rows):
        note += " The interval over seeds (Student's t) says what training again may give."
    return note


def difference_cells(found: Difference) -> list[Cell]:
    cells: list[Cell] = [
        "" if half is None else Number(found.mean, half, bold=abs(found.mean) > half, form="+.2f")
        for half in (found.over_episodes, found.over_seeds)
    ]
    return [*cells, Number(found.seeds, form="d")]


def differences(comparison: Comparison) -> Iterator[Table]:
    reference = comparison.reference
    rows: list[list[Cell]] = [
        [method, comparison.title(test), *difference_cells(difference(ours, theirs))]
        for method in comparison.methods
        for test in comparison.tests
        if method != reference
        and comparison.paired
        and (ours := comparison(method, test))
        and (theirs := comparison(reference, test))
    ]
    if rows:
        header = ["Method", "Test", *DIFFERENCE_COLUMNS]
        title = f"Each method minus {reference}"
        yield Table("differences", title, difference_note(rows), header, rows)


def seeds(comparison: Comparison) -> Iterator[Table]:
    found = list(dict.fromkeys(result.seed for result in comparison.results))
    rows: list[list[Cell]] = []
    for method in comparison.methods:
        for test in comparison.tests:
            means = {each.seed: each.accuracies.mean() for each in comparison(method, test)}
            if len(means) > 1:
                each = (Number(means[seed]) if seed in means else "" for seed in found)
                spread = Number(float(np.std(list(means.values()), ddof=1)))
                rows.append([method, comparison.title(test), *each, spread])
    if rows:
        header = ["Method", "Test", *(f"Seed {seed}" for seed in found), "Standard deviation"]
        yield Table("seeds", "Spread over seeds", "Accuracy in percent.", header, rows)


def validation(comparison: Comparison) -> Iterator[Table]:
    runs = {(each.method, each.seed): each for each in comparison.results}
    rows: list[list[Cell]] = [
        [method, str(seed), str(run.row.get("step")), Number(curve[0][1]), Number(curve[-1][1])]
        for (method, seed), run in runs.items()
        if (curve := run.training.get("valid_curve"))
    ]
    if rows:
        note = "In percent, on each run's own validation episodes, before and after fine-tuning."
        header = ["Method", "Seed", "Chosen step", "At step 0", "At the last step"]
        yield Table("validation", "Validation accuracy", note, header, rows)
