"""Scenes from cut-outs: two objects, one light and one dark, each with a white rim, on a calm background.

Everything runs in batches on the cut-outs' device. Random numbers come from a generator on the CPU, so one
seed draws the same scenes on any device and at any size.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from captcha_server.scenes.cut_outs import CUT_OUT_SIDE, DISTANCE_LEVELS, MARGIN
from captcha_server.scenes.placing import place_one, place_pair, posed

SIDE = 160
RIM = 0.016  # The rim's width, as a share of the picture's side.
# The object behind shows less of itself. Sizes differ by up to this factor, to drown that difference.
SIZE_RATIO = 1.55
SLENDER = 0.28  # An object is bulky if it covers more of its cut-out than this.
MOST_LEAN = math.radians(9)

# The luma of body, trim and marks. The background lies between the dark object and the light one.
DARK, LIGHT, BACKGROUND = (0.25, 0.37, 0.74), (0.79, 0.66, 0.3), 0.54


class Scenes(NamedTuple):
    images: Tensor  # [N, 3, side, side], from 0 to 1.
    swapped: Tensor  # The same scenes with the other object in front.
    overlap: Tensor  # [N, 1, side, side], from 0 to 1. The two differ only where it is above 0.
    plain: Tensor  # [N]. Whether the overlap is plain and both objects can be recognised, in either order.


def compose(cut_outs: Tensor, pairs: Tensor, generator: torch.Generator, side: int = SIDE) -> Scenes:
    """A scene for each (front, back) pair [N, 2] of objects in `cut_outs` [objects, variants, 4, S, S].

    Size, place and colour are drawn for the pair in sorted order, so none depends on which is in front.
    """
    device, count = cut_outs.device, len(pairs)
    objects, order = pairs.to(device).sort(dim=1, stable=True)
    chosen = random_variants(cut_outs, objects, generator)
    choice = torch.rand(count, generator=generator).to(device)
    poses, plain = place_pair(chosen, random_turns(chosen, generator), choice)
    palettes = random_palettes(count, generator).to(device)
    rows = torch.arange(count, device=device)[:, None]
    colours, cover = painted(chosen[rows, order], poses[rows, order], palettes[rows, order], side)

    background = random_backgrounds(count, generator, side, device)
    (front, back), (front_cover, back_cover) = colours.unbind(1), cover.unbind(1)
    images = background.lerp(back, back_cover).lerp_(front, front_cover)
    swapped = background.lerp_(front, front_cover).lerp_(back, back_cover)
    return Scenes(images, swapped, front_cover * back_cover, plain)


def alone(cut_outs: Tensor, objects: Tensor, generator: torch.Generator, side: int = SIDE) -> Tensor:
    """A picture [N, 3, side, side] of each of `objects` [N] by itself, as large as it might be in a scene."""
    device, count = cut_outs.device, len(objects)
    chosen = random_variants(cut_outs, objects.to(device)[:, None], generator)
    poses = place_one(chosen, random_turns(chosen, generator))
    poses[..., :2] /= uniform(0.62, 0.85, (count, 1, 1, 1), generator).to(device)
    colours, cover = painted(chosen, poses, random_palettes(count, generator)[:, :1].to(device), side)
    return random_backgrounds(count, generator, side, device).lerp_(colours[:, 0], cover[:, 0])


def painted(cut_outs: Tensor, poses: Tensor, palettes: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Each layer's colours [N, layers, 3, side, side], and how much of each pixel it covers with its rim."""
    if side < CUT_OUT_SIDE:  # Sampling so sparsely would make thin lines flicker.
        cut_outs = avg_pool2d(cut_outs.flatten(0, 1), 2).unflatten(0, poses.shape[:2])
    layers = posed(cut_outs, poses, side)
    pixels_inside = layers[:, :, 3:] * (side / 2) + 0.5
    colours = palettes[..., 3, None, None] + palettes[..., 0, None, None] * layers[:, :, :1]
    for channel in (1, 2):
        colours.addcmul_(palettes[..., channel, None, None], layers[:, :, channel, None])
    colours.clamp_(0, 1).lerp_(colours.new_ones(()), (1 - pixels_inside).clamp_(0, 1))
    return colours, pixels_inside.add_(RIM * side).clamp_(0, 1)


def uniform(low: float, high: float, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.empty(shape).uniform_(low, high, generator=generator)


def random_variants(cut_outs: Tensor, objects: Tensor, generator: torch.Generator) -> Tensor:
    variants = torch.randint(cut_outs.shape[1], objects.shape, generator=generator)
    return cut_outs[objects, variants.to(cut_outs.device)].float()


def random_turns(cut_outs: Tensor, generator: torch.Generator) -> Tensor:
    """Matrices [N, layers, 2, 2] that lean, shrink and perhaps mirror each cut-out. One keeps its size.

    Bulky objects shrink more, or they would dwarf slender ones.
    """
    shape = cut_outs.shape[:2]
    angle = uniform(-MOST_LEAN, MOST_LEAN, shape, generator)
    mirror = torch.randint(2, shape, generator=generator) * 2 - 1
    turns = torch.stack([mirror * angle.cos(), -mirror * angle.sin(), angle.sin(), angle.cos()], 2)
    turns[:, 0] *= SIZE_RATIO ** uniform(-1, 1, (shape[0], 1), generator)
    area = (cut_outs[:, :, 3, ::4, ::4] > 127.5).float().mean((2, 3))
    bulk: Tensor = (area / SLENDER).clamp(min=1)[..., None] ** 0.2
    turns = turns.to(cut_outs.device) * bulk
    turns /= turns[..., :2].norm(dim=2).amin(1)[:, None, None]
    return turns.view(*shape, 2, 2)


def random_palettes(count: int, generator: torch.Generator) -> Tensor:
    """For two objects, matrices [N, 2, 3, 4] that turn (shade, trim, marks, 1) into red, green and blue.

    Each object keeps to one range of hues and the other to the opposite range, so no part seems the other's.
    """
    is_light = (torch.randint(2, (count, 1), generator=generator) + torch.arange(2)) % 2
    luma = torch.tensor([DARK, LIGHT])[is_light] + uniform(-0.03, 0.03, (count, 2, 3), generator)
    hue = uniform(0, 1, (count, 1, 1), generator) + torch.tensor([[0], [0.5]])
    hue = (
        hue + uniform(-0.12, 0.12, (count, 2, 1), generator) + uniform(-0.05, 0.05, (count, 2, 3), generator)
    )
    body, trim, marks = colour(hue, luma, uniform(0.3, 0.6, (count, 2, 3), generator)).unbind(2)
    shade = 0.55 + 0.6 * body
    return torch.stack([shade / 255, (trim - body) / 255, (marks - body) / 255, body - shade / 2], 3)


def random_backgrounds(count: int, generator: torch.Generator, side: int, device: torch.device) -> Tensor:
    """Smooth blends between four greyish corners."""
    hue = uniform(0, 1, (count, 1, 1), generator) + uniform(-0.15, 0.15, (count, 2, 2), generator)
    luma = BACKGROUND + uniform(-0.04, 0.04, (count, 2, 2), generator)
    corners = colour(hue, luma, uniform(0.04, 0.16, (count, 2, 2), generator)).movedim(3, 1).to(device)
    steps = (torch.arange(side, device=device) + 0.5) / side
    edges = corners[..., :1].lerp(corners[..., 1:], steps)
    return edges[:, :, :1].lerp(edges[:, :, 1:], steps[:, None])


def colour(hue: Tensor, luma: Tensor, chroma: Tensor) -> Tensor:
    """Red, green and blue in a new last dimension. Chroma is reduced where it would not fit that luma."""
    pure = (((hue[..., None] * 6 + torch.tensor([0, 4, 2])) % 6 - 3).abs() - 1).clamp(0, 1)
    own_luma = (pure * torch.tensor([0.299, 0.587, 0.114])).sum(-1)
    chroma = chroma.minimum(luma / own_luma).minimum((1 - luma) / (1 - own_luma))
    return luma[..., None] + chroma[..., None] * (pure - own_luma[..., None])


def simple_cut_outs(objects: int, variants: int, generator: torch.Generator) -> Tensor:
    """Cut-outs of lobed shapes, which stand in for the objects on a machine without the renderer."""
    steps = torch.arange(CUT_OUT_SIDE) - (CUT_OUT_SIDE - 1) / 2
    radius, angle = steps.hypot(steps[:, None]), steps.atan2(steps[:, None])
    number = torch.arange(objects).view(-1, 1, 1, 1)
    wave = ((2 + number % 6) * angle + uniform(0, 2 * math.pi, (objects, variants, 1, 1), generator)).cos()
    lobes = uniform(0.12, 0.2, (objects, variants, 1, 1), generator)
    distance = (CUT_OUT_SIDE / 2 - MARGIN) * (1 - lobes + lobes * wave) - radius
    # The lobes tell six objects apart, and rings of trim and a mark in the middle tell the rest.
    trim = (radius * (number // 12) / 5).sin().expand_as(wave) > 0
    marks = (radius < 12 * (number // 6 % 2)).expand_as(wave)
    channels = [100 + distance, 255 * (trim & ~marks), 255 * marks, 127.5 + DISTANCE_LEVELS * distance]
    return torch.stack(channels, 2).round().clamp(0, 255).to(torch.uint8)
