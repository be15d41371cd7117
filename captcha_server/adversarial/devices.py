import torch

from captcha_server.errors import CaptchaError


def choose_device(setting: str) -> torch.device:
    """`auto` prefers CUDA, then Apple's MPS. A device that was named but is absent is an error."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = {"auto": present[0], "cuda": "cuda:0"}.get(setting, setting)
    if name not in present:
        raise CaptchaError(f"CAPTCHA_DEVICE is {setting}, but PyTorch finds only {', '.join(present)}.")
    return torch.device(name)
