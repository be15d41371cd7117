"""A site's rules: which paths and networks need no pass, and which always need a grid."""

import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import unquote

import msgspec
from msgspec import Meta
from sqlalchemy import Engine, select

from captcha_server.challenges.sites import listed_site
from captcha_server.db.schema import sites
from captcha_server.errors import CaptchaError, SettingError

OPEN_BY_DEFAULT = ("/robots.txt", "/.well-known/")
HOURS, REQUESTS = range(1, 720 + 1), range(10, 1_000_000 + 1)

_MOST_PATHS, _MOST_NETWORKS, _LONGEST_PATH = 100, 10_000, 500
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Need(IntEnum):
    """What a request must bring."""

    NOTHING = 0
    PASS = 1
    GRID = 2
    """A pass that was not given unseen."""


class Rules(msgspec.Struct, frozen=True, omit_defaults=True):
    """Each entry of `open` and `ask` is a path, which starts with a slash, or a network."""

    open: tuple[str, ...] = OPEN_BY_DEFAULT
    ask: tuple[str, ...] = ()
    hours: Annotated[int, Meta(ge=HOURS[0], le=HOURS[-1])] = 24
    requests: Annotated[int, Meta(ge=REQUESTS[0], le=REQUESTS[-1])] = 5000

    @property
    def has_networks(self) -> bool:
        return not all(map(_is_path, self.open + self.ask))


def read_rules(engine: Engine, sitekey: str) -> Rules:
    listed_site(engine, sitekey)
    with engine.connect() as connection:
        return msgspec.convert(
            connection.scalar(select(sites.c.protection).filter_by(sitekey=sitekey)), Rules
        )


def change_rules(engine: Engine, sitekey: str, **changes: Any) -> Rules:
    """Replace some fields of a site's rules. A SettingError names the field at fault."""
    for name, allowed in (("hours", HOURS), ("requests", REQUESTS)):
        if name in changes and changes[name] not in allowed:
            raise SettingError(name, f"A pass lasts for {allowed[0]:,} to {allowed[-1]:,} {name}.")
    lists = {name: checked_entries(changes[name], name) for name in ("open", "ask") if name in changes}
    rules = msgspec.structs.replace(read_rules(engine, sitekey), **changes | lists)
    if both := set(rules.open) & set(rules.ask):
        raise SettingError("ask", f"{min(both)} cannot be both let through and always asked.")
    with engine.begin() as connection:
        connection.execute(
            sites.update().filter_by(sitekey=sitekey).values(protection=msgspec.to_builtins(rules))
        )
    return rules


def move_entries(engine: Engine, sitekey: str, entries: Iterable[str], to: str | None) -> Rules:
    """Put entries in the list `open` or `ask`, and take them out of the other. With None, remove them."""
    rules, moved = read_rules(engine, sitekey), checked_entries(entries)
    if to is None and (unknown := set(moved) - {*rules.open, *rules.ask}):
        raise CaptchaError(f"The site has no rule for {min(unknown)}. `protect show` lists its rules.")
    leaving, lists = set(moved), {"open": rules.open, "ask": rules.ask}
    for name, kept in lists.items():
        lists[name] = kept + moved if name == to else tuple(entry for entry in kept if entry not in leaving)
    return change_rules(engine, sitekey, **lists)


def checked_entries(entries: Iterable[str], name: str = "") -> tuple[str, ...]:
    """Each entry once, in its usual spelling."""
    try:
        checked = tuple(
            dict.fromkeys(_checked_path(e) if _is_path(e) else _checked_network(e) for e in entries)
        )
    except ValueError as error:
        raise SettingError(name, str(error)) from error
    paths = sum(map(_is_path, checked))
    if paths > _MOST_PATHS or len(checked) - paths > _MOST_NETWORKS:
        raise SettingError(name, f"A list has at most {_MOST_PATHS} paths and {_MOST_NETWORKS:,} networks.")
    return checked


def _is_path(entry: str) -> bool:
    return entry.startswith("/")


def _checked_path(path: str) -> str:
    if len(path) > _LONGEST_PATH or not path.isprintable():
        raise ValueError(f"A path has at most {_LONGEST_PATH} characters, all of them printable.")
    if re.search(r"[?#;\\]|//|/\.(/|$)", unquote(path)) or _loose_segments(path) is None:
        raise ValueError(f"{path!r} is not a plain path. Leave out any query, `..`, `//`, `;` and `\\`.")
    if re.search(r"[^/]\*|\*[^/]", path):
        raise ValueError(f"In {path!r}, a * must be a whole segment, as in /users/*/feed.")
    return path


def _checked_network(text: str) -> str:
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise ValueError(
            f"{text[:100]!r} is neither a path, such as /api/, nor a network, such as 192.0.2.0/24."
        ) from None
    if mapped := getattr(network.network_address, "ipv4_mapped", None):
        return f"{mapped}/{network.prefixlen - 96}"
    return network.with_prefixlen


def _exact_segments(path: str) -> list[str]:
    """The segments that every app agrees on. An escaped slash stays inside its segment."""
    return [unquote(segment) for segment in path.split("/")[1:]]


def _loose_segments(path: str) -> list[str] | None:
    """The segments as the most forgiving app reads them, or None if apps could disagree on where they lead.

    `..` cannot be resolved safely: whether /open/a%2Fb/../../private is inside /open/ depends on the app.
    """
    decoded = unquote(unquote(path)).replace("\\", "/")
    segments = [segment.partition(";")[0].strip().casefold() for segment in decoded.split("/")]
    is_plain = path.startswith("/") and not decoded.startswith("//") and unquote(decoded) == decoded
    if not is_plain or "#" in path or ".." in segments or _CONTROL_CHARACTER.search(decoded):
        return None
    return [segment for segment in segments if segment not in ("", ".")]


class _PathRule(NamedTuple):
    segments: Sequence[str]
    covers_below: bool

    @classmethod
    def opening(cls, path: str) -> Self:
        segments = _exact_segments(path)
        return cls(segments[:-1], True) if path.endswith("/") else cls(segments, False)

    def covers(self, segments: Sequence[str]) -> bool:
        for own, other in zip(self.segments, segments, strict=False):
            if own != other and not (own == "*" and _is_one_segment(other)):
                return False
        extra = len(segments) - len(self.segments)
        return extra >= 0 if self.covers_below else extra == 0


def _is_one_segment(text: str) -> bool:
    return len(_loose_segments(f"/{text}") or []) == 1


def _longest(rules: Iterable[_PathRule], segments: Sequence[str]) -> int:
    """The number of segments in the longest rule that covers these, or -1."""
    return max((len(rule.segments) for rule in rules if rule.covers(segments)), default=-1)


class Matcher:
    """Rules, prepared for matching requests.

    An open path must match exactly, and an asked path matches in any spelling. So no trick of spelling
    makes a request need less.
    """

    def __init__(self, rules: Rules) -> None:
        self._open = [_PathRule.opening(entry) for entry in rules.open if _is_path(entry)]
        self._ask = [_PathRule(_loose_segments(entry) or [], True) for entry in rules.ask if _is_path(entry)]
        self._for_everyone = [_PathRule.opening(path) for path in OPEN_BY_DEFAULT if path in rules.open]
        # By IP version, then by the number of host bits, fewest first.
        self._networks: dict[int, dict[int, dict[int, Need]]] = {4: defaultdict(dict), 6: defaultdict(dict)}
        networks = [
            (ipaddress.ip_network(entry), need)
            for entries, need in ((rules.open, Need.NOTHING), (rules.ask, Need.GRID))
            for entry in entries
            if not _is_path(entry)
        ]
        for network, need in sorted(networks, key=lambda pair: pair[0].num_addresses):
            host_bits = network.max_prefixlen - network.prefixlen
            self._networks[network.version][host_bits][int(network.network_address) >> host_bits] = need

    def need(self, uri: str, address: Address | None) -> Need:
        """The longest path and the smallest network each give a verdict. If they differ, asking wins."""
        path = uri.partition("?")[0]
        by_path, by_network = self._by_path(path), self._by_network(address)
        # Crawlers and certificate authorities need the default paths, whatever their network.
        if by_path is Need.NOTHING and _longest(self._for_everyone, _exact_segments(path)) >= 0:
            return Need.NOTHING
        return Need.GRID if Need.GRID in (by_path, by_network) else min(by_path, by_network)

    def _by_path(self, path: str) -> Need:
        if (loose := _loose_segments(path)) is None:
            return Need.GRID if self._ask else Need.PASS
        opened, asked = _longest(self._open, _exact_segments(path)), _longest(self._ask, loose)
        if opened > asked:
            return Need.NOTHING
        return Need.GRID if asked >= 0 else Need.PASS

    def _by_network(self, address: Address | None) -> Need:
        if address is not None:
            address = getattr(address, "ipv4_mapped", None) or address
            for host_bits, needs in self._networks[address.version].items():
                if (need := needs.get(int(address) >> host_bits)) is not None:
                    return need
        return Need.PASS
