"""Resumable, checked downloads, and the unpacking of archives."""

import dataclasses
import gzip
import hashlib
import http.client
import shutil
import ssl
import tarfile
import time
import urllib.error
import urllib.parse
import urllib.request
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from scone_tf.core.errors import InputError
from scone_tf.system import console, files
from scone_tf.system.console import log

_FOLDER = ".downloads"
_ARCHIVES = (".zip", ".tgz", ".tar.gz")
_CHUNK_BYTES = 1 << 20
_TIMEOUT_SECONDS = 60
_PAUSES_SECONDS = (1, 4, 15)
_NETWORK_ERRORS = (
    urllib.error.URLError,
    http.client.HTTPException,
    ssl.SSLError,
    ConnectionError,
    TimeoutError,
)


@dataclasses.dataclass(frozen=True)
class Download:
    """One file of a source.

    Attributes:
        url: Its address.
        gives: The path that it adds to --data_root.
        sha256: Where one is published. Otherwise the archive's own checksums have to do.
        unless: Other paths, each of which shows that the user has this part already.
        advice: What to do if the host refuses, in place of trying again later.
    """

    url: str
    gives: str
    sha256: str | None = None
    unless: tuple[str, ...] = ()
    advice: str | None = None

    @property
    def name(self) -> str:
        return PurePosixPath(urllib.parse.urlsplit(self.url).path).name


def provide(root: Path, downloads: Sequence[Download]) -> None:
    """Downloads and unpacks into `root` whatever it lacks."""
    missing = [
        download
        for download in downloads
        if not any((root / path).exists() for path in (download.gives, *download.unless))
    ]
    if not missing:
        return
    files.ensure_writable(root / _FOLDER, "--data_root")
    with files.locked(root / _FOLDER):
        for download in missing:
            by_hand, path = root / download.name, root / _FOLDER / download.name
            if not download.name.endswith(_ARCHIVES):
                fetch(download.url, root / download.gives, download.sha256)
            elif by_hand.exists():
                _check(by_hand, str(by_hand), download.sha256, "Delete it, and try again.")
                _unpack(by_hand, root, download.gives)
            else:
                if not path.exists():
                    fetch(download.url, path, download.sha256, download.advice)
                try:
                    _unpack(path, root, download.gives)
                except InputError:
                    path.unlink()
                    raise
                path.unlink()
    shutil.rmtree(root / _FOLDER)


def fetch(url: str, path: Path, sha256: str | None, advice: str | None = None) -> None:
    """Downloads to `path`, which appears only once it is whole and checked."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    remedy = f"Try again later, or save the file by hand as {_by_hand(path)}."
    pauses, furthest = iter(_PAUSES_SECONDS), _size(partial)
    while True:
        try:
            _continue(url, partial, path.name)
            break
        except _NETWORK_ERRORS as error:
            if _size(partial) > furthest:
                pauses, furthest = iter(_PAUSES_SECONDS), _size(partial)
            refused = isinstance(error, urllib.error.HTTPError) and error.code < 500
            if refused and advice:
                remedy = f"{advice} Save it as {_by_hand(path)}, and run the same command again."
            if refused or (pause := next(pauses, None)) is None:
                raise InputError(f"Cannot download {url}: {error}. {remedy}") from None
            log.info("The download of %s broke off (%s); trying again.", path.name, error)
            time.sleep(pause)
    try:
        _check(partial, url, sha256, remedy)
    except InputError:
        partial.unlink()
        raise
    partial.replace(path)


def _by_hand(path: Path) -> Path:
    return path.parent.with_name(path.name) if path.parent.name == _FOLDER else path


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _continue(url: str, partial: Path, name: str) -> None:
    have = _size(partial)
    request = urllib.request.Request(
        urllib.parse.quote(url, safe=":/?=&%"), headers={"Range": f"bytes={have}-"} if have else {}
    )
    try:
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if have and error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing is left to send.
        raise
    with response:
        chunk = response.read1(_CHUNK_BYTES)
        if response.status != http.HTTPStatus.PARTIAL_CONTENT:
            if have and _is_page(chunk):  # It must not replace hours of downloading.
                raise urllib.error.URLError("the host sent a web page")
            have = 0
        length = response.headers.get("Content-Length", "")
        total = have + int(length) if length.isdecimal() else None
        bar = console.progress(f"Downloading {name}", total, "B", initial=have, unit_scale=True)
        with bar, open(partial, "ab" if have else "wb") as file:
            while chunk:
                bar.update(file.write(chunk))
                chunk = response.read1(_CHUNK_BYTES)
    if total is not None and _size(partial) < total:
        raise ConnectionError("the connection closed early")


def _is_page(start: bytes) -> bool:
    return start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<")


def _check(path: Path, origin: str, sha256: str | None, remedy: str) -> None:
    with open(path, "rb") as file:
        if _is_page(file.read(1024)):
            raise InputError(
                f"{origin} gave a web page instead of the data, so the host may want a browser "
                f"or have moved the file. {remedy}"
            )
        file.seek(0)
        if sha256 and hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            raise InputError(f"{origin} is not the expected file: its checksum differs. {remedy}")


def _unpack(archive: Path, root: Path, gives: str) -> None:
    """Unpacks aside and then moves, so that a kill leaves no part that looks complete."""
    staging = root / _FOLDER / "unpacking"
    shutil.rmtree(staging, ignore_errors=True)
    log.info("Unpacking %s.", archive.name)
    try:
        if archive.name.endswith(".zip"):
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(staging)  # It keeps every member inside, and makes no links.
        else:
            with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
                tar.extractall(staging, filter="data")
                while stream.read(_CHUNK_BYTES):  # The checksum comes after the last member.
                    pass
        if not (staging / gives).exists():
            raise tarfile.TarError(f"it has no {gives}")
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        shutil.rmtree(staging, ignore_errors=True)
        raise InputError(
            f"{archive.name} is damaged or unsafe to unpack ({error}). Download it again."
        ) from None
    _move_new(staging, root, last=staging / gives)


def _move_new(source: Path, target: Path, last: Path) -> None:
    """Moves what `target` lacks, never replacing a file of the user's."""
    for entry in sorted(source.iterdir(), key=last.is_relative_to):
        if not (target / entry.name).exists():
            entry.rename(target / entry.name)
        elif entry.is_dir():
            _move_new(entry, target / entry.name, last)
