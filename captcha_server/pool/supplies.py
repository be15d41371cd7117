"""Where pictures come from: scenes that the server renders, or the operator's own corpus.

The pool, the audit, the lab and studies ask a supply, and need not know which kind it is.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

from sqlalchemy import Connection, select

from captcha_server.balance import Direction
from captcha_server.corpus import readiness
from captcha_server.corpus.categories import in_corpus
from captcha_server.db.schema import Corpus, categories, sources, tiles
from captcha_server.pool.recipe_book import SavedRecipe
from captcha_server.pool.serving import servable
from captcha_server.recipes import Recipe
from captcha_server.scenes.names import OBJECTS, questions
lazy from captcha_server.pool.corpus_stock import restock_corpus
lazy from captcha_server.pool.generator import Generator
lazy from captcha_server.pool.pictures import Pictures
lazy from captcha_server.pool.scene_stock import restock_scenes
lazy from captcha_server.pool.tile_maker import TileMaker

_TRIAL_SCENES_A_DIRECTION = 24  # Enough for the longest study.


class Question(NamedTuple):
    category: str
    language: str | None
    """The language of the category or the sentence, if it was translated."""
    sentence: str | None = None
    """The whole question, with its bold part between asterisks. Without it, the widget's own is used."""


@dataclass(frozen=True)
class Supply(ABC):
    corpus: Corpus
    title: str
    """It completes "tiles of ..."."""

    @abstractmethod
    def is_ready(self, connection: Connection) -> bool:
        """Whether it has the sources to fill a grid."""

    @abstractmethod
    def fingerprint(self, connection: Connection) -> str:
        """A text that changes whenever earlier approvals and audits stop describing this supply."""

    @abstractmethod
    def directions(self, connection: Connection) -> dict[int, Direction]:
        """The category and decoy of each source that the lab or a study can use, in a fixed order."""

    @abstractmethod
    def names(self, connection: Connection) -> dict[int, str]:
        """The name of each category in `directions`."""

    @abstractmethod
    def titles(self, connection: Connection, keys: Sequence[int]) -> dict[int, str]:
        """The names of these sources."""

    @abstractmethod
    def question(self, name: str, translations: Mapping[str, str], languages: Sequence[str]) -> Question:
        """Ask for a category in the first of the languages that it is known in."""

    @abstractmethod
    def applied(self, recipe: Recipe) -> Recipe:
        """The recipe as it applies to this supply."""

    @abstractmethod
    def pictures(self, maker: TileMaker) -> Pictures:
        """What loads the sources in `directions` onto the maker's device, and crafts them."""

    @abstractmethod
    def restock(
        self, generator: Generator, saved: SavedRecipe, wanted: int | None, pause: Callable[[], object]
    ) -> list[str | None] | None:
        """Make and store one batch, of at most `wanted` tiles if that is given.

        Return each tile's fault, with None for one that was admitted. Return None if no tile is owed.
        """


class CorpusSupply(Supply):
    def is_ready(self, connection: Connection) -> bool:
        return bool(readiness.usable_sources(connection, self.corpus))

    def fingerprint(self, connection: Connection) -> str:
        return readiness.fingerprint(connection)

    def directions(self, connection: Connection) -> dict[int, Direction]:
        return readiness.directions_of(connection, self.corpus)

    def names(self, connection: Connection) -> dict[int, str]:
        named = select(categories.c.id, categories.c.name).where(categories.c.corpus == self.corpus)
        return dict(connection.execute(named).all())

    def titles(self, connection: Connection, keys: Sequence[int]) -> dict[int, str]:
        return dict(connection.execute(select(*sources.c["id", "name"]).where(sources.c.id.in_(keys))).all())

    def question(self, name: str, translations: Mapping[str, str], languages: Sequence[str]) -> Question:
        language = next((language for language in languages if language in translations), None)
        return Question(translations[language] if language else name, language)

    def applied(self, recipe: Recipe) -> Recipe:
        return recipe

    def pictures(self, maker: TileMaker) -> Pictures:
        return maker.corpus

    def restock(
        self, generator: Generator, saved: SavedRecipe, wanted: int | None, pause: Callable[[], object]
    ) -> list[str | None] | None:
        return restock_corpus(generator, self.corpus, saved, wanted, pause)


class SceneSupply(Supply):
    def is_ready(self, connection: Connection) -> bool:
        return True

    def fingerprint(self, connection: Connection) -> str:
        """Own surrogates make quite other tiles than stock ones do."""
        tiled = select(tiles.c.tuning).join(sources).where(in_corpus(self.corpus))
        newest = connection.scalar(tiled.order_by(tiles.c.id.desc()).limit(1))
        return "own surrogates" if newest else "stock surrogates"

    def directions(self, connection: Connection) -> dict[int, Direction]:
        """These scenes are never stored and never serve. Each is composed from its number when needed."""
        return dict(enumerate(_TRIAL_SCENES_A_DIRECTION * list(permutations(range(len(OBJECTS)), 2)), 1))

    def names(self, connection: Connection) -> dict[int, str]:
        return dict(enumerate(OBJECTS))

    def titles(self, connection: Connection, keys: Sequence[int]) -> dict[int, str]:
        return {key: f"scene {key}" for key in keys}

    def question(self, name: str, translations: Mapping[str, str], languages: Sequence[str]) -> Question:
        sentences = questions(name)
        language = next((language for language in languages if language in sentences), "en")
        return Question(name, language, sentences[language])

    def applied(self, recipe: Recipe) -> Recipe:
        return recipe.for_scenes()

    def pictures(self, maker: TileMaker) -> Pictures:
        return maker.numbered_scenes

    def restock(
        self, generator: Generator, saved: SavedRecipe, wanted: int | None, pause: Callable[[], object]
    ) -> list[str | None] | None:
        return restock_scenes(generator, self.corpus, saved, wanted, pause)


OWN: Supply = CorpusSupply(Corpus.OWN, "your pictures")
STUDY: Supply = CorpusSupply(Corpus.STUDY, "the pictures set aside for studies")
SCENES: Supply = SceneSupply(Corpus.SCENES, "scenes")
DEMO: Supply = SceneSupply(Corpus.DEMO, "the demo's scenes")
SUPPLIES: dict[str, Supply] = {supply.corpus: supply for supply in (OWN, STUDY, SCENES, DEMO)}

FOR_SITES: dict[str, tuple[Supply, ...]] = {"own": (OWN, SCENES), "scenes": (SCENES,)}
"""By a site's choice of pictures, the supplies that it takes in order of preference."""


def default_supply(connection: Connection) -> Supply:
    """The supply of commands that name none: the operator's corpus if it can fill a grid, or else scenes."""
    return next(supply for supply in FOR_SITES["own"] if supply.is_ready(connection))


def serving_supply(connection: Connection, supplies: Sequence[Supply] = FOR_SITES["own"]) -> Supply:
    """The first that has tiles in service. If none has, it is the last, which is stocked first."""
    return next((each for each in supplies if servable(connection, each.corpus).recipe_for()), supplies[-1])
