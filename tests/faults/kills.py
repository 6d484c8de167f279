"""Kills a run and a conversion at 20 random moments each, and compares them with undisturbed ones.

python -m tests.faults.kills [SEED]

It takes a few minutes, so the test suite has only a short form of it.
"""

import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from scone_tf.drawings.glyphs import write_glyphs
from scone_tf.storage.run_dir import RunDir

CHECKOUT = Path(__file__).parents[2]
STEPS, CLASSES = 400, 200


def start(command):
    return subprocess.Popen(
        [sys.executable, "-m", *command],
        cwd=CHECKOUT,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def finish(command):
    subprocess.run([sys.executable, "-m", *command], cwd=CHECKOUT, check=True, capture_output=True)


def kill(command, title, reached, delay):
    """With no `delay`, the process is frozen first, to make sure that `reached` still holds."""
    with start(command) as process:
        try:
            while True:
                assert process.poll() is None, f"It ended before the moment {title!r}."
                if reached():
                    time.sleep(delay)
                    process.send_signal(signal.SIGSTOP)
                    time.sleep(0.02)
                    if delay or reached():
                        break
                    process.send_signal(signal.SIGCONT)
                time.sleep(0.0005)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL, f"It ended before the moment {title!r}."
    print(f"Killed {title}.", flush=True)


def new_write(folder):
    """A check for a file in the middle of its atomic write. Earlier kills' files do not count."""
    old = set(folder.glob(".*.unfinished"))
    return lambda: bool(set(folder.glob(".*.unfinished")) - old)


def moments_of_a_run(run, rng):
    yield "while starting", lambda: True, rng.uniform(0.5, 3)
    yield "before the first step", run.config.exists, rng.uniform(0.001, 0.2)
    for stage in (run.pretrain, run.finetune):
        name = stage.path.name

        def past(step, stage=stage):
            return max(stage.checkpoint_steps(), default=-1) >= step

        for number, step in enumerate(sorted(rng.sample(range(0, STEPS - 60, 20), 7))):
            if number % 2:
                writing = new_write(stage.checkpoint(0).parent)
                title = f"inside a checkpoint's write, {name}, after step {step}"
                yield title, lambda s=step, w=writing, p=past: p(s) and w(), 0
            else:
                yield (
                    f"in {name}, after step {step}",
                    lambda s=step, p=past: p(s),
                    rng.uniform(0.001, 0.1),
                )
        yield f"between {name}'s last step and its model", lambda p=past: p(STEPS), 0.001
    yield "as the test starts", run.finetune.model.exists, rng.uniform(0.001, 0.1)
    yield "in the test", run.unfinished_results.exists, rng.uniform(0.001, 0.3)


def check_run(work, rng):
    write_glyphs(work / "records/glyphs", (12, 6, 6), 16)
    write_glyphs(work / "records/runes", (6, 5, 5), 12)
    bindings = [f"pretrain_steps={STEPS}", f"finetune_steps={STEPS}", "validate_every=30"]
    bindings += ["test_episodes=600", "Pretraining.decay_every=99", "Finetuning.decay_every=99"]
    train = ["scone_tf.train", "--gin_config=tests/tiny.gin", f"--records_root_dir={work}/records"]
    train += [f"--gin_bindings={binding}" for binding in bindings]
    calm, killed = RunDir(work / "calm/run"), RunDir(work / "killed/run")
    finish([*train, f"--run_dir={calm.path}"])
    for moment in moments_of_a_run(killed, rng):
        kill([*train, f"--run_dir={killed.path}"], *moment)
    finish([*train, f"--run_dir={killed.path}"])
    assert json.loads(killed.results.read_text()) == json.loads(calm.results.read_text())
    for stage in ("pretrain", "finetune"):
        found, expected = (getattr(run, stage).read_checkpoint(STEPS) for run in (killed, calm))
        np.testing.assert_equal(found, expected)
    assert not list(killed.path.rglob("*.unfinished"))
    print("The run's results, weights and optimiser state equal the undisturbed run's.\n")


def check_conversion(work, rng):
    (work / "drawings").mkdir()
    for number in range(CLASSES):
        pixels = np.random.default_rng(number).integers(0, 256, (300, 784), np.uint8)
        np.save(work / f"drawings/{number}.npy", pixels)
    folder = work / "converted/quickdraw"
    convert = ["data_prep", "quickdraw", f"--data_root={work}/drawings", "--workers=2"]
    convert.append(f"--records_root_dir={folder.parent}")
    finish(convert)
    calm = folder.rename(work / "calm_conversion")
    kill(convert, "before the first class", folder.exists, rng.uniform(0.001, 0.05))
    for count in sorted(rng.sample(range(1, CLASSES - 30), 19)):
        writing = new_write(folder)

        def reached(count=count, writing=writing):
            return len(list(folder.glob(".progress/*.offsets"))) >= count and writing()

        kill(convert, f"a conversion after {count} classes", reached, rng.uniform(0.001, 0.03))
    finish(convert)
    found, expected = ({p.name: p.read_bytes() for p in each.iterdir()} for each in (folder, calm))
    assert found == expected
    print("The conversion's files equal the undisturbed conversion's, byte for byte.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for check in (check_run, check_conversion):
            check(Path(scratch), random.Random(int(sys.argv[1]) if sys.argv[1:] else 0))
