"""One process's copy of the protected sites and their rules, so that a check seldom reads the database."""

import logging
import time
from dataclasses import dataclass

import msgspec
from sqlalchemy import Engine, select
from sqlalchemy.exc import SQLAlchemyError

from captcha_server.challenges.sites import DEMO_SITEKEY, Site, site_by_sitekey
from captcha_server.db.schema import sites
from captcha_server.errors import cause_of
from captcha_server.protect.rules import Matcher, Rules

_FRESH_SECONDS = 1

log = logging.getLogger(__name__)


@dataclass
class ProtectedSite:
    site: Site
    rules: Rules
    matcher: Matcher
    read_at: float


class SiteCache:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._sites: dict[str, ProtectedSite] = {}

    def get(self, sitekey: str) -> ProtectedSite | None:
        """While the database is unavailable, a site keeps the rules that were last read."""
        known = self._sites.get(sitekey)
        if known is None:
            return self._read(sitekey, None)
        if abs(time.time() - known.read_at) < _FRESH_SECONDS:
            return known
        known.read_at = time.time()  # Other requests go on while this one reads.
        try:
            return self._read(sitekey, known)
        except SQLAlchemyError as error:
            log.error("The database is unavailable: %s", cause_of(error))
            return known

    def _read(self, sitekey: str, known: ProtectedSite | None) -> ProtectedSite | None:
        with self._engine.connect() as connection:
            # The demo allows every hostname, and anyone can get its tokens.
            if sitekey == DEMO_SITEKEY or not (site := site_by_sitekey(connection, sitekey)):
                self._sites.pop(sitekey, None)
                return None
            stored = connection.scalar(select(sites.c.protection).filter_by(sitekey=sitekey))
        rules = msgspec.convert(stored or {}, Rules)
        matcher = known.matcher if known and known.rules == rules else Matcher(rules)
        self._sites[sitekey] = ProtectedSite(site, rules, matcher, time.time())
        return self._sites[sitekey]
