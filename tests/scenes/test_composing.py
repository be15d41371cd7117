import io
from typing import NamedTuple

import pytest
import torch
from PIL import Image
from scipy.stats import mannwhitneyu

from captcha_server.scenes.composing import SIDE, Scenes, alone, compose, simple_cut_outs
from captcha_server.scenes.names import OBJECTS

LUMA = torch.tensor([0.299, 0.587, 0.114])
SMALL = 64


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def random_pairs(count, objects=None):
    return torch.rand(count, objects or len(OBJECTS), generator=seeded(9)).argsort(1)[:, :2]


def advantage(first, second):
    """How far from a coin's 0.5 is the chance that a value of `first` exceeds one of `second`."""
    return abs(mannwhitneyu(first, second).statistic / len(first) / len(second) - 0.5)


def file_traits(image):
    """A JPEG's length, and its mean red, green and blue."""
    picture = Image.fromarray((image * 255).round().byte().permute(1, 2, 0).numpy())
    picture.save(file := io.BytesIO(), "JPEG", quality=85, optimize=True)
    return [file.tell(), *image.mean((1, 2)).tolist()]


def in_batches(cut_outs, pairs, side, measure=lambda images: images):
    generator = seeded()
    batches = (compose(cut_outs, some, generator, side) for some in pairs.split(8))
    images, swapped, plain = zip(
        *((measure(s.images), measure(s.swapped), s.plain) for s in batches), strict=True
    )
    return Scenes(torch.cat(images), torch.cat(swapped), None, torch.cat(plain))


class Seen(NamedTuple):
    """One object of each scene, as found in its pixels."""

    whole: torch.Tensor
    behind: torch.Tensor  # What is left of it when the other is in front.
    colour: torch.Tensor


@pytest.fixture(scope="module")
def seen(cut_outs):
    """The front and back objects of plain scenes. An object's pixels are those that change with its shade."""
    pairs = random_pairs(1400)
    pairs = pairs[pairs.sum(1) % 2 == 1]
    scenes = in_batches(cut_outs, pairs, SMALL)
    found = []
    for parity in (0, 1):
        altered = cut_outs.clone()
        altered[parity::2, :, 0] += 128
        other = in_batches(altered, pairs, SMALL)
        masks = [(scenes[order] - other[order]).abs().amax(1) > 0.03 for order in (0, 1)]
        whole, behind = masks[0] | masks[1], masks[0] & masks[1]
        picture = scenes.images.where(pairs[:, :1, None, None] % 2 == parity, scenes.swapped)
        found.append((whole, behind, (picture * whole[:, None]).sum((2, 3)) / whole.sum((1, 2))[:, None]))
    rows = torch.arange(len(pairs))[scenes.plain]
    both = [torch.stack(values, 1) for values in zip(*found, strict=True)]
    return [Seen(*(values[rows, pairs[rows, place] % 2] for values in both)) for place in (0, 1)]


def test_the_other_order_is_the_very_same_scene_with_the_same_verdict(cut_outs):
    pairs = random_pairs(64)
    scenes, reverse = (compose(cut_outs, each, seeded(), 64) for each in (pairs, pairs.flip(1)))
    assert torch.equal(scenes.images, reverse.swapped)
    assert torch.equal(scenes.swapped, reverse.images)
    assert torch.equal(scenes.plain, reverse.plain)
    assert 0.75 < scenes.plain.float().mean() < 1


def test_the_two_orders_differ_only_in_the_overlap(cut_outs):
    scenes = compose(cut_outs, random_pairs(32), seeded())
    difference = (scenes.images - scenes.swapped).abs()
    assert (difference <= scenes.overlap + 1e-6).all()
    assert ((difference > 0.1).any(1).sum((1, 2)) > scenes.overlap.sum((1, 2, 3)) / 2).all()


def test_the_first_of_a_pair_is_in_front():
    cut_outs = simple_cut_outs(2, 1, seeded())
    pairs = torch.tensor([[0, 1], [1, 0]])
    scenes = compose(cut_outs, pairs, seeded())
    cut_outs[0, :, 0] = 0
    changed = compose(cut_outs, pairs, seeded()).images != scenes.images
    assert (changed & (scenes.overlap == 1)).flatten(1).any(1).tolist() == [True, False]


def test_size_position_colour_and_brightness_do_not_tell_front_from_back(seen):
    def traits(found):
        area, places = found.whole.sum((1, 2)), torch.arange(SMALL) - SMALL / 2
        x, y = ((found.whole.sum(across) * places).sum(1) / area for across in (1, 2))
        return area, x, y, x.hypot(y), *found.colour.T, found.colour @ LUMA

    for front, back in zip(*map(traits, seen), strict=True):
        assert advantage(front, back) < 0.06


def test_the_object_that_shows_more_of_itself_is_often_the_one_behind(seen):
    """With objects of like size it would be the one in front five times in six."""
    front, back = seen
    assert (front.whole.sum((1, 2)) < back.behind.sum((1, 2))).float().mean() > 0.28


def test_a_threshold_on_a_files_length_or_mean_colour_reads_the_order_little_better_than_a_coin(cut_outs):
    """Each object gets its own threshold and direction, fitted on the very scenes that it is tested on.

    Length keeps a trace of the order, because a hidden part costs no bytes. Only an encoder can remove that.
    """
    pairs = torch.combinations(torch.arange(len(OBJECTS)))
    scenes = in_batches(cut_outs, pairs, SIDE, lambda images: torch.tensor(list(map(file_traits, images))))
    right = []
    for asked in range(len(OBJECTS)):
        first, second = ((pairs[:, place] == asked) & scenes.plain for place in (0, 1))
        front = torch.cat([scenes.images[first], scenes.swapped[second]])
        back = torch.cat([scenes.swapped[first], scenes.images[second]])
        threshold = torch.cat([front, back]).median(0).values
        right.append(0.5 + ((front > threshold).float() - (back > threshold).float()).mean(0).abs() / 2)
    length, *colours = torch.stack(right).mean(0)
    assert length < 0.58
    assert max(colours) < 0.55
    assert scenes.images[:, 0].quantile(0.99) < 8000


def test_in_a_plain_scene_each_object_is_large_whole_and_partly_hidden_by_the_other(seen):
    for found in seen:
        area, left = found.whole.sum((1, 2)), found.behind.sum((1, 2))
        assert (1 - left / area).max() < 0.42
        assert (area - left).min() > 0.02 * SMALL**2
        spans = torch.maximum(found.whole.any(1).sum(1), found.whole.any(2).sum(1))
        assert spans.min() > 0.45 * SMALL
        assert torch.equal(found.whole[:, 1:-1, 1:-1].sum((1, 2)), area)


def test_one_object_is_light_and_the_other_dark(seen):
    front, back = (found.colour @ LUMA for found in seen)
    assert (front - back).abs().min() > 0.2


def test_a_pair_that_cannot_overlap_plainly_is_refused():
    cut_outs = simple_cut_outs(3, 1, seeded())
    places = torch.arange(128) - 63.5
    cut_outs[2, :, 3] = (127.5 + 8 * (12 - places.hypot(places[:, None]))).clamp(0, 255).byte()
    pairs = torch.tensor([[0, 1], [0, 2], [2, 1]])
    assert compose(cut_outs, pairs, seeded()).plain.tolist() == [True, False, False]


def test_a_seed_gives_the_same_scenes_at_every_size(cut_outs):
    pairs = random_pairs(8)
    large = compose(cut_outs, pairs, seeded(), 224)
    for side in (64, SIDE):
        scenes = compose(cut_outs, pairs, seeded(), side)
        shrunk = torch.nn.functional.interpolate(large.images, side, mode="bilinear", antialias=True)
        assert (scenes.images - shrunk).abs().mean() < 0.015
        assert torch.equal(scenes.plain, large.plain)
        assert 0 <= scenes.images.min() <= scenes.images.max() <= 1
    assert not torch.equal(compose(cut_outs, pairs, seeded(1), 224).images, large.images)


def test_an_object_alone_is_the_one_asked_for_inside_a_white_rim():
    cut_outs, objects = simple_cut_outs(2, 2, seeded()), torch.tensor([0, 1])
    pictures = alone(cut_outs, objects, seeded())
    assert pictures.shape == (2, 3, SIDE, SIDE)
    assert ((pictures == 1).all(1).sum((1, 2)) > SIDE).all()
    cut_outs[1, :, 0] = 0
    assert (alone(cut_outs, objects, seeded()) != pictures).flatten(1).any(1).tolist() == [False, True]


def test_simple_cut_outs_make_plain_scenes():
    scenes = compose(simple_cut_outs(36, 2, seeded()), random_pairs(32, 36), seeded(), 64)
    assert scenes.plain.float().mean() > 0.9


def test_composing_stays_on_the_device_of_the_cut_outs_and_never_waits_for_it():
    """The meta device holds no values, so reading one back or mixing in a CPU tensor raises an error."""
    cut_outs = simple_cut_outs(2, 1, seeded()).to("meta")
    assert all(part.is_meta for part in compose(cut_outs, torch.tensor([[0, 1]]), seeded()))
    assert alone(cut_outs, torch.tensor([1]), seeded()).is_meta
