"""A parametric model of each object. To add one, write its function here and its row in questions.csv.

A model shows its best side to the viewer, and is about two units across. Colours are chosen later and at
random, so its shape alone must say what it is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from manifold3d import Manifold

from captcha_server.scenes.solids import (
    around,
    ball,
    box,
    curve,
    disc,
    hull,
    lathe,
    ring,
    slab,
    symmetric,
    tube,
)

# A function that draws a number between two limits.
type Uniform = Callable[[float, float], float]

SIDES = (-1, 1)


@dataclass(frozen=True)
class Model:
    """An object's solids in three materials, and the ranges of its pose in degrees."""

    body: Sequence[Manifold]
    trim: Sequence[Manifold] = ()  # A second colour, near the body's.
    marks: Sequence[Manifold] = ()  # Small parts that stand out from the body, such as eyes.
    turn: tuple[float, float] = (-25, 25)  # About its upright axis.
    tilt: tuple[float, float] = (5, 18)  # How far above it the viewer is.
    lean: tuple[float, float] = (-8, 8)  # Clockwise in the picture.


MODELS: dict[str, Callable[[Uniform], Model]] = {}


def model(build: Callable[[Uniform], Model]) -> Callable[[Uniform], Model]:
    MODELS[build.__name__.replace("_", " ")] = build
    return build


@model
def airplane(u: Uniform) -> Model:
    span, sweep, girth = u(1.15, 1.4), u(0.25, 0.55), u(0.18, 0.23)
    hull_line = curve([(0.03, 1.35), (girth * 0.75, 1.1), (girth, 0.7), (girth, -0.3), (0.07, -1.25)])
    wings = symmetric([(0, 0.55), (span, 0.05 - sweep), (span, -0.17 - sweep), (0, -0.2)])
    tail = symmetric([(0, -0.8), (0.52, -1.18), (0.52, -1.33), (0, -1.2)])
    fin = slab([(0, -0.7), (0.6, -1.2), (0.6, -1.38), (0, -1.2)], 0.07).rotate((0, 0, -90))
    nose = 0.62 - sweep * 0.5
    engines = [tube([(s * 0.58, 0.05, nose - 0.15), (s * 0.58, 0.05, 0)], 0.11) for s in SIDES]
    return Model(
        [lathe(hull_line), slab(wings, 0.07, rounding=0.03), slab(tail, 0.06, rounding=0.02)],
        [fin, *engines],
        [ball((0, -girth * 0.5, 1), (0.13, 0.1, 0.1))],
        turn=(-35, -15),
        lean=(35, 75),
    )


@model
def boat(u: Uniform) -> Model:
    length, mast, belly = u(1, 1.2), u(2.1, 2.45), u(0, 0.12)
    deck = [
        (length + 0.2, 0, 0.52),
        *((x, s * y, 0.45) for x, y in ((-length, 0.3), (0.3, 0.4)) for s in SIDES),
    ]
    keel = [(length * 0.65, 0, 0), *((-length * 0.75, s * 0.15, 0) for s in SIDES)]
    main = [(0, 0.68), *curve([(0, mast), (-length / 2 - belly, mast * 0.65), (-length, 0.68)])]
    jib = [(0.2, 0.68), (0.2, mast * u(0.8, 0.92)), (length + 0.05, 0.68)]
    flag = slab([(0.1, mast + 0.3), (-0.35, mast + 0.17), (0.1, mast + 0.03)], 0.04)
    return Model(
        [slab(main, 0.05), slab(jib, 0.05)],
        [
            Manifold.hull_points(np.array(deck + keel)),
            tube([(0.1, 0, 0.3), (0.1, 0, mast + 0.27)], 0.05),
            flag,
        ],
        tilt=(3, 14),
    )


@model
def car(u: Uniform) -> Model:
    length, roof, rear, wheel = u(1.2, 1.4), u(1.2, 1.38), u(0.45, 0.85), u(0.3, 0.36)
    cabin = [(-rear - 0.3, 0.75), (0.62, 0.75), (0.3, roof - 0.08), (-rear, roof - 0.08)]
    windows = slab([(-rear - 0.22, 0.88), (0.52, 0.88), (0.28, roof - 0.1), (-rear + 0.02, roof - 0.1)], 0.98)
    axles = [(x * length * 0.6, y * 0.46, 0.3) for x in SIDES for y in SIDES]
    lamps = [ball((length - 0.05, s * 0.33, 0.66), 0.11) for s in SIDES]
    return Model(
        [box((0, 0, 0.56), (2 * length, 1.05, 0.56), 0.17), slab(cabin, 0.94, rounding=0.1)],
        [disc(at, wheel, 0.26) for at in axles],
        [windows - box((-0.15, 0, 1), (0.1, 2, 2)), *lamps, *(disc(at, wheel / 2, 0.3) for at in axles)],
        turn=(-30, -5),
        tilt=(4, 14),
    )


@model
def chair(u: Uniform) -> Model:
    half, seat, top, wood = u(0.44, 0.52), u(0.8, 0.95), u(1.85, 2.1), u(0.07, 0.085)
    legs = [
        tube([(x * half * 1.1, y * half * 1.1, 0), (x * half, y * half, seat)], wood)
        for x in SIDES
        for y in SIDES
    ]
    posts = [tube([(x * half, half, seat), (x * half, half + 0.1, top)], wood) for x in SIDES]
    rails = [(top - 0.14, 0.28), (top - 0.58, 0.2)] if u(0, 1) < 0.5 else [(top - 0.3, u(0.5, 0.65))]
    back = [box((0, half + 0.07, z), (2 * half, 0.09, height)) for z, height in rails]
    cushion = box((0, 0, seat), (2 * half + 0.24, 2 * half + 0.24, 0.18), 0.06)
    return Model([*legs, *posts, *back], [cushion], turn=(20, 36), tilt=(14, 24))


@model
def cup(u: Uniform) -> Model:
    radius, height, foot, reach = u(0.58, 0.68), u(1.1, 1.35), u(0.7, 0.95), u(0.45, 0.55)
    wall = curve([(radius * foot, 0), (radius * (foot + 2) / 3, height * 0.35), (radius, height)])
    hollow = lathe([(r - 0.08, z + 0.1) for r, z in wall])
    grip = [(0, 0.8), (reach * 0.7, 0.82), (reach, 0.56), (reach * 0.6, 0.28), (-0.1, 0.2)]
    handle = tube([(radius - 0.02 + x, 0, height * z) for x, z in grip], 0.09)
    drink = lathe([(radius * 0.6, 0.3), (radius - 0.08, height - 0.16)])
    return Model([lathe(wall) - hollow, handle], [drink], tilt=(16, 28))


@model
def fish(u: Uniform) -> Model:
    tall, tail = u(0.52, 0.68), u(0.45, 0.62)
    body = ball((0, 0, 0), (1, 0.3, tall))
    fins = [
        [(-0.8, 0), (-1.5, tail), (-1.3, 0), (-1.5, -tail)],
        [(0.35, tall * 0.8), (-0.25, tall + u(0.2, 0.32)), (-0.5, tall * 0.6)],
        [(0.1, -tall * 0.8), (-0.33, -tall - 0.2), (-0.4, -tall * 0.6)],
    ]
    side_fin = slab([(0.22, -0.1), (-0.2, 0.05), (-0.15, -0.3)], 0.64, rounding=0.03)
    return Model(
        [body - slab([(0.74, -0.1), (1.1, 0), (1.1, -0.26)], 1)],
        [*(slab(fin, 0.08, rounding=0.04) for fin in fins), side_fin],
        [ball((0.58, -0.18, 0.14), 0.11)],
        tilt=(-5, 12),
        lean=(-22, 22),
    )


@model
def guitar(u: Uniform) -> Model:
    hips, chest, neck = u(0.56, 0.64), u(0.4, 0.47), u(2.1, 2.3)
    half = [
        (0, 0),
        (hips * 0.75, 0.12),
        (hips, 0.48),
        (chest * 0.8, 0.95),
        (chest, 1.25),
        (0.25, 1.5),
        (0, 1.54),
    ]
    pegs = [tube([(-0.2, -0.1, neck + z), (0.2, -0.1, neck + z)], 0.035) for z in (0.08, 0.2, 0.32)]
    board = box((0, -0.12, (neck + 1.15) / 2), (0.18, 0.1, neck - 1.15))
    return Model(
        [slab(curve(symmetric(half), closed=True), 0.26)],
        [board, box((0, -0.1, neck + 0.2), (0.27, 0.12, 0.44), 0.04), *pegs],
        [disc((0, 0, 0.95), 0.18, 0.29), box((0, -0.1, 0.42), (0.44, 0.12, 0.1))],
        lean=(22, 50),
    )


@model
def hammer(u: Uniform) -> Model:
    length, half, claw = u(1.7, 2), u(0.19, 0.23), u(0.75, 0.9)
    face = lathe([(half * 0.75, 0), (half * 0.75, 0.4), (half * 1.2, 0.44), (half * 1.2, 0.72)])
    upper = curve([(-0.2, half), (-claw * 0.65, half * 0.5), (-claw, -0.36)])
    head = [
        box((0, 0, 0), (0.5, 2 * half, 2.1 * half), 0.04),
        face.rotate((0, 90, 0)),
        slab([*upper, (-claw * 0.55, -0.12), (-0.2, -half)], 1.5 * half),
    ]
    grip = tube([(0, 0, -length), (0, 0, -length * u(0.5, 0.62))], (0.18, 0.16))
    return Model([*head, grip], [tube([(0, 0, -length), (0, 0, 0)], 0.125)], lean=(-40, 40))


@model
def house(u: Uniform) -> Model:
    half, wall, pitch, depth = u(0.8, 1), u(1.05, 1.3), u(0.65, 0.9), u(1.1, 1.5)
    ridge, eave = wall + pitch, half + 0.22
    roof = slab(
        symmetric([(0, ridge - 0.03), (eave, wall - 0.2), (eave, wall), (0, ridge + 0.17)]), depth + 0.2
    )
    chimney = box((half * 0.55, -depth / 5, ridge - 0.2), (0.27, 0.27, 0.75))
    panes = [
        box((half * 0.42 + x * 0.125, 0, wall * 0.58 + z * 0.13), (0.19, depth + 0.04, 0.2))
        for x in SIDES
        for z in SIDES
    ]
    door = box((-half * 0.42, 0, 0.41), (0.44, depth + 0.04, 0.8))
    side_windows = box((0, 0, wall * 0.52), (2 * half + 0.04, 0.42, 0.38))
    walls = slab(symmetric([(0, 0), (half, 0), (half, wall), (0, ridge)]), depth)
    return Model([walls], [roof, chimney], [door, side_windows, *panes], turn=(-32, 32))


@model
def key(u: Uniform) -> Model:
    bow, length = u(0.46, 0.55), u(1.65, 1.9)
    head = disc((0, 0, 0), bow, 0.18) - disc((-0.05, 0, 0), bow * u(0.4, 0.52), 1)
    cuts = [(length - 0.1 - 0.3 * n, u(0.4, 0.56)) for n in range(int(u(2, 4)))]
    teeth = [box((x, 0, -deep / 2), (0.19, 0.14, deep)) for x, deep in cuts]
    shaft = tube([(bow, 0, 0), (length, 0, 0)], 0.13)
    return Model([head, shaft, *teeth], [ball((bow + 0.1, 0, 0), (0.08, 0.2, 0.2))], lean=(-50, 50))


@model
def teapot(u: Uniform) -> Model:
    tall, reach = u(0.58, 0.72), u(1.2, 1.32)
    spout = [(0.55, 0, -0.2), (0.92, 0, -0.08), (1.08, 0, tall * 0.5), (1.33, 0, tall * 0.85)]
    handle = [
        (-0.55, 0, tall * 0.55),
        (-reach + 0.15, 0, tall * 0.68),
        (-reach, 0, 0.05),
        (-0.65, 0, -tall * 0.5),
    ]
    foot = lathe([(0.45, -tall - 0.02), (0.42, -tall + 0.2)])
    return Model(
        [ball((0, 0, 0), (0.78, 0.78, tall)), tube(spout, (0.22, 0.14, 0.08)), tube(handle, 0.08)],
        [ball((0, 0, tall * 0.88), (0.44, 0.44, 0.18)), ball((0, 0, tall + 0.19), 0.13), foot],
    )


@model
def umbrella(u: Uniform) -> Model:
    dome, stick, ribs = u(0.7, 0.9), u(0.85, 1.05), 8
    profile = curve([(1.15, 0), (0.98, dome * 0.5), (0.55, dome * 0.88), (0.05, dome)])
    canopy = lathe(profile, ribs)
    for x, y in around(ribs, 180 / ribs):
        canopy -= ball((1.06 * x, 1.06 * y, -0.32), 0.52)
    hook = [
        (0, 0, -stick + 0.15),
        (0.02, 0, -stick - 0.1),
        (0.22, 0, -stick - 0.25),
        (0.43, 0, -stick - 0.02),
    ]
    shaft = tube([(0, 0, dome + 0.18), (0, 0, -stick)], 0.055)
    return Model([canopy], [shaft, tube(hook, 0.08)], tilt=(0, 10), lean=(-28, 28))
