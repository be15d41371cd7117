"""A note of the batch being crafted, since the system may kill a process that runs out of memory."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from captcha_server.settings import Settings

log = logging.getLogger(__name__)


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
