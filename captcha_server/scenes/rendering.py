"""Cut-outs: one model in a random pose and light, rasterised with NumPy.

A cut-out holds no colour, so that each scene can paint it anew. cut_outs.py describes its four channels.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from captcha_server.scenes.cut_outs import CUT_OUT_SIDE, DISTANCE_LEVELS, MARGIN
from captcha_server.scenes.names import OBJECTS
from captcha_server.scenes.objects import MODELS, Model
from captcha_server.scenes.solids import Floats, unit

type Integers = NDArray[np.int64]

SAMPLES = 2  # Along each side of a pixel.
RASTER = CUT_OUT_SIDE * SAMPLES
VIEWER_DISTANCE = 4  # In lengths of the object.


def render(name: str, rng: np.random.Generator) -> NDArray[np.uint8]:
    """A new cut-out of the named object, as [CUT_OUT_SIDE, CUT_OUT_SIDE, 4]."""
    model = MODELS[name](rng.uniform)
    corners, normals, materials = triangles(model)
    angles = [rng.uniform(*limits) for limits in (model.turn, model.tilt, model.lean)]
    pose = Rotation.from_euler("zxy", angles, degrees=True).as_matrix()
    corners = projected(corners @ pose.T * rng.uniform(0.95, 1.05, 3))
    nearest, weights, depth = rasterised(corners)

    covered = nearest >= 0
    seen = nearest[covered]
    channels = np.zeros((3, RASTER, RASTER), np.float32)
    channels[0, covered] = lit(unit(np.einsum("pc,pcd->pd", weights, normals[seen]) @ pose.T), rng)
    channels[0] -= creases(depth, covered)
    channels[1, covered], channels[2, covered] = materials[seen] == 1, materials[seen] == 2

    # Outside the object, each channel repeats the nearest sample, so that resampling makes no fringe.
    outside, (rows, columns) = ndimage.distance_transform_edt(~covered, return_indices=True)
    distance = np.where(covered, ndimage.distance_transform_edt(covered) - 0.5, 0.5 - outside) / SAMPLES
    distance = ndimage.uniform_filter(distance, 3)  # Smooths the raster's steps out of the outline.
    levels = np.concatenate([255 * channels[:, rows, columns], [127.5 + DISTANCE_LEVELS * distance]])
    samples = [levels[:, row::SAMPLES, column::SAMPLES] for row, column in np.ndindex(SAMPLES, SAMPLES)]
    pixels: Floats = np.mean(samples, 0).transpose(1, 2, 0)
    return pixels.round().clip(0, 255).astype(np.uint8, order="C")


def triangles(model: Model) -> tuple[Floats, Floats, Integers]:
    """Every triangle's corners [T, 3, 3], the normals there [T, 3, 3], and its material [T]."""
    vertices, materials = [], []
    for material, solids in enumerate((model.body, model.trim, model.marks)):
        for solid in solids:
            mesh = solid.calculate_normals(42).to_mesh64()
            vertices.append(mesh.vert_properties[mesh.tri_verts])
            materials.append(np.full(len(mesh.tri_verts), material))
    joined = np.concatenate(vertices)
    return joined[..., :3], joined[..., 3:6], np.concatenate(materials)


def projected(corners: Floats) -> Floats:
    """Corners in perspective as (column, row, depth), with the object centred and filling the raster."""
    x, depth, z = (axis - (axis.min() + axis.max()) / 2 for axis in np.moveaxis(corners, 2, 0))
    shrinking = 1 + depth / (VIEWER_DISTANCE * max(np.ptp(x), np.ptp(depth), np.ptp(z)))
    axes = x / shrinking, -z / shrinking, depth / shrinking
    scale = (RASTER - 2 * MARGIN * SAMPLES) / max(np.ptp(axes[0]), np.ptp(axes[1]))
    return np.stack([(axis - (axis.min() + axis.max()) / 2) * scale + (RASTER - 1) / 2 for axis in axes], 2)


def rasterised(corners: Floats) -> tuple[Integers, Floats, Floats]:
    """Find the nearest triangle at each sample, with a depth buffer.

    Returns its index or -1 [R, R], its corners' weights at each covered sample [P, 3], and its depth [R, R].
    """
    x, y, z = np.moveaxis(corners, 2, 0)
    (x1, y1), (x2, y2) = ((np.roll(x, -n, 1), np.roll(y, -n, 1)) for n in (1, 2))
    # A corner's weight is linear in (column, row, 1), and is zero along the opposite edge.
    planes = np.stack([y1 - y2, x2 - x1, x1 * y2 - x2 * y1], 2)
    area = planes[..., 2].sum(1)
    facing = np.flatnonzero(area < -1e-6)
    planes[facing] /= area[facing, None, None]

    owner, row = whole_numbers_between(y[facing].min(1), y[facing].max(1))
    triangle = facing[owner]
    slope, at_left = planes[triangle, :, 0], planes[triangle, :, 1] * row[:, None] + planes[triangle, :, 2]
    crossing = -at_left / np.where(slope == 0, 1, slope)
    left = np.where(slope > 0, crossing, 0).max(1)
    right = np.where(slope < 0, crossing, RASTER - 1).min(1)
    span, column = whole_numbers_between(left, right)
    depth = (slope * z[triangle]).sum(1)[span] * column + (at_left * z[triangle]).sum(1)[span]

    sample = row[span] * RASTER + column
    depths, nearest = np.full(RASTER**2, np.inf), np.full(RASTER**2, -1)
    np.minimum.at(depths, sample, depth)
    won = depth == depths[sample]
    nearest[sample[won]] = triangle[span[won]]
    covered = np.flatnonzero(nearest >= 0)
    places = np.stack([covered % RASTER, covered // RASTER, np.ones(len(covered))], 1)
    weights = np.einsum("pcd,pd->pc", planes[nearest[covered]], places)
    return nearest.reshape(RASTER, RASTER), weights, depths.reshape(RASTER, RASTER)


def whole_numbers_between(low: Floats, high: Floats) -> tuple[Integers, Integers]:
    """List the whole numbers in many ranges. Returns the range that each is in, and the numbers."""
    first = np.ceil(low).astype(np.int64)
    counts = (np.floor(high).astype(np.int64) - first + 1).clip(0)
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (first + counts - counts.cumsum())[owner]


def lit(normals: Floats, rng: np.random.Generator) -> Floats:
    """Blinn-Phong shading under one lamp above the viewer. A surface that faces the viewer gets about 0.5."""
    lamp = unit(np.array([rng.uniform(-0.9, 0.9), -1, rng.uniform(0.5, 1.1)]))
    halfway = unit(lamp - (0, 1, 0))
    gloss = rng.uniform(0.08, 0.22) * (normals @ halfway).clip(0) ** rng.uniform(25, 60)
    shade: Floats = 0.5 + 0.36 * (normals @ lamp + lamp[1]) + gloss
    return shade


def creases(depth: Floats, covered: NDArray[np.bool_]) -> Floats:
    """How much to darken each sample: a line where parts meet or end, and soft shadow behind nearer parts."""
    depth = np.where(covered, depth, depth[covered].max() + 20).astype(np.float32)
    step = np.abs(ndimage.laplace(depth))
    line = ndimage.uniform_filter((step / 5 - 0.3).clip(0, 1), 3)
    behind = ((depth - ndimage.uniform_filter(depth, 17)) / 12).clip(0, 1)
    darkness: Floats = 0.3 * line + 0.14 * behind
    return darkness


def render_all() -> NDArray[np.uint8]:
    """A new cut-out of every object, from secret random numbers, as [objects, 4, side, side]."""
    rng = np.random.default_rng()
    return np.stack([render(name, rng).transpose(2, 0, 1) for name in OBJECTS])
