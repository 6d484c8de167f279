"""The fingerprint of a user's code changes with what a part computes, and with nothing else."""

import sys
import types

import keras
import pytest

from scone_tf.core import code, parts

PART = """
import json
from {helper} import FACTOR
from scone_tf.core.parts import Part

SIZES = [1, 2]

class Mine(Part):
    '''Scales.'''
    def call(self, x):
        steps = 3
        return FACTOR * x * SIZES[0]

steps = 100
"""


@pytest.fixture(params=["module", "script", "notebook"])
def fingerprint_of(request, tmp_path, monkeypatch):
    def loaded(name, source, in_file=True):
        module = types.ModuleType(name)
        if in_file:
            module.__file__ = str(tmp_path / f"{name}.py")
            (tmp_path / f"{name}.py").write_text(source)
        else:
            module._ih = ["", "class Mine: pass", "a typo (", source]
        monkeypatch.setitem(sys.modules, name, module)
        exec(source, vars(module))
        return module

    def fingerprint(old="", new="", factor=2):
        loaded("helper", f"FACTOR = {factor}")
        name = "plug_in" if request.param == "module" else "__main__"
        source = PART.format(helper="helper").replace(old, new)
        return code.fingerprint(loaded(name, source, request.param != "notebook").Mine())

    fingerprint.place = request.param
    return fingerprint


def test_edits_count_and_prose_does_not(fingerprint_of):
    first = fingerprint_of()
    assert first == fingerprint_of("Scales.", "Multiplies.")
    assert first == fingerprint_of("steps = 3", "steps  =  3  # Or more.")
    edited = [
        fingerprint_of("* x", "/ x"),
        fingerprint_of("[1, 2]", "[5]"),
        fingerprint_of(factor=3),
    ]
    assert len({first, *edited}) == 4


def test_a_script_may_ask_for_more_steps(fingerprint_of):
    is_same = fingerprint_of() == fingerprint_of("steps = 100", "steps = 200")
    assert is_same == (fingerprint_of.place != "module")


def test_a_class_without_source_is_known_by_its_methods():
    def typed(factor):
        names = {"__name__": "prompt"}
        exec(f"class Mine:\n def call(self, x): return {factor} * x", names)
        return code.fingerprint(names["Mine"])

    assert typed(2) == typed(2) != typed(3)


def test_our_own_code_and_libraries_have_none():
    assert code.fingerprint(parts.Part, pytest.ExceptionInfo, {}) == ""


def test_keras_is_a_library_wherever_it_is_installed(tmp_path, monkeypatch):
    (file := tmp_path / "layer.py").write_text("class Layer: ...\n")
    monkeypatch.setattr("keras.src.layers.layer.__file__", str(file))
    assert code.fingerprint(keras.layers.Layer) == ""
