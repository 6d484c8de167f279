"""What the package needs of the machine. `.ci/install` tries the wheel itself."""

import ast
import csv
import json
import os
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.utils import canonicalize_name

from scone_tf import __main__ as scone
from tests.data_prep.helpers import class_folders
from tests.miniatures import CHECKOUT, SHORT
from tests.requirements import declared

HELP = """
import sys
from scone_tf.__main__ import COMMANDS, main

for name in COMMANDS:
    assert main([name, "--help"]) == 0
    assert not {"tensorflow", "keras"} & set(sys.modules), name
"""

# Python runs this at its start, and so do the workers of a conversion. The standard library,
# filelock and psutil go first, since they choose their ways by the system's name.
WITHOUT_UNIX = """
import filelock, mmap, multiprocessing.resource_tracker, os, psutil, signal, subprocess, sys

multiprocessing.resource_tracker._HAVE_SIGMASK = False
for name in ("fcntl", "grp", "pwd", "resource", "termios"):
    sys.modules[name] = None
for module, names in (
    (os, "fchmod fork getloadavg getuid killpg nice pread pwrite sched_getaffinity setsid"),
    (signal, "SIGALRM SIGHUP SIGPIPE SIGUSR1 alarm pause pthread_sigmask"),
    (mmap, "MADV_RANDOM MADV_WILLNEED PROT_READ"),
):
    for name in names.split():
        vars(module).pop(name, None)

def unlink(path, *, dir_fd=None, usual=os.unlink):
    if str(path).endswith(".lock"):
        raise PermissionError(13, "It is open in a process", str(path))
    usual(path, dir_fd=dir_fd)

os.unlink = unlink
"""

COMMANDS = """
import importlib, json, pkgutil, sys
import scone_tf
from scone_tf.__main__ import command_module, main

assert sys.modules["fcntl"] is None
for module in pkgutil.walk_packages(scone_tf.__path__, "scone_tf."):
    importlib.import_module(module.name)
for command in json.loads(sys.argv[1]):
    assert main(command) == 0, command
"""


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.slow
def test_help_needs_no_tensorflow():
    assert python("-c", HELP, cwd=CHECKOUT).count("\nFlags:\n") == len(scone.COMMANDS)


@pytest.mark.slow
def test_the_commands_need_none_of_the_calls_that_windows_lacks(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_UNIX)
    class_folders(tmp_path / "photos", 15, 8)
    narrow = [*SHORT, "Recipe.backbone=@Conv4()", "Conv4.width=4", "max_shot=4"]
    commands = [
        ["data_prep", "folder", "--data_root=photos", "--workers=2"],
        ["data_prep", "verify"],
        ["train", "--gin_config=gin/scone_small.gin", "--run_dir=run"],
        ["predict", "--model=run", "--support=photos", "--query=photos", "--output=labels.csv"],
    ]
    commands[2] += ["--train_sources=photos", "--test_sources=photos"]
    commands[2] += [f"--gin_bindings={binding}" for binding in narrow]
    paths = os.pathsep.join([str(tmp_path), str(CHECKOUT)])
    environment = os.environ | {"PYTHONPATH": paths, "RECORDS": "records"}
    python("-c", COMMANDS, json.dumps(commands), cwd=tmp_path, env=environment)
    assert json.loads((tmp_path / "run/results.json").read_text())["results"]
    assert len(list(csv.DictReader((tmp_path / "labels.csv").read_text().splitlines()))) == 120


def test_each_pinned_release_is_within_its_range():
    lines = (CHECKOUT / "constraints.txt").read_text().splitlines()[1:]
    pinned = {canonicalize_name(name): pin for name, pin in (line.split("==") for line in lines)}
    assert len(pinned) == len(lines)
    for requirements in declared().values():
        for needed in requirements:
            assert pinned[canonicalize_name(needed.name)] in needed.specifier, needed


def test_every_library_that_the_code_imports_is_required():
    imported = set()
    for path in (*CHECKOUT.glob("scone_tf/**/*.py"), *CHECKOUT.glob("data_prep/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    lists = declared()
    required = {canonicalize_name(each.name) for each in lists["install_requires"] + lists["heic"]}
    providers = metadata.packages_distributions()
    for name in imported - sys.stdlib_module_names - {"scone_tf", "data_prep", "umap"}:
        assert required & set(map(canonicalize_name, providers[name])), name
