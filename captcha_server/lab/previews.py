"""Trying a recipe on a few of a supply's pictures. Nothing made here enters the pool."""

import base64
import io
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import torch
from msgspec.structs import replace
from PIL import Image
from sqlalchemy import select

from captcha_server.adversarial.attacks import Minimal
from captcha_server.adversarial.distances import distances
from captcha_server.adversarial.tensors import Images, l2, to_images
from captcha_server.audit.approval import MODELS
from captcha_server.balance import Direction, askable
from captcha_server.challenges.grids import Grid, Sampler
from captcha_server.db.schema import categories, tile_pictures
from captcha_server.errors import CaptchaError
from captcha_server.pool.admission import Candidate, decode
from captcha_server.pool.generator import JobContext
from captcha_server.pool.pictures import Batch
from captcha_server.pool.recipe_book import list_recipes
from captcha_server.pool.serving import ServedSource, in_service
from captcha_server.pool.supplies import SUPPLIES
from captcha_server.recipes import Recipe

PREVIEWED, SWEPT = 3, 2
ALPHAS = (1, 0.8, 0.6, 0.4, 0.2, 0)
_OPINIONS = 2
_STRIDE = 7919  # A prime, so that successive turns walk through the whole supply.


class Preview:
    """One job of the lab. The same `turn` gives the same pictures, so that settings are compared on like."""

    def __init__(
        self, context: JobContext, recipe: dict[str, Any], turn: int, supply: str | None = None
    ) -> None:
        self._context, self._maker, self._turn = context, context.generator.maker, turn
        self._recipe = msgspec.convert(recipe, Recipe)
        self._supply = SUPPLIES[supply] if supply else context.generator.default_supply()
        self._pictures = self._supply.pictures(self._maker)
        with context.engine.connect() as connection:
            if not self._supply.is_ready(connection):
                raise CaptchaError(f"There are too few of {self._supply.title} to fill a grid.")
            self._ways, self._names = self._supply.directions(connection), self._supply.names(connection)

    def pictures(self) -> dict[str, Any]:
        """A picture at a time, each reported as soon as it is made."""
        rows: list[dict[str, Any]] = []
        result, pause = {"rows": rows, "alpha": self._recipe.alpha}, self._stepping(PREVIEWED)
        for key, way in self._some_sources(PREVIEWED).items():
            for candidate in self._maker.make(self._recipe, self._pictures, {key: way}, pause).values():
                batch, tile = self._pictures.load({key: way}), self._decoded([candidate])
                row: dict[str, Any] = {
                    "category": self._names[way[0]],
                    "decoy": self._names[way[1]],
                    "clean": _png_url(candidate.clean),
                    "tile": data_url(candidate.jpeg),
                    **distances(batch.clean, tile)[0],
                    "fault": candidate.fault,
                }
                rows.append(row)
                self._context.progress(None, result)
                row["leans"] = self._opinions(batch, tile)
                self._context.progress(None, result)
        return result

    def sweep(self) -> dict[str, Any]:
        """For each alpha, the recipe's own tiles, and paper 1's least noise that fools one network."""
        rows: list[dict[str, Any]] = []
        wanted, pause = self._some_sources(SWEPT), self._stepping(len(ALPHAS), extra_steps=20)
        result = {"rows": rows, "network": self._supply.applied(self._recipe).judge, "pictures": len(wanted)}
        for alpha in ALPHAS:
            made = self._maker.make(replace(self._recipe, alpha=alpha), self._pictures, wanted, pause)
            batch, tiles = (
                self._pictures.load({key: wanted[key] for key in made}),
                self._decoded(made.values()),
            )
            leans = self._opinions(batch, tiles).values()
            row = {
                "alpha": alpha,
                "least_l2": self._least_l2(alpha, batch, pause),
                "l2": float(l2(tiles - batch.clean).mean()),
                "colour_noise": sum(candidate.colour_noise for candidate in made.values()) / len(made),
                "lean": sum(leans) / len(leans) if leans else None,
                "tile": data_url(next(iter(made.values())).jpeg),
            }
            rows.insert(0, row)
            self._context.progress(None, result)
        return result

    def play(self) -> dict[str, Any]:
        """A grid as a visitor would get it: from the recipe's pool if it has one, or else made now."""
        grid, jpegs = self._stored_grid() or self._new_grid()
        return {
            "category": grid.category,
            "question": grid.question().sentence,
            "answer": grid.answer,
            "tiles": [data_url(jpegs[key]) for key in grid.tile_ids],
        }

    def _stored_grid(self) -> tuple[Grid, dict[int, bytes]] | None:
        alike = [saved.id for saved in list_recipes(self._context.engine) if saved.recipe == self._recipe]
        with self._context.engine.connect() as connection:
            names: dict[int, tuple[str, dict[str, str]]] = {
                key: (name, {}) for key, name in connection.execute(select(*categories.c["id", "name"]))
            }
            for served in filter(None, (in_service(connection, self._supply.corpus, key) for key in alike)):
                grid = Sampler(served, names, supply=self._supply).draw()
                stored = select(tile_pictures).where(tile_pictures.c.tile_id.in_(grid.tile_ids))
                jpegs: dict[int, bytes] = dict(connection.execute(stored).all())
                if len(jpegs) == len(grid.tile_ids):
                    return grid, jpegs
        return None

    def _new_grid(self) -> tuple[Grid, dict[int, bytes]]:
        spare = defaultdict(list)
        for key, way in self._ways.items():
            spare[way].append(ServedSource(key, *way, [key]))
        served = [
            each
            for way, count in askable(Counter(self._ways.values())).items()
            for each in spare[way][:count]
        ]
        grid = Sampler(
            served, {key: (name, {}) for key, name in self._names.items()}, supply=self._supply
        ).draw()
        pause = self._stepping(math.ceil(len(grid.source_ids) / self._maker.batcher(self._recipe).size))
        made = self._maker.make(
            self._recipe, self._pictures, {key: self._ways[key] for key in grid.source_ids}, pause
        )
        return grid, {key: candidate.jpeg for key, candidate in made.items()}

    def _some_sources(self, count: int) -> dict[int, Direction]:
        ways = list(self._ways.items())
        return dict(ways[(self._turn * PREVIEWED + index) * _STRIDE % len(ways)] for index in range(count))

    def _decoded(self, candidates: Iterable[Candidate]) -> Images:
        return to_images([decode(candidate.jpeg) for candidate in candidates], self._maker.device)

    def _opinions(self, batch: Batch, tiles: Images) -> dict[str, float]:
        """Where small models that the recipe never saw put the tiles: 1 at the truth and -1 at the decoy."""
        unseen = [model for model in MODELS if not self._supply.applied(self._recipe).has_seen(model)]
        return {model: float(self._leans(model, batch, tiles).mean()) for model in unseen[:_OPINIONS]}

    def _leans(self, model: str, batch: Batch, tiles: Images) -> torch.Tensor:
        return self._pictures.lean(model, batch, tiles, self._context.progress)

    def _least_l2(self, alpha: float, batch: Batch, pause: Callable[[], None]) -> float | None:
        """The mean size of the least noise that fools the recipe's judge, if every picture has one."""
        judge, other = (applied := self._supply.applied(self._recipe)).judge, applied.surrogates[0]
        for_corpus = {"surrogates": (judge,), "judge": other, "epsilon": 64, "clarity": 10}
        settings = for_corpus | {f"scene_{name}": value for name, value in for_corpus.items()}
        recipe = replace(self._recipe, attack=Minimal(steps=20), least=True, alpha=alpha, **settings)
        crafter = self._pictures.crafter(recipe, {key for k in batch.keys for key in self._ways[k]}, pause)
        parts = self._maker.batcher(recipe).map(
            lambda rows: crafter.craft((part := batch.rows(rows)).clean, part.labels, pause),
            range(len(batch.keys)),
        )
        faint = torch.cat(list(parts))
        return float(l2(faint - batch.clean).mean()) if (self._leans(judge, batch, faint) < 0).all() else None

    def _stepping(self, batches: int, extra_steps: int = 0) -> Callable[[], None]:
        """Progress by steps. Searches take an unknown number, so it stops short of the end."""
        attack, steps = self._supply.applied(self._recipe).attack, itertools.count()
        expected = batches * (getattr(attack, "steps", 1) + extra_steps)
        return lambda: self._context.progress(min(0.97, next(steps) / expected))


def data_url(data: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _png_url(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "PNG")
    return data_url(file.getvalue(), "png")
