"""Draws sample images, so that you can try the other commands with no files of your own.

  python -m scone_tf.samples
  python -m scone_tf.predict --support=samples/examples --query=samples/photos

It writes these into samples/:

  examples/     Three labelled leaves of each of five species, with one folder for each species.
  photos/       A pile of 40 unlabelled leaves.
  answers.csv   The true label of each leaf in the pile.
  characters/   100 classes of invented characters with 20 images each, to train on.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from absl import flags

from scone_tf.core.errors import InputError
from scone_tf.data.sampling import generator
from scone_tf.drawings import glyphs, leaves
from scone_tf.system import cli, files
from scone_tf.system.console import log

_EXAMPLES_PER_SPECIES, _PHOTOS_PER_SPECIES = 3, 8
_CHARACTERS, _IMAGES_PER_CHARACTER = 100, 20
_CONTENTS = ("examples", "photos", "answers.csv", "characters")


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("output", "samples", "A new or empty folder.", flag_values=values)


def _sample_files() -> Iterator[tuple[str, bytes]]:
    rng = generator("leaves", 0)
    for species in leaves.SPECIES:
        for number in range(1, _EXAMPLES_PER_SPECIES + 1):
            yield f"examples/{species}/{number}.jpg", leaves.draw_leaf(species, rng)
    answers = ["path,label"]
    for number, species in enumerate(rng.permutation(leaves.SPECIES * _PHOTOS_PER_SPECIES), 1):
        name = f"photos/{number:02}.jpg"
        answers.append(f"{name},{species}")
        yield name, leaves.draw_leaf(species, rng)
    yield "answers.csv", "".join(f"{line}\n" for line in answers).encode()
    for class_id in range(_CHARACTERS):
        drawings = glyphs.draw_class("characters", class_id, _IMAGES_PER_CHARACTER)
        for number, drawing in enumerate(drawings, 1):
            yield f"characters/character_{class_id:02}/{number:02}.jpg", drawing


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    cli.require(values, "output")
    output = Path(values.output).expanduser()
    if all((output / name).exists() for name in _CONTENTS):
        log.info("The samples are already in %s.", output)
        return
    files.ensure_writable(output, "--output")
    if any(output.iterdir()):
        raise InputError(f"{output} holds other files. Give --output a new or empty folder.")
    # Drawn aside, so that a stopped command leaves no half-filled class behind.
    with tempfile.TemporaryDirectory(dir=output, prefix=".drawing-") as scratch:
        for name, data in _sample_files():
            path = Path(scratch, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        for name in _CONTENTS:
            Path(scratch, name).rename(output / name)
    log.info("Drew %s in %s.", ", ".join(_CONTENTS), output)


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
