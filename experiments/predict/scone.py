"""SCONE on a public ResNet-18, against Control and the frozen backbone, on unseen classes.

python experiments/predict/scone.py PHOTOS WORK_FOLDER
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

from scone_tf.evaluation.results import read_results
from scone_tf.evaluation.statistics import mean_and_interval
from scone_tf.system import console, files

BINDINGS = [
    "image_size=64", "finetune_steps=200", "Finetuning.decay_every=100", "train_shots=(1, 20)",
    "train/EpisodeConfig.queries=5", "validate_every=100", "valid_episodes=20",
    "test_shots=[1, 5, 20]", "ShotConditioning.smoothing=0.9",
    "ShotConditioning.eval_smoothing=0.9", "ShotConditioning.eval_candidates=[]",
]  # fmt: skip
METHODS = {"scone": ["max_shot=20"], "control": ["max_shot=1", "Recipe.test_pretrained=False"]}


def main(photos: Path, work: Path) -> None:
    def run(command: str, *flags: str) -> None:
        start = [sys.executable, "-m", f"scone_tf.{command}", f"--records_root_dir={work}/records"]
        subprocess.run([*start, *flags], check=True)

    splits = ["--train_classes=55", "--valid_classes=15", "--test_classes=25"]
    run("data_prep", "folder", f"--data_root={photos}", "--name=photos", *splits)
    found = {}
    for method, own in METHODS.items():
        run(
            "train", "--gin_config=gin/scone_shots_small.gin",
            "--gin_config=gin/parts/public_weights.gin", "--init_from=hf://timm/resnet18.a1_in1k",
            "--train_sources=photos", f"--run_dir={work / method}",
            *(f"--gin_bindings={binding}" for binding in BINDINGS + own),
        )  # fmt: skip
        for row in read_results(work / method / "results.json"):
            found["frozen" if row["stage"] == "pretrain" else method, row["shot"]] = row
    rows = []
    for shot in (1, 5, 20):
        tests = [found[method, shot] for method in ("frozen", "control", "scone")]
        assert len({test["episodes_id"] for test in tests}) == 1
        frozen, control, scone = (np.array(test["episode_accuracies"]) for test in tests)
        columns = (frozen, control, scone, scone - frozen, scone - control)
        rows.append([shot, *("{:.2f} ± {:.2f}".format(*mean_and_interval(c)) for c in columns)])
    header = ["shot", "frozen", "Control", "SCONE", "SCONE - frozen", "SCONE - Control"]
    steps = ", ".join(f"{method} {found[method, 1]['step']}" for method in METHODS)
    text = f"{console.table(header, rows)}\nChosen steps: {steps}.\n"
    files.write_text(Path(__file__).with_name("scone.txt"), text)
    print(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
