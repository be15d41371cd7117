"""Where in a picture a network finds its subject."""

import torch
from torch import Tensor, nn

from captcha_server.adversarial.tensors import Images, Objective
from captcha_server.errors import CaptchaError


def activation_centres(model: object, evidence: Objective, images: Images) -> Tensor:
    """The centre of each class activation map (Zhou et al.), as (row, column) in shares of the sides.

    The map is the last feature map times the gradient of the evidence. Under global average pooling that is
    the original definition, and it needs no knowledge of the model's head.
    """
    maps: list[Tensor] = []

    def note(module: nn.Module, _: object, output: object) -> None:
        if isinstance(output, Tensor) and output.dim() == 4 and min(output.shape[2:]) > 1:
            follows = bool(maps) and output.shape[2:] == maps[0].shape[2:]
            if follows or isinstance(module, nn.Conv2d):
                maps[:] = [output]

    modules = model.modules() if isinstance(model, nn.Module) else ()
    hooks = [module.register_forward_hook(note) for module in modules]
    try:
        score = evidence(images.detach().requires_grad_()).sum()
    finally:
        for hook in hooks:
            hook.remove()
    if not maps:
        raise CaptchaError("An activation map needs a torch module with a convolution in it.")
    heat = (maps[0].detach() * torch.autograd.grad(score, maps[0])[0]).float().sum(1)
    heat = (heat - heat.mean((1, 2), keepdim=True)).clamp_min(0) + 1e-30
    return torch.stack([_centroid(heat.sum(2)), _centroid(heat.sum(1))], dim=1)


def _centroid(profiles: Tensor) -> Tensor:
    size = profiles.shape[1]
    return (profiles * (torch.arange(size, device=profiles.device) + 0.5)).sum(1) / profiles.sum(1) / size
