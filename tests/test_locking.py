import errno
import fcntl
import os
import subprocess
import sys
import time

import pytest
from commands import run_in_background, wait_until
from filelock import Timeout

from deepergcn import locking
from deepergcn.locking import create_lock

LEASE_SECONDS = 1.5

# Acquires the lock as a process on another host of a file system without flock would.
REMOTE_HOLDER = """
import errno, fcntl, socket, sys
from pathlib import Path

def fail_flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock, socket.gethostname = fail_flock, lambda: "other-node"
from deepergcn import locking

locking.LEASE_SECONDS = float(sys.argv[2])
with locking.create_lock(Path(sys.argv[1])):
    print("acquired", flush=True)
    sys.stdin.read()
"""


def disable_flock(monkeypatch, code):
    def fail_flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", fail_flock)


def is_free(path):
    """Poll as the pool does, with one `create_lock` call for each attempt."""
    try:
        with create_lock(path).acquire(blocking=False):
            return True
    except Timeout:
        return False


@pytest.mark.parametrize("code", [None, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOLCK])
def test_lock_is_exclusive_with_and_without_flock(tmp_path, monkeypatch, code):
    if code:
        disable_flock(monkeypatch, code)
    with create_lock(tmp_path / ".lock"):
        assert not is_free(tmp_path / ".lock")
    assert is_free(tmp_path / ".lock")


def test_lease_of_remote_holder_expires_only_after_its_death(tmp_path, monkeypatch):
    disable_flock(monkeypatch, errno.ENOSYS)
    monkeypatch.setattr(locking, "LEASE_SECONDS", LEASE_SECONDS)
    path = tmp_path / ".lock"
    command = [sys.executable, "-c", REMOTE_HOLDER, str(path), str(LEASE_SECONDS)]
    with run_in_background(command, stdin=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == "acquired\n"
        deadline = time.monotonic() + 1.5 * LEASE_SECONDS
        while time.monotonic() < deadline:
            assert not is_free(path)
            time.sleep(0.1)
        holder.kill()
    wait_until(lambda: is_free(path), timeout=30)
