"""Whether an audit's time and memory grow in proportion to its table.

    python benchmarks/audit_scale.py [ROWS]

It runs both steps of `scone audit`, each in a new process, on tables of 1%, 10% and 100% of ROWS,
with 100 classes. The smallest shows the cost of starting. With the default of a million rows, it
writes audit_scale.txt.
"""

import csv
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from scone_tf.system import console


def write_table(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    with open(path, "w") as file:
        file.write("path,label,score,labelled_by,predicted\n")
        for row, score in enumerate(rng.random(count)):
            label = f"class{row % 100}"
            file.write(f"camera{row % 37}/{row}.jpg,{label},{score:.6f},model,{label}\n")


def fill_in(path: Path) -> None:
    rows = list(csv.DictReader(path.read_text().splitlines()))
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(x | {"label": f"class{int(Path(x['path']).stem) % 100}"} for x in rows)


def measure(folder: Path, *flags: str) -> tuple[float, float]:
    """CPU seconds, and the peak memory in MB."""
    command = [sys.executable, "-m", "scone_tf.audit", "--table=labels.csv", *flags]
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "log").read_text())
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main(most: int = 1_000_000) -> None:
    counts, costs = np.array([most // 100, most // 10, most]), []
    for count in counts:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_table(folder / "labels.csv", count)
            drawing = measure(folder, "--output=sample.csv")
            fill_in(folder / "sample.csv")
            costs.append([*drawing, *measure(folder, "--answers=sample.csv")])
    rows = [
        [f"{count:,}", *(f"{cost:,.1f}" for cost in row)]
        for count, row in zip(counts, costs, strict=True)
    ]
    per_row = np.diff(costs, axis=0) / np.diff(counts)[:, None]
    growth = per_row[1] / per_row[0]
    rows.append(["Cost of a further row, large / small", *(f"{each:.2f}" for each in growth)])
    header = ["Rows", "Drawing: CPU s", "Peak MB", "Result: CPU s", "Peak MB"]
    print(text := console.table(header, rows))
    if most == 1_000_000:
        Path(__file__).with_suffix(".txt").write_text(text + "\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
