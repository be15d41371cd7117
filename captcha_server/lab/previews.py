"""Trying a recipe on a few of the corpus's pictures. Nothing made here enters the pool."""

import base64
import io
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
import torch
from msgspec.structs import replace
from PIL import Image
from sqlalchemy import select

from captcha_server.adversarial.attacks import Minimal
from captcha_server.adversarial.batching import Batcher
from captcha_server.adversarial.distances import distances
from captcha_server.adversarial.tensors import Images, l2, to_images
from captcha_server.audit.approval import MODELS
from captcha_server.balance import Direction, askable
from captcha_server.challenges.grids import Sampler
from captcha_server.corpus.readiness import directions_of
from captcha_server.db.schema import categories, source_pictures, tile_pictures
from captcha_server.pool.admission import Candidate
from captcha_server.pool.job_context import JobContext
from captcha_server.pool.recipe_book import list_recipes
from captcha_server.pool.serving import ServedSource, in_service
from captcha_server.recipes import Recipe

PREVIEWED, SWEPT = 3, 2
ALPHAS = (1, 0.8, 0.6, 0.4, 0.2, 0)
_OPINIONS = 2
_STRIDE = 7919  # A prime, so that successive turns walk through the whole corpus.


def preview(context: JobContext, recipe: dict[str, Any], turn: int) -> dict[str, Any]:
    """A picture at a time, each reported as soon as it is made."""
    chosen, names, rows = msgspec.convert(recipe, Recipe), _names(context), list[dict[str, Any]]()
    result, pause = {"rows": rows, "alpha": chosen.alpha}, _stepping(context, chosen, PREVIEWED)
    for source_id, way in _some_sources(context, turn, PREVIEWED).items():
        for candidate in context.generator.maker.make(chosen, {source_id: way}, pause).values():
            clean, tile = _pair(context, [source_id], [candidate])
            with context.engine.connect() as connection:
                png = connection.scalar(
                    select(source_pictures.c.png).where(source_pictures.c.source_id == source_id)
                )
            row: dict[str, Any] = {
                "category": names[way[0]],
                "decoy": names[way[1]],
                "clean": data_url(png or b"", "png"),
                "tile": data_url(candidate.jpeg),
                **distances(clean, tile)[0],
                "fault": candidate.fault(chosen),
            }
            rows.append(row)
            context.progress(None, result)
            row["leans"] = _leans(context, chosen, tile, [way])
            context.progress(None, result)
    return result


def sweep(context: JobContext, recipe: dict[str, Any], turn: int) -> dict[str, Any]:
    """For each alpha, the recipe's own tiles, and the least noise that fools one network as in paper 1."""
    chosen, maker, rows = msgspec.convert(recipe, Recipe), context.generator.maker, list[dict[str, Any]]()
    wanted, pause = (
        _some_sources(context, turn, SWEPT),
        _stepping(context, chosen, len(ALPHAS), extra_steps=20),
    )
    one_network = {"surrogates": (chosen.judge,), "judge": chosen.surrogates[0]}
    least = replace(chosen, attack=Minimal(steps=20), least=True, epsilon=64, clarity=10, **one_network)
    result = {"rows": rows, "network": chosen.judge, "pictures": len(wanted)}
    for alpha in ALPHAS:
        made = maker.make(replace(chosen, alpha=alpha), wanted, pause)
        ways, (clean, tiles) = [wanted[key] for key in made], _pair(context, list(made), list(made.values()))
        faint, fooled = _least_noise(context, replace(least, alpha=alpha), clean, ways, pause)
        leans = _leans(context, chosen, tiles, ways).values()
        row = {
            "alpha": alpha,
            "least_l2": float(l2(faint - clean).mean()) if fooled else None,
            "l2": float(l2(tiles - clean).mean()),
            "colour_noise": sum(candidate.colour_noise for candidate in made.values()) / len(made),
            "lean": sum(leans) / len(leans) if leans else None,
            "tile": data_url(next(iter(made.values())).jpeg),
        }
        rows.insert(0, row)
        context.progress(None, result)
    return result


def play(context: JobContext, recipe: dict[str, Any], turn: int) -> dict[str, Any]:
    """A grid as a visitor would get it: from the recipe's pool if it has one, or else made now."""
    chosen, corpus = msgspec.convert(recipe, Recipe), context.generator.choose_corpus()
    names = {key: (name, dict[str, str]()) for key, name in _names(context).items()}
    with context.engine.connect() as connection:
        pools = (
            in_service(connection, corpus, s.id) for s in list_recipes(context.engine) if s.recipe == chosen
        )
        if served := next(filter(None, pools), None):
            grid = Sampler(served, names).draw()
            stored = connection.execute(
                select(tile_pictures).where(tile_pictures.c.tile_id.in_(grid.tile_ids))
            )
            jpegs: dict[int, bytes] = dict(stored.all())
    if not served:
        ways, spare = _all_sources(context), defaultdict(list)
        for source_id, way in ways.items():
            spare[way].append(ServedSource(source_id, *way, [source_id]))
        grid = Sampler(
            [s for way, n in askable(Counter(ways.values())).items() for s in spare[way][:n]], names
        ).draw()
        maker = context.generator.maker
        pause = _stepping(context, chosen, math.ceil(len(grid.source_ids) / maker.batcher(chosen).size))
        made = maker.make(chosen, {key: ways[key] for key in grid.source_ids}, pause)
        jpegs = {key: candidate.jpeg for key, candidate in made.items()}
    return {
        "category": grid.category,
        "answer": grid.answer,
        "tiles": [data_url(jpegs[key]) for key in grid.tile_ids],
    }


def data_url(data: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _all_sources(context: JobContext) -> dict[int, Direction]:
    corpus = context.generator.choose_corpus()
    with context.engine.connect() as connection:
        return directions_of(connection, corpus)


def _some_sources(context: JobContext, turn: int, count: int) -> dict[int, Direction]:
    """The same for the same turn, so that settings are compared on like pictures."""
    ways = list(_all_sources(context).items())
    return dict(ways[(turn * PREVIEWED + index) * _STRIDE % len(ways)] for index in range(count))


def _names(context: JobContext) -> dict[int, str]:
    context.generator.choose_corpus()  # The starter corpus may not have been drawn yet.
    with context.engine.connect() as connection:
        return dict(connection.execute(select(categories.c.id, categories.c.name)).all())


def _pair(context: JobContext, source_ids: list[int], candidates: list[Candidate]) -> tuple[Images, Images]:
    clean = context.generator.maker.images(source_ids)
    return clean, to_images(
        [Image.open(io.BytesIO(candidate.jpeg)) for candidate in candidates], clean.device
    )


def _leans(context: JobContext, recipe: Recipe, tiles: Images, ways: list[Direction]) -> dict[str, float]:
    """Where small models that the recipe never saw put the tiles: 1 at the truth and -1 at the decoy."""
    unseen = [model for model in MODELS if not recipe.has_seen(model)][:_OPINIONS]
    return {model: float(_lean(context, model, tiles, ways).mean()) for model in unseen}


def _lean(
    context: JobContext, model: str, tiles: Images, ways: list[Direction], branch_gradient: float = 1
) -> torch.Tensor:
    asked = {category for way in ways for category in way}
    learner = context.generator.maker.learner(model, asked, context.progress, branch_gradient)
    return _by_rows(
        Batcher(f"One tile for {model}", lambda: len(ways)),
        lambda some, their_ways: learner.head(their_ways).lean(some),
        tiles,
        ways,
    )


def _least_noise(
    context: JobContext, recipe: Recipe, clean: Images, ways: list[Direction], pause: Callable[[], None]
) -> tuple[Images, bool]:
    """Return the pictures with the least noise that fools the one surrogate, and whether all of them do."""
    maker, asked = context.generator.maker, {category for way in ways for category in way}
    craft = partial(maker.crafter(recipe, asked, pause).craft, pause=pause)
    faint = _by_rows(maker.batcher(recipe), craft, clean, ways)
    return faint, bool((_lean(context, recipe.surrogates[0], faint, ways, recipe.branch_gradient) < 0).all())


def _by_rows(
    batcher: Batcher,
    work: Callable[[Images, list[Direction]], torch.Tensor],
    images: Images,
    ways: list[Direction],
) -> torch.Tensor:
    def some(rows: Sequence[int]) -> torch.Tensor:
        return work(images[list(rows)], [ways[row] for row in rows])

    return torch.cat(list(batcher.map(some, range(len(ways)))))


def _stepping(context: JobContext, recipe: Recipe, batches: int, extra_steps: int = 0) -> Callable[[], None]:
    """Progress by steps. Searches take an unknown number, so it stops short of the end."""
    expected, steps = batches * (getattr(recipe.attack, "steps", 1) + extra_steps), itertools.count()
    return lambda: context.progress(min(0.97, next(steps) / expected))
