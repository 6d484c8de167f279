"""A model as a folder for the Hugging Face Hub: its file, a `config.json` and a model card."""

import dataclasses
import textwrap
from collections.abc import Sequence
from pathlib import Path

import scone_tf
from scone_tf.core import parts
from scone_tf.core.errors import InputError
from scone_tf.evaluation.results import Row, read_results
from scone_tf.evaluation.tables import accuracy_table
from scone_tf.layers import module
from scone_tf.learners import transfer
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.storage import model_store
from scone_tf.storage.pretrained import hub
from scone_tf.storage.run_dir import RunDir
from scone_tf.system import console, files
from scone_tf.system.console import log

_CARD = "README.md"
_OPENING = f"""\
---
library_name: {hub.LIBRARY}
pipeline_tag: image-classification
tags:
- few-shot-learning
---

# A few-shot image classifier

Give it a few labelled images of each of your classes, and it labels others. With scone_tf
installed, write this repository's name in place of `OWNER/NAME`:

```bash
scone predict --model=hf://OWNER/NAME --support=examples/ --query=photos/
```"""


def write(folder: Path, learner: EpisodicLearner, rows: Sequence[Row]) -> None:
    """Writes the three files, and replaces none. `rows` are the model's test results."""
    for name in (hub.WEIGHTS, hub.CONFIG, _CARD):
        if (folder / name).exists():
            raise InputError(f"{folder} already has a {name}. Choose another --output.")
    tower = learner.origin.text_tower
    if tower and not tower.startswith(hub.SCHEME):  # Its path would tell of the user's disks.
        learner = transfer.duplicate(learner)
        learner.origin = dataclasses.replace(learner.origin, text_tower=Path(tower).name)
    config, card = learner.get_config(), _card(learner, rows)
    files.ensure_writable(folder, "--output")
    model_store.save(folder / hub.WEIGHTS, learner)
    # For people and for the hub. Loading takes the description from the model's own file.
    files.write_json(folder / hub.CONFIG, {"library_name": hub.LIBRARY, **config})
    files.write_text(folder / _CARD, card)
    log.info(
        "Wrote %s. It holds the names of the training classes, and no image. Add a licence to "
        "its %s before you upload it.", folder, _CARD,
    )  # fmt: skip


def results_of(learner: EpisodicLearner, location: Path) -> list[Row]:
    """This very model's test, if `location` is its run's folder or lies in that."""
    weights_id, location = model_store.weights_id(learner), location.resolve()
    for folder in (location, *location.parents[:2]):
        if RunDir(folder).config.is_file() and RunDir(folder).results.is_file():
            return [
                row
                for row in read_results(RunDir(folder).results)
                if (row.get("weights_id"), row.get("stage")) == (weights_id, learner.origin.stage)
            ]
    return []


def _card(learner: EpisodicLearner, rows: Sequence[Row]) -> str:
    table = accuracy_table(list(rows)) if rows else ""
    sections = {
        "Model": _facts(_architecture(learner)),
        "Training": _facts(_training(learner)),
        "Results": _verbatim(table.split("\n")) if rows else "No test results came with it.",
    }
    return "\n\n".join([_OPENING, *(f"## {name}\n\n{x}" for name, x in sections.items())]) + "\n"


def _architecture(learner: EpisodicLearner) -> dict[str, str]:
    weights = sum(array.size for array in model_store.arrays(learner).values())
    size, conditioning = learner.preprocessing.image_size, learner.conditioning
    facts = {
        "Method": learner.title,
        "Conditioned": f"on up to {conditioning.max_shot} shots" if conditioning.rows > 1 else "no",
        "Backbone": learner.backbone.title,
        "Weights": f"{weights:,}",
        "Images": f"{size} x {size} px",
        "Written by": f"scone_tf {scone_tf.__version__}",
    }
    if learner.head.fixed_way:
        facts["Classes"] = f"exactly {learner.head.fixed_way}"
    kinds = {type(layer) for layer in module.sublayers(learner) if isinstance(layer, parts.Part)}
    if own := {kind.__module__ for kind in kinds if not parts.is_ours(kind)}:
        facts["Needs"] = f"SCONE_PARTS={','.join(sorted(own))}, whose code is not in this model"
    return facts


def _training(learner: EpisodicLearner) -> dict[str, str]:
    origin = learner.origin
    sources = [f"{name} ({len(classes):,} classes)" for name, classes in origin.trained_on.items()]
    facts = {"Data": ", ".join(sources) or "none is recorded"}
    if origin.unknown_data:
        data = origin.public_data or "data that is not recorded"
        facts["Started from"] = f"weights trained on {data}, whose makers' licence applies"
    if origin.shots:
        facts["Shots"] = "{} to {}".format(*origin.shots)
    if origin.step is not None:
        facts["Checkpoint"] = f"step {origin.step:,} of the stage '{origin.stage}'"
    if origin.seed is not None:
        facts["Seed"] = str(origin.seed)
    return facts


def _facts(facts: dict[str, str]) -> str:
    width = max(map(len, facts))
    return _verbatim([f"{name:{width}}   {value}" for name, value in facts.items()])


def _verbatim(lines: list[str]) -> str:
    """An indented block, in which a user's text cannot become markup."""
    return textwrap.indent("\n".join(map(console.printable, lines)), "    ")
