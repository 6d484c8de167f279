"""Writes the features of images, with their paths.

  python -m scone_tf.embed --query=photos/ --output=features.npz
  python -m scone_tf.embed --query=photos/ --output=features.parquet
  python -m scone_tf.embed --query=photos/
  python -m scone_tf.embed --clear_cache

Without --output it only fills the cache. A model that adapts, as SCONE does, needs --support.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from absl import flags

from scone_tf.core import reading
from scone_tf.core.errors import InputError
from scone_tf.labelling import command, given, outputs
from scone_tf.system import cli, files, runtime
from scone_tf.system.console import log

if TYPE_CHECKING:
    from scone_tf.labelling.extraction import Extractor

FORMAT = 1


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("query", None, "An image, or a folder of images at any depth.", **own)
    flags.DEFINE_string("output", None, "A .npz or .parquet file.", **own)
    command.define_flags(values, unknown=False)
    flags.DEFINE_bool("clear_cache", False, "Empty the cache first.", **own)


def _write_npz(file: IO[bytes], paths: Sequence[str], features: np.ndarray) -> None:
    np.savez(file, paths=np.array(paths), features=features, format=FORMAT)


def _write_parquet(file: IO[bytes], paths: Sequence[str], features: np.ndarray) -> None:
    import pyarrow
    from pyarrow import parquet

    columns = {
        "path": [path.encode(errors="backslashreplace").decode() for path in paths],
        "features": pyarrow.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1]),
    }
    parquet.write_table(pyarrow.table(columns, metadata={"format": str(FORMAT)}), file)


_WRITERS = {".npz": _write_npz, ".parquet": _write_parquet}


def _extractor(
    values: flags.FlagValues, labels: given.Given | None, paths: list[str]
) -> "Extractor":
    from scone_tf.labelling import classifier, embedding
    from scone_tf.learners.episodic import AdaptsTo

    if values.classifier:
        return classifier.extractor_of(command.build(values, labels))
    featurizer = command.open_featurizer(values)
    if labels is None:
        embedding.check_needs_no_examples(featurizer.learner, AdaptsTo.NOTHING, "--support")
    examples = (labels.paths, labels.names) if labels else ((), ())
    return embedding.open_extractor(
        featurizer, reading.from_flags(values), command.cache_of(values), paths, *examples
    )


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    command.check_flags(values, needs_examples=False)
    cache = command.cache_of(values)
    if cache is None and (values.clear_cache or not values.output):
        raise InputError("With --nocache there is no cache to fill or clear. Give only --output.")
    if values.output or not values.clear_cache:
        cli.require(values, "query")
    if values.output and Path(values.output).suffix.lower() not in _WRITERS:
        raise InputError(f"--output is {values.output}. Give a name that ends in .npz or .parquet.")
    written = command.checked_outputs(values, "output")
    paths = command.queries(values, written) if values.query else []
    labels = command.read_support(values)
    if cache and values.clear_cache:
        log.info("Freed %.1f MB in %s.", cache.clear() / 1e6, cache.path.parent)
    if not paths:
        return

    with outputs.claimed(written.values()):
        runtime.start_tensorflow()
        from scone_tf.labelling import embedding

        paths, _, features = embedding.embed_files(_extractor(values, labels, paths), paths)
        if output := written.get("output"):
            with files.atomic_write(output) as file:
                _WRITERS[output.suffix.lower()](file, paths, features)
    log.info(
        "The features of %s images, %d numbers each, are in %s.",
        f"{len(paths):,}", features.shape[1], output or "the cache",
    )  # fmt: skip


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
