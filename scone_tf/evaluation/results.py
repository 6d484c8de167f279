"""The form of `results.json` and of `evaluate --output`."""

from pathlib import Path
from typing import Any, TypeAlias

from scone_tf.system import files

FORMAT = 1
# The tables that a report can set beside ours.
PUBLISHED = ("table1", "table2", "table3", "leaderboard_imagenet", "leaderboard_all")
Row: TypeAlias = dict[str, Any]
_REQUIRED = ("source", "split", "way", "shot", "episodes", "accuracy", "ci95", "episode_accuracies")


def write_results(path: Path, rows: list[Row], **beside: Any) -> None:
    files.write_json(path, {"format": FORMAT, **beside, "results": rows}, indent=None)


def read_results(path: Path) -> list[Row]:
    content = files.read_versioned(path, FORMAT)
    with files.fields_of(path):
        return [{key: row[key] for key in _REQUIRED} | row for row in content["results"]]
