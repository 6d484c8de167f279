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


@pytest.fixture
def system_files(tmp_path, monkeypatch):
    """Returns a function that lays out /proc and /sys/fs/cgroup, on a host of 64 cores."""
    monkeypatch.setattr(runtime, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(runtime, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)

    def write(contents):
        for name, text in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


NESTED_V2 = {
    "proc/self/cgroup": "0::/slurm/job_7/step_0",
    "slurm/memory.max": 9000,
    "slurm/job_7/memory.max": 5000,
    "slurm/job_7/cpu.max": "250000 100000",
    "slurm/job_7/step_0/memory.max": "max",
    "slurm/job_7/step_0/cpu.max": "max 100000",
    "slurm/job_8/memory.max": 10,
}
NESTED_V1 = {
    "proc/self/cgroup": "4:memory:/slurm/job_7\n1:cpu,cpuacct:/slurm/job_7\n0::/",
    "memory/memory.limit_in_bytes": 2**63,
    "memory/slurm/job_7/memory.limit_in_bytes": 5000,
    "cpu/cpu.cfs_quota_us": -1,
    "cpu/cpu.cfs_period_us": 100000,
    "cpu/slurm/cpu.cfs_quota_us": 150000,
    "cpu/slurm/cpu.cfs_period_us": 50000,
}
CONTAINER = {"proc/self/cgroup": "0::/docker/1f", "memory.max": 5000, "cpu.max": "300 100"}


@pytest.mark.parametrize("layout", [NESTED_V2, NESTED_V1, CONTAINER])
def test_the_least_limit_of_the_cgroups_above_the_process_counts(system_files, layout):
    assert (runtime.memory_bytes() > 5000, runtime.cores()) == (True, 64)
    system_files(layout)
    assert (runtime.memory_bytes(), runtime.cores()) == (5000, 3)


@pytest.mark.parametrize(
    ("flags", "onednn", "expected"),
    [("avx2 amx_bf16", "1", True), ("avx2 avx512f", "1", False), ("avx512_bf16", "0", False)],
)
def test_bfloat16_needs_the_instructions_and_onednn(
    system_files, monkeypatch, flags, onednn, expected
):
    system_files({"proc/cpuinfo": f"model name\t: Some\nflags\t\t: {flags}"})
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", onednn)
    assert runtime.has_bfloat16() == expected


@pytest.mark.parametrize(
    ("capability", "cudnn", "warns"),
    [((7, 0), "9.29.0.40", True), ((7, 0), "9.10.2.21", False), ((7, 5), "9.29.0.40", False)],
)
def test_an_old_gpu_is_told_its_cudnn(capability, cudnn, warns, monkeypatch, caplog):
    monkeypatch.setattr(runtime, "gpu_details", lambda: [{"compute_capability": capability}])
    monkeypatch.setattr(runtime.metadata, "version", lambda _: cudnn)
    runtime._configure_once.cache_clear()
    runtime.start_tensorflow()
    assert ("nvidia-cudnn-cu12==9.10.2.21" in caplog.text) == warns
