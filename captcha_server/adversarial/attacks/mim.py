import torch
from torch import Tensor

from captcha_server.adversarial.tensors import Images, Noise, Objective, gradient, l1_normalised


def momentum_iterative(
    objective: Objective, images: Images, epsilon: float | Tensor, *, steps: int = 10, momentum: float = 1
) -> Noise:
    """Dong et al.: sign steps of epsilon / steps along a running sum of L1-normalised gradients."""
    noise = velocity = torch.zeros_like(images)
    for _ in range(steps):
        velocity = momentum * velocity + l1_normalised(gradient(objective, images + noise))
        noise = noise + epsilon / steps * velocity.sign()
    return noise
