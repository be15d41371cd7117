"""What the generators on one device share.

A lock lets one work at a time, since two on the same cores each run several times slower. A note of the batch
in hand tells the next generator if the system killed this one for want of memory.
"""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from filelock import FileLock, Timeout

from captcha_server.settings import Settings

log = logging.getLogger(__name__)


@contextmanager
def locked_for_command(settings: Settings) -> Iterator[None]:
    """Hold the device for a whole command, and the queue for it too, so that no task can slip in."""
    queue, device = _locks(settings)
    with (
        _announced(queue, "another `generate` or `audit`"),
        _announced(device, "the running server's batch or job"),
    ):
        yield


@contextmanager
def locked_for_task(settings: Settings) -> Iterator[None]:
    """Hold the device for one background task."""
    queue, device = _locks(settings)
    with queue:
        held = device.acquire()
    with held:
        yield


@contextmanager
def noting_batch(settings: Settings, size: int) -> Iterator[None]:
    settings.device_file("batch").write_text(str(size))
    try:
        yield
    finally:
        forget_batch(settings)


def forget_batch(settings: Settings) -> None:
    """Remove the note. One that outlives its batch tells the next generator that this one was killed."""
    settings.device_file("batch").unlink(missing_ok=True)


def limit_after_kill(settings: Settings) -> int | None:
    """Return half the size of the batch during which the last generator was killed, if it was."""
    try:
        limit = max(1, int(settings.device_file("batch").read_text()) // 2)
    except FileNotFoundError, ValueError:
        return None
    log.warning("Killed in mid-batch, perhaps for want of memory. Batches now hold %d.", limit)
    return limit


def _locks(settings: Settings) -> tuple[FileLock, FileLock]:
    return FileLock(settings.device_file("queue")), FileLock(settings.device_file("turn"))


def _announced(lock: FileLock, holder: str) -> AbstractContextManager[object]:
    try:
        return lock.acquire(timeout=0.5)
    except Timeout:
        log.info("Waiting for %s to finish.", holder)
        return lock.acquire()
