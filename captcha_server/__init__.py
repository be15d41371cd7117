"""A self-hosted image CAPTCHA made of perceptually shaped adversarial tiles."""
