"""How many tiles to craft at once. Running out of memory halves it, whether that raises or kills."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from captcha_server.errors import CaptchaError, first_line
from captcha_server.settings import Settings

# PyTorch has an exception for CUDA alone. Its other allocators, and oneDNN's, raise RuntimeError.
_OUT_OF_MEMORY = re.compile(r"out of memory|allocate memory|bad_alloc|could not (create|execute) a primitive")

log = logging.getLogger(__name__)


class ShrunkError(Exception):
    """The batch ran out of memory. The next will be smaller."""


class BatchSize:
    def __init__(self, settings: Settings, default: int) -> None:
        self._settings = settings
        self.size = settings.batch_size or default
        with suppress(FileNotFoundError, ValueError):
            fatal = int(settings.device_file("batch").read_text())
            self.size = min(self.size, max(1, fatal // 2))
            log.warning("Killed in mid-batch, perhaps for want of memory. Batches now hold %d.", self.size)

    @contextmanager
    def in_hand(self, count: int) -> Iterator[None]:
        self._settings.device_file("batch").write_text(str(self.size))
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
                raise
            if count <= 1:
                raise CaptchaError(
                    f"One tile of this recipe does not fit in memory: {first_line(error)}"
                ) from error
            self.size = count // 2
            log.warning("A batch of %d ran out of memory. Batches now hold %d.", count, self.size)
            raise ShrunkError from None
        finally:
            forget_batch(self._settings)


def forget_batch(settings: Settings) -> None:
    """A note that outlives its batch tells the next generator that this one was killed."""
    settings.device_file("batch").unlink(missing_ok=True)
