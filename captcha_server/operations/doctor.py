"""Checks of an install. Each returns what it found, or raises CaptchaError with what to mend."""

import shutil
import time
from http.client import HTTPException
from itertools import cycle, islice
from urllib.request import Request, build_opener

import msgspec
from sqlalchemy import Engine, func, select

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.traffic import HOUR
from captcha_server.corpus.readiness import shortage
from captcha_server.db import alone
from captcha_server.db.damage import find_damage
from captcha_server.db.engine import sqlite_file
from captcha_server.db.schema import REVISION, recipes
from captcha_server.db.secrets import install_secret
from captcha_server.errors import CaptchaError, DamageError, first_line
from captcha_server.operations.contents import find_damaged_content
from captcha_server.operations.models import models_in_use
from captcha_server.operations.snapshots import frozen
from captcha_server.pool.recipe_book import active_recipe
from captcha_server.pool.serving import servable
from captcha_server.pool.status import describe_pool
from captcha_server.pool.supplies import SCENES, serving_supply
from captcha_server.settings import Settings
from captcha_server.tasks.presence import running_generators
lazy from captcha_server.adversarial.weights import is_present
lazy from captcha_server.pool.admission import decode
lazy from captcha_server.pool.device_lock import locked_for_command
lazy from captcha_server.pool.generator import Generator

_LEAST_FREE_BYTES = 100 * 10**6
_MOST_CLOCK_SKEW = 5
_SECONDS_OF_CRAFTING = 3
_FORGED_ADDRESS = "192.0.2.77"


class _SeenRequest(msgspec.Struct):
    """How the server says that a request looked to it."""

    forwarded: list[str]
    trusted: int
    secure: bool


def check_database(engine: Engine, settings: Settings) -> str:
    file = sqlite_file(engine.url)
    with frozen(engine) as connection:
        if damage := (file and find_damage(file)) or find_damaged_content(connection):
            raise DamageError(damage)
    with alone(engine) as connection:
        version = ".".join(map(str, engine.dialect.server_version_info or ()))
        its_time = func.extract("epoch", func.clock_timestamp())
        skew = (
            float(connection.execute(select(its_time)).scalar_one()) - time.time()
            if engine.name != "sqlite"
            else 0
        )
    if abs(skew) > _MOST_CLOCK_SKEW:
        raise CaptchaError(f"This machine's clock is {abs(skew):.0f} s off the database's. Run NTP on both.")
    if (free := shutil.disk_usage(settings.data_dir).free) < _LEAST_FREE_BYTES:
        raise CaptchaError(f"Only {free / 10**6:.0f} MB is free in {settings.data_dir}.")
    return (
        f"{engine.name} {version} is whole and takes writes, at schema {REVISION}. "
        f"{free / 10**9:.1f} GB is free here."
    )


def check_models(engine: Engine, settings: Settings) -> str:
    models = models_in_use(engine, settings)
    absent = ", ".join(model for model in models if not is_present(model, settings.models_dir))
    if absent and settings.models_dir:
        raise CaptchaError(f"CAPTCHA_MODELS_DIR lacks {absent}. `models download` fetches them.")
    if absent:
        return f"These download at their first use, or with `models download`: {absent}."
    return f"All {len(models)} are here, so the generator needs no network."


def check_device(engine: Engine, settings: Settings) -> str:
    """Make tiles for a few seconds, after a first batch that loads the models. Nothing is stored."""
    generator, saved = Generator(engine, settings), active_recipe(engine)
    supply, maker = generator.default_supply(), generator.maker
    with engine.connect() as connection:
        ways = cycle(supply.directions(connection).items())
    pictures, size = (
        maker.fresh_scenes if supply is SCENES else maker.corpus,
        maker.batcher(saved.recipe).size,
    )
    with locked_for_command(settings):
        tile, *_ = maker.make(saved.recipe, pictures, dict(islice(ways, 1))).values()
        made, started = 0, time.monotonic()
        while (seconds := time.monotonic() - started) < _SECONDS_OF_CRAFTING:
            made += len(maker.make(saved.recipe, pictures, dict(islice(ways, size))))
    width, height = decode(tile.jpeg).size
    # A pass retires its nine scenes, where a corpus's tile lasts for many showings.
    visitors = HOUR * made / seconds / GRID_SIZE * (1 if supply is SCENES else settings.tile_showings)
    return (
        f"{maker.device} makes {made / seconds:.1f} tiles a second of {supply.title} by recipe {saved}, "
        f"which supports {visitors:,.0f} visitors an hour. "
        f"A tile decodes to {width}x{height} px at {tile.clarity:.0f} dB."
    )


def check_pool(engine: Engine) -> str:
    with engine.connect() as connection:
        supply = serving_supply(connection)
        serving = servable(connection, supply.corpus).recipe_for()
        fault = connection.scalar(select(recipes.c.fault).where(recipes.c.fault.is_not(None)))
        lack, generators = shortage(connection), len(running_generators(connection))
    if fault:
        raise CaptchaError(f"The generator is failing: {first_line(fault)}")
    if not serving:
        raise CaptchaError(lack or "No challenge can be formed yet. Run `serve`, `generate` or `pool load`.")
    return f"{describe_pool(engine, supply)} Generators running: {generators}."


def check_proxies(engine: Engine, url: str) -> str:
    """Ask the running server, through its public address, how a request with a forged header looks to it."""
    if not url.lower().startswith(("http://", "https://")):
        raise CaptchaError("--url starts with https:// or http://.")
    probe = f"{url.rstrip('/')}/healthz/proxies?key={install_secret(engine, 'doctor')}"
    try:
        # urlopen would reuse the trusted certificates that its first call in this process loaded.
        request = Request(probe, headers={"X-Forwarded-For": _FORGED_ADDRESS})
        with build_opener().open(request, timeout=10) as reply:
            seen = msgspec.json.decode(reply.read(), type=_SeenRequest)
    except (OSError, ValueError, HTTPException) as error:
        raise CaptchaError(f"{url} does not reach this install: {first_line(error)}") from error
    proxies = sum(address != _FORGED_ADDRESS for address in seen.forwarded)
    if seen.trusted != proxies:
        harm = (
            "clients can choose their address"
            if seen.trusted > proxies
            else "visitors share one client's limits"
        )
        raise CaptchaError(
            f"Proxies add {proxies} to X-Forwarded-For, and the server trusts {seen.trusted}, so {harm}. "
            f"Set CAPTCHA_TRUSTED_PROXIES={proxies}, if every proxy sets that header."
        )
    if url.lower().startswith("https:") and not seen.secure:
        raise CaptchaError("The proxy must send X-Forwarded-For and X-Forwarded-Proto, and be trusted.")
    return f"The server sees each visitor's own address. Proxies trusted: {proxies}."
