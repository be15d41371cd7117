"""Running work on a device in batches that fit in its memory."""

import gc
import logging
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch

from captcha_server.errors import CaptchaError, first_line

# Only PyTorch's CUDA allocator has an exception of its own. All the rest raise RuntimeError.
_OUT_OF_MEMORY = re.compile(
    r"out of memory"  # CUDA and MPS.
    r"|allocate memory|bad_alloc|could not (create|execute) a primitive"  # The CPU and oneDNN.
    r"|_ALLOC(ATION)?_FAILED"  # cuBLAS, cuDNN and cuSOLVER, which allocate for themselves.
    r"|unable to find (an engine|a valid cuDNN algorithm)",  # No convolution's workspace fits.
    re.IGNORECASE,
)

log = logging.getLogger(__name__)


def batch_size(device: torch.device, *, cpu: int, mps: int, cuda: int, item_bytes: int) -> int:
    """Return the size given for this kind of device, cut on CUDA to what fits in the memory now free."""
    if device.type != "cuda":
        return mps if device.type == "mps" else cpu
    reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return max(1, min(cuda, (torch.cuda.mem_get_info(device)[0] + reusable) // item_bytes))


class Batcher:
    """Splits work into batches, and halves them for good whenever one runs out of memory.

    `item` names one item in the error. `planned` gives the size to try, and is asked before each batch.
    `release` frees what the caller can do without, and is the last resort when a single item does not fit.
    `around` gives a context that each attempt runs in.
    """

    def __init__(
        self,
        item: str,
        planned: Callable[[], int] = lambda: 1,
        release: Callable[[], object] = lambda: None,
        around: Callable[[int], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self._item, self._planned, self._release, self._around = item, planned, release, around
        self._limit = sys.maxsize

    @property
    def size(self) -> int:
        return min(self._limit, self._planned())

    def map[Item, Result](
        self, work: Callable[[Sequence[Item]], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Yield the result of each batch in order. A failed batch is run again, so `work` must allow that."""
        done, released = 0, False
        while batch := items[done : done + (size := self.size)]:
            try:
                with self._around(size):
                    result = work(batch)
            except (MemoryError, RuntimeError) as error:
                if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
                    raise
                cause = first_line(error) or "MemoryError"
            else:
                done, released = done + len(batch), False
                yield result
                continue
            # The failed batch's tensors live as long as the traceback, so this comes after the handler.
            if len(batch) > 1:
                self._limit = len(batch) // 2
                log.warning("A batch of %d ran out of memory. Batches now hold %d.", len(batch), self._limit)
            elif not released:
                self._release()
                released = True
            else:
                raise CaptchaError(f"{self._item} does not fit in memory: {cause}")
            gc.collect()
            torch.cuda.empty_cache()  # cuBLAS and cuDNN cannot use what PyTorch's allocator has cached.

    def run[Result](self, work: Callable[[], Result]) -> Result:
        """Do work that cannot be split, such as loading a model."""
        return next(self.map(lambda _: work(), [None]))
