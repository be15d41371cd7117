"""One generator at a time on a device: two on the same cores each run several times slower."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from filelock import FileLock, Timeout

from captcha_server.settings import Settings

log = logging.getLogger(__name__)


@contextmanager
def locked_for_command(settings: Settings) -> Iterator[None]:
    """For a whole command. It holds the queue too, so the schedule cannot slip in another batch."""
    queue, turn = _locks(settings)
    with (
        _announced(queue, "another `generate` or `audit`"),
        _announced(turn, "the running server's batch or job"),
    ):
        yield


@contextmanager
def locked_for_task(settings: Settings) -> Iterator[None]:
    """For one batch of the schedule."""
    queue, turn = _locks(settings)
    with queue:
        held = turn.acquire()
    with held:
        yield


def _locks(settings: Settings) -> tuple[FileLock, FileLock]:
    return FileLock(settings.device_file("queue")), FileLock(settings.device_file("turn"))


def _announced(lock: FileLock, holder: str) -> AbstractContextManager[object]:
    try:
        return lock.acquire(timeout=0.5)
    except Timeout:
        log.info("Waiting for %s to finish.", holder)
        return lock.acquire()
