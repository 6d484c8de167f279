"""Downloads, from a server that the tests start on the loopback interface."""

import dataclasses
import hashlib
import http.server
import importlib.metadata
import io
import os
import tarfile
import threading
import zipfile

import pytest

from data_prep import download, sources, upstream
from data_prep.download import Download
from scone_tf.core.errors import InputError
from tests.data_prep.helpers import Converted, attempt, jpeg, tar, write_files
from tests.miniatures import assert_refused

FILES = {f"dtd/images/{name}/1.jpg": jpeg(seed) for seed, name in enumerate("abc")}
ARCHIVE = tar(FILES)
PAGE = b"\n<!DOCTYPE html><html>This file is too large to scan for viruses.</html>"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, wanted = self.server, self.headers["Range"]
        server.ranges.append(wanted)
        start = int(wanted[6:-1]) if wanted and server.resumes else 0
        if server.body is None or start >= len(server.body):
            self.send_error(404 if server.body is None else 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(server.body) - start))
        self.end_headers()
        self.wfile.write(server.body[start:][: server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves `body` at any path, breaking off after each of `cuts` bytes in turn."""
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "_PAUSES_SECONDS", (0, 0))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(body=ARCHIVE, cuts=[], ranges=[], resumes=True)
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def provide(server, root, name="x.tgz", checksum=None):
    download.provide(root, [Download(server.url + name, "dtd/images", checksum)])


def files_in(root):
    found = (path for path in root.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(root)): path.read_bytes() for path in found}


@pytest.fixture
def local_dtd(server, monkeypatch):
    (real,) = sources.load("dtd").downloads("dtd")
    local = dataclasses.replace(real, url=server.url + real.name, sha256=sha256(ARCHIVE))
    monkeypatch.setattr(sources.load("dtd"), "downloads", lambda _: [local])


def test_fungis_refusal_says_what_is_known_and_where_a_copy_goes(server, tmp_path):
    server.body = None
    for real in sources.load("fungi").downloads("fungi"):
        with pytest.raises(InputError, match="no official mirror") as refusal:
            download.provide(tmp_path, [dataclasses.replace(real, url=server.url + real.name)])
        assert str(tmp_path / real.name) in str(refusal.value)
        assert "Try again later" not in str(refusal.value)


def test_the_command_downloads_once_and_only_when_asked(server, local_dtd, tmp_path):
    assert_refused(attempt("dtd", tmp_path / "new", tmp_path / "a"), "pass --download")
    assert not server.ranges
    for records in ("a", "b"):
        assert len(Converted("dtd", tmp_path / "new", tmp_path / records, "--download").images) == 3
    assert server.ranges == [None] and files_in(tmp_path / "new") == FILES


def test_a_web_page_gets_a_plain_message_and_is_not_kept(server, local_dtd, tmp_path):
    server.body = PAGE
    finished = attempt("dtd", tmp_path / "new", tmp_path / "records", "--download")
    assert_refused(finished, "a web page instead of the data", "new/dtd-r1.0.1.tar.gz")
    assert not files_in(tmp_path / "new")


def test_an_archive_saved_by_hand_is_checked_and_used(server, tmp_path):
    with pytest.raises(InputError, match="web page"):
        provide(server, write_files(tmp_path, {"x.tgz": PAGE}))
    provide(server, write_files(tmp_path, {"x.tgz": ARCHIVE}), checksum=sha256(ARCHIVE))
    assert not server.ranges and files_in(tmp_path) == FILES | {"x.tgz": ARCHIVE}


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_connection_is_taken_up_again(server, tmp_path, resumes):
    server.cuts, server.resumes = [100, 200], resumes
    provide(server, tmp_path, checksum=sha256(ARCHIVE))
    assert server.ranges == [None, "bytes=100-", f"bytes={300 if resumes else 200}-"]
    assert files_in(tmp_path) == FILES


def test_a_later_run_continues_a_failed_download(server, tmp_path):
    server.cuts = [100, 0, 0]
    with pytest.raises(InputError, match="closed early"):
        provide(server, tmp_path)
    provide(server, tmp_path)
    assert server.ranges[-1] == "bytes=100-" and files_in(tmp_path) == FILES


def zipped(contents):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def link_out():
    buffer, link = io.BytesIO(), tarfile.TarInfo("dtd/images")
    link.type, link.linkname = tarfile.SYMTYPE, "../../../.."
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(link)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "body", "checksum", "cause"),
    [
        ("x.tgz", None, None, "404"),
        ("x.tgz", ARCHIVE, sha256(b"other"), "checksum differs"),
        ("x.tgz", ARCHIVE[:-8] + bytes(8), None, "damaged"),
        ("x.tgz", tar({"other": b""}), None, "has no dtd/images"),
        ("x.tgz", tar(FILES | {"../../../escaped": b""}), None, "unsafe"),
        ("x.tgz", link_out(), None, "unsafe"),
        ("x.zip", zipped(FILES).replace(b"JFIF", b"JFIX"), None, "damaged"),
    ],
    ids=["absent", "checksum", "crc", "content", "outside", "link", "zip crc"],
)
def test_a_bad_archive_leaves_nothing(server, tmp_path, name, body, checksum, cause):
    server.body = body
    with pytest.raises(InputError, match=cause):
        provide(server, tmp_path / "root", name, checksum)
    assert not files_in(tmp_path)


def test_a_zip_stays_inside_and_spares_the_users_files(server, tmp_path):
    server.body = zipped(FILES | {"../../../escaped": b"", "dtd/notes": b"theirs"})
    provide(server, write_files(tmp_path / "root", {"dtd/notes": b"mine"}), "x.zip")
    assert os.listdir(tmp_path) == ["root"]
    assert files_in(tmp_path / "root") == FILES | {"escaped": b"", "dtd/notes": b"mine"}


@pytest.mark.parametrize("genuine", [True, False])
def test_upstreams_label_file_is_fetched_and_checked(server, tmp_path, monkeypatch, genuine):
    labels = b"# A comment\n" + b"Stop\n" * 43
    server.body = labels if genuine else labels.upper()
    monkeypatch.setattr(upstream, "ADDRESS", server.url)
    monkeypatch.setitem(upstream.LABEL_FILES, "TrafficSign_labels.txt", sha256(labels))
    write_files(tmp_path, {"Final_Training/Images/00014/1.ppm": jpeg()})
    made = Converted("traffic_sign", tmp_path, tmp_path / "records", "--download")
    assert made.spec.class_names == (("14.Stop",) if genuine else ("14",))


def test_checksums_equal_those_of_upstreams_files(real_data):
    for name, checksum in (upstream.LABEL_FILES | upstream.DUPLICATE_LISTS).items():
        assert sha256((real_data("meta_dataset") / name).read_bytes()) == checksum


def test_addresses_with_checksums_are_tfdss_own():
    package = importlib.metadata.distribution("tensorflow-datasets").locate_file(
        "tensorflow_datasets"
    )
    lists = [*package.glob("url_checksums/*.txt"), *package.glob("datasets/*/checksums.tsv")]
    rows = (line.split("\t") for path in lists for line in path.read_text().splitlines())
    published = {(row[0], row[2]) for row in rows if len(row) > 2}
    downloads = [item for name in sources.NAMES for item in sources.downloads(name)]
    checked = {(item.url, item.sha256) for item in downloads if item.sha256}
    assert len(checked) == 345 + 13 and checked <= published
