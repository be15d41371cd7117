"""Random crops and blurs. Noise that works through all of them also survives other models and filters."""

import torch
from torch import Tensor

from captcha_server.adversarial.filters import blur_matrix
from captcha_server.adversarial.tensors import Images

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_NO_BLUR, _LEAST_BLUR = 0.01, 0.6


class RandomViews:
    """Each call gives every square picture of one batch a view of its own."""

    def __init__(
        self, images: Images, *, crop: float, blurred: float, blur: float, variety: float = 0
    ) -> None:
        self._crop, self._blur = crop, blur
        self._phase = torch.rand(len(images), 1, 1, 1, device=images.device)
        # Were every tile as robust to blur as the next, what a blur changes would tell truth from decoy.
        self._blurred = blurred + variety * min(blurred, 1 - blurred) * (2 * torch.rand_like(self._phase) - 1)

    def __call__(self, images: Images, side: int, least_blurred: float = 0) -> Images:
        # Golden-ratio steps give each tile an even spread of blurs, which a few dozen draws would not.
        self._phase = (self._phase + _GOLDEN_RATIO) % 1
        blurred = self._blurred.clamp_min(max(least_blurred, 1e-6))
        sigma = _LEAST_BLUR + (self._blur - _LEAST_BLUR) * self._phase / blurred
        size = images.shape[-1]
        blur = blur_matrix(size, sigma.where(self._phase < blurred, _NO_BLUR), images.device)
        zoom = self._crop + (1 - self._crop) * torch.rand_like(self._phase)
        rows, columns = (_crop_matrix(size, side, zoom) @ blur for _ in range(2))
        return rows @ images @ columns.mT


def _crop_matrix(size: int, side: int, zoom: Tensor) -> Tensor:
    """Bilinear weights that stretch a random stretch of `zoom * size` pixels over `side` pixels."""
    start = (1 - zoom) * torch.rand_like(zoom)
    centres = (torch.arange(side, device=zoom.device)[:, None] + 0.5) / side
    sampled = ((start + zoom * centres) * size - 0.5).clamp(0, size - 1)
    return (1 - (sampled - torch.arange(size, device=zoom.device)).abs()).clamp_min(0)
