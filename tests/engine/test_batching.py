import weakref

import pytest
import torch

from captcha_server.adversarial.batching import Batcher, batch_size
from captcha_server.errors import CaptchaError

FAILURES = [
    MemoryError(),
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    RuntimeError("GET was unable to find an engine to execute this computation"),
    RuntimeError("MPS backend out of memory (MPS allocated: 8.00 GB)"),
]


@pytest.mark.parametrize("failure", FAILURES, ids=str)
def test_batches_halve_until_they_fit_and_no_item_is_lost(failure):
    def work(batch):
        if len(batch) > 2:
            raise failure
        return list(batch)

    batcher = Batcher("One", lambda: 8)
    assert list(batcher.map(work, range(5))) == [[0, 1], [2, 3], [4]]
    assert batcher.size == 2


def test_a_failed_batchs_tensors_are_freed_before_the_next_attempt():
    attempts = []

    def work(batch):
        assert not any(attempt() is not None for attempt in attempts)
        tensor = torch.zeros(1)
        attempts.append(weakref.ref(tensor))
        return torch.empty(2**60 if len(batch) > 1 else 1, dtype=torch.uint8)

    assert len(list(Batcher("One", lambda: 2).map(work, range(2)))) == 2


def test_one_item_gets_a_second_try_after_a_release_and_then_a_clear_error():
    held = [2**60]

    def work():
        return len(torch.empty(sum(held), dtype=torch.uint8))

    with pytest.raises(CaptchaError, match="The model x does not fit in memory"):
        Batcher("The model x").run(work)
    assert Batcher("The model x", release=held.clear).run(work) == 0


def test_other_failures_pass_through():
    with pytest.raises(RuntimeError, match="size"):
        Batcher("One").run(lambda: torch.zeros(2) + torch.zeros(3))


@pytest.mark.parametrize(("free", "cached", "size"), [(0, 0, 1), (30, 0, 3), (30, 20, 5), (10**4, 0, 64)])
def test_a_cuda_batch_follows_free_memory_and_what_pytorch_can_reuse(free, cached, size, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 10**6))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 500 + cached)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 500)
    assert batch_size(torch.device("cuda"), cpu=1, mps=1, cuda=64, item_bytes=10) == size
