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
    both_sides,
    box,
    curve,
    disc,
    hull,
    lathe,
    lens,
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
    fuselage = curve([(0.03, 1.35), (girth * 0.75, 1.1), (girth, 0.7), (girth, -0.3), (0.07, -1.25)])
    wings = symmetric([(0, 0.55), (span, 0.05 - sweep), (span, -0.17 - sweep), (0, -0.2)])
    tail = symmetric([(0, -0.8), (0.52, -1.18), (0.52, -1.33), (0, -1.2)])
    fin = slab([(0, -0.7), (0.6, -1.2), (0.6, -1.38), (0, -1.2)], 0.07).rotate((0, 0, -90))
    nose = 0.62 - sweep * 0.5
    engines = [tube([(s * 0.58, 0.05, nose - 0.15), (s * 0.58, 0.05, 0)], 0.11) for s in SIDES]
    return Model(
        [lathe(fuselage), slab(wings, 0.07, rounding=0.03), slab(tail, 0.06, rounding=0.02)],
        [fin, *engines],
        [ball((0, -girth * 0.5, 1), (0.13, 0.1, 0.1))],
        turn=(-35, -15),
        lean=(35, 75),
    )


@model
def apple(u: Uniform) -> Model:
    wide, tall = u(0.9, 1.02), u(0.8, 0.92)
    side = [(0.05, -0.85), (0.35, -1), (0.75, -0.6), (1, 0.2), (0.8, 0.82), (0.4, 0.95), (0.05, 0.68)]
    stalk = tube([(0, 0, tall * 0.6), (-0.03, 0, tall + 0.15), (-u(0.1, 0.22), 0, tall + 0.45)], (0.05, 0.08))
    leaf = (
        slab(lens(u(0.7, 0.9), u(0.17, 0.22)), 0.05)
        .rotate((0, u(45, 68), 0))
        .translate((0.02, 0, tall + 0.08))
    )
    return Model([lathe(curve([(r * wide, z * tall) for r, z in side]))], [stalk, leaf], lean=(-14, 14))


@model
def bell(u: Uniform) -> Model:
    mouth, waist, height = u(0.88, 1.02), u(0.52, 0.6), u(1.35, 1.55)
    side = [
        (mouth, 0),
        (waist + 0.13, 0.36),
        (waist, height * 0.6),
        (waist * 0.72, height * 0.92),
        (0.05, height),
    ]
    lip = ring((0, 0, 0), mouth, 0.07).rotate((90, 0, 0))
    inside = lathe([(mouth - 0.1, -0.01), (0.3, 0.6)])
    clapper = ball((u(-0.25, 0.25), -0.25, -0.24), 0.22)
    return Model(
        [lathe(curve(side)) - inside],
        [lip, ring((0, 0, height + 0.13), 0.18, 0.07), clapper, tube([(0, 0, 0.6), (0, -0.25, -0.2)], 0.06)],
        tilt=(-12, -2),
        lean=(-24, 24),
    )


@model
def bicycle(u: Uniform) -> Model:
    wheel, base, high = u(0.54, 0.6), u(0.78, 0.86), u(0.72, 0.84)
    rear, front, crank = (-base, -0.06, 0), (base, -0.06, 0), (-0.08, -0.06, 0)
    seat, head, stem = (-0.36, -0.06, high), (0.54, -0.06, high), (0.44, -0.06, high + 0.36)
    bars = [(rear, crank), (rear, seat), (crank, seat), (seat, head), (crank, head), (front, stem)]
    frame = [tube(ends, 0.07) for ends in [*bars, (seat, (-0.42, -0.06, high + 0.2))]]
    handlebar = tube([stem, (0.62, -0.1, high + 0.42), (0.76, -0.15, high + 0.3)], 0.065)
    saddle = ball((-0.42, -0.06, high + 0.24), (0.26, 0.13, 0.09))
    wheels = [ring((s * base, 0, 0), wheel, 0.1) for s in SIDES]
    return Model(
        [*wheels, saddle, handlebar], [*frame, disc(crank, 0.15, 0.16)], turn=(-18, 18), tilt=(0, 10)
    )


@model
def bird(u: Uniform) -> Model:
    plump, head, tail = u(0.5, 0.6), u(0.36, 0.42), u(-0.15, 0.35)
    neck = (0.55, 0, u(0.55, 0.66))
    body = hull(ball((0.05, 0, 0), (0.68, 0.45, plump), -20), ball((-0.8, 0, -0.05), 0.12))
    feathers = [(-0.6, 0.1), (-1.4, tail + 0.16), (-1.38, tail - 0.16), (-0.6, -0.25)]
    beak = tube([(0.8, 0, neck[2]), (u(1.2, 1.32), 0, neck[2] - 0.05)], (0.15, 0.02))
    legs = [tube([(x, 0, -0.4), (x + 0.06, 0, -plump - 0.38)], 0.045) for x in (-0.15, 0.25)]
    feet = [tube([(x - 0.04, 0, -plump - 0.38), (x + 0.26, 0, -plump - 0.38)], 0.045) for x in (-0.15, 0.25)]
    wing = hull(ball((0.08, -0.36, 0.05), (0.33, 0.16, 0.3)), ball((-0.75, -0.26, -0.1), 0.04))
    return Model(
        [body, ball(neck, head)],
        [slab(feathers, 0.12, rounding=0.03), beak, wing, *legs, *feet],
        [ball((0.66, -head * 0.85, neck[2] + 0.09), 0.08)],
        turn=(-20, 15),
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
def boot(u: Uniform) -> Model:
    height, toe, leg = u(1.5, 1.85), u(0.85, 1.05), u(0.38, 0.44)
    shaft = lathe(curve([(leg, 0.15), (leg * 0.9, 0.7), (leg * 1.15, height)]))
    cuff = lathe([(leg * 1.22, height - 0.22), (leg * 1.27, height + 0.02)])
    opening = lathe([(leg * 0.7, 0.8), (leg * 1.08, height + 0.1)])
    foot = hull(ball((0.1, 0, 0.4), (0.42, 0.36, 0.48)), ball((toe, 0, 0.25), (0.42, 0.36, 0.3)))
    tread = hull(*(lathe([(0.41, 0), (0.41, 0.17)]).translate((x, 0, 0)) for x in (0, toe + 0.03)))
    sole = tread.scale((1, 1, 2)).translate((0, 0, -0.16)) - slab(
        [(0.25, -0.2), (0.25, 0.04), (0.85, -0.2)], 2
    )
    return Model(
        [shaft - opening.scale((1.04, 1.04, 1)), foot.trim_by_plane((0, 0, 1), 0.1)],
        [cuff - opening, sole],
        turn=(-22, 12),
    )


@model
def bottle(u: Uniform) -> Model:
    radius, shoulder, neck, height = u(0.42, 0.5), u(1.25, 1.5), u(0.15, 0.19), u(2.35, 2.55)
    slope = curve(
        [
            (radius, shoulder),
            (radius * 0.82, shoulder + 0.24),
            (neck * 1.3, shoulder + 0.5),
            (neck, height - 0.2),
        ]
    )
    glass = lathe([(radius - 0.07, 0), (radius, 0.08), *slope, (neck, height)])
    label = lathe([(radius + 0.015, u(0.3, 0.45)), (radius + 0.015, shoulder - u(0.15, 0.3))])
    cap = lathe([(neck + 0.04, height - 0.16), (neck + 0.04, height + 0.06)])
    return Model([glass], [label, cap], lean=(-28, 28))


@model
def butterfly(u: Uniform) -> Model:
    span, rise, drop = u(1.1, 1.3), u(0.8, 1), u(0.75, 0.95)
    upper = [(0.05, 0.1), (0.5, rise * 0.8), (span, rise), (span * 0.92, 0.3), (0.55, 0)]
    lower = [(0.05, -0.05), (0.55, -0.05), (span * 0.78, -drop * 0.55), (0.55, -drop), (0.2, -drop * 0.6)]
    wings = [slab(curve(upper, closed=True), 0.06), slab(curve(lower, closed=True), 0.06, y=0.06)]
    spots = [
        disc((span * 0.68, 0, rise * 0.56), u(0.13, 0.2), 0.1),
        disc((0.55, 0.06, -drop * 0.55), 0.12, 0.1),
    ]
    feeler = tube([(0.03, -0.05, 0.5), (0.1, -0.05, 0.85), (0.28, -0.05, 1.12)], (0.03, 0.03, 0.055))
    body = [ball((0, -0.06, -0.12), (0.13, 0.13, 0.6)), ball((0, -0.06, 0.5), 0.15)]
    return Model(both_sides(*wings), body + both_sides(feeler), both_sides(*spots), lean=(-28, 28))


@model
def camera(u: Uniform) -> Model:
    width, height, glass, x = u(1.9, 2.15), u(1.15, 1.3), u(0.44, 0.52), u(0, 0.15)
    top = height / 2
    finder = slab(
        [(x - 0.42, top - 0.05), (x - 0.24, top + 0.26), (x + 0.24, top + 0.26), (x + 0.42, top - 0.05)],
        0.5,
        rounding=0.04,
    )
    barrel = disc((x, -0.45, -0.04), glass, 0.45) - disc((x, -0.7, -0.04), glass * 0.76, 0.2)
    button = box((-width * 0.34, 0, top + 0.05), (0.28, 0.28, 0.2), 0.04)
    flash = box((-width * 0.35, -0.3, top - 0.26), (0.3, 0.1, 0.18))
    return Model(
        [box((0, 0, 0), (width, 0.62, height), 0.13), finder],
        [barrel, button],
        [ball((x, -0.6, -0.04), (glass * 0.62, 0.12, glass * 0.62)), flash],
        lean=(-14, 14),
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
def cat(u: Uniform) -> Model:
    hips, head, ear, curl = u(0.52, 0.62), u(1.42, 1.58), u(0.62, 0.74), u(0.95, 1.25)
    body = hull(ball((0, 0.1, 0.42), (hips, 0.45, 0.45)), ball((0, 0, head - 0.42), 0.28))
    skull = ball((0, -0.12, head), (0.56, 0.42, 0.45))
    ears = both_sides(slab([(0.1, head + 0.35), (0.48, head + ear), (0.5, head + 0.1)], 0.12, -0.15, 0.03))
    legs = both_sides(tube([(0.17, -0.22, 0.8), (0.18, -0.42, 0.08)], (0.12, 0.13)))
    tail = tube([(0.4, 0.2, 0.15), (0.88, 0.1, 0.28), (0.92, 0.1, curl * 0.7), (1.12, 0.1, curl)], 0.11)
    whiskers = [
        tube([(0.24, -0.52, head - 0.14), (0.78, -0.45, head - 0.14 + z)], 0.02) for z in (-0.12, 0.07)
    ]
    eye, nose = (
        ball((0.22, -0.48, head + 0.06), (0.09, 0.06, 0.1)),
        ball((0, -0.53, head - 0.11), (0.07, 0.05, 0.05)),
    )
    return Model(
        [body, skull, *ears, *legs], [tail], [nose, *both_sides(eye, *whiskers)], turn=(-18, 18), tilt=(0, 12)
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
def clock(u: Uniform) -> Model:
    hour, apart, gong = u(-130, -40), u(32, 40), u(0.34, 0.42)
    dome = ball((0, 0, 1.05), (gong, gong, gong * 0.8)).trim_by_plane((0, 0, 1), 1.05)
    gongs = both_sides((dome + tube([(0, 0, 0.8), (0, 0, 1.1 + gong * 0.8)], 0.06)).rotate((0, apart, 0)))
    hands = [
        tube([(0, -0.24, 0), (0, -0.24, length)], 0.06).rotate((0, angle, 0))
        for length, angle in ((0.42, hour), (0.6, hour + u(80, 160)))
    ]
    hours = [ball((0.72 * x, -0.2, 0.72 * z), 0.05) for x, z in around(12)]
    feet = both_sides(tube([(0.5, 0, -0.7), (0.75, 0, -1.08)], 0.1))
    return Model(
        [disc((0, 0, 0), 0.93, 0.4)],
        [ring((0, -0.18, 0), 0.92, 0.1), *gongs, *feet],
        hands + hours,
        lean=(-14, 14),
    )


@model
def crown(u: Uniform) -> Model:
    height, flare, valley = u(1.2, 1.45), u(1.05, 1.2), u(0.55, 0.68)
    wall = lathe([(0.85, 0), (flare, height)]) - lathe([(0.77, -0.01), (flare - 0.08, height + 0.01)])
    # The notches widen outwards as the wall does, which leaves a point between each two.
    edges = [(0, valley), *((s * 1.06, height + 0.02) for s in SIDES)]
    notch = Manifold.hull_points(np.array([(2 * far, y * far, z) for y, z in edges for far in (0.2, 1)]))
    for number in range(6):
        wall -= notch.rotate((0, 0, 60 * number))
    tips = [ball(((flare - 0.05) * x, (flare - 0.05) * y, height), 0.13) for x, y in around(6, 30)]
    jewels = [ball((0.92 * x, 0.92 * y, 0.4), (0.11, 0.11, 0.15)) for x, y in around(6, 30)]
    band = ring((0, 0, 0), 0.86, 0.1).rotate((90, 0, 0))
    return Model([wall], [band, *tips], jewels, turn=(-3, 3), tilt=(0, 4), lean=(-16, 16))


@model
def cup(u: Uniform) -> Model:
    radius, height, foot, reach = u(0.58, 0.68), u(1.1, 1.35), u(0.7, 0.95), u(0.45, 0.55)
    wall = curve([(radius * foot, 0), (radius * (foot + 2) / 3, height * 0.35), (radius, height)])
    hollow = lathe([(r - 0.08, z + 0.1) for r, z in wall])
    grip = [(0, 0.8), (reach * 0.7, 0.82), (reach, 0.56), (reach * 0.6, 0.28), (-0.1, 0.2)]
    handle = tube([(radius - 0.02 + x, 0, height * z) for x, z in grip], 0.09)
    drink = lathe([(radius * 0.6, 0.3), (radius - 0.08, height - 0.12)])
    return Model([lathe(wall) - hollow, handle], [drink], tilt=(16, 28))


@model
def elephant(u: Uniform) -> Model:
    legs, tip, ear = u(0.85, 1), u(-0.45, 0.55), u(0.44, 0.54)
    post = lathe([(0.23, -legs), (0.2, -legs + 0.2), (0.25, 0)], 16)
    posts = [post.translate((x - y * 0.5, y, 0)) for x in (-0.5, 0.4) for y in (-0.24, 0.24)]
    trunk = tube(
        [(1.1, 0, 0.4), (1.42, 0, 0.1), (1.6, 0, tip * 0.4 - 0.25), (1.9, 0, tip)], (0.28, 0.15, 0.11)
    )
    tail = tube([(-0.8, 0, 0.35), (-1.02, 0, 0.1), (-1.06, 0, -0.3)], 0.05)
    tusk = tube([(1.08, -0.3, 0.12), (1.2, -0.36, -0.15), (1.42, -0.38, -0.26)], (0.08, 0.03))
    return Model(
        [ball((0, 0, 0.12), (0.92, 0.56, 0.66)), ball((0.9, 0, 0.45), 0.5), trunk, tail, *posts],
        [ball((0.5, -0.52, 0.38), (ear * 0.78, 0.1, ear), 12)],
        [tusk, ball((1.08, -0.42, 0.56), 0.075)],
        turn=(-22, 8),
        tilt=(2, 12),
    )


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
def flower(u: Uniform) -> Model:
    count, stem, bend = int(u(5, 9)), u(1.5, 1.75), u(-0.15, 0.15)
    petal = ball((0, 0, 0.52), (0.1 + 1 / count, 0.08, 0.36))
    petals = [petal.rotate((0, 360 * n / count, 0)) for n in range(count)]
    leaf = slab(lens(u(0.7, 0.85), 0.18), 0.06, 0.1)
    leaves = [leaf.rotate((0, s * u(52, 68), 0)).translate((0, 0, -stem + u(0.05, 0.3))) for s in SIDES]
    stalk = tube([(0, 0.12, 0), (bend, 0.1, -stem / 2), (0, 0.1, -stem)], 0.07)
    return Model(petals, [stalk, *leaves], [ball((0, -0.06, 0), (0.25, 0.14, 0.25))], lean=(-20, 20))


@model
def glasses(u: Uniform) -> Model:
    radius, tall, arm = u(0.44, 0.5), u(0.85, 1), u(1.1, 1.3)
    middle, edge = radius + 0.16, 2 * radius + 0.2
    frame, glass = (
        part.scale((1, 1, tall)).translate((middle, 0, 0))
        for part in (ring((0, 0, 0), radius, 0.08), disc((0, 0, 0), radius, 0.04))
    )
    temple = tube(
        [
            (edge, 0, 0.12),
            (edge - 0.08, arm * 0.5, 0.3),
            (edge - 0.2, arm, 0.42),
            (edge - 0.3, arm + 0.25, 0.1),
        ],
        0.065,
    )
    bridge = tube([(-0.2, 0, 0.1), (0, 0, 0.2), (0.2, 0, 0.1)], 0.07)
    return Model(
        [bridge, *both_sides(frame, temple)], both_sides(glass), turn=(10, 24), tilt=(16, 26), lean=(-18, 18)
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
def hat(u: Uniform) -> Model:
    radius, height, brim, curl = u(0.56, 0.64), u(1.05, 1.35), u(1, 1.15), u(0.12, 0.24)
    crown = lathe([(radius * 0.94, 0), (radius * 0.96, height / 2), (radius * 1.1, height)])
    flat = lathe(
        [
            (radius, -0.04),
            (brim - 0.2, -0.04),
            (brim, -0.04),
            (brim, 0.04),
            (brim - 0.2, 0.04),
            (radius, 0.04),
        ]
    )
    curled = flat.warp_batch(lambda points: points + np.outer(points[:, 0] ** 2, (0, 0, curl)))
    band = lathe([(radius * 0.98, 0.05), (radius * 0.99, u(0.3, 0.4))])
    return Model([crown, curled], marks=[band], tilt=(14, 24), lean=(-20, 20))


@model
def house(u: Uniform) -> Model:
    half, wall, pitch, depth = u(0.8, 1), u(1.05, 1.3), u(0.65, 0.9), u(1.1, 1.5)
    ridge, eave = wall + pitch, half + 0.22
    roof = slab(
        symmetric([(0, ridge - 0.03), (eave, wall - 0.2), (eave, wall), (0, ridge + 0.17)]), depth + 0.2
    )
    chimney = box((half * 0.58, -depth / 3, ridge - 0.1), (0.27, 0.27, 0.85))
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
def ladder(u: Uniform) -> Model:
    rungs, foot, top = int(u(4, 6)), u(0.54, 0.62), u(0.42, 0.5)
    rail = slab(
        [(foot - 0.06, 0), (foot + 0.06, 0), (top + 0.06, 2.4), (top - 0.06, 2.4)], 0.2, rounding=0.04
    )
    heights = np.linspace(0.13, 0.87, rungs).tolist()
    steps = [tube([(s * (foot + (top - foot) * z), 0, 2.4 * z) for s in SIDES], 0.085) for z in heights]
    return Model(both_sides(rail), steps, lean=(-22, 22))


@model
def light_bulb(u: Uniform) -> Model:
    globe, neck, centre = u(0.72, 0.8), u(0.3, 0.34), u(0.95, 1.1)
    dome = [(globe * x, centre + globe * z) for x, z in around(12, -35)[:5]]
    glass = lathe(curve([(neck, 0), (neck + 0.08, 0.24), *dome]))
    thread = [
        ring((0, 0, 0), neck - 0.04, 0.075).rotate((90, 0, 0)).translate((0, 0, -z))
        for z in (0.06, 0.22, 0.38)
    ]
    base = lathe([(0.1, -0.62), (neck - 0.04, -0.44), (neck - 0.04, 0)])
    wire = [
        (-0.1, 0.25),
        (-0.3, centre),
        (-0.12, centre - 0.14),
        (0, centre + 0.02),
        (0.12, centre - 0.14),
        (0.3, centre),
        (0.1, 0.25),
    ]
    # Nothing is transparent, so the filament is laid on the glass.
    lines = [(x, -(max(globe**2 - x**2 - (z - centre) ** 2, 0.42**2) ** 0.5), z) for x, z in curve(wire)]
    return Model([glass], [base, *thread], [tube(lines, 0.04)], turn=(-12, 12), tilt=(-4, 8), lean=(-28, 28))


@model
def padlock(u: Uniform) -> Model:
    width, height, bow, rise = u(1.45, 1.7), u(1.15, 1.35), u(0.44, 0.52), u(0.25, 0.45)
    arch = [(bow * x, 0, height / 2 + rise + bow * z) for x, z in around(8)[:5]]
    shackle = tube([(bow, 0, height / 2 - 0.1), *arch, (-bow, 0, height / 2 - 0.1)], 0.13)
    keyhole = [disc((0, 0, 0.14), 0.18, 0.56), slab(symmetric([(0, 0.2), (0.14, -0.36), (0, -0.36)]), 0.56)]
    return Model([box((0, 0, 0), (width, 0.52, height), u(0.1, 0.22))], [shackle], keyhole, lean=(-18, 18))


@model
def pencil(u: Uniform) -> Model:
    length, radius, point = u(1.5, 1.8), u(0.25, 0.3), u(0.65, 0.78)
    wood = lathe([(radius * 0.36, -point * 0.62), (radius * 0.95, 0)])
    lead = lathe([(0.01, -point), (radius * 0.37, -point * 0.6)])
    collar = lathe([(radius * 1.03, length), (radius * 1.03, length + 0.14)])
    eraser = lathe([(radius * 0.95, length), (radius * 0.95, length + 0.4), (radius * 0.7, length + 0.48)])
    shaft = lathe([(radius, 0), (radius, length)], 6)
    return Model([shaft, lead], [eraser], [wood, collar], turn=(-10, 10), tilt=(-10, 5), lean=(25, 60))


@model
def scissors(u: Uniform) -> Model:
    opening, length, loop = u(20, 28), u(1.3, 1.5), u(0.28, 0.33)
    blade = slab(
        [(-0.1, -0.4), (-0.1, length), *curve([(0, length - 0.06), (0.17, length * 0.45), (0.09, -0.4)])],
        0.07,
    )
    handle = ring((0, 0, 0), loop, 0.1).scale((1, 1, 1.2)).translate((-0.08, 0, -0.45 - loop * 1.2))
    blades, handles = (both_sides(part.rotate((0, opening, 0))) for part in (blade, handle))
    blades[0] = blades[0].translate((0, -0.08, 0))
    return Model(handles, blades, [ball((0, -0.1, 0), 0.07)], turn=(-18, 18), lean=(-60, 60))


@model
def shirt(u: Uniform) -> Model:
    half, length, sleeve, droop = u(0.56, 0.66), u(1.65, 1.9), u(0.5, 0.62), u(0.4, 0.55)
    arm = [
        (half + 0.05, -0.12),
        (half + sleeve, -droop),
        (half + sleeve - 0.27, -droop - 0.38),
        (half, -0.68),
    ]
    cloth = slab(
        symmetric([(0, 0), (0.3, 0), *arm, (half + 0.02, -length), (0, -length)]), 0.2, rounding=0.05
    )
    collar = ring((0, -0.06, 0.06), 0.3, 0.07).trim_by_plane((0, 0, -1), -0.06)
    stripes = [box((0, 0, -0.9 - 0.3 * n), (2 * half + 0.12, 0.22, 0.14)) for n in range(int(u(1, 4)))]
    return Model([cloth - disc((0, 0, 0.06), 0.28, 1)], [collar, *stripes], lean=(-16, 16))


@model
def star(u: Uniform) -> Model:
    inner, depth = u(0.42, 0.52), u(0.22, 0.34)
    shoulders = [(s * inner * 0.588, 0, inner * 0.809) for s in SIDES]
    point = Manifold.hull_points(np.array([(0, 0, 1), *shoulders, (0, -depth, 0), (0, depth, 0)]))
    return Model([point.rotate((0, 72 * n, 0)) for n in range(5)], lean=(-20, 20))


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
def tree(u: Uniform) -> Model:
    wide, tall, trunk = u(0.8, 0.92), u(0.5, 0.62), u(1.45, 1.65)
    clumps = [
        ball((wide * x, 0, tall * z * (1 if z > 0 else 0.6)), (u(0.3, 0.4), 0.15, u(0.28, 0.34)))
        for x, z in around(10, 90)
    ]
    middle = ball((0, 0, 0.1), (wide + 0.12, 0.3, tall + 0.05))
    stem = lathe(curve([(0.34, -trunk), (0.19, -trunk + 0.22), (0.15, -0.9), (0.13, -0.6)]), 14)
    tips = [(-u(0.4, 0.6), -u(0, 0.2)), (u(-0.1, 0.1), u(0.1, 0.3)), (u(0.4, 0.6), -u(0, 0.2))]
    boughs = [
        tube([(0, 0, -0.95), (x * 0.3, -0.24, -0.5), (x, -0.33, z)], (0.14, 0.09, 0.035)) for x, z in tips
    ]
    return Model([middle, *clumps], [stem, *boughs], turn=(-18, 18), tilt=(0, 10))


@model
def turtle(u: Uniform) -> Model:
    dome, neck = u(0.78, 0.95), u(0.25, 0.5)
    size = (0.95, 0.7, dome)
    shell = ball((0, 0, 0), size).trim_by_plane((0, 0, 1), 0)
    edge = ring((0, 0, 0), 0.95, 0.09).rotate((90, 0, 0)).scale((1, 0.75, 1))
    outer = ball((0, 0, 0), size).scale(1.04)
    places = [(-0.56, 0.3), (0, 0.3), (0.56, 0.3), (-0.28, 0.74), (0.28, 0.74)]
    plates = [
        outer ^ slab([(x + 0.25 * a, dome * (z + 0.23 * b)) for a, b in around(6, 30)], 2) for x, z in places
    ]
    legs = [
        tube([(x, y, -0.05), (x * 1.2, y * 1.2, -0.38)], 0.19) for x in (-0.52, 0.52) for y in (-0.4, 0.4)
    ]
    head = [tube([(0.8, 0, 0), (1.22, 0, neck)], 0.18), ball((1.34, 0, neck + 0.05), (0.33, 0.25, 0.26))]
    tail = tube([(-0.9, 0, -0.02), (-1.25, 0, -0.12)], (0.11, 0.03))
    eye = ball((1.42, -0.21, neck + 0.12), 0.065)
    return Model([*plates, edge, *legs, *head, tail], [shell], [eye], turn=(-22, 10), lean=(-14, 14))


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
