"""What an unfinished conversion has done so far, in a hidden folder beside its records."""

import contextlib
import dataclasses
import shutil
from pathlib import Path

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.core.reading import Reading
from scone_tf.data.spec import FILE_PATTERN
from scone_tf.system import files

FOLDER = ".progress"
_FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Written:
    """One finished class.

    Attributes:
        fingerprint: Of its input.
        count: Records in its file.
        size: Bytes in its file.
        rejected: The origin and the reason of each image that was left out.
        origins: Of each record, for people's own images.
        digests: Likewise, of each record's image.
        notes: The origin, kind and text of each warning about an image that was kept.
        sketches: Of each record of people's own images, as `copies.sketch` gives them.
    """

    fingerprint: str
    count: int
    size: int
    rejected: list[tuple[str, str]]
    origins: list[str]
    digests: list[str]
    notes: list[tuple[str, str, str]] = dataclasses.field(default_factory=list)
    sketches: list[str] = dataclasses.field(default_factory=list)


class Journal:
    """Workers write to it side by side, each to the files of its own class."""

    def __init__(self, records: Path) -> None:
        self.records, self.folder = records, records / FOLDER

    @property
    def begun(self) -> bool:
        return (self.folder / "plan.json").exists()

    def begin(self, identity: str, reading: Reading | None) -> bool:
        """Starts or continues the conversion `identity`. False if another one was begun."""
        path = self.folder / "plan.json"
        if not self.begun:
            settings = dataclasses.asdict(reading) if reading else None
            files.write_json(path, {"format": _FORMAT, "identity": identity, "reading": settings})
        return bool(files.read_versioned(path, _FORMAT).get("identity") == identity)

    def reading(self) -> Reading | None:
        """How the finished classes were read, if the conversion was begun."""
        if not self.begun:
            return None
        path = self.folder / "plan.json"
        with files.fields_of(path):
            return Reading.upgrade(files.read_versioned(path, _FORMAT).get("reading") or {})

    def save(self, class_id: int, written: Written, offsets: np.ndarray) -> None:
        with files.atomic_write(self.folder / f"{class_id}.offsets") as file:
            file.write(offsets.astype("<i8").tobytes())
        files.write_json(self.folder / f"{class_id}.json", vars(written), indent=None)

    def load(self, class_id: int, fingerprint: str) -> Written | None:
        """A class's entry, if it was made from this input and its files are whole."""
        with contextlib.suppress(InputError, OSError, TypeError):
            written = Written(**files.read_json(self.folder / f"{class_id}.json"))
            size = (self.records / FILE_PATTERN.format(class_id)).stat().st_size
            count = (self.folder / f"{class_id}.offsets").stat().st_size // 8 - 1
            if (written.fingerprint, written.size, written.count) == (fingerprint, size, count):
                return written
        return None

    def offsets(self, class_id: int) -> np.ndarray:
        return np.fromfile(self.folder / f"{class_id}.offsets", "<i8")

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
