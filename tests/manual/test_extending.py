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
from tests.inference import samples
from tests.manual.pages import blocks
from tests.miniatures import CHECKOUT, SHORT, assert_refused, call_evaluate

PAGE = CHECKOUT / "docs/extending.md"


def test_the_head_is_matching_networks(monkeypatch):
    monkeypatch.setattr(parts, "REGISTRY", {})
    names, rng = {}, np.random.default_rng(0)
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
    small = [*SHORT, "Conv4.width=4", "max_shot=4", "test_shots=[1]"]
    train += "".join(f' "--gin_bindings={binding}"' for binding in small)
    # As for the `scone` script, the working folder is not on the module path.
    script = f'scone() {{ "{sys.executable}" -P -m scone_tf "$@"; }}; {train} && {predict}'
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\nphotos/") == 6
    row = json.loads((tmp_path / "runs/matching/results.json").read_text())["results"][-1]
    assert (row["learner"], row["max_shot"]) == ("MatchingHead", 4)
    assert_refused(call_evaluate(miniature_records, tmp_path / "runs/matching"), "$SCONE_PARTS")
