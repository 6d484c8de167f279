"""Every public name has an example in its docstring, and the examples run."""

import ast
import re
import textwrap

import keras
import numpy as np
import pytest
import tensorflow as tf

import scone_tf
from scone_tf import backbones, data, extending, heads, layers, learners
from scone_tf.core import parts
from tests.miniatures import make_episode, make_learner

MODULES = (scone_tf, backbones, data, extending, heads, layers, learners)
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
# A line that needs a trained run, a download or the reader's photos is only parsed.
NEEDS_FILES = re.compile(r"runs/|hf://|gin/|examples/|photos/|keras\.applications")


def example(name):
    """The indented paragraphs before the first section, such as `Args:`."""
    _, _, body = PUBLIC[name].__doc__.partition("\n")
    description = re.split(r"(?m)^    \w+:\n", body)[0]
    indented = [text for text in description.split("\n\n") if text.lstrip("\n").startswith(" " * 8)]
    return textwrap.dedent("\n\n".join(indented))


@pytest.mark.parametrize("name", PUBLIC)
def test_it_has_an_example(name):
    assert ast.parse(example(name)).body


@pytest.mark.slow
def test_the_examples_run(miniature_records, monkeypatch):
    monkeypatch.setattr(parts, "REGISTRY", dict(parts.REGISTRY))
    given = {"np": np, "tf": tf, "keras": keras, "__name__": "example"}
    given |= {"learner": make_learner(), "episode": make_episode()}
    given |= {"shots": np.array([1, 5]), "x": np.ones((2, 4, 4, 3), "float32")}
    for name in PUBLIC:
        code = example(name).replace("RECORDS", str(miniature_records))
        if found := NEEDS_FILES.search(code):
            code = code[: found.start()].rpartition("\n")[0]
        exec(code, PUBLIC | given)
