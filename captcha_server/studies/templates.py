"""Designs to start from. Each runs on scenes."""

from collections.abc import Callable

from msgspec.structs import replace

from captcha_server.pool.recipe_book import SavedRecipe
from captcha_server.recipes import PRESETS
from captcha_server.studies.design import Condition, Design

# The papers attack one network, with no crops or blurs. Clarity and easing would unmatch the strengths.
_PLAIN = replace(
    PRESETS["mim"],
    surrogates=("timm/resnet50.a1_in1k@128",),
    epsilon=16,
    scene_epsilon=16,
    scene_clarity=10,
    own_surrogates=(),
    clarity=10,
    easing=0,
    crop=1,
    blurred=0,
    alpha=1,
    mask=0,
    quality=95,
    subsampling="4:4:4",
)


def _alphas(_: SavedRecipe) -> Design:
    shaped = [
        Condition(f"alpha-{a:g}", replace(_PLAIN, alpha=a, mask=0.635)) for a in (0, 0.2, 0.4, 0.6, 0.8, 1)
    ]
    conditions = (Condition("unshaped", _PLAIN), *shaped)
    return Design(title="Naming noisy pictures", conditions=conditions, trials=6, slots=32)


def _visibility(_: SavedRecipe) -> Design:
    conditions = tuple(
        Condition(
            f"{name}-{epsilon}",
            replace(_PLAIN, epsilon=epsilon, scene_epsilon=epsilon, sensitivity=sensitivity),
        )
        for epsilon in (6, 16)
        for name, sensitivity in (("even", 0), ("textured", 1))
    )
    rating = "How visible is the noise, from 1 (not at all) to 7 (very)?"
    return Design(
        title="Rating noise in pictures", conditions=conditions, rating=rating, tile_pixels=256, slots=20
    )


def _scene_alphas(active: SavedRecipe) -> Design:
    conditions = tuple(Condition(f"alpha-{a:g}", replace(active.recipe, alpha=a)) for a in (0, 0.5, 1))
    return replace(five_minute_check(active), conditions=conditions, trials=5, one_room=False, slots=32)


def five_minute_check(saved: SavedRecipe) -> Design:
    conditions = (Condition(str(saved), saved.recipe),)
    return Design(
        title="Picking pictures from a grid",
        conditions=conditions,
        task="grid",
        trials=6,
        practice=1,
        checks=2,
        failed_checks=1,
        tile_pixels=0,
        slots=36,
        one_room=True,
    )


TEMPLATES: dict[str, tuple[str, Callable[[SavedRecipe], Design]]] = {
    "scene-alphas": ("The active recipe at alpha 0, 0.5 and 1, on real grids of scenes", _scene_alphas),
    "alphas": ("Paper 1's alpha values, against the unshaped attack and clean pictures", _alphas),
    "visibility": ("Visibility ratings, against paper 2's perceptual distance", _visibility),
    "own-recipe": ("A five-minute check of the active recipe, on real grids", five_minute_check),
}
