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

from scone_tf.core.errors import InputError
from scone_tf.items.item import Item
from scone_tf.labelling import command, output
from scone_tf.system import cli, runtime
from scone_tf.system.console import log

if TYPE_CHECKING:
    from scone_tf.encoding.encoder import Encoder

FORMAT = 1
_WHOLE = (0, 0, 1, 1)


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("query", None, "An image, a folder of images, or a table.", **own)
    flags.DEFINE_string("output", None, "A .npz or .parquet file.", **own)
    flags.DEFINE_bool("clear_cache", False, "Empty the cache first.", **own)
    command.define_flags(values)


def _boxes(items: Sequence[Item]) -> dict[str, np.ndarray]:
    """float32 [count, 4] under the name 'boxes', if any item has one."""
    if not any(item.box for item in items):
        return {}
    return {"boxes": np.array([item.box or _WHOLE for item in items], np.float32)}


def _write_npz(file: IO[bytes], items: Sequence[Item], features: np.ndarray) -> None:
    arrays: dict[str, Any] = {"paths": np.array([item.path for item in items]), **_boxes(items)}
    np.savez(file, **arrays, features=features, format=FORMAT)


def _write_parquet(file: IO[bytes], items: Sequence[Item], features: np.ndarray) -> None:
    import pyarrow
    from pyarrow import parquet

    columns = {
        "path": [str(item.path).encode(errors="backslashreplace").decode() for item in items]
    }
    for name, rows in ({"features": features} | _boxes(items)).items():
        columns[name] = pyarrow.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    parquet.write_table(pyarrow.table(columns, metadata={"format": str(FORMAT)}), file)


_WRITERS = {".npz": _write_npz, ".parquet": _write_parquet}


def _encoder(values: flags.FlagValues, rows: Sequence[Item], items: Sequence[Item]) -> "Encoder":
    from scone_tf.labelling import learning

    if values.classifier:
        return command.fit(values, rows).encoder
    settings = command.options_of(values)
    encoder, _ = learning.open_model(settings, command.cache_of(values))
    if not rows:
        encoder.check_needs_no_examples()
    return learning.prepared(settings, encoder, rows, items)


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
    rows, items = command.read_inputs(values, written, needs_examples=bool(values.support))
    if cache and values.clear_cache:
        log.info("Freed %.1f MB in %s.", cache.clear() / 1e6, cache.path.parent)
    if not items:
        return

    with output.claimed(written.values()):
        runtime.start_tensorflow()
        from scone_tf.labelling import embedding

        images, features = embedding.embed_pile(_encoder(values, rows, items), items)
        if path := written.get("output"):
            with output.whole_file(path) as partial, open(partial, "wb") as file:
                _WRITERS[path.suffix.lower()](file, [image.item for image in images], features)
    log.info(
        "The features of %s images, %d numbers each, are in %s.",
        f"{len(images):,}", features.shape[1], path or "the cache",
    )  # fmt: skip


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
