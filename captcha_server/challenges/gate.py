"""The life of a challenge: bought with work, answered once, and graded alone or with a second grid."""

import struct
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Engine

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.dealer import Dealer
from captcha_server.challenges.ledger import Ledger
from captcha_server.challenges.limits import Limits
from captcha_server.challenges.misses import MOST_MISSES_A_GRID
from captcha_server.challenges.proof_route import ProofRoute
from captcha_server.challenges.puzzles import Task
from captcha_server.challenges.refusals import RefusedError
from captcha_server.challenges.sites import DEMO_SITE, Site
from captcha_server.challenges.tickets import GridTicket, History, HistoryTicket, Seal, redeem
from captcha_server.challenges.tokens import Pass, Purpose, Tokens
from captcha_server.challenges.toll import Toll, Work
from captcha_server.challenges.traffic import solve_bin
from captcha_server.challenges.visitors import Visitor, client_hash
from captcha_server.db.secrets import install_secret
from captcha_server.settings import Settings


@dataclass(frozen=True)
class Challenge:
    id: str
    category: str
    language: str | None
    """The category's, if it was translated."""
    tiles: list[bytes]
    expires_in: int
    step: int
    steps: int
    next: Task
    """The work for another grid, which the widget does while the visitor chooses."""


@dataclass(frozen=True)
class NoPass:
    unfinished: bool
    """A second grid is owed. Nothing says whether the first was right."""
    history: str


class Gate:
    """Each method raises RefusedError with its reason."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine, self._settings = engine, settings
        self._dealer, self._toll = Dealer(), Toll(engine, settings)
        self._grids, self._histories = Seal(engine, GridTicket), Seal(engine, HistoryTicket)
        self._client_secret = install_secret(engine, "clients")
        self.ledger, self.tokens = Ledger(engine), Tokens(engine)
        self.proofs = ProofRoute(engine, settings, self._dealer, self._toll, self.tokens, self.ledger)

    def is_ready(self) -> bool:
        with suppress(RefusedError), self._engine.connect() as connection:
            return bool(self._dealer.deck(connection, DEMO_SITE))
        return False

    def visitor(self, sitekey: str, hostname: str, address: str) -> Visitor:
        return Visitor(sitekey, hostname, client_hash(self._client_secret, address))

    def puzzle(self, visitor: Visitor) -> tuple[Task, Site]:
        with self._engine.connect() as connection:
            site = visitor.site(connection)
            self._dealer.deck(connection, site)  # Nobody should work for a grid that cannot be dealt.
            return self._toll.task(visitor, Limits(site, visitor.client).terms(connection)), site

    def issue(
        self, visitor: Visitor, work: Work, history: str = "", languages: Sequence[str] = ()
    ) -> Challenge:
        paid = self._toll.checked(visitor, work)
        earlier = visitor.opened(self._histories, history) if history else None
        past = earlier.history if earlier else History()
        with self._engine.connect() as connection:
            site = visitor.site(connection)
            grid, tiles = self._dealer.deal(connection, site)
            if earlier:
                redeem(connection, earlier)
            terms = self._toll.collect(connection, visitor, site, paid, failure=not past.first_grid)
            connection.commit()
        self.ledger.record_showing(grid)
        self.ledger.count(site.sitekey, grid.recipe_id, grids=1)
        step, seconds = 2 if past.first_grid else 1, self._settings.challenge_seconds
        secrets = {"answer": _spelled(grid.answer), "sources": _packed(grid.source_ids, GRID_SIZE)}
        steps = max(step, terms.grids)
        counted = {"recipe_id": grid.recipe_id, "first_try": not earlier}
        ticket = visitor.ticket(
            GridTicket, seconds, client=visitor.client, history=past, grids=steps, **secrets, **counted
        )
        language = next((language for language in languages if language in grid.translations), None)
        name = grid.translations[language] if language else grid.category
        task = self._toll.task(visitor, terms)
        return Challenge(self._grids.close(ticket), name, language, tiles, seconds, step, steps, task)

    def answer(
        self, visitor: Visitor, challenge: str, selected: Collection[int], purpose: Purpose
    ) -> Pass | NoPass:
        """A pass for exactly the right tiles. Any answer spends the challenge."""
        ticket = visitor.opened(self._grids, challenge)
        past, marks = (
            ticket.history,
            zip(_unpacked(ticket.sources), _spelled(selected), ticket.answer, strict=True),
        )
        wrong = [source for source, given, expected in marks if given != expected]
        with self._engine.begin() as connection:
            limits = Limits(visitor.site(connection), ticket.client)
            # Terms are read again, so that grids saved up before a step-up do not escape it.
            unfinished = not past.first_grid and (ticket.grids > 1 or limits.terms(connection).grids > 1)
            passed = past.first_right and not wrong and not unfinished
            redeem(connection, ticket)
            if passed:
                limits.forgive(connection, grids=2 if past.first_grid else 1)
        self._count_answer(ticket, right=not wrong, passed=passed, unfinished=unfinished)
        if passed:
            revealed = _unpacked(past.first_grid + ticket.sources)
            self.ledger.record_pass(revealed, ticket.client, _unpacked(past.missed))
            return self.tokens.grant(visitor, ticket, "grid", purpose)
        # People slip on a tile or two. An answer further off says nothing about any one picture.
        missed = wrong if 0 < len(wrong) <= MOST_MISSES_A_GRID else _unpacked(past.missed)
        history = History(
            ticket.sources if unfinished else b"",
            not (unfinished and wrong),
            _packed(missed, MOST_MISSES_A_GRID),
        )
        note = visitor.ticket(HistoryTicket, self._settings.challenge_seconds, history=history)
        return NoPass(unfinished, self._histories.close(note))

    def _count_answer(self, ticket: GridTicket, *, right: bool, passed: bool, unfinished: bool) -> None:
        seconds = time.time() - ticket.expires_at + self._settings.challenge_seconds
        counts = {
            "answers": True,
            "passes": passed,
            solve_bin(seconds): passed,
            "failures": not (passed or unfinished),
        }
        firsts = {"first_tries": ticket.first_try, "first_passes": ticket.first_try and right}
        self.ledger.count(ticket.sitekey, ticket.recipe_id, **counts, **firsts)


def _spelled(places: Collection[int]) -> str:
    return "".join("1" if place in places else "0" for place in range(GRID_SIZE))


def _packed(source_ids: Sequence[int], room: int) -> bytes:
    return struct.pack(f">{len(source_ids)}I", *source_ids).ljust(4 * room, b"\0")


def _unpacked(packed: bytes) -> list[int]:
    return [source_id for (source_id,) in struct.iter_unpack(">I", packed) if source_id]
