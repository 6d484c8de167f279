import os
import subprocess
import sys

import pytest
import tensorflow as tf

from scone_tf.data import pipeline
from scone_tf.system import runtime


def test_float32_products_are_compiled_at_full_precision():
    product = tf.function(lambda x: x @ x, jit_compile=True)
    assert "{highest,highest}" in product.experimental_get_compiler_ir(tf.ones([2, 2]))("hlo")


@pytest.mark.parametrize(
    ("driver", "visible", "gpus", "warns"),
    [(True, "0", [], True), (True, "0", ["GPU"], False), (True, "-1", [], False),
     (False, "0", [], False)],
)  # fmt: skip
def test_a_gpu_that_is_passed_over(driver, visible, gpus, warns, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(runtime, "_GPU_DRIVER_FILES", [tmp_path if driver else tmp_path / "no"])
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: gpus)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    runtime._configure_once.cache_clear()
    runtime.start_tensorflow()
    runtime.start_tensorflow()
    assert caplog.text.count(f"pip install 'tensorflow[and-cuda]=={tf.__version__}'") == warns


def test_memory_growth_is_set_before_tensorflow_loads(tmp_path):
    (tmp_path / "tensorflow.py").write_text(
        "import os, sys; print(os.environ['TF_FORCE_GPU_ALLOW_GROWTH']); sys.exit()"
    )
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_")}
    code = "from scone_tf.system import runtime; runtime.start_tensorflow()"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout == "true\n"


@pytest.mark.parametrize(("cores", "gib", "expected"), [(1, 4, 2), (32, 256, 32), (32, 16, 8)])
def test_reading_follows_the_host(cores, gib, expected, monkeypatch):
    monkeypatch.setattr(runtime, "cores", lambda: cores)
    monkeypatch.setattr(runtime, "memory_bytes", lambda: gib << 30)
    assert pipeline.parallel_calls() == expected
