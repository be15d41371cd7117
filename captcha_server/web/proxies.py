"""Noticing a reverse proxy that the server was not told about, behind which all visitors are one client."""

import logging
from functools import lru_cache

from flask import request
from sqlalchemy import Connection

from captcha_server.challenges.buckets import Bucket, read_levels
from captcha_server.challenges.sites import is_local
from captcha_server.challenges.traffic import HOUR, this_hour
from captcha_server.web.install import install

_HEADERS = frozenset({"HTTP_X_FORWARDED_FOR", "HTTP_FORWARDED", "HTTP_X_REAL_IP", "HTTP_CF_CONNECTING_IP"})

_WARNING = (
    "Visitors seem to arrive through a proxy that the server does not trust, so they all share one client's "
    "limits. If you run one, have it set X-Forwarded-For and set CAPTCHA_TRUSTED_PROXIES. "
    "`captcha-server doctor --url URL` tells the right number."
)

log = logging.getLogger(__name__)


def notice_untrusted_proxy(hostname: str) -> None:
    """The signs are a proxy's header, or a visitor to a public page who seems to be on this machine."""
    has_header = not install.settings.trusted_proxies and not _HEADERS.isdisjoint(request.environ)
    if has_header or (request.remote_addr in ("127.0.0.1", "::1") and not is_local(hostname)):
        install.flow.counters.add_to(_marker())
        _warn_once_an_hour(this_hour())


def proxy_warning(connection: Connection) -> str | None:
    return _WARNING if any(read_levels(connection, [_marker()]).values()) else None


def _marker() -> Bucket:
    """A bucket that stays above zero for a day after the last sign, or until the setting changes."""
    return Bucket(f"untrusted proxy {install.settings.trusted_proxies}", seconds_a_unit=24 * HOUR, capacity=1)


@lru_cache(1)
def _warn_once_an_hour(hour: int) -> None:
    log.warning(_WARNING)
