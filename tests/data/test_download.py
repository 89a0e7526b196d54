"""Downloads from a loopback server, and the cache."""

import io
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from ogb_layouts import write_dataset

from deepergcn.data import DataSpec, Heterophilous, OGBGraphs, store
from deepergcn.data.datasets import heterophilous
from deepergcn.data.io import download, ogb_adapter
from deepergcn.errors import UserError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        self.send_response(server.status)
        self.send_header("Content-Length", str(len(server.body)))
        self.end_headers()
        self.wfile.write(server.body[: server.byte_limit])
        server.sent.set()
        server.may_close.wait(30)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    root = tmp_path_factory.mktemp("archive")
    write_dataset(root, "ogbg-molhiv").rename(root / "hiv")
    shutil.make_archive(root / "hiv", "zip", root, "hiv")
    return root / "hiv.zip"


@pytest.fixture(autouse=True)
def server(archive, monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.body, server.byte_limit, server.status, server.requests = archive.read_bytes(), None, 200, 0
    server.sent, server.may_close = threading.Event(), threading.Event()
    server.may_close.set()
    server.url = f"http://127.0.0.1:{server.server_port}"
    read_metadata = ogb_adapter.read_metadata
    monkeypatch.setattr(
        ogb_adapter, "read_metadata", lambda name: read_metadata(name) | {"url": f"{server.url}/hiv.zip"}
    )
    monkeypatch.setattr(heterophilous, "URL", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("DEEPERGCN_CACHE", str(tmp_path / "cache"))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.may_close.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def load_molhiv_fingerprint(root, **options):
    return OGBGraphs("ogbg-molhiv", root=root, **options).fingerprint


def list_files(root):
    return [path.name for path in root.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_download_happens_once_and_equals_the_local_archive(server, root, tmp_path, archive):
    assert (
        load_molhiv_fingerprint(root)
        == load_molhiv_fingerprint(root)
        == load_molhiv_fingerprint(tmp_path / "other", archive=archive)
    )
    assert server.requests == 1 and archive.is_file()
    assert sorted(path.name for path in (root / "ogbg_molhiv").iterdir()) == [
        "RELEASE_v1.txt",
        "raw",
        "split",
    ]


def test_concurrent_jobs_share_one_download(server, root):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(load_molhiv_fingerprint, [root] * 4))) == 1
    assert server.requests == 1


def add_zip_member(body, name):
    buffer = io.BytesIO(body)
    with zipfile.ZipFile(buffer, "a") as zipped:
        zipped.writestr(name, "text")
    return buffer.getvalue()


def flip_byte(body):
    index = body.index(b"edge.csv.gz") + 200
    return body[:index] + bytes([body[index] ^ 255]) + body[index + 1 :]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda body: {"byte_limit": 1000}, "stopped after 1000 of"),
        (lambda body: {"body": body[:-200]}, "truncated or not a zip"),
        (lambda body: {"body": flip_byte(body)}, "truncated or not a zip"),
        (lambda body: {"body": b"<html>Please log in</html>"}, "truncated or not a zip"),
        (lambda body: {"status": 404}, "Not Found"),
        (lambda body: {"body": add_zip_member(body, "hiv/../../escaped")}, "leaves its directory"),
        (lambda body: {"body": add_zip_member(b"", "other/notes")}, "lacks raw/"),
    ],
)
def test_a_failed_download_leaves_no_files_and_a_retry_succeeds(server, root, fault, message):
    valid_response = {"body": server.body, "byte_limit": None, "status": 200}
    vars(server).update(fault(server.body))
    with pytest.raises(UserError, match=f"{message}.*data.archive="):
        load_molhiv_fingerprint(root)
    assert not list_files(root.parent)
    vars(server).update(valid_response)
    assert load_molhiv_fingerprint(root)


def test_a_stalled_server_times_out(server, root, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.2)
    server.byte_limit = 10
    server.may_close.clear()
    with pytest.raises(UserError, match="timed out"):
        load_molhiv_fingerprint(root)


def test_offline_error_names_the_files_and_the_directory(server, root):
    server.shutdown()
    server.server_close()
    with pytest.raises(
        UserError, match=r"Could not download .* copy minesweeper.npz .* into .*minesweeper/raw"
    ):
        Heterophilous("minesweeper", root=root).prepare_data()


def test_a_wrong_checksum_is_refused(root):
    with pytest.raises(UserError, match="SHA-256"):
        Heterophilous("minesweeper", root=root).prepare_data()
    assert not list_files(root)


def test_the_genuine_file_passes_its_checksum(server, root, real_data):
    server.body = (real_data / "minesweeper/raw/minesweeper.npz").read_bytes()
    assert Heterophilous("minesweeper", root=root).spec.in_channels == 7


@pytest.mark.slow
def test_a_killed_download_does_not_block_or_corrupt_the_next(server, root):
    server.byte_limit = 1000
    server.may_close.clear()
    script = f"""
from deepergcn.data import OGBGraphs
data = OGBGraphs("ogbg-molhiv", root={str(root)!r})
data.metadata["url"] = "{server.url}/hiv.zip"
data.prepare_data()
"""
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        started = server.sent.wait(120)
        process.kill()
    assert started and not (root / "ogbg_molhiv").exists()
    server.byte_limit = None
    server.may_close.set()
    assert load_molhiv_fingerprint(root) and "hiv.zip" not in list_files(root)


def test_an_incomplete_directory_is_reported_and_kept(server, root):
    (root / "ogbg_molhiv").mkdir(parents=True)
    (root / "ogbg_molhiv/notes.txt").write_text("mine")
    with pytest.raises(UserError, match=r"lacks raw/.*move it away"):
        load_molhiv_fingerprint(root)
    assert list_files(root) == ["notes.txt"] and server.requests == 0


def test_a_read_only_root_is_not_modified(root, tmp_path, monkeypatch):
    monkeypatch.delenv("DEEPERGCN_CACHE")
    monkeypatch.setattr("deepergcn.data.io.cache.user_cache_path", lambda name: tmp_path / "user")
    root.mkdir(mode=0o555)
    assert load_molhiv_fingerprint(root) and not any(root.iterdir())
    assert {"edge.csv.gz", "edges.npy"} <= set(list_files(tmp_path / "user"))


def test_a_cache_that_the_roots_owner_prepared_is_used(root, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("DEEPERGCN_CACHE")
        load_molhiv_fingerprint(root)
    assert "edges.npy" in list_files(root)
    assert load_molhiv_fingerprint(root) and not (tmp_path / "cache").exists()


@pytest.mark.parametrize("hash_every_time", [0, 10**6])
def test_cache_maps_appended_blocks_and_follows_its_source(tmp_path, monkeypatch, hash_every_time):
    monkeypatch.setattr(store, "_HASH_EVERY_TIME_BYTES", hash_every_time)
    source, builds = tmp_path / "source", []
    spec = DataSpec(name="t", level="node", task="binary", metric="rocauc", in_channels=1, out_channels=1)

    def build(write):
        builds.append(source.read_text())
        for rows in (0, 7, 1000):
            write(x=np.full((rows, 2), int(builds[-1])), empty=np.empty((0, 3)))
        return store.Description(spec)

    for text in "1121":
        if not builds or text != source.read_text():
            source.write_text(text)
            os.utime(source, (int(text), int(text)))
        saved = store.cached(build, root=tmp_path, name="t", files=[source])
        assert np.array_equal(saved.arrays["x"], np.full((1007, 2), int(text)))
    assert builds == ["1", "2"]
    assert isinstance(saved.arrays["x"].base, np.memmap) and saved.arrays["empty"].shape == (0, 3)
    assert saved.fingerprint == store.in_memory(build).fingerprint
