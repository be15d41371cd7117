"""The route for visitors who cannot see the pictures: memory-hard work and a wait, under quotas."""

import time

from sqlalchemy import Engine

from captcha_server.challenges.dealer import Dealer
from captcha_server.challenges.ledger import Ledger
from captcha_server.challenges.limits import Limits
from captcha_server.challenges.puzzles import Puzzle, Task
from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.tickets import ProofTicket, Seal, redeem
from captcha_server.challenges.tokens import Pass, Purpose, Tokens
from captcha_server.challenges.toll import Toll, Work
from captcha_server.challenges.visitors import Visitor
from captcha_server.settings import Settings

_SECONDS_TO_SOLVE = 900  # An old phone is many times slower than a desktop.


class ProofRoute:
    def __init__(
        self, engine: Engine, settings: Settings, dealer: Dealer, toll: Toll, tokens: Tokens, ledger: Ledger
    ) -> None:
        self._engine, self._settings, self._seal = engine, settings, Seal(engine, ProofTicket)
        self._dealer, self._toll, self._tokens, self._ledger = dealer, toll, tokens, ledger

    def begin(self, visitor: Visitor, work: Work) -> Task:
        """It costs what a grid does, which bounds the hashes that junk answers can make the server try."""
        paid = self._toll.checked(visitor, work)
        with self._engine.connect() as connection:
            site = visitor.site(connection)
            if not site.proof_route:
                raise RefusedError(Reason.QUOTA_SPENT)
            self._dealer.deck(connection, site)  # An empty pool closes this route too.
            Limits(site, visitor.client).check_proof_quotas(connection)
            self._toll.collect(connection, visitor, site, paid)
            connection.commit()
        wait, hashes = (
            self._settings.proof_seconds,
            round(self._settings.proof_hashes * site.level.proof_work),
        )
        terms = {"hashes": hashes, "client": visitor.client, "ready_at": time.time() + wait}
        ticket = visitor.ticket(ProofTicket, wait + _SECONDS_TO_SOLVE, **terms)
        return Task.of(self._seal.close(ticket), Puzzle("argon2id", ticket.nonce, hashes), wait)

    def finish(self, visitor: Visitor, work: Work, purpose: Purpose) -> Pass:
        """Every cheap refusal comes before the costly check, and only real work uses up a quota."""
        ticket = visitor.opened(self._seal, work.puzzle)
        if time.time() < ticket.ready_at:
            raise RefusedError(Reason.TOO_SOON, retry_after=int(ticket.ready_at - time.time()) + 1)
        with self._engine.begin() as connection:
            site = visitor.site(connection)
            limits = Limits(site, ticket.client)
            if not site.proof_route:
                raise RefusedError(Reason.QUOTA_SPENT)
            limits.check_proof_quotas(connection)
            redeem(connection, ticket)
        if not Puzzle("argon2id", ticket.nonce, ticket.hashes).is_solved_by(work.solution):
            raise RefusedError(Reason.WRONG_SOLUTION)
        with self._engine.begin() as connection:
            limits.forgive(connection)
            limits.use_proof_quotas(connection)
        self._ledger.count(visitor.sitekey, recipe_id=0, proofs=1)
        return self._tokens.grant(visitor, ticket, "proof", purpose)
