"""The SQLite file of a review: its tables, and the upgrade from format 1.

It is a log. Nothing that a person decided is overwritten: undoing only marks a change, and an
image's label is its last decision that is not undone. Change 0 holds what cannot be undone.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.system import files

FORMAT = 2

# Each image's last decision that stands. The gap takes a further condition.
STANDING = """
SELECT image, class, why, max(change) AS change FROM decisions JOIN changes ON id = change
WHERE NOT undone {} GROUP BY image"""

_APPLICATION_ID = int.from_bytes(b"scon")
_SECONDS_FOR_A_LOCK = 3
_TABLES = f"""
CREATE TABLE changes (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, undone INTEGER DEFAULT 0);
INSERT INTO changes (id, kind) VALUES (0, 'start');
CREATE TABLE actions (id TEXT PRIMARY KEY, change INTEGER, changed INTEGER, skipped INTEGER);
CREATE TABLE decisions (
    image TEXT, change INTEGER, class INTEGER, why TEXT NOT NULL, PRIMARY KEY (image, change));
CREATE INDEX decisions_by_change ON decisions (change);
CREATE TABLE namings (
    class INTEGER, change INTEGER, name TEXT NOT NULL, digit INTEGER, successor INTEGER,
    PRIMARY KEY (class, change));
CREATE TABLE paths (image TEXT PRIMARY KEY, path BLOB NOT NULL, picture TEXT);
CREATE TABLE copies (
    source BLOB, image TEXT, change INTEGER, name TEXT, PRIMARY KEY (source, image, change));
CREATE TABLE conflicts (image TEXT, change INTEGER, name TEXT, PRIMARY KEY (image, change));
CREATE TABLE audits (
    change INTEGER PRIMARY KEY, count INTEGER, seed INTEGER,
    images TEXT, labels BLOB, scores BLOB, known TEXT);

CREATE VIEW labels AS SELECT image, class FROM ({STANDING.format("")}) WHERE class IS NOT NULL;
-- Each class's last naming that stands, or else its last one.
CREATE VIEW names AS
SELECT class, name, digit, successor, undone, max(change - (undone << 40))
FROM namings JOIN changes ON id = change GROUP BY class;
-- A class that a label uses exists, whatever was undone.
CREATE VIEW classes AS SELECT class AS id, name FROM names
WHERE NOT undone AND successor IS NULL OR class IN (SELECT class FROM labels);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
"""
_FROM_FORMAT_1 = f"""
DROP TABLE changes;
ALTER TABLE classes RENAME TO old_classes;
ALTER TABLE labels RENAME TO old_labels;
ALTER TABLE paths RENAME TO old_paths;
{_TABLES}
INSERT INTO namings (class, change, name, digit)
SELECT id, 0, name, (SELECT count(*) FROM old_classes WHERE id <= old.id) FROM old_classes AS old;
UPDATE namings SET digit = NULL WHERE digit > 9;
INSERT INTO decisions
SELECT image, 0, old.class, CASE upheld.class WHEN old.class THEN 'upheld' ELSE 'earlier' END
FROM old_labels AS old LEFT JOIN upheld USING (image);
INSERT INTO paths (image, path) SELECT image, path FROM old_paths;
INSERT INTO copies
SELECT x'', image, 0, CASE lower(name) WHEN 'unknown' THEN '' ELSE name END FROM imports;
DROP TABLE old_classes;
DROP TABLE old_labels;
DROP TABLE old_paths;
DROP TABLE upheld;
DROP TABLE imports;
"""


class NotSaved(InputError):
    """The file could not be written. The same change may succeed later."""


def connect(path: Path) -> sqlite3.Connection:
    """Opens or creates the file. One that is damaged or of a later format is left as it is."""
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    try:
        with contextlib.ExitStack() as stack:
            database = sqlite3.connect(
                path, _SECONDS_FOR_A_LOCK, isolation_level=None, check_same_thread=False
            )
            stack.callback(database.close)
            database.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
            if not _value(database, "SELECT count(*) FROM sqlite_master"):
                database.executescript(f"BEGIN; {_TABLES} COMMIT;")
            _check(database, path)
            upgrade(database)
            stack.pop_all()
            return database
    except (sqlite3.Error, UnicodeDecodeError) as error:
        advice = _remedy(error) or "Restore the file from a copy, or move it away to start afresh."
        raise InputError(f"Cannot open the labels in {path}: {error}. {advice}") from None


def upgrade(database: sqlite3.Connection) -> None:
    """Brings an earlier format to the present one, wholly or not at all."""
    if _value(database, "PRAGMA user_version") == 1:
        database.executescript(f"BEGIN IMMEDIATE; {_FROM_FORMAT_1} COMMIT;")


@contextlib.contextmanager
def transaction(database: sqlite3.Connection, path: Path) -> Iterator[None]:
    try:
        with database:
            database.execute("BEGIN IMMEDIATE")
            yield
    except sqlite3.Error as error:
        advice = _remedy(error) or "Check that its folder is still in its place."
        raise NotSaved(f"Cannot write to {path}: {error}. {advice}") from None


def _remedy(error: Exception) -> str | None:
    """For the faults that say nothing against the file's content."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return (
            "Your labels are intact. Close the program that has the file open, such as a database "
            "viewer. On a network share, keep them on a local disk with --project."
        )
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
        return "Check the disk's free space, and the permissions of the file and its folder."
    return None


def _value(database: sqlite3.Connection, query: str) -> object:
    return database.execute(query).fetchone()[0]


def _check(database: sqlite3.Connection, path: Path) -> None:
    if _value(database, "PRAGMA application_id") != _APPLICATION_ID:
        raise InputError(f"scone_tf did not write {path}. Choose another --project.")
    files.check_format(path, _value(database, "PRAGMA user_version"), FORMAT)
    if (verdict := _value(database, "PRAGMA integrity_check(1)")) != "ok":
        raise sqlite3.DatabaseError(verdict)
    orphans = """SELECT count(*) FROM labels WHERE image NOT IN (SELECT image FROM paths)
        OR class != 0 AND class NOT IN (SELECT id FROM classes)"""
    if _value(database, orphans):
        raise sqlite3.DatabaseError("a label lacks its class or its path")
