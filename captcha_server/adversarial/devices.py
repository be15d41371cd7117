import torch

from captcha_server.errors import CaptchaError

_TILES_AT_ONCE = {"cpu": 6, "mps": 24, "cuda": 256}
_CUDA_BYTES_A_TILE = 200 * 10**6  # Several times what the default recipe saves for its backward pass.


def tiles_at_once(device: torch.device) -> int:
    """A GPU needs a large batch, or it waits for Python to launch its kernels."""
    if device.type != "cuda":
        return _TILES_AT_ONCE[device.type]
    memory: int = torch.cuda.get_device_properties(device).total_memory
    return min(_TILES_AT_ONCE["cuda"], memory // _CUDA_BYTES_A_TILE)


def choose_device(setting: str) -> torch.device:
    """`auto` prefers CUDA, then Apple's MPS. A device that was named but is absent is an error."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = {"auto": present[0], "cuda": "cuda:0"}.get(setting, setting)
    if name not in present:
        raise CaptchaError(f"CAPTCHA_DEVICE is {setting}, but PyTorch finds only {', '.join(present)}.")
    return torch.device(name)
