"""Which of the operator's pictures serve, why the others do not, and what an edit takes out of service."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, select

from captcha_server.balance import MIN_PAIRS, Direction, askable, depths
from captcha_server.corpus.editing import Watch
from captcha_server.corpus.readiness import has_fair_decoy, has_tile, is_given_up
from captcha_server.corpus.study_pictures import copies_of_study_pictures
from captcha_server.db.schema import Corpus, categories, recipes, sites, sources
from captcha_server.pool.serving import chosen_recipes, servable, serving
from captcha_server.pool.supplies import OWN
from captcha_server.settings import Settings
from captcha_server.tasks.presence import running_generators

_NAMES_SHOWN = 5


class State(StrEnum):
    SERVING = "serving"
    CRAFTED = "crafted"
    CRAFTING = "being crafted"
    QUEUED = "queued"
    RESERVE = "in reserve"
    UNPAIRED = "waiting for a partner"
    REJECTED = "rejected"
    SET_ASIDE = "set aside"


class PictureStatus(NamedTuple):
    name: str
    state: State
    reason: str = ""


@dataclass
class CategoryStatus:
    name: str
    pictures: dict[int, PictureStatus] = field(default_factory=dict)
    needs: int = 0
    """How many more pictures it takes for visitors to be asked for it."""
    lacks_partners: bool = False
    """Whether it has enough pictures, but too few of them have partners."""

    @property
    def counts(self) -> dict[State, int]:
        counts = Counter(picture.state for picture in self.pictures.values())
        return {state: counts[state] for state in State if counts[state]}

    @property
    def advice(self) -> str:
        if self.needs:
            return f"Needs {self.needs} more {'picture' if self.needs == 1 else 'pictures'}"
        return "Needs partners: add pictures to other categories" if self.lacks_partners else ""


@dataclass(frozen=True)
class CorpusStatus:
    categories: dict[int, CategoryStatus]
    crafted: int
    owed: int
    """About how many more pictures need a tile before the pool is full."""
    seconds_left: float | None
    """None until a generator has reported its speed."""
    hindrance: str | None
    """What keeps the generator from crafting, or the crafted pictures from serving."""


def corpus_status(connection: Connection, settings: Settings) -> CorpusStatus:
    chosen, now = chosen_recipes(connection), time.time()
    served = {source.id for key in chosen for source in serving(connection, Corpus.OWN, key)[1]}
    copies, rows = copies_of_study_pictures(connection), _own_sources(connection)
    candidates = [row for row in rows if not (row.set_aside_at or row.given_up or row.id in copies)]
    room = askable(Counter(_direction(row) for row in candidates if row.fair))
    depth, held = depths(room), Counter(row.category_id for row in candidates)
    # The generator stops at the pool's depth, and keeps the other pictures to replace worn ones.
    wanted = {category: min(pairs, settings.pool_depth) for category, pairs in depth.items()}
    stock = servable(connection, Corpus.OWN)
    unapproved = any(stock.sizes.values()) and not served

    listed: dict[int, CategoryStatus] = {}
    crafted = owed = 0
    for row in rows:
        state, reason = State.SERVING, ""
        if row.set_aside_at:
            state, reason = State.SET_ASIDE, "Visitors often get it wrong."
        elif row.id in copies:
            state, reason = State.SET_ASIDE, "It is nearly the same as a study's picture."
        elif row.given_up:
            state, reason = State.REJECTED, _rejection(row, "It is tried again in a day.")
        elif row.id not in served and not (row.fair and room[_direction(row)] > 0):
            state, reason = State.UNPAIRED, _why_unpaired(row, held)
        else:
            is_wanted = wanted.get(row.category_id, 0) > 0
            room[_direction(row)] -= 1
            wanted[row.category_id] = wanted.get(row.category_id, 0) - 1
            crafted, owed = crafted + row.tiled, owed + (is_wanted and not row.tiled)
            if row.id not in served:
                state, reason = _on_its_way(row, now, is_wanted=is_wanted, unapproved=unapproved)
        if row.category_id not in listed:
            needs = max(0, MIN_PAIRS - held[row.category_id])
            lacks_partners = not needs and not depth[row.category_id]
            listed[row.category_id] = CategoryStatus(row.category, {}, needs, lacks_partners)
        listed[row.category_id].pictures[row.id] = PictureStatus(row.name, state, reason)

    generators = running_generators(connection)
    speed = sum(generator.tiles_an_hour or 0 for generator in generators)
    fault = connection.scalar(select(recipes.c.fault).where(recipes.c.id == stock.active))
    hindrance = None
    if owed and not generators:
        hindrance = "No generator is running. Start `captcha-server serve` without `--no-generator`."
    elif owed and fault:
        hindrance = fault
    elif unapproved:
        hindrance = "The crafted pictures serve once their recipe is approved."
    return CorpusStatus(listed, crafted, owed, 3600 * owed / speed if speed else None, hindrance)


def _own_sources(connection: Connection) -> Sequence[Row[*tuple[Any, ...]]]:
    """List them by category, each in about the order in which the generator takes them."""
    tiled, leased = has_tile().label("tiled"), sources.c.leased_until > time.time()
    return connection.execute(
        select(
            *sources.c["id", "name", "category_id", "decoy_id", "showings", "set_aside_at", "leased_until"],
            *sources.c["rejections", "rejected_for"],
            categories.c.name.label("category"),
            tiled,
            has_fair_decoy().label("fair"),
            is_given_up().label("given_up"),
        )
        .join(categories, categories.c.id == sources.c.category_id)
        .where(categories.c.corpus == Corpus.OWN)
        .order_by(categories.c.key, tiled.desc(), leased.desc(), *sources.c["rejections", "showings", "id"])
    ).all()


def _direction(row: Row[*tuple[Any, ...]]) -> Direction:
    return row.category_id, row.decoy_id


def _on_its_way(
    row: Row[*tuple[Any, ...]], now: float, *, is_wanted: bool, unapproved: bool
) -> tuple[State, str]:
    if row.tiled:
        return (
            State.CRAFTED,
            "Its recipe is not approved." if unapproved else "Its partners are not crafted yet.",
        )
    if row.leased_until > now:
        return State.CRAFTING, ""
    if row.rejections:
        return State.REJECTED, _rejection(row, "It will be tried again.")
    return (State.QUEUED, "") if is_wanted else (State.RESERVE, "")


def _rejection(row: Row[*tuple[Any, ...]], outlook: str) -> str:
    fault = row.rejected_for or "its tile was not good enough"
    return f"{fault[0].upper()}{fault[1:]}. {outlook}"


def _why_unpaired(row: Row[*tuple[Any, ...]], held: Counter[int]) -> str:
    if held[row.category_id] < MIN_PAIRS:
        return "Its category is too small."
    if row.decoy_id and row.showings and not (row.fair and held[row.decoy_id]):
        return "Visitors saw it with a decoy that is now gone or a look-alike."
    return "Other categories have no picture to spare."


class Loss(NamedTuple):
    """What an edit takes out of service."""

    pictures: int
    questions: list[str]
    """The categories that visitors will no longer be asked for."""
    sites: str
    """A sentence on what becomes of the sites that show the operator's pictures, if none can serve."""

    def __str__(self) -> str:
        if not self.pictures:
            return "This takes no picture out of service."
        sentences = [
            f"This takes {self.pictures:,} {'picture' if self.pictures == 1 else 'pictures'} out of service."
        ]
        if self.questions:
            sentences.append(f"Visitors will no longer be asked for {_listed(self.questions)}.")
        return " ".join([*sentences, self.sites]).strip()


class UnconfirmedError(Exception):
    """An edit was undone, so that the operator can be told its loss first."""


def watching(report: Callable[[Loss], object]) -> Watch:
    """Make the `watch` for an edit, which reports the edit's loss before it is committed."""

    @contextmanager
    def watch(connection: Connection) -> Iterator[None]:
        names, before = OWN.names(connection), serving(connection, Corpus.OWN)[1]
        yield
        after = serving(connection, Corpus.OWN)[1]
        closed = {source.category for source in before} - {source.category for source in after}
        pictures = len({source.id for source in before} - {source.id for source in after})
        fate = _fate_of_sites(connection) if before and not after else ""
        report(Loss(pictures, sorted(names[category] for category in closed), fate))

    return watch


def _fate_of_sites(connection: Connection) -> str:
    query = select(sites.c.hostnames).where(sites.c.pictures == "own").order_by(sites.c.created_at)
    if not (names := [hostnames[0] for hostnames in connection.scalars(query) if hostnames]):
        return "None of your pictures will be left in service."
    if servable(connection, Corpus.SCENES).recipe_for():
        return f"Visitors to {_listed(names)} will get scenes until your pictures can serve again."
    return f"Visitors to {_listed(names)} will get no challenge until scenes are made."


def _listed(names: Sequence[str]) -> str:
    shown = (
        [*names[:_NAMES_SHOWN], f"{len(names) - _NAMES_SHOWN} more"] if len(names) > _NAMES_SHOWN else names
    )
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
