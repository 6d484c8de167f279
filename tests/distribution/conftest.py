import contextlib
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.miniatures import CHECKOUT

_HOLD_LOOPBACK = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x1))  # SIOCSIFFLAGS, IFF_UP.
print("up", flush=True)
sys.stdin.read()
"""


def slurm_variables(nodes, tasks_per_node, node, task_on_node):
    """What `srun` tells one of two tasks."""
    found = {
        "JOB_ID": 7, "STEP_NUM_TASKS": 2, "STEP_NODELIST": nodes, "PROCID": task_on_node,
        "STEP_TASKS_PER_NODE": tasks_per_node, "LOCALID": task_on_node,
    }  # fmt: skip
    return {"SLURMD_NODENAME": node} | {f"SLURM_{name}": str(x) for name, x in found.items()}


@pytest.fixture
def start_workers():
    """Starts two Python workers in a network of their own, since they listen on every interface."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs Linux's network namespaces")
    as_user = os.geteuid() != 0
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:

        def started(command, **options):
            process = stack.enter_context(subprocess.Popen(map(str, command), **pipes, **options))
            stack.callback(process.kill)
            return process

        unshare = ["unshare", "-rn" if as_user else "-n", sys.executable, "-c", _HOLD_LOOPBACK]
        holder = started(unshare, stdin=subprocess.PIPE)
        if holder.stdout.readline() != "up\n":
            pytest.skip("may not create a network namespace")
        enter = ["nsenter", "-t", holder.pid, "-n", *["-U", "--preserve-credentials"] * as_user]

        def start(arguments_of, by_slurm=False):
            cluster = {"worker": ["127.0.0.1:23450", "127.0.0.1:23451"]}
            direct = {name: v for name, v in os.environ.items() if "proxy" not in name.lower()}
            configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1)]
            variables = [
                slurm_variables("127.0.0.1", "2", "127.0.0.1", i)
                if by_slurm
                else {"TF_CONFIG": json.dumps(config)}
                for i, config in enumerate(configs)
            ]
            return [
                started(
                    [*enter, sys.executable, *arguments_of(index)],
                    env=direct | own,
                    cwd=CHECKOUT,
                )
                for index, own in enumerate(variables)
            ]

        yield start
