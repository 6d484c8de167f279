"""The memory of one `train` process over 5,000 steps of variable episodes and 50 validations.

python benchmarks/long_run_memory.py [BINDING ...]
"""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from scone_tf.drawings.glyphs import write_glyphs
from scone_tf.system import console

BINDINGS = [
    "pretrain_steps=20", "finetune_steps=5000", "validate_every=100", "valid_episodes=5",
    "test_episodes=2", "image_size=16", "Conv4.width=16", "EpisodeConfig.max_way=20",
    "EpisodeConfig.max_support=200",
]  # fmt: skip


def measure(work: Path, bindings: list[str]) -> dict[int, float]:
    """The resident MiB at each validation of fine-tuning, by step."""
    write_glyphs(work / "glyphs", (30, 20, 5), 40)
    command = [
        sys.executable, "-m", "scone_tf.train", "--gin_config=gin/scone_small.gin",
        f"--records_root_dir={work}", f"--run_dir={work}/run", "--train_sources=glyphs",
        "--test_sources=glyphs", *(f"--gin_bindings={binding}" for binding in bindings),
    ]  # fmt: skip
    resident, log = {}, []
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        for line in run.stderr:
            log.append(line)
            if found := re.match(r"Step (\d+00), validation", line):
                resident[int(found[1])] = run.memory_info().rss / 2**20
    if run.returncode:
        sys.exit("".join(log[-20:]))
    return resident


def main() -> None:
    with tempfile.TemporaryDirectory() as work:
        resident = measure(Path(work), [*BINDINGS, *sys.argv[1:]])
    steps = sorted(resident)
    groups = [steps[start : start + 10] for start in range(0, len(steps), 10)]
    medians = [statistics.median(resident[step] for step in group) for group in groups]
    rows = [
        [f"{group[0]} to {group[-1]}", f"{median:.0f}", f"{median / medians[0]:.3f}"]
        for group, median in zip(groups, medians, strict=True)
    ]
    print(console.table(["Steps", "Median MiB", "Over the first"], rows))


if __name__ == "__main__":
    main()
