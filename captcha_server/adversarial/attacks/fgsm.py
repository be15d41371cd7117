from captcha_server.adversarial.tensors import Images, Noise, Objective, gradient


def fast_gradient_sign(objective: Objective, images: Images, epsilon: float) -> Noise:
    """Goodfellow et al.: one step along the gradient's sign."""
    return epsilon * gradient(objective, images).sign()
