"""Prints the tables of the runs to convergence, and draws their gaps against the steps.

python experiments/convergence/report.py docs/figures/convergence.png
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from scone_tf.evaluation.statistics import mean_and_interval, seed_interval
from scone_tf.reporting import plotting
from scone_tf.system import files

HERE = Path(__file__).parent
SHOTS = (1, 5, 40)
DRAWN, REFERENCE = ("SCONE", "1-shot", "40-shot"), "All shots"
# Method -> seed -> the validation curve [steps, shots], or the test's accuracies [shots, episodes].
Runs = dict[str, dict[int, np.ndarray]]


def read(folder: str) -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in sorted((HERE / folder).glob("*.json"))]


def curves() -> Runs:
    found: Runs = {}
    for run in read("curves"):
        found.setdefault(run["method"], {})[run["seed"]] = np.array([*run["curve"].values()])
    return found


def tests() -> Runs:
    found: Runs = {}
    for run in read("results"):
        rows = [row for row in run["results"] if row["shot"] in SHOTS]
        method = rows[0].get("training", {}).get("method", "Pre-trained")
        accuracies = np.array([row["episode_accuracies"] for row in rows])
        found.setdefault(method, {})[rows[0]["train_seed"]] = accuracies
    return found


def gaps(runs: Runs, method: str, reference: str) -> np.ndarray:
    """The differences for each seed that both methods have."""
    return np.array(
        [runs[method][s] - runs[reference][s] for s in runs[method] if s in runs[reference]]
    )


def print_row(name: str, cells: list[str]) -> None:
    print(f"| {name} | " + " | ".join(cells).replace("-", "−") + " |")


def print_tests(runs: Runs) -> None:
    for method, seeds in runs.items():
        print_row(method, [f"{x:.2f}" for x in np.mean([*seeds.values()], (0, 2))])
    for method in (name for name in runs if name.startswith("SCONE")):
        for reference in (name for name in runs if name not in (method, "Pre-trained")):
            cells = []
            for gap in gaps(runs, method, reference).swapaxes(0, 1):
                mean, interval = mean_and_interval(gap.mean(0))
                over_seeds = f" ({seed_interval(gap.mean(1))[1]:.2f})" if len(gap) > 1 else ""
                cells.append(f"{mean:+.2f} ± {interval:.2f}{over_seeds}")
            print_row(f"{method} minus {reference}", cells)
    print()


def print_validation(runs: Runs) -> None:
    """The mean of the last three validations, and its rise over the three before them."""
    for method, seeds in runs.items():
        for seed, curve in seeds.items():
            rise = curve[-3:].mean() - curve[-6:-3].mean() if len(curve) > 6 else np.nan
            print_row(f"{method}, seed {seed}", [f"{x:.2f}" for x in (*curve[-3:].mean(0), rise)])
    print()


def draw(row: list[Axes], runs: Runs) -> None:
    for column, (axes, shot) in enumerate(zip(row, SHOTS, strict=True)):
        axes.axhline(0, color="black", linewidth=0.6)
        for colour, method in zip(plotting.COLOURS, DRAWN, strict=False):
            found = gaps(runs, method, REFERENCE)[:, :, column]
            steps = 1000 * np.arange(found.shape[1])
            axes.plot(steps, found.mean(0), color=colour, label=method)
            axes.fill_between(steps, found.min(0), found.max(0), color=colour, alpha=0.15, lw=0)
        axes.set(title=f"{shot}-shot episodes", xlabel="Steps")
    row[0].set_ylabel(f"Points over {REFERENCE}")
    row[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))


def main(picture: Path) -> None:
    validation = curves()
    print_tests(tests())
    print_validation(validation)
    with plotting.styled():
        figure, axes = plotting.panels(3, 3)
        draw(axes, validation)
        with files.atomic_write(picture) as file:
            file.write(plotting.rendered(figure, "png"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
