"""Where two cut-outs lie so that their overlap is plain and both can still be recognised.

Every offset between the two is judged at once, by correlating coarse maps of them. Each rule holds for both
objects alike, and nothing here knows which will be in front. Lengths are in halves of a cut-out's side.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, pad

from captcha_server.scenes.cut_outs import CUT_OUT_SIDE, DISTANCE_LEVELS

CELLS, REACH = 32, 1.15  # A coarse map's side, and how far it extends from the object's centre.
CELL = 2 * REACH / CELLS
FURTHEST = 22  # The largest offset, in cells.
PADDED = CELLS + FURTHEST  # No offset wraps one object round onto the other.
RIM_CELLS = 0.6

# The most of an object's area, outline and features that the other may hide.
MOST_HIDDEN = (0.37, 0.35, 0.29)
# These are shares of the picture's area or side.
LEAST_SHARED_AREA = 0.03
LEAST_CROSSING = 0.34  # The length of each object's outline that must lie over the other.
LEAST_LENGTH = 0.47  # Each object's width or height.
FILLED = 0.93  # The share of the picture's side that the objects span.


class Placement(NamedTuple):
    poses: Tensor  # [N, layers, 2, 3], from a point of the picture to a point of each cut-out.
    plain: Tensor  # [N]


def posed(cut_outs: Tensor, poses: Tensor, side: int) -> Tensor:
    """Resample cut-outs [N, layers, 4, S, S] to `side`. The last channel becomes the distance to the
    outline, positive inside, in halves of that side."""
    flat = poses.flatten(0, 1)
    steps = (torch.arange(side, device=poses.device) * 2 + 1) / side - 1
    across = (flat[:, None, :, 0] * steps[:, None]).flatten(1)
    down = (flat[:, None, :, 1] * steps[:, None] + flat[:, None, :, 2]).repeat(1, 1, side)
    grid = (down + across[:, None]).view(-1, side, side, 2)
    layers = grid_sample(cut_outs.flatten(0, 1), grid, align_corners=False)
    scale = 2 / (DISTANCE_LEVELS * CUT_OUT_SIDE) / flat[:, 0, :2].norm(dim=1)
    layers[:, 3].sub_(127.5).mul_(scale[:, None, None])
    return layers.view(*poses.shape[:2], 4, side, side)


def place_pair(cut_outs: Tensor, turns: Tensor, choice: Tensor) -> Placement:
    """Place two cut-outs [N, 2, 4, S, S], each turned and sized by its matrix in `turns` [N, 2, 2, 2].

    `choice` [N], from 0 to 1, picks among the offsets that meet every rule. If none does, the pair takes
    the offset that comes nearest, and is not plain.
    """
    coarse = coarse_maps(cut_outs, turns)
    low, high = bounds(coarse[:, :, 3])
    offsets = torch.arange(-FURTHEST, FURTHEST + 1, device=turns.device) * CELL
    # The pair's bounds along x and y [N, 2, offsets], when the second object is moved.
    lows = torch.minimum(low[:, 0, :, None], low[:, 1, :, None] + offsets)
    highs = torch.maximum(high[:, 0, :, None], high[:, 1, :, None] + offsets)
    width, height = (highs - lows).unbind(1)
    side = torch.maximum(width[:, None, :], height[:, :, None]) / FILLED
    shorter = (high - low).amax(2).amin(1)[:, None, None]
    slack = overlap_slack(coarse, side).minimum(shorter / side / LEAST_LENGTH - 1).flatten(1)

    best = slack.amax(1, keepdim=True)
    counted = (slack >= best.clamp(max=0)).cumsum(1)
    chosen = (counted <= choice[:, None] * counted[:, -1:]).sum(1).clamp(max=slack.shape[1] - 1)
    cell = torch.stack([chosen % len(offsets), chosen // len(offsets)], 1)
    centres = torch.stack([torch.zeros_like(low[:, 0]), offsets[cell]], 1)
    return Placement(framed(turns, centres, low, high), best[:, 0] >= 0)


def place_one(cut_outs: Tensor, turns: Tensor) -> Tensor:
    """Poses that centre single cut-outs [N, 1, 4, S, S]."""
    low, high = bounds(coarse_maps(cut_outs, turns)[:, :, 3])
    return framed(turns, torch.zeros_like(low), low, high)


def coarse_maps(cut_outs: Tensor, turns: Tensor) -> Tensor:
    """Each turned cut-out on a grid of cells, with the distance to its outline in cells."""
    coarse = posed(cut_outs, pad(turns * REACH, (0, 1)), CELLS)
    coarse[:, :, 3] *= CELLS / 2
    return coarse


def bounds(distance: Tensor) -> tuple[Tensor, Tensor]:
    """The least and greatest (x, y) that each object reaches, to a fraction of a cell."""
    near = distance.masked_fill(distance < -1.5, -CELLS)
    deepest = torch.stack([near.amax(-2), near.amax(-1)], -2)
    places = torch.arange(CELLS, device=distance.device) - (CELLS - 1) / 2
    return (places - deepest).amin(-1) * CELL, (places + deepest).amax(-1) * CELL


def framed(turns: Tensor, centres: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Poses that make objects at `centres` [N, layers, 2] fill the picture together."""
    low, high = (low + centres).amin(1, keepdim=True), (high + centres).amax(1, keepdim=True)
    zoom = (high - low).amax(2)[..., None, None] / (2 * FILLED)
    shift = (turns * ((low + high) / 2 - centres)[:, :, None]).sum(3, keepdim=True)
    return torch.cat([turns * zoom, shift], 3)


def overlap_slack(coarse: Tensor, side: Tensor) -> Tensor:
    """For each offset (y, x) of the second object, how far the overlap is within its tightest rule.

    `side` is the side of the picture that would hold the pair at each offset.
    """
    distance = coarse[:, :, 3]
    area, outline = (distance + 0.5).clamp(0, 1), (1 - distance.abs()).clamp(min=0)
    with_rim = (distance + 0.5 + RIM_CELLS).clamp(0, 1)
    maps = torch.stack([area, outline, features(coarse), with_rim], 2)
    first, second = torch.fft.rfft2(maps, (PADDED, PADDED)).unbind(1)
    # Each object's area, outline and features under the other with its rim, and the area that they share.
    second = second.conj()
    products = [first[:, :3] * second[:, 3:], second[:, :3] * first[:, 3:], first[:, :1] * second[:, :1]]
    sums = torch.fft.irfft2(torch.cat(products, 1), (PADDED, PADDED))
    sums = sums.roll((FURTHEST, FURTHEST), (2, 3))[..., : 2 * FURTHEST + 1, : 2 * FURTHEST + 1]
    hidden, shared = sums[:, :6].unflatten(1, (2, 3)), sums[:, 6]

    shares = (hidden / maps[:, :, :3].sum((3, 4), keepdim=True).clamp(min=1e-6)).amax(1)
    rules = [1 - shares[:, n] / most for n, most in enumerate(MOST_HIDDEN)]
    rules.append(shared * (CELL / side) ** 2 / LEAST_SHARED_AREA - 1)
    rules.append(hidden[:, :, 1].amin(1) * CELL / side / LEAST_CROSSING - 1)
    return torch.stack(rules).amin(0)


def features(coarse: Tensor) -> Tensor:
    """A map of what an object is known by: bends in its outline, and edges between its materials.

    A hammer's head has little of its area or outline, but most of this.
    """
    maps = coarse[:, :, 1:]
    edges = (maps - avg_pool2d(maps.flatten(0, 1), 3, 1, 1, count_include_pad=False).view_as(maps)).abs()
    distance = coarse[:, :, 3]
    bends = edges[:, :, 2] * (1 - (distance + 0.5).abs()).clamp(min=0)
    trim, marks = (edges[:, :, :2] * (distance[:, :, None] > 0) / 255).unbind(2)
    return bends + 0.2 * trim + 0.6 * marks
