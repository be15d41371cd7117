import torch

from captcha_server.adversarial.tensors import Images, Noise, Objective, box


@torch.enable_grad()
def carlini_wagner(
    objective: Objective,
    images: Images,
    epsilon: float,
    *,
    steps: int,
    constant: float,
    rate: float,
    confidence: float,
) -> Noise:
    """Carlini and Wagner: Adam on |noise|^2 + c * max(-objective, -confidence), with tanh for the box."""
    low, high = box(images, epsilon)
    middle, reach = (high + low) / 2, (high - low) / 2
    start = (-0.999999 * middle / reach).atanh()
    latent = start.clone().requires_grad_()
    optimiser = torch.optim.Adam([latent], lr=rate)

    def noise() -> Noise:
        return reach * (latent.tanh() - start.tanh())

    for _ in range(steps):
        attempt = noise()
        score, loss = objective(images + attempt), attempt.square().sum()
        if (score <= confidence).any():  # Most steps only shrink a success, and need no backward pass.
            loss = loss - constant * score.clamp(max=confidence).sum()
        (latent.grad,) = torch.autograd.grad(loss, latent)
        optimiser.step()
    return noise().detach()
