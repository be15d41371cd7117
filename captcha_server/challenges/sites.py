"""Sites, their keys, and the hostnames that may show their widget."""

import hashlib
import ipaddress
import json
import re
import secrets
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import idna
from sqlalchemy import Engine, Text, bindparam, cast, select, true
from sqlalchemy.exc import IntegrityError

from captcha_server.challenges.difficulty import DEFAULT_DIFFICULTY, DIFFICULTIES, Difficulty
from captcha_server.db.prepared import Database, Prepared
from captcha_server.db.schema import pool_state, sites, ticket_era
from captcha_server.db.secrets import install_secret
from captcha_server.errors import CaptchaError
from captcha_server.pool.supplies import DEMO, FOR_SITES, Supply

DEMO_SITEKEY = "demo"
PUZZLES = ("always", "auto")

_MOST_HOSTNAMES = 200
_SITEKEY = re.compile(r"[a-z0-9-]{1,36}")
_SITES = select(
    sites.c.sitekey,
    cast(sites.c.hostnames, Text),
    sites.c.pictures,
    sites.c.puzzle,
    sites.c.difficulty,
    sites.c.contact,
    sites.c.proof_route,
    sites.c.recipe_id,
)
_BY_SITEKEY = Prepared(
    lambda _: (
        _SITES.add_columns(*pool_state.c["version", "restocks"], *ticket_era.c)
        .select_from(sites.join(pool_state, true()).join(ticket_era, true()))
        .where(sites.c.sitekey == bindparam("sitekey"))
    )
)
_BY_SECRET = Prepared(lambda _: _SITES.where(sites.c.secret_digest == bindparam("digest")))
_DIFFICULTIES_IN_USE = Prepared(
    lambda _: (
        select(sites.c.difficulty)
        .where(sites.c.sitekey != DEMO_SITEKEY, sites.c.pictures == "own")
        .distinct()
    )
)


@dataclass(frozen=True)
class Site:
    sitekey: str
    hostnames: Sequence[str]
    pictures: str = "own"
    """With "own", the site gets the operator's pictures whenever they can serve, and scenes otherwise."""
    puzzle: str = "always"
    """With "auto", a visitor with a calm record gets a token without a grid."""
    difficulty: str = DEFAULT_DIFFICULTY
    contact: str = ""
    """A link for visitors who can pass by neither route."""
    proof_route: bool = True
    recipe_id: int | None = None
    """None follows the active recipe."""

    @property
    def level(self) -> Difficulty:
        return DIFFICULTIES[self.difficulty]

    def allows(self, hostname: str) -> bool:
        """A hostname covers its subdomains. The demo lives wherever the server is reached."""
        return self.sitekey == DEMO_SITEKEY or any(_within(hostname, own) for own in self.hostnames)

    @property
    def supplies(self) -> Sequence[Supply]:
        """In order of preference. Anyone can use the demo, so it shows no tile that a site serves."""
        return (DEMO,) if self.sitekey == DEMO_SITEKEY else FOR_SITES[self.pictures]


class SiteState(NamedTuple):
    """A site, with the rest of what a visitor's request must read afresh. One statement fetches it all."""

    site: Site
    pool_changes: tuple[int, int]
    era: tuple[int, float]


DEMO_SITE = Site(DEMO_SITEKEY, [])
ANY_SITE = Site("", [])
"""Stands for a site with the default options."""


def parse_hostname(text: str) -> str:
    """The hostname as browsers report it, from a name, an address or a pasted URL. Raises ValueError."""
    text = text.strip()
    with suppress(ValueError):
        return str(ipaddress.ip_address(text))
    host = (urlsplit(text if "://" in text else f"//{text}").hostname or "").removesuffix(".")
    with suppress(ValueError):
        return str(ipaddress.ip_address(host))
    # Browsers accept underscores, which IDNA does not.
    if re.fullmatch(r"(?=.{1,253}$)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*", host):
        return host
    return idna.encode(host, uts46=True).decode()


def add_site(engine: Engine, hostnames: Sequence[str], **options: Any) -> tuple[Site, str]:
    """The new site and its secret, which is stored only as a hash."""
    site, secret = Site(str(uuid.uuid4()), checked_hostnames(hostnames), **_checked(options)), _new_secret()
    _insert(engine, site, secret)
    return site, secret


def ensure_demo_site(engine: Engine) -> None:
    with suppress(IntegrityError):
        _insert(engine, DEMO_SITE, demo_secret(engine))


def demo_secret(engine: Engine) -> str:
    return install_secret(engine, "demo")


def list_sites(engine: Engine) -> list[Site]:
    with engine.connect() as connection:
        rows = connection.execute(_SITES.where(sites.c.sitekey != DEMO_SITEKEY).order_by(sites.c.created_at))
        return [_site(*row) for row in rows]


def change_site(engine: Engine, sitekey: str, **options: Any) -> Site:
    site = replace(listed_site(engine, sitekey), **_checked(options))
    with engine.begin() as connection:
        connection.execute(sites.update().where(sites.c.sitekey == sitekey).values(vars(site)))
    return site


def rotate_secret(engine: Engine, sitekey: str) -> str:
    """A new secret. The old one stops working at once."""
    this, secret = sites.c.sitekey == listed_site(engine, sitekey).sitekey, _new_secret()
    with engine.begin() as connection:
        connection.execute(sites.update().where(this).values(secret_digest=_digest(secret)))
    return secret


def checked_hostnames(hostnames: Sequence[str]) -> list[str]:
    if not 0 < len(hostnames) <= _MOST_HOSTNAMES:
        raise CaptchaError(f"A site has 1 to {_MOST_HOSTNAMES} hostnames, such as example.com.")
    return list(dict.fromkeys(map(_checked_hostname, hostnames)))


def remove_site(engine: Engine, sitekey: str) -> None:
    listed_site(engine, sitekey)
    with engine.begin() as connection:
        connection.execute(sites.delete().where(sites.c.sitekey == sitekey))


def site_by_sitekey(database: Database, sitekey: str) -> Site | None:
    state = site_state(database, sitekey)
    return state.site if state else None


def site_state(database: Database, sitekey: str) -> SiteState | None:
    rows = _SITEKEY.fullmatch(sitekey) and _BY_SITEKEY.rows(database, {"sitekey": sitekey})
    return SiteState(_site(*rows[0][:-4]), rows[0][-4:-2], rows[0][-2:]) if rows else None


def site_by_secret(database: Database, secret: str) -> Site | None:
    rows = _BY_SECRET.rows(database, {"digest": _digest(secret)})
    return _site(*rows[0]) if rows else None


def strictest_difficulty(database: Database) -> str:
    """The strictest among the sites that show the operator's own pictures."""
    in_use = [difficulty for (difficulty,) in _DIFFICULTIES_IN_USE.rows(database)]
    return str(max(in_use, key=list(DIFFICULTIES).index, default=DEFAULT_DIFFICULTY))


@lru_cache(1024)
def _site(sitekey: str, hostnames: str, *options: Any) -> Site:
    pictures, puzzle, difficulty, contact, proof_route, recipe_id = options
    return Site(
        sitekey, json.loads(hostnames), pictures, puzzle, difficulty, contact, bool(proof_route), recipe_id
    )


def listed_site(engine: Engine, sitekey: str) -> Site:
    for site in list_sites(engine):
        if site.sitekey == sitekey:
            return site
    raise CaptchaError(f"No site has the sitekey {sitekey!r}. `site list` shows those there are.")


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    for name, choices in (("difficulty", DIFFICULTIES), ("pictures", FOR_SITES), ("puzzle", PUZZLES)):
        if name in options and options[name] not in choices:
            raise CaptchaError(f"The choice of {name} is one of {', '.join(choices)}.")
    return options | {"contact": checked_contact(options["contact"])} if "contact" in options else options


def checked_contact(contact: str) -> str:
    if not (contact := contact.strip()):
        return ""
    link = f"mailto:{contact}" if re.fullmatch(r"[^\s:@/]+@[^\s:@/]+", contact) else contact
    # The widget shows it as a link, so no scheme that runs a script.
    if not (link.isprintable() and re.fullmatch(r"(?i)(https?://|mailto:|tel:)\S{3,500}", link)):
        raise CaptchaError(
            "A contact is an email address, or a link that starts with https://, mailto: or tel:."
        )
    return link


def _insert(engine: Engine, site: Site, secret: str) -> None:
    with engine.begin() as connection:
        connection.execute(
            sites.insert(), vars(site) | {"secret_digest": _digest(secret), "created_at": time.time()}
        )


def _new_secret() -> str:
    return f"0x{secrets.token_hex(20)}"


def _digest(secret: str) -> bytes:
    """Secrets are long and random, so a quick hash is enough."""
    return hashlib.sha256(secret.encode()).digest()


def _checked_hostname(text: str) -> str:
    try:
        return parse_hostname(text)
    except ValueError as error:
        hint = " A hostname covers its subdomains, so leave out the wildcard." if "*" in text else ""
        raise CaptchaError(f"{text!r} is not a hostname such as example.com.{hint}") from error


def _within(hostname: str, domain: str) -> bool:
    return hostname == domain or hostname.endswith(f".{domain}")


def is_local(hostname: str) -> bool:
    try:
        return ipaddress.ip_address(hostname).is_loopback
    except ValueError:
        return _within(hostname, "localhost") or _within(hostname, "test")
