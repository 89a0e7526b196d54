"""A damaged or outdated cache is never served."""

import os

import numpy as np
import pytest
from user_files import write_graph_tables

from deepergcn.data import DataSpec, EdgeTables, store

X = np.arange(1, 100_001, dtype=np.float32).reshape(-1, 2)
SPEC = DataSpec(name="t", level="node", task="binary", metric="rocauc", in_channels=2, out_channels=1)
CORRUPTIONS = {
    "zeroed values": ("x.npy", lambda content: content[:128] + bytes(len(content) - 128)),
    "zeroed file": ("x.npy", lambda content: bytes(len(content))),
    "one changed byte": ("x.npy", lambda content: content[:9001] + b"\x01" + content[9002:]),
    "damaged header": ("x.npy", lambda content: content[:20] + bytes(40) + content[60:]),
    "truncated": ("x.npy", lambda content: content[:-8]),
    "empty": ("x.npy", lambda content: b""),
    "truncated description": ("description.json", lambda content: content[:30]),
    "changed description": ("description.json", lambda content: content.replace(b"rocauc", b"rmse")),
    "missing": ("x.npy", None),
}


@pytest.fixture
def load_store(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPERGCN_CACHE", str(tmp_path / "cache"))

    def build(write):
        load_store.build_count += 1
        write(x=X)
        return store.Description(SPEC)

    def load_store():
        return store.cached(build, root=tmp_path, name="t", files=[])

    load_store.build_count = 0
    return load_store


@pytest.mark.parametrize("hash_every_time_bytes", [0, 10**9])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_damaged_cache_is_rebuilt(
    load_store, tmp_path, monkeypatch, caplog, corruption, hash_every_time_bytes
):
    monkeypatch.setattr(store, "_HASH_EVERY_TIME_BYTES", hash_every_time_bytes)
    fingerprint = load_store().fingerprint
    name, corrupt_content = CORRUPTIONS[corruption]
    [path] = tmp_path.glob(f"cache/t-*/{name}")
    if corrupt_content:
        path.write_bytes(corrupt_content(path.read_bytes()))
        os.utime(path, (1, 1))  # the clock may not have ticked since the build
    else:
        path.unlink()
    rebuilt = load_store()
    assert np.array_equal(rebuilt.arrays["x"], X) and rebuilt.description.spec == SPEC
    assert (load_store().fingerprint, load_store.build_count) == (fingerprint, 2) and "damaged" in caplog.text


def test_an_untouched_large_cache_is_not_hashed_again(load_store, monkeypatch):
    monkeypatch.setattr(store, "_HASH_EVERY_TIME_BYTES", 0)
    load_store()
    monkeypatch.setattr(store, "_update_hash", lambda *_: pytest.fail("hashed the arrays"))
    assert np.array_equal(load_store().arrays["x"], X)


def test_a_new_reader_revision_does_not_use_the_old_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPERGCN_CACHE", str(tmp_path / "cache"))
    path = write_graph_tables(tmp_path, {"label": np.arange(40) % 2})
    EdgeTables(path).prepare_data()
    monkeypatch.setattr(store, "USER_READER_REVISION", store.USER_READER_REVISION + 1)
    EdgeTables(path).prepare_data()
    assert len(list(tmp_path.glob("cache/edges-*"))) == 2
