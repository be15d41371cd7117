"""The solids that objects are built from. x points right, z up, and y away from the viewer."""

from collections.abc import Sequence

import numpy as np
from manifold3d import CrossSection, Manifold
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import CubicSpline

type Point = tuple[float, float, float]
type Points = Sequence[Sequence[float]]
type Floats = NDArray[np.float64]

UNIT_BALL, SMALL_BALL = Manifold.sphere(1, 24), Manifold.sphere(1, 12)


def ball(at: Point, radii: float | Point, lean: float = 0) -> Manifold:
    """An ellipsoid. `lean` turns it clockwise by that many degrees."""
    x, y, z = np.broadcast_to(radii, 3).tolist()
    unit = UNIT_BALL if max(x, y, z) > 0.2 else SMALL_BALL
    return unit.scale((x, y, z)).rotate((0, lean, 0)).translate(at)


def box(at: Point, size: Point, rounding: float = 0) -> Manifold:
    if not rounding:
        return Manifold.cube(size, center=True).translate(at)
    corners = box(at, (size[0] - 2 * rounding, size[1] - 2 * rounding, size[2] - 2 * rounding))
    return hull(
        *(SMALL_BALL.scale(rounding).translate(p) for p in corners.to_mesh().vert_properties.tolist())
    )


def hull(*solids: Manifold) -> Manifold:
    return Manifold.batch_hull(solids)


def disc(at: Point, radius: float, depth: float) -> Manifold:
    """A cylinder whose round face looks at the viewer."""
    return Manifold.cylinder(depth, radius, radius, 28, center=True).rotate((90, 0, 0)).translate(at)


def ring(at: Point, radius: float, thickness: float) -> Manifold:
    """A torus that faces the viewer. `thickness` is the radius of its wire."""
    wire = CrossSection.circle(thickness, 10).translate((radius, 0))
    return wire.revolve(28).rotate((90, 0, 0)).translate(at)


def slab(outline: Points, depth: float, y: float = 0, rounding: float = 0) -> Manifold:
    """An outline of (x, z) points, given a depth. `rounding` grows it and rounds its corners."""
    section = CrossSection.even_odd(np.array(outline, float))
    if rounding:
        section = section.offset(rounding, quality=12)
    return section.extrude(depth).rotate((90, 0, 0)).translate((0, y + depth / 2, 0))


def lathe(profile: Points, sides: int = 28) -> Manifold:
    """A profile of (radius, z) points, turned about the z axis and closed at both ends."""
    outline = np.array([(0, profile[0][1]), *profile, (0, profile[-1][1])], float)
    return CrossSection.even_odd(outline).revolve(sides)


def tube(path: Points, radius: ArrayLike) -> Manifold:
    """A smooth tube with round ends through (x, y, z) points. Several radii are spread along its length."""
    centres = np.array(curve(path) if len(path) > 2 else path, float)
    along = np.concatenate([[0], np.linalg.norm(np.diff(centres, axis=0), axis=1).cumsum()])
    given = np.atleast_1d(np.array(radius, float))
    radii = np.interp(along, np.linspace(0, along[-1], len(given)), given)
    tangents = unit(np.gradient(centres, axis=0))
    sideways = unit(np.cross(tangents, np.eye(3)[np.abs(tangents).max(0).argmin()]))
    frames = np.stack([sideways, np.cross(tangents, sideways), tangents], 1)

    def bend(points: Floats) -> Floats:
        nearest = np.abs(points[:, 2:] - along).argmin(1)
        offsets = points - np.outer(along[nearest], (0, 0, 1))
        bent: Floats = centres[nearest] + np.einsum("pi,pij->pj", offsets, frames[nearest])
        return bent

    cap = [(0.77, 0.64), (0.35, 0.94)]
    start = [(radii[0] * wide, -radii[0] * far) for wide, far in reversed(cap)]
    end = [(radii[-1] * wide, along[-1] + radii[-1] * far) for wide, far in cap]
    return lathe([*start, *zip(radii, along, strict=True), *end], 12).warp_batch(bend)


def curve(points: Points, closed: bool = False) -> Points:
    """Points along a smooth curve through the given ones."""
    knots = np.array([*points, points[0]] if closed else points, float)
    # Spacing knots by the root of their distance keeps the curve from looping at sharp turns.
    times = np.concatenate([[0], np.sqrt(np.linalg.norm(np.diff(knots, axis=0), axis=1)).cumsum()])
    spline = CubicSpline(times, knots, bc_type="periodic" if closed else "natural")
    smooth: Points = spline(np.linspace(0, times[-1], 4 * len(points), endpoint=not closed)).tolist()
    return smooth


def symmetric(half: Points) -> Points:
    """A whole outline from its right half."""
    return [*half, *((-x, z) for x, z in reversed(half) if x)]


def both_sides(*solids: Manifold) -> list[Manifold]:
    """The solids, and their mirror images on the left."""
    return [*solids, *(solid.mirror((1, 0, 0)) for solid in solids)]


def lens(length: float, half_width: float) -> Points:
    """A leaf's outline, upright from the origin."""
    return symmetric(curve([(0, 0), (half_width, length * 0.45), (0, length)]))


def around(count: int, start: float = 0) -> list[tuple[float, float]]:
    """The cosine and sine of evenly spaced angles, the first at `start` degrees."""
    angles = np.radians(start) + np.arange(count) * 2 * np.pi / count
    return list(zip(np.cos(angles).tolist(), np.sin(angles).tolist(), strict=True))


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)
    return scaled
