"""Several replicas do what one device does with the same episodes."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf

from scone_tf.core.errors import InputError
from scone_tf.devices.replicas import Replicas, _slurm_cluster
from scone_tf.storage.run_dir import RunDir
from tests.distribution import job
from tests.distribution.conftest import slurm_variables
from tests.miniatures import CHECKOUT, train_flags

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def one_device(glyph_records):
    found = job.work(glyph_records, Replicas())
    assert (found["skipped/total"], found["adam/updates"]) == (1, 1)
    assert (found["sgd/skipped/total"], found["sgd/optimizer/0/0"]) == (1, 1)
    return found


def assert_same_work(path, expected):
    found = dict(np.load(path))
    assert found.keys() == expected.keys()
    assert found.pop("replicas") == 2
    for name, array in found.items():
        np.testing.assert_allclose(array, expected[name], rtol=1e-4, atol=1e-7, err_msg=name)


def test_two_logical_devices(glyph_records, one_device, tmp_path):
    command = [sys.executable, "-m", job.__name__, glyph_records, tmp_path / "out.npz", "2"]
    subprocess.run(command, check=True, cwd=CHECKOUT)
    assert_same_work(tmp_path / "out.npz", one_device)


def test_two_workers_of_a_slurm_step(glyph_records, one_device, tmp_path, start_workers):
    workers = start_workers(
        lambda i: ["-m", job.__name__, glyph_records, tmp_path / f"{i}.npz", 1], by_slurm=True
    )
    errors = [worker.communicate(timeout=900)[1][-3000:] for worker in workers]
    for index, worker in enumerate(workers):
        assert worker.returncode == 0, "\n".join(errors)
        assert_same_work(tmp_path / f"{index}.npz", one_device)


def test_a_killed_worker_ends_the_other_and_the_job_resumes(glyph_records, tmp_path, start_workers):
    command = ["-m", "scone_tf.train", *train_flags(glyph_records, tmp_path, "finetune_steps=40")]
    chief, other = start_workers(lambda _: command)
    while chief.poll() is None and max(RunDir(tmp_path).finetune.checkpoint_steps(), default=0) < 5:
        time.sleep(0.005)
    other.kill()
    _, err = chief.communicate(timeout=120)  # The limit that the manual states.
    assert chief.returncode == 1, err
    assert "Lost contact with another worker" in err, err
    assert "Traceback" not in err

    chief, other = start_workers(lambda _: command)
    (out, err), (other_out, other_err) = (w.communicate(timeout=900) for w in (chief, other))
    assert (chief.returncode, other.returncode) == (0, 0), err + other_err
    assert "Fine-tuning resumes at step" in err
    assert ("SCONE" in out, other_out) == (True, "")
    assert len(list(tmp_path.glob("pretrain/events.*"))) == 1
    rows = json.loads((tmp_path / "results.json").read_text())["results"]
    assert min(rows[-1]["episode_accuracies"]) > 0


@pytest.mark.parametrize(
    "task", [None, {}, {"type": "worker", "index": 2}, {"type": "evaluator", "index": 0}]
)
def test_a_bad_tf_config_is_refused(monkeypatch, task):
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", None)  # Nothing may connect.
    settings = {"cluster": {"worker": ["localhost:0"] * 2}, "task": task}
    monkeypatch.setenv("TF_CONFIG", "{cluster" if task is None else json.dumps(settings))
    with pytest.raises(InputError, match="TF_CONFIG"):
        Replicas()


def test_a_slurm_task_takes_the_address_of_its_own_node(monkeypatch):
    for name, value in slurm_variables("node[9-10]", "1(x2)", "node9", 0).items():
        monkeypatch.setenv(name, value)
    resolver = _slurm_cluster()  # It only reads the variables, and connects to nothing.
    addresses = resolver.cluster_spec().job_tasks("worker")
    assert sorted(address.partition(":")[0] for address in addresses) == ["node10", "node9"]
    assert addresses[resolver.task_id].startswith("node9:")
    monkeypatch.setenv("TF_CONFIG", "{}")
    assert _slurm_cluster() is None
