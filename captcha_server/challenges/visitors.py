"""Who is asking, without keeping who they are."""

import hashlib
import ipaddress
import socket
import time
from dataclasses import dataclass

from sqlalchemy import Connection

from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.sites import Site, parse_hostname, site_by_sitekey
from captcha_server.challenges.tickets import Seal, Ticket


@dataclass(frozen=True)
class Visitor:
    sitekey: str
    hostname: str
    """As `parse_hostname` gives it."""
    client: str
    """As `client_hash` gives it."""

    def site(self, connection: Connection) -> Site:
        site = site_by_sitekey(connection, self.sitekey)
        if site is None:
            raise RefusedError(Reason.INVALID_SITEKEY)
        if not site.allows(self.hostname):
            raise RefusedError(Reason.HOSTNAME_NOT_ALLOWED)
        return site

    def ticket[Kind: Ticket](self, kind: type[Kind], seconds: float, **fields: object) -> Kind:
        expires_at = time.time() + seconds
        return kind(sitekey=self.sitekey, hostname=self.hostname, expires_at=expires_at, **fields)  # type: ignore[arg-type]

    def opened[Kind: Ticket](self, seal: Seal[Kind], text: str) -> Kind:
        """A live ticket for this site and page. Addresses change, so any client may bring it."""
        ticket = seal.open(text)
        if ticket is None or (ticket.sitekey, ticket.hostname) != (self.sitekey, self.hostname):
            raise RefusedError(Reason.INVALID_CHALLENGE)
        if ticket.expired:
            raise RefusedError(Reason.EXPIRED_CHALLENGE)
        return ticket


def client_hash(secret: str, address: str) -> str:
    """A keyed hash of an IPv4 address or an IPv6 /64. Whatever is not an address counts as one client."""
    try:
        network = socket.inet_pton(socket.AF_INET, address)  # The usual case, twenty times faster.
    except OSError, ValueError:
        network = _network(address)
    return hashlib.blake2b(network, key=secret.encode(), digest_size=12).hexdigest()


def _network(address: str) -> bytes:
    try:
        parsed = ipaddress.ip_address(parse_hostname(address))  # Some proxies add a port.
    except ValueError:
        return b""
    return (getattr(parsed, "ipv4_mapped", None) or parsed).packed[:8]
