"""The scripts for an owner of a GPU, rehearsed on a CPU."""

import os
import subprocess

import pytest

from benchmarks import gpu_check, step_export
from scone_tf.learners import fixed_shapes
from tests.miniatures import CHECKOUT

pytestmark = pytest.mark.slow
REHEARSAL = ["--rehearse", "--steps=2", "--cases", "scone_film"]


def test_the_check_passes_and_reports_speed(capsys):
    assert gpu_check.main(REHEARSAL) == 0
    assert "Input wait" in capsys.readouterr().out


def test_the_check_finds_a_wrong_step(monkeypatch, capsys):
    pad = fixed_shapes._pad

    def mislabelling(*arguments):
        episode = pad(*arguments)
        return episode._replace(support_labels=episode.support_labels[::-1])

    monkeypatch.setattr(fixed_shapes, "_pad", mislabelling)
    monkeypatch.setattr(gpu_check.Check, "speed", lambda *_: (1.0, 0.0))
    assert gpu_check.main(REHEARSAL) == 1
    assert "NO" in capsys.readouterr().out


def test_the_exported_step_gives_tensorflows_losses_through_jax(tmp_path):
    sizes = {"size": 16, "width": 4, "way": 3, "support": 7, "query": 6, "chunk_size": 16}
    flags = [f"--{name}={value}" for name, value in sizes.items()]
    step_export.main([str(tmp_path), "--network=conv4", "--precision=float32", *flags])
    assert "stablehlo.convolution" in (tmp_path / "step.mlir").read_text()
    if not (python := os.environ.get("SCONE_TEST_PEER_PYTHON")):
        pytest.skip("SCONE_TEST_PEER_PYTHON names no Python with JAX and PyTorch.")
    command = [python, CHECKOUT / "benchmarks/step_through_jax.py", tmp_path, "--steps=2"]
    assert "losses agree" in subprocess.check_output(command, text=True)
