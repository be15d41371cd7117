"""Who is asking, without keeping who they are."""

import hashlib
import ipaddress
import socket
from contextlib import suppress
from typing import NamedTuple

from captcha_server.challenges.sites import parse_hostname

_IPV4_BYTES = 4


class Client(NamedTuple):
    """Keyed hashes that stand for a visitor's address, which is never stored."""

    address: str
    """Of an IPv4 address or an IPv6 /64."""
    network: str
    """Of the IPv4 /24 or the IPv6 /48 around it, which is the most that one subscriber usually has."""


class Visitor(NamedTuple):
    sitekey: str
    hostname: str
    """The host page's, as `parse_hostname` gives it."""
    client: Client


def client_at(secret: str, address: str) -> Client:
    """Whatever is not an address counts as one client."""
    packed = _packed(address)
    prefixes = (packed, packed[:3]) if len(packed) == _IPV4_BYTES else (packed[:8], packed[:6])
    return Client(
        *(hashlib.blake2b(prefix, key=secret.encode(), digest_size=12).hexdigest() for prefix in prefixes)
    )


def _packed(address: str) -> bytes:
    with suppress(OSError, ValueError):
        return socket.inet_pton(socket.AF_INET, address)  # The usual case, twenty times faster.
    try:
        parsed = ipaddress.ip_address(parse_hostname(address))  # Some proxies add a port.
    except ValueError:
        return b""
    return (getattr(parsed, "ipv4_mapped", None) or parsed).packed
