"""One generator at a time on a machine: two on the same cores each run several times slower."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

log = logging.getLogger(__name__)


@contextmanager
def foreground_turn(data_dir: Path) -> Iterator[None]:
    """For a whole command. It holds the queue too, so the schedule cannot slip in another batch."""
    queue, turn = _locks(data_dir)
    with (
        _announced(queue, "another `generate` or `audit`"),
        _announced(turn, "the running server's batch or job"),
    ):
        yield


@contextmanager
def background_turn(data_dir: Path) -> Iterator[None]:
    """For one batch of the schedule."""
    queue, turn = _locks(data_dir)
    with queue:
        held = turn.acquire()
    with held:
        yield


def _locks(data_dir: Path) -> tuple[FileLock, FileLock]:
    return FileLock(data_dir / "queue.lock"), FileLock(data_dir / "turn.lock")


def _announced(lock: FileLock, holder: str) -> AbstractContextManager[object]:
    try:
        return lock.acquire(timeout=0.5)
    except Timeout:
        log.info("Waiting for %s to finish.", holder)
        return lock.acquire()
