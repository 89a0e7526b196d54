"""Inter-process locks that are released when their process dies, on any file system."""

import errno
import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, lock_descriptor

LEASE_SECONDS = 60.0

_FLOCK_UNSUPPORTED = {errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOLCK}

# A lease object measures expiry from its own first acquisition attempt, so polling callers must reuse it.
_leases: dict[Path, SoftFileLease] = {}


def create_lock(path: Path) -> BaseFileLock:
    """Return an unacquired lock for `path`, whose parent directory must exist.

    Without `flock`, the lock is a lease that its holder renews. It can be taken over at once if the
    holder died on this host, and otherwise after `LEASE_SECONDS` without renewal.
    """
    if _supports_flock(path.parent):
        return FileLock(path, fallback_to_soft=False)
    path = path.absolute()
    if path not in _leases or _leases[path].is_locked:
        _leases[path] = SoftFileLease(path.with_name(f"{path.name}.lease"), lease_duration=LEASE_SECONDS)
    return _leases[path]


def _supports_flock(directory: Path) -> bool:
    try:
        with tempfile.TemporaryFile(dir=directory) as probe:
            lock_descriptor(probe.fileno(), blocking=False)
    except OSError as error:
        return error.errno not in _FLOCK_UNSUPPORTED
    return True
