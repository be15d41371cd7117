"""Choosing the device that models run on."""

import logging

import torch
from torch.nn.functional import conv2d

from captcha_server.errors import CaptchaError, first_line

log = logging.getLogger(__name__)


def choose_device(setting: str) -> torch.device:
    """Return a device that has just passed a trial computation.

    `auto` prefers CUDA, then Apple's MPS, and logs why it passes one over. A named device must work.
    """
    _disable_triton()
    accelerators = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    accelerators += ["mps"] if torch.backends.mps.is_available() else []
    if setting == "auto":
        for name in accelerators:
            if not (fault := _fault_of(name)):
                return torch.device(name)
            log.warning("Not using %s, which failed a trial computation: %s", name, fault)
        return torch.device("cpu")
    name, present = "cuda:0" if setting == "cuda" else setting, [*accelerators, "cpu"]
    if name not in present:
        raise CaptchaError(f"CAPTCHA_DEVICE is {setting}, but PyTorch finds only {', '.join(present)}.")
    if fault := _fault_of(name):
        raise CaptchaError(f"CAPTCHA_DEVICE is {setting}, but it failed a trial computation: {fault}")
    return torch.device(name)


def _fault_of(name: str) -> str | None:
    """Say why a device cannot be used, if it cannot.

    PyTorch counts GPUs through NVML, which also lists those that the driver or this build cannot run.
    """
    try:
        agrees = torch.allclose(_trial(name), _trial("cpu"), rtol=0.01)
    except Exception as error:  # A failed start raises several unrelated types.
        return first_line(error)
    return None if agrees else "Its result differs from the CPU's."


@torch.enable_grad()
def _trial(name: str) -> torch.Tensor:
    """Take a gradient through a convolution and a matrix product, which on CUDA need cuDNN and cuBLAS."""
    images = torch.linspace(0.1, 1, 2 * 3 * 8 * 8, device=name).view(2, 3, 8, 8).requires_grad_()
    maps = conv2d(images, images.detach()[..., :3, :3].contiguous())
    return torch.autograd.grad((maps @ maps).sum(), images)[0].cpu()


def _disable_triton() -> None:
    """Keep to PyTorch's precompiled kernels, since Triton builds its own at run time and needs a C compiler.

    On CUDA, PyTorch gives Triton each batched outer product, as in the gradient of SigLIP's pooling.
    """
    if hasattr(torch.backends, "python_native"):  # PyTorch 2.11 has neither the switch nor the routing.
        torch.backends.python_native.triton.enabled = False  # type: ignore[attr-defined]
