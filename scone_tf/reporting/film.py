"""What a conditioned model has learned: the SCONE paper's Figures 3 and 4."""

import importlib.util
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scone_tf.core.errors import check_integer
from scone_tf.core.smoothing import MAX_ROWS, log_shot_kernel, smoothing_kernel
from scone_tf.reporting import plotting
from scone_tf.reporting.comparison import Comparison
from scone_tf.reporting.items import Plot
from scone_tf.storage import run_dir
from scone_tf.system import files, runtime, tensor_file
from scone_tf.system.console import log

_EXAMPLE_SHOTS = np.array([1, 10, 23, 103])  # The paper's, for its 200 rows.
_LEAST_ROWS = 5  # UMAP needs neighbours.


def film_rows(path: Path) -> tuple[np.ndarray, dict[str, Any]]:
    """Each shot's γ and β of all layers, [max_shot, values], and the model's conditioning."""
    arrays, description = tensor_file.read(path, "model", run_dir.MODEL_FORMAT)
    with files.fields_of(path):
        conditioning = description["learner"].get("conditioning") or {"max_shot": 1}
        check_integer("max_shot", conditioning["max_shot"], 1, MAX_ROWS)
        mixing = np.eye(conditioning["max_shot"])
        if "knots" in conditioning:
            check_integer("knots", conditioning["knots"], 2, MAX_ROWS)
            mixing = log_shot_kernel(*(conditioning[k] for k in ("max_shot", "knots", "shared")))
        tables = [
            table
            for name, table in sorted(arrays.items())
            if name.endswith(("/gamma", "/beta")) and len(table) == mixing.shape[1]
        ]
        return mixing @ np.hstack(tables), conditioning


def plots(comparison: Comparison) -> Iterator[Plot]:
    paths = {}
    for result in comparison.results:
        if result.row.get("max_shot", 1) != 1 and result.method not in paths and result.model_file:
            paths[result.method] = result.model_file
    models = {method: film_rows(path) for method, path in paths.items()}
    if smoothed := {m: settings for m, (_, settings) in models.items() if "decay" in settings}:
        yield _distributions(smoothed)
    distinct = {
        m: rows for m, (rows, _) in models.items() if len(np.unique(rows, axis=0)) >= _LEAST_ROWS
    }
    if distinct and importlib.util.find_spec("umap"):
        yield _projections(distinct)
    elif distinct:
        log.warning(
            "The figure of the FiLM rows needs UMAP. Install it with: pip install umap-learn"
        )


def _distributions(conditionings: dict[str, dict[str, Any]]) -> Plot:
    figure, axes = plotting.panels(len(conditionings), 3, (3.6, 2.5))
    for ax, (method, settings) in zip(axes, conditionings.items(), strict=True):
        rows, smoothing = settings["max_shot"], settings["eval_smoothing"]
        smoothing = settings["smoothing"] if smoothing is None else smoothing
        shots = _EXAMPLE_SHOTS if rows > 103 else np.ceil(_EXAMPLE_SHOTS * rows / 120).astype(int)
        weights = smoothing_kernel(rows, smoothing, settings["decay"])[shots - 1].sum(0)
        ax.bar(np.arange(rows) + 1, weights / weights.sum(), 1, color=plotting.COLOURS[0])
        title = f"{plotting.short(method)}\nm = {smoothing}; shots {', '.join(map(str, shots))}"
        ax.set(title=title, xlabel="Row of the FiLM tables", ylabel="Weight")
        ax.locator_params("x", integer=True)
    note = "For a 4-way episode, with the smoothing m that the test used."
    return Plot("smoothed_shots", "A smoothed shot distribution", note, figure)


def _projections(tables: dict[str, np.ndarray]) -> Plot:
    runtime.start_tensorflow()  # UMAP imports it, and would show its start-up noise.
    umap = importlib.import_module("umap")
    log.info("Projecting the FiLM rows with UMAP, whose first use can take minutes.")
    figure, axes = plotting.panels(len(tables), 3, (3.6, 3.0))
    for ax, (method, rows) in zip(axes, tables.items(), strict=True):
        # Its default start is spectral, which fails on few rows.
        projection = umap.UMAP(min(15, len(rows) - 1), init="pca", random_state=0, n_jobs=1)
        with warnings.catch_warnings(action="ignore"):
            points = projection.fit_transform(rows - rows.mean(0))
        dots = ax.scatter(points[:, 0], points[:, 1], c=np.arange(len(rows)) + 1, s=18)
        ax.set(title=plotting.short(method), xticks=[], yticks=[])
        figure.colorbar(dots, label="Shot")
    note = "One point per shot: its row of every layer's γ and β."
    return Plot("film_umap", "UMAP of the FiLM rows", note, figure)
