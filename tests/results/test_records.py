import json
import math
import os

import pytest

from deepergcn.results.records import FORMAT, DamagedRecordError, NewerRecordError, read_record, write_record

RECORD = {"status": "done", "config": {"depth": 3}, "valid": 0.1 + 0.2, "test": 0.5, "command": "größe"}


def test_round_trip_is_exact_and_fills_absent_fields(tmp_path):
    stored = write_record(tmp_path, RECORD)
    assert read_record(tmp_path) == stored
    assert stored.items() >= {**RECORD, "format": FORMAT, "best_epoch": None}.items()


def test_no_record_is_none(tmp_path):
    assert read_record(tmp_path) is None


def test_scores_that_are_not_finite_become_null(tmp_path):
    write_record(tmp_path, RECORD | {"valid": math.nan, "test": -math.inf})
    stored = json.loads((tmp_path / "result.json").read_text())
    assert (stored["valid"], stored["test"]) == (None, None)


def test_failed_write_keeps_the_old_record_and_no_temporary_file(tmp_path, monkeypatch):
    before = write_record(tmp_path, RECORD)

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_record(tmp_path, RECORD | {"test": 0.9})
    assert read_record(tmp_path) == before
    assert [path.name for path in tmp_path.iterdir()] == ["result.json"]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"format": 1, "sta',
        b"\xff\x00",
        b"[1]",
        pytest.param(b"[" * 100_000, id="deep"),
        b'{"status": "done", "config": {}}',
        b'{"format": 1, "status": "fine", "config": {}}',
        b'{"format": 1, "status": "done", "config": []}',
        b'{"format": 1, "status": "done", "config": {}, "test": "0.9"}',
    ],
)
def test_corrupt_record_error_names_the_file(tmp_path, content):
    (tmp_path / "result.json").write_bytes(content)
    with pytest.raises(DamagedRecordError, match=r"result\.json is damaged"):
        read_record(tmp_path)


def test_newer_format_raises_newer_record_error_whatever_its_fields(tmp_path):
    (tmp_path / "result.json").write_text(json.dumps({"format": FORMAT + 1, "status": "paused"}))
    with pytest.raises(NewerRecordError, match="Upgrade"):
        read_record(tmp_path)
