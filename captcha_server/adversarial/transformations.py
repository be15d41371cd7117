"""What may happen to a picture on its way to a classifier (Luo et al.). Each has a usable gradient."""

import io
import random
from collections.abc import Callable

import torch
from PIL import Image
from torch import Tensor

from captcha_server.adversarial.filters import blur, luma
from captcha_server.adversarial.tensors import Images, straight_through, to_images, to_pictures


def gaussian_noise(images: Images, deviation: float) -> Images:
    return (images + deviation * torch.randn_like(images)).clamp(0, 1)


def jpeg(images: Images, quality: float) -> Images:
    """A real JPEG. The gradient is that of a blur which, like JPEG, takes more from colour than from luma."""
    decoded = to_images([_recompressed(picture, quality) for picture in to_pictures(images)], images.device)
    grey = luma(images)
    return straight_through(blur(grey, 0.45) + blur(images - grey, 1.2), decoded[:, : images.shape[1]])


def contrast_change(images: Images, factor: float) -> Images:
    return luma(images).mean((1, 2, 3), keepdim=True).lerp(images, factor).clamp(0, 1)


def brightness_change(images: Images, shift: float) -> Images:
    return (images + shift).clamp(0, 1)


def through_transformations(classifier: Callable[[Images], Tensor]) -> Callable[[Images], Tensor]:
    """Logits shaped (picture, view, class), of views whose strengths are drawn anew at each call."""
    draw = random.Random(0).uniform

    def classify(images: Images) -> Tensor:
        lit = brightness_change(contrast_change(images, draw(0.6, 1.2)), draw(-0.2, 0.2))
        other = blur(lit, draw(0.1, 0.9)) if draw(0, 1) < 0.5 else gaussian_noise(images, draw(0, 0.15))
        # JPEG gets most of the views, since a small budget buys little against noise or blur.
        views = [jpeg(images, draw(40, 65)), jpeg(images, draw(55, 80)), other]
        return torch.stack(classifier(torch.cat(views)).chunk(len(views)), dim=1)

    return classify


def _recompressed(picture: Image.Image, quality: float) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=round(quality))
    return Image.open(file)
