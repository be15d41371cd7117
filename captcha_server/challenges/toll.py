"""The small proof of work that buys one attempt."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, Engine

from captcha_server.challenges.limits import Limits, Terms
from captcha_server.challenges.puzzles import Puzzle, Task
from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.sites import Site
from captcha_server.challenges.tickets import PuzzleTicket, Seal, redeem
from captcha_server.challenges.visitors import Visitor
from captcha_server.settings import Settings

_SHORTFALL_ALLOWED = 2  # Terms move while a visitor works, most of all in a crowd.


@dataclass(frozen=True)
class Work:
    puzzle: str
    solution: Sequence[int]


class Toll:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._seal, self._settings = Seal(engine, PuzzleTicket), settings

    def task(self, visitor: Visitor, terms: Terms) -> Task:
        # It outlives a grid, since the widget solves the next puzzle while the visitor chooses.
        seconds, hashes = (
            self._settings.challenge_seconds + 60,
            round(self._settings.grid_hashes * terms.work),
        )
        ticket = visitor.ticket(PuzzleTicket, seconds, hashes=hashes)
        return Task.of(self._seal.close(ticket), Puzzle("sha256", ticket.nonce, hashes))

    def checked(self, visitor: Visitor, work: Work) -> PuzzleTicket:
        """The checks that need no database."""
        ticket = visitor.opened(self._seal, work.puzzle)
        if not Puzzle("sha256", ticket.nonce, ticket.hashes).is_solved_by(work.solution):
            raise RefusedError(Reason.WRONG_SOLUTION)
        return ticket

    def collect(
        self,
        connection: Connection,
        visitor: Visitor,
        site: Site,
        paid: PuzzleTicket,
        *,
        failure: bool = True,
    ) -> Terms:
        """Spend the work, count the attempt, and return the terms from now on. The caller commits."""
        redeem(connection, paid)
        before, after = Limits(site, visitor.client).attempt(connection, failure=failure)
        if _SHORTFALL_ALLOWED * paid.hashes < self._settings.grid_hashes * before.work:
            raise RefusedError(Reason.MORE_WORK)  # Cheap puzzles cannot be saved up.
        return after
