"""How the difficulty of episodes is distributed, and how it carries over between models."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from scone_tf.reporting import plotting
from scone_tf.reporting.comparison import Comparison, shape
from scone_tf.reporting.inputs import Result, Test
from scone_tf.reporting.items import Cell, Item, Number, Plot, Table
from scone_tf.reporting.schemes import scheme

_LEAST_EPISODES = 8
_SUBSAMPLE, _SUBSAMPLES = 50, 200
_MOST_FOR_SHAPIRO = 5000  # Beyond, its p-value is not reliable.


def _name(result: Result) -> str:
    return f"{result.row.get('learner')}, {result.row.get('backbone')}"


def representatives(comparison: Comparison) -> list[Result]:
    """A model with ordinary sampling for each learner and backbone, on the test that most took."""
    by_test: dict[Test, dict[str, Result]] = collections.defaultdict(dict)

    def unsuitability(result: Result) -> tuple[bool, ...]:
        row = result.row
        return (
            row.get("stage") == "pretrain",
            scheme(result) != "baseline",
            row.get("max_shot") != 1,
        )

    for result in sorted(comparison.results, key=unsuitability):
        values = result.difficulties
        if values is not None and len(values) >= _LEAST_EPISODES and np.ptp(values) > 0:
            by_test[result.test].setdefault(_name(result), result)
    return list(max(by_test.values(), key=len, default={}).values())


def _where(result: Result) -> str:
    test = result.test
    return f"{len(result.accuracies):,} {test.split} episodes of {test.source}, {shape(test)}"


def normality(models: list[Result]) -> Iterator[Item]:
    across, rows = min(len(models), 5), []
    down = -(-len(models) // across)
    figure = Figure((2.2 * across + 0.6, 4.2 * down), layout="constrained")
    grid = figure.add_gridspec(2 * down, across)
    for position, model in enumerate(models):
        values = np.asarray(model.difficulties)
        top, column = 2 * (position // across), position % across
        density, quantiles = (figure.add_subplot(grid[top + i, column]) for i in (0, 1))
        line = np.linspace(values.min(), values.max(), 200)
        density.hist(values, 40, density=True, color=plotting.COLOURS[5])
        density.plot(line, stats.norm.pdf(line, values.mean(), values.std()), color="black", lw=1)
        density.set(title=plotting.short(_name(model)), xlabel="Difficulty, nats", ylabel="Density")
        normal, found = stats.probplot(stats.zscore(values), fit=False)
        quantiles.plot(normal, found, ".", markersize=2.5, color=plotting.COLOURS[0])
        quantiles.axline((0, 0), slope=1, color="black", lw=1)
        quantiles.set(xlabel="Normal quantile", ylabel="Standardised difficulty")
        rows.append([_name(model), *_normality_cells(values)])
    note = f"The queries' mean cross-entropy in {_where(models[0])}."
    yield Plot(
        "difficulty", "Density and Q-Q plot of difficulty", f"{note} Black: a normal.", figure
    )
    note += (
        " On so many, Shapiro and Wilk's test rejects any small departure. The last column is how "
        f"often it rejects {_SUBSAMPLE} of them at the 5% level; a normal would give about 5."
    )
    header = ["Model", "Mean", "Deviation", "Skewness", "Excess kurtosis", "W", "p", "Rejected, %"]
    yield Table("normality", "Is difficulty normal?", note, header, rows)


def _normality_cells(values: np.ndarray) -> list[Cell]:
    rng, test = np.random.default_rng(0), stats.shapiro(values[:_MOST_FOR_SHAPIRO])
    samples = (rng.permutation(values)[:_SUBSAMPLE] for _ in range(_SUBSAMPLES))
    rejected = 100 * np.mean([stats.shapiro(sample).pvalue < 0.05 for sample in samples])
    moments = (values.mean(), values.std(ddof=1), stats.skew(values), stats.kurtosis(values))
    return [
        *(Number(moment) for moment in moments),
        Number(test.statistic, form=".3f"),
        Number(test.pvalue, form=".2g"),
        Number(rejected, form=".0f"),
    ]


def correlations(models: list[Result]) -> Iterator[Item]:
    """Needs models that met the same episodes."""
    pairs = [
        (kind, first, second)
        for kind, shared in (("learners", "backbone"), ("backbones", "learner"))
        for first, second in itertools.combinations(models, 2)
        if first.row.get(shared) == second.row.get(shared)
    ]
    if not pairs:
        return
    figure, axes = plotting.panels(len(pairs), size=(2.4, 2.4))
    rows: list[list[Cell]] = []
    for ax, (kind, first, second) in zip(axes, pairs, strict=True):
        x, y = np.asarray(first.difficulties), np.asarray(second.difficulties)
        rho = stats.spearmanr(x, y).statistic
        # Fisher's transformation, with Bonett and Wright's variance for ranks.
        centre = np.arctanh(np.clip(rho, -0.999999, 0.999999))
        low, high = np.tanh(
            centre + np.array([-1.96, 1.96]) * np.sqrt((1 + rho**2 / 2) / (len(x) - 3))
        )
        ax.plot(x, y, ".", markersize=2, alpha=0.4, color=plotting.COLOURS[kind == "backbones"])
        ax.set(title=f"ρ = {rho:.2f}", xlabel=_name(first), ylabel=_name(second))
        rows.append([kind, _name(first), _name(second), *map(Number, (rho, low, high))])
    title = "Difficulty between learners and between backbones"
    note = f"Spearman's correlation over {_where(models[0])}."
    yield Plot("correlations", title, note, figure)
    header = ["Between", "First", "Second", "ρ", "95% from", "to"]
    yield Table("correlations", title, note, header, rows)


def tracking(models: list[Result]) -> Iterator[Item]:
    tracks: dict[str, Any] = {_name(m): t for m in models if (t := m.training.get("tracking"))}
    if not tracks:
        return
    figure, axes = plotting.panels(len(tracks), size=(2.5, 2.4))
    rows: list[list[Cell]] = []
    for ax, (name, track) in zip(axes, tracks.items(), strict=True):
        start, groups = track["steps"].index(track["chosen_at"]), ("hardest", "all", "easiest")
        for group, position in zip(groups, (1, 7, 0), strict=True):
            steps, means = track["steps"][start:], track[group][start:]
            ax.plot(steps, means, label=group, markersize=3, **plotting.look(position))
        title = f"{plotting.short(name)}\n{track['tracked']} of {track['episodes']:,} episodes"
        ax.set(title=title, xlabel="Step", ylabel="Mean difficulty, nats")
        for at in dict.fromkeys((start, len(track["steps"]) - 1)):
            counts = (Number(count, form="d") for count in (track["episodes"], track["steps"][at]))
            rows.append([name, *counts, *(Number(track[group][at]) for group in groups[::-1])])
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper")
    title = "The easiest and the hardest episodes through training"
    note = "Validation episodes, chosen at the first validation after step 0."
    yield Plot("tracking", title, note, figure)
    header = ["Model", "Episodes", "Step", "Easiest", "All", "Hardest"]
    yield Table("tracking", title, f"{note} Mean difficulty, in nats.", header, rows)
