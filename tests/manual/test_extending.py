"""The worked example of docs/extending.md, in processes of its own, as its reader runs it."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import scipy.spatial
import scipy.special

from scone_tf.core import parts
from tests.labelling import samples
from tests.manual.pages import blocks
from tests.miniatures import CHECKOUT, SHORT, Finished, assert_refused, call_evaluate, start

PAGE = CHECKOUT / "docs/extending.md"


def test_the_head_is_matching_networks(monkeypatch):
    monkeypatch.setattr(parts, "REGISTRY", {})
    names, rng = {"__name__": "matching"}, np.random.default_rng(0)
    exec(blocks(PAGE, "python")[0], names)
    head, labels = names["MatchingHead"](3.0), np.int32([0, 1, 1, 2, 2, 2])
    head.create_weights(4, rng)
    support, query = (rng.normal(size=(count, 4)).astype(np.float32) for count in (6, 5))
    attention = scipy.special.softmax(
        -3 * scipy.spatial.distance.cdist(query, support, "cosine"), 1
    )
    found = scipy.special.softmax(head.classify(head.adapt(support, labels), query), 1)
    np.testing.assert_allclose(found, attention @ np.eye(3)[labels], atol=1e-5)


@pytest.mark.slow
def test_it_trains_and_labels_images(miniature_records, tmp_path):
    (tmp_path / "matching.py").write_text(blocks(PAGE, "python")[0])
    (tmp_path / "matching.gin").write_text(blocks(PAGE, "gin")[0])
    os.symlink(miniature_records, tmp_path / "RECORDS")
    samples.write_folders(tmp_path)
    shutil.move(tmp_path / "support", tmp_path / "examples")
    shutil.move(tmp_path / "query", tmp_path / "photos")
    train, predict = blocks(PAGE, "bash")[0].replace("\\\n", " ").splitlines()
    (tmp_path / "tuned.py").write_text(blocks(PAGE, "python")[1])
    (tmp_path / "tuned.gin").write_text(blocks(PAGE, "gin")[1])
    tuned = blocks(PAGE, "bash")[1].strip() + " --sources=omniglot --episodes=1 --way=2 --shots=2"
    small = [*SHORT, "Conv4.width=4", "max_shot=4", "test_shots=[1]"]
    train += "".join(f' "--gin_bindings={binding}"' for binding in small)
    # As for the `scone` script, the working folder is not on the module path.
    script = (
        f'scone() {{ "{sys.executable}" -P -m scone_tf "$@"; }}; {train} && {predict} && {tuned}'
    )
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\nphotos/") == 6
    assert "matching as TunedFilm" in done.stdout
    row = json.loads((tmp_path / "runs/matching/results.json").read_text())["results"][-1]
    assert (row["learner"], row["max_shot"]) == ("MatchingHead", 4)
    assert_refused(call_evaluate(miniature_records, tmp_path / "runs/matching"), "$SCONE_PARTS")


PLUG_IN = """
import helper
from scone_tf.extending import register
from scone_tf.heads import CosineHead

@register
class Plugged(CosineHead):
    def classify(self, state, features):
        return helper.scaled(super().classify(state, features))
"""


@pytest.mark.slow
def test_an_edit_is_noticed_and_the_saved_configuration_reruns(glyph_records, tiny_run, tmp_path):
    def train(*flags):
        with start("train", *flags, cwd=tmp_path, env=os.environ | no_cache) as process:
            out, err = process.communicate()
        return Finished(process.returncode, out, err)

    no_cache = {"PYTHONDONTWRITEBYTECODE": "1"}
    (tmp_path / "plug_in.py").write_text(PLUG_IN)
    (tmp_path / "helper.py").write_text("FACTOR = 1\ndef scaled(x): return FACTOR * x\n")
    bindings = ["import plug_in", "MetricLearner.head=@Plugged()", "finetune_steps=0"]
    (tmp_path / "part.gin").write_text("\n".join(bindings))
    configs = (CHECKOUT / "tests/tiny.gin", "parts/learner/meta_baseline.gin", "part.gin")
    flags = [f"--gin_config={name}" for name in configs]
    shared = [f"--records_root_dir={glyph_records}", "--run_dir=run"]
    first = train(*flags, *shared, f"--init_from={tiny_run[0]}")
    assert first.status == 0, first.err
    (tmp_path / "plug_in.py").write_text(PLUG_IN + "# A comment changes nothing.\n")
    again = train("--gin_config=run/config.gin", *shared)
    assert (again.status, again.out) == (0, first.out), again.err
    (tmp_path / "helper.py").write_text("FACTOR = -1\ndef scaled(x): return FACTOR * x\n")
    assert_refused(train("--gin_config=run/config.gin", *shared), "code of Plugged has been edited")
