"""Writing files so that they appear whole or not at all, and clearing up after a writer that was killed."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = ".partial-"
_LOCK, _FILES = "lock", "files"
# The last is what the first release left.
_LEFTOVERS = ({_LOCK, _FILES}, {"snapshot", "snapshot-journal"})
_SECONDS_TO_LOCK = 60


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Yield a private, temporary folder on the file system of `parent`."""
    for folder in parent.glob(f"{_PREFIX}{'?' * 8}"):
        with suppress(OSError):  # Its writer is alive, or it is another user's.
            _remove_if_abandoned(folder)
    with tempfile.TemporaryDirectory(dir=parent, prefix=_PREFIX) as name, FileLock(Path(name, _LOCK)):
        (files := Path(name, _FILES)).mkdir()
        yield files


def put_in_place(staged: Path, path: Path) -> None:
    """Rename a finished file to `path`. After a power cut, `path` holds the whole old file or the new one."""
    _sync(staged)
    staged.replace(path)
    _sync(path.parent)


def _remove_if_abandoned(folder: Path) -> None:
    names = {path.name for path in folder.iterdir()}
    if folder.is_symlink() or not any(names <= leftovers for leftovers in _LEFTOVERS):
        return
    may_be_starting = names <= {_LOCK} and time.time() - folder.stat().st_mtime < _SECONDS_TO_LOCK
    if not may_be_starting:
        with FileLock(folder / _LOCK, blocking=False):
            shutil.rmtree(folder)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
