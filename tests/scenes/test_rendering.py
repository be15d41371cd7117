import numpy as np
import pytest
import torch
from scipy import ndimage

from captcha_server.scenes.cut_outs import CUT_OUT_SIDE, DISTANCE_LEVELS, MARGIN
from captcha_server.scenes.names import OBJECTS
from captcha_server.scenes.objects import MODELS, Model
from captcha_server.scenes.rendering import render
from captcha_server.scenes.solids import ball


def test_every_name_has_a_model_and_every_model_a_name():
    assert sorted(MODELS) == sorted(OBJECTS)


@pytest.mark.parametrize("limit", [min, lambda low, high: high - 1e-9], ids=["least", "greatest"])
def test_every_part_is_a_solid_at_the_limits_of_its_proportions(limit):
    for name, build in MODELS.items():
        model = build(limit)
        assert all(solid.volume() > 0 for solid in (*model.body, *model.trim, *model.marks)), name


def test_a_cut_out_is_one_piece_that_fills_its_frame(cut_outs):
    for name, variants in zip(OBJECTS, cut_outs.numpy(), strict=True):
        for distance in (variants[:, 3] - 127.5) / DISTANCE_LEVELS:
            assert ndimage.label(distance > -1)[1] == 1, name
            places = np.argwhere(distance > 0)
            assert MARGIN <= places.min() <= MARGIN + 3, name
            assert MARGIN < CUT_OUT_SIDE - places.max() <= MARGIN + 4, name


def test_the_seed_decides_the_cut_out():
    first, again = (render("cat", np.random.default_rng(1)) for _ in range(2))
    assert (first.shape, first.dtype) == ((CUT_OUT_SIDE, CUT_OUT_SIDE, 4), np.uint8)
    assert np.array_equal(first, again)


def test_no_two_renderings_share_an_outline_and_no_two_objects_a_shape(cut_outs):
    inside = cut_outs[:, :, 3] > 127
    assert (inside != inside.roll(1, 1)).sum((2, 3)).min() > 100
    shapes = inside.flatten(2).float().mean(1)
    shared = torch.minimum(shapes, shapes[:, None]).sum(2) / torch.maximum(shapes, shapes[:, None]).sum(2)
    assert shared.fill_diagonal_(0).max() < 0.8


def test_a_ball_is_a_disc_lit_from_above_that_hides_only_what_is_behind_it(monkeypatch):
    still = dict.fromkeys(("turn", "tilt", "lean"), (0, 0))
    balls = Model([ball((0, 0, 0), 1)], [ball((0.4, 1.3, 0), 0.2)], [ball((-0.4, -1.3, 0), 0.2)], **still)
    monkeypatch.setitem(MODELS, "balls", lambda _: balls)
    shade, trim, marks, distance = np.moveaxis(render("balls", np.random.default_rng(3)), 2, 0)
    radius, middle = CUT_OUT_SIDE / 2 - MARGIN, CUT_OUT_SIDE // 2

    assert (distance > 127).sum() == pytest.approx(np.pi * radius**2, rel=0.08)
    assert not trim.any()
    row, column = ndimage.center_of_mass(marks)
    assert row == pytest.approx(middle, abs=1)
    assert column < middle - 0.35 * radius
    assert shade[middle - 30, middle] > shade[middle + 30, middle] + 30
