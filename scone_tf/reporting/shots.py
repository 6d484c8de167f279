"""Accuracy by shot, and the shots themselves: the SCONE paper's Figures 2, 5, 6 and 7."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scone_tf.core.errors import InputError
from scone_tf.data.sampling import EpisodeSampler
from scone_tf.data.spec import SPLITS
from scone_tf.data.store import ClassStore
from scone_tf.evaluation.statistics import mean_and_interval
from scone_tf.reporting import plotting
from scone_tf.reporting.accuracy_tables import ranked_table, without_ranks
from scone_tf.reporting.comparison import Comparison, difference, per_episode, shots_text
from scone_tf.reporting.inputs import Result, Test
from scone_tf.reporting.items import Item, Plot, Table
from scone_tf.system import console

_RANGES = {"Under 5": (0, 5), "5 to 15": (5, 15), "15 or more": (15, np.inf)}
_SAMPLED_EPISODES = 600


def _train_shots(result: Result) -> str:
    if result.row.get("stage") == "pretrain":
        return "none"
    return shots_text(result.training["shots"]) if "shots" in result.training else ""


def by_shot(comparison: Comparison) -> Iterator[Item]:
    series: dict[Test, list[Test]] = collections.defaultdict(list)
    for test in sorted((test for test in comparison.tests if test.shot), key=lambda t: t.shot or 0):
        series[dataclasses.replace(test, shots=None)].append(test)
    for number, tests in enumerate((tests for tests in series.values() if tests[1:]), 1):
        methods = [m for m in comparison.methods if all(comparison(m, test) for test in tests)]
        if not methods:
            continue
        figures = {
            f"{test.shot}-shot": [comparison.accuracy(method, test) for method in methods]
            for test in tests
        }
        where = f"{console.printable(tests[0].source)}, {tests[0].way or 'variable'}-way"
        title, note = f"Accuracy by shot: {where}", "With 95% intervals over episodes."
        cells = without_ranks(ranked_table("", "", "", methods, figures)).rows[: len(tests)]
        rows = [
            [method, _train_shots(comparison(method, tests[0])[0]), *(row[i] for row in cells)]
            for i, method in enumerate(methods, 1)
        ]
        yield Table(f"by_shot_{number}", title, note, ["Method", "Training shots", *figures], rows)
        yield Plot(f"by_shot_{number}", title, note, plotting.dot_panels(methods, figures))
        if comparison.paired and comparison.reference in methods and methods[1:]:
            yield Plot(
                f"by_shot_{number}_paired",
                f"Each method minus {comparison.reference}: {where}",
                "With 95% intervals of the paired differences over episodes.",
                _paired_lines(comparison, methods, tests),
            )


def _paired_lines(comparison: Comparison, methods: list[str], tests: list[Test]) -> Figure:
    figure, (ax,) = plotting.panels(1, size=(6.5, 3.6))
    shots = np.array([test.shot for test in tests])
    handles: dict[str, Any] = {}
    ax.axhline(0, color="#444444", linewidth=0.8)
    for position, method in enumerate(methods):
        if method != comparison.reference:
            pairs = ((comparison(method, t), comparison(comparison.reference, t)) for t in tests)
            means, intervals = zip(*(difference(*pair)[:2] for pair in pairs), strict=True)
            apart = 1 + 0.015 * (position - len(methods) / 2)  # Or the intervals hide each other.
            handles[method] = ax.errorbar(
                shots * apart, means, intervals, markersize=4, lw=1.2, **plotting.look(position)
            )
    ylabel = f"Accuracy minus {plotting.short(comparison.reference)}, points"
    ax.set(xscale="log", xlabel="Test shot", ylabel=ylabel)
    ax.set_xticks(shots, list(map(str, shots)))
    ax.minorticks_off()
    ax.grid(axis="y")
    figure.legend(handles.values(), map(plotting.short, handles), loc="outside right center")
    return figure


def by_shot_range(comparison: Comparison) -> Iterator[Item]:
    methods = comparison.methods
    tests = [
        test
        for test in (comparison.shared_tests() if comparison.paired else [])
        if comparison(methods[0], test)[0].mean_shots is not None
    ]
    if not tests:
        return
    shots = np.hstack([np.asarray(comparison(methods[0], test)[0].mean_shots) for test in tests])
    scores = [np.hstack([per_episode(comparison(m, test)) for test in tests]) for m in methods]
    figures: dict[str, list[tuple[float, float] | None]] = {
        f"{name} ({inside.sum()} episodes)": [mean_and_interval(each[inside]) for each in scores]
        for name, (low, high) in _RANGES.items()
        if (inside := (low <= shots) & (shots < high)).sum() > 1
    }
    if figures:
        title = "Accuracy by the episode's mean shot"
        note = "The episodes of all sources together, with 95% intervals."
        table = without_ranks(ranked_table("by_shot_range", title, note, methods, figures))
        header, rows = ["Mean shot", *methods], table.rows[: len(figures)]
        yield dataclasses.replace(table, header=header, rows=rows).upright("Method")
        yield Plot("by_shot_range", title, note, plotting.dot_panels(methods, figures))


def _sampled_shots(store: ClassStore, split: str, test: Test) -> list[int]:
    try:
        sampler = EpisodeSampler(store.name, store.spec, split, test.episode_config(), seed=0)
    except InputError:  # The source lacks the split, or its classes there are too few.
        return []
    return np.hstack([sampler(number).shots for number in range(_SAMPLED_EPISODES)]).tolist()


def histograms(comparison: Comparison, stores: Mapping[str, ClassStore]) -> Iterator[Plot]:
    """With the records, of every split; without, of the episodes that were tested."""
    counts: dict[str, collections.Counter] = {split: collections.Counter() for split in SPLITS}
    firsts = {result.test: result for result in reversed(comparison.results)}
    for test, result in firsts.items():
        if test.shots is None and stores:
            for split in SPLITS if test.source in stores else ():
                counts[split].update(_sampled_shots(stores[test.source], split, test))
        elif test.shots is None:
            counts[test.split].update(dict(result.row.get("shot_counts", [])))
    if not (counts := {split: found for split, found in counts.items() if found}):
        return
    figure, axes = plotting.panels(len(counts), size=(3.2, 2.5), sharex=True, sharey=True)
    highest = max(map(max, counts.values()))
    edges = np.arange(41) * np.ceil(highest / 40) + 0.5  # Each bar holds equally many shots.
    for ax, (split, found) in zip(axes, counts.items(), strict=True):
        shares = 100 * np.array(list(found.values())) / found.total()
        ax.hist(list(found), edges.tolist(), weights=shares, color=plotting.COLOURS[0])
        ax.set(title=split, xlabel="Shot")
    axes[0].set_ylabel("Classes, %")
    note = "Of the tested episodes. With --records_root_dir, of every split."
    if stores:
        note = f"Of {_SAMPLED_EPISODES} episodes for each source and split."
    yield Plot("shot_histograms", "The shots of classes in imbalanced episodes", note, figure)
