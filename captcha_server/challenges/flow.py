"""The life of a challenge, in the order that it happens.

The widget asks for a proof of work (`offer_work`), and pays with it for a grid (`issue_grid`). The right
answer (`answer`) earns a token, which the site's server spends (`verify`). A visitor who cannot see the
pictures pays for a much larger proof of work instead (`begin_proof`), and gets a token for that
(`finish_proof`). On an "auto" site, the first proof of work can buy a token at once (`give_free_pass`).
"""

import secrets
import struct
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Engine

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges import free_passes
from captcha_server.challenges.counters import Counters
from captcha_server.challenges.difficulty import DIFFICULTIES
from captcha_server.challenges.free_passes import FreePasses, Record
from captcha_server.challenges.grids import wrong_places
from captcha_server.challenges.limits import Limits, ProofQuotas, Terms
from captcha_server.challenges.misses import MOST_MISSES_A_GRID
from captcha_server.challenges.pool_cache import PoolCache
from captcha_server.challenges.proof_of_work import ProofOfWork
from captcha_server.challenges.refusals import LowScoreError, Reason, RefusedError
from captcha_server.challenges.sites import Site, SiteState, site_by_secret, site_state, strictest_difficulty
from captcha_server.challenges.tickets import (
    GridTicket,
    History,
    HistoryTicket,
    ProofTicket,
    Receipt,
    Route,
    Seal,
    Ticket,
    Token,
    UnjudgedToken,
    WorkTicket,
    current_era,
    find_receipt,
    keep_receipt,
    redeem,
    redeem_repeatably,
    spend,
)
from captcha_server.challenges.traffic import solve_bin
from captcha_server.challenges.visitors import Client, Visitor
from captcha_server.db.prepared import Autocommit
from captcha_server.db.schema import spent
from captcha_server.db.upserts import upsert
from captcha_server.pool.supplies import OWN, Supply
from captcha_server.settings import Settings

_SECONDS_TO_PROVE = 900  # An old phone is many times slower than a desktop.
_SCORES: dict[Route, float] = {"grid": 0.9, "proof": 0.5}
_PROBE_BYTES = 32 * 1024  # More than a grid writes, so that the probe fails first on a full disk.
_SECONDS_BETWEEN_PROBES = 0.2  # Anyone can ask for one.


@dataclass(frozen=True)
class Work:
    """A finished proof of work."""

    id: str
    solution: Sequence[int]


@dataclass(frozen=True)
class Offer:
    task: ProofOfWork
    free: bool
    """Whether the work can buy a token without a grid."""
    puzzle: str
    contact: str
    proof_route: bool


@dataclass(frozen=True)
class Challenge:
    id: str
    category: str
    language: str | None
    """The language of the category or the question, if it was translated."""
    question: str | None
    """For a scene, the whole sentence with its bold part between asterisks."""
    tiles: list[bytes]
    expires_in: int
    step: int
    steps: int
    next: ProofOfWork
    """The work for another grid, which the widget does while the visitor chooses."""


@dataclass(frozen=True)
class Purpose:
    """What the page wants of its token."""

    seconds: int
    action: str = ""
    cdata: str = ""
    scored: bool = False
    """For reCAPTCHA v3, which takes a score and has no way to show a grid."""
    request: str = ""
    """A digest of the request, if sending it again is to get the same reply."""


@dataclass(frozen=True)
class Pass:
    token: str
    expires_in: int


@dataclass(frozen=True)
class NoPass:
    unfinished: bool
    """A second grid is owed. Nothing says whether the first was right."""
    history: str


class ChallengeFlow:
    """Each step raises RefusedError with its reason.

    Most statements commit by themselves, so each step spends its ticket before it gives anything.
    """

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine, self._database, self._settings = engine, Autocommit(engine), settings
        self._works, self._proofs = Seal(engine, WorkTicket), Seal(engine, ProofTicket)
        self._grids, self._histories = Seal(engine, GridTicket), Seal(engine, HistoryTicket)
        self._tokens, self._unjudged = Seal(engine, Token), Seal(engine, UnjudgedToken)
        self._pool, self._next_probe = PoolCache(self._database), 0.0
        self.counters = Counters(engine)

    def offer_work(self, visitor: Visitor, *, scored: bool = False, decline_free: bool = False) -> Offer:
        (site, _, era), difficulty = self._site_with_pictures(visitor)
        work = _limits(site.sitekey, visitor.client, difficulty).terms(self._database).work
        may_be_free = site.puzzle == "auto" and not decline_free
        free = scored or (
            may_be_free and self._free_passes(site.sitekey, visitor.client).has_one(self._database)
        )
        multiple = max(work, free_passes.WORK) if free else work
        task = self._new_work(visitor, current_era(self._database, *era), multiple)
        return Offer(task, free, site.puzzle, site.contact, site.proof_route)

    def give_free_pass(self, visitor: Visitor, work: Work, purpose: Purpose) -> Pass:
        """A refusal leaves the work unspent, so that it can buy a grid."""
        paid, new = self._checked(visitor, work), Receipt(purpose.request, time.time())
        if paid.hashes < free_passes.WORK * self._settings.grid_hashes:
            raise RefusedError(Reason.GRID_REQUIRED)
        site = self._site_with_pictures(visitor)[0].site
        with self._engine.begin() as connection:
            receipt = redeem_repeatably(connection, paid, new)
            is_counted = receipt is new and not purpose.scored
            if is_counted and not self._take_free_pass(connection, site, visitor.client, scored=False).passes:
                raise RefusedError(Reason.GRID_REQUIRED)
        if purpose.scored:
            return _grant(self._unjudged, paid, receipt, purpose, client=visitor.client)
        return self._token(paid, receipt, "free", purpose)

    def issue_grid(
        self, visitor: Visitor, work: Work, history: str = "", languages: Sequence[str] = ()
    ) -> Challenge:
        paid = self._checked(visitor, work)
        earlier = self._histories.open_for(visitor, history) if history else None
        past = earlier.history if earlier else History()
        site, pool_changes, _ = self._state(visitor)
        grid, tiles = self._pool.draw(site, pool_changes)
        difficulty = self._grid_difficulty(site, grid.supply)
        terms = self._charge(visitor, difficulty, paid, failure=not past.first_grid)
        if earlier:
            redeem(self._database, earlier)
        self.counters.count_showing(site.sitekey, grid)
        step, seconds = 2 if past.first_grid else 1, self._settings.challenge_seconds
        steps = max(step, terms.grids)
        sealed, _ = self._grids.issue(
            visitor,
            paid.era,
            seconds,
            history=past,
            client=visitor.client,
            answer=bytes(place in grid.answer for place in range(GRID_SIZE)),
            sources=_packed(grid.source_ids, GRID_SIZE),
            grids=steps,
            difficulty=difficulty,
            recipe_id=grid.recipe_id,
            first_try=not earlier,
            earns_free_passes=site.puzzle == "auto",
        )
        next_work = self._new_work(visitor, paid.era, terms.work)
        return Challenge(sealed, *grid.question(languages), tiles, seconds, step, steps, next_work)

    def answer(
        self, visitor: Visitor, challenge: str, selected: Collection[int], purpose: Purpose
    ) -> Pass | NoPass:
        """Give a token for exactly the right tiles. Any answer spends the challenge."""
        ticket = self._grids.open_for(visitor, challenge)
        past, sources = ticket.history, _unpacked(ticket.sources)
        right = [place for place, is_right in enumerate(ticket.answer) if is_right]
        wrong = [sources[place] for place in wrong_places(right, selected)]
        limits = _limits(ticket.sitekey, ticket.client, ticket.difficulty)
        # Terms are read again, so that grids saved up before a step-up do not escape it.
        owes_a_grid = not past.first_grid and (ticket.grids > 1 or limits.terms(self._database).grids > 1)
        new = Receipt(purpose.request, time.time(), owes_a_grid)
        receipt = redeem_repeatably(self._database, ticket, new)
        unfinished = receipt.unfinished
        passed = past.first_right and not wrong and not unfinished
        if passed and receipt is new:
            limits.count_pass(self._database, grids=2 if past.first_grid else 1)
            if ticket.earns_free_passes:
                self._free_passes(ticket.sitekey, ticket.client).count_passed_grid(self._database)
        if receipt is new:
            self._count_answer(ticket, right=not wrong, passed=passed, unfinished=unfinished)
        if passed:
            return self._token(ticket, receipt, "grid", purpose)
        # People slip on a tile or two. An answer further off says nothing about any one picture.
        missed = wrong if 0 < len(wrong) <= MOST_MISSES_A_GRID else _unpacked(past.missed)
        history = History(
            first_grid=ticket.sources if unfinished else b"",
            first_right=not (unfinished and wrong),
            missed=_packed(missed, MOST_MISSES_A_GRID),
        )
        expires_at = receipt.spent_at + self._settings.challenge_seconds
        return NoPass(unfinished, self._histories.exchange(ticket, expires_at, history=history))

    def verify(self, secret: str, token: str, sitekey: str = "", retry_key: str | None = None) -> Token:
        """Spend a token. Only its own site can, so a refusal for any other cause leaves it whole."""
        if not secret:
            raise RefusedError(Reason.MISSING_SECRET)
        site = site_by_secret(self._database, secret)
        if site is None:
            raise RefusedError(Reason.INVALID_SECRET)
        if sitekey and sitekey != site.sitekey:
            raise RefusedError(Reason.SITEKEY_MISMATCH)
        if not token:
            raise RefusedError(Reason.MISSING_TOKEN)
        ticket = self._tokens.open(token) or self._unjudged.open(token)
        if ticket is None or ticket.sitekey != site.sitekey or not site.allows(ticket.hostname):
            raise RefusedError(Reason.INVALID_TOKEN)
        if ticket.expired:
            raise RefusedError(Reason.EXPIRED_TOKEN)
        if not spend(self._database, ticket, retry_key if isinstance(ticket, Token) else None):
            raise RefusedError(Reason.ALREADY_VERIFIED)
        if isinstance(ticket, Token):
            return ticket
        with self._engine.begin() as connection:
            record = self._take_free_pass(connection, site, ticket.client, scored=True)
        # A low score must not come with success, which is all that a reCAPTCHA v2 client reads.
        if not record.passes:
            raise LowScoreError(record.value, ticket.action)
        return ticket.as_free_pass(record.value)

    def begin_proof(self, visitor: Visitor, work: Work) -> ProofOfWork:
        """It costs what a grid does, which bounds the hashes that junk answers can make the server try."""
        paid = self._checked(visitor, work)
        (site, *_), difficulty = self._site_with_pictures(visitor)
        ProofQuotas(site, visitor.client).check(self._database)
        self._charge(visitor, difficulty, paid, failure=True)
        wait = self._settings.proof_seconds
        hashes = round(self._settings.proof_hashes * site.level.proof_work)
        sealed, ticket = self._proofs.issue(
            visitor,
            paid.era,
            wait + _SECONDS_TO_PROVE,
            hashes=hashes,
            client=visitor.client,
            ready_at=time.time() + wait,
        )
        return ProofOfWork.costing(hashes, sealed, "argon2id", ticket.nonce, wait)

    def finish_proof(self, visitor: Visitor, work: Work, purpose: Purpose) -> Pass:
        """Every cheap refusal comes before the costly check, and only real work uses up a quota."""
        ticket = self._proofs.open_for(visitor, work.id)
        if time.time() < ticket.ready_at:
            raise RefusedError(Reason.TOO_SOON, retry_after=int(ticket.ready_at - time.time()) + 1)
        site = self._state(visitor).site
        if earlier := find_receipt(self._database, ticket, purpose.request):
            return self._token(ticket, earlier, "proof", purpose)
        quotas = ProofQuotas(site, ticket.client)
        quotas.check(self._database)
        redeem(self._database, ticket)
        if not ProofOfWork.costing(ticket.hashes, work.id, "argon2id", ticket.nonce).is_solved_by(
            work.solution
        ):
            raise RefusedError(Reason.WRONG_SOLUTION)
        receipt = Receipt(purpose.request, time.time())
        with self._engine.begin() as connection:
            keep_receipt(connection, ticket, receipt)
            Limits(site.sitekey, ticket.client, site.level).count_pass(connection)
            quotas.use(connection)
        self.counters.count(visitor.sitekey, recipe_id=0, proofs=1)
        return self._token(ticket, receipt, "proof", purpose)

    def has_pictures(self, site: Site) -> bool:
        with suppress(RefusedError):
            return bool(self._pool.supply(site))
        return False

    def probe_database(self) -> None:
        """Raise the database's error unless it takes a write, which every grid needs."""
        if time.monotonic() < self._next_probe:
            return
        row, filler = {"expires_at": 0, "nonce": "probe"}, secrets.token_hex(_PROBE_BYTES // 2)
        with self._engine.begin() as connection:
            connection.execute(upsert(connection, spent, row, {"retry_key": filler}))
        self._next_probe = time.monotonic() + _SECONDS_BETWEEN_PROBES

    def _state(self, visitor: Visitor) -> SiteState:
        state = site_state(self._database, visitor.sitekey)
        if state is None:
            raise RefusedError(Reason.INVALID_SITEKEY)
        if not state.site.allows(visitor.hostname):
            raise RefusedError(Reason.HOSTNAME_NOT_ALLOWED)
        return state

    def _site_with_pictures(self, visitor: Visitor) -> tuple[SiteState, str]:
        """The site and the difficulty of its grids. Nobody should work for a grid that cannot be drawn."""
        state = self._state(visitor)
        supply = self._pool.supply(state.site, state.pool_changes)
        return state, self._grid_difficulty(state.site, supply)

    def _grid_difficulty(self, site: Site, supply: Supply) -> str:
        """Labels learned at one site work at every other, so a corpus gets the strictest terms in use."""
        return strictest_difficulty(self._database) if supply is OWN else site.difficulty

    def _new_work(self, visitor: Visitor, era: int, multiple: float) -> ProofOfWork:
        hashes = round(self._settings.grid_hashes * multiple)
        # It outlives a grid, since the widget does the next one while the visitor chooses.
        sealed, ticket = self._works.issue(visitor, era, self._settings.challenge_seconds + 60, hashes=hashes)
        return ProofOfWork.costing(hashes, sealed, "sha256", ticket.nonce)

    def _checked(self, visitor: Visitor, work: Work) -> WorkTicket:
        """The checks of a proof of work that need no database."""
        ticket = self._works.open_for(visitor, work.id)
        if not ProofOfWork.costing(ticket.hashes, work.id, "sha256", ticket.nonce).is_solved_by(
            work.solution
        ):
            raise RefusedError(Reason.WRONG_SOLUTION)
        return ticket

    def _charge(self, visitor: Visitor, difficulty: str, paid: WorkTicket, *, failure: bool) -> Terms:
        """Spend the work, count the attempt, and return the terms from now on."""
        redeem(self._database, paid)
        limits = _limits(visitor.sitekey, visitor.client, difficulty)
        return limits.count_attempt(self._database, paid.hashes / self._settings.grid_hashes, failure=failure)

    def _free_passes(self, sitekey: str, client: Client) -> FreePasses:
        return FreePasses(self._settings, sitekey, client)

    def _take_free_pass(self, connection: Connection, site: Site, client: Client, *, scored: bool) -> Record:
        if site.puzzle != "auto":
            return Record.SUSPECT
        record = self._free_passes(site.sitekey, client).take(connection, can_show_grid=not scored)
        self.counters.count(site.sitekey, recipe_id=0, free_passes=record.passes)
        return record

    def _token(self, paid: Ticket, receipt: Receipt, route: Route, purpose: Purpose) -> Pass:
        score = _SCORES[route] if purpose.scored else None
        return _grant(self._tokens, paid, receipt, purpose, route=route, cdata=purpose.cdata, score=score)

    def _count_answer(self, ticket: GridTicket, *, right: bool, passed: bool, unfinished: bool) -> None:
        seconds = time.time() - ticket.expires_at + self._settings.challenge_seconds
        self.counters.count(
            ticket.sitekey,
            ticket.recipe_id,
            answers=True,
            passes=passed,
            failures=not (passed or unfinished),
            first_tries=ticket.first_try,
            first_passes=ticket.first_try and right,
            **{solve_bin(seconds): passed},
        )
        if passed:
            revealed = _unpacked(ticket.history.first_grid + ticket.sources)
            self._pool.hold_back(revealed)
            self.counters.count_reveals(revealed, ticket.client, _unpacked(ticket.history.missed))


def _grant(seal: Seal[Any], paid: Ticket, receipt: Receipt, purpose: Purpose, **fields: Any) -> Pass:
    expires_at = receipt.spent_at + purpose.seconds
    token = seal.exchange(paid, expires_at, action=purpose.action, **fields)
    return Pass(token, round(expires_at - time.time()))


def _limits(sitekey: str, client: Client, difficulty: str) -> Limits:
    return Limits(sitekey, client, DIFFICULTIES[difficulty])


def _packed(source_ids: Sequence[int], room: int) -> bytes:
    return struct.pack(f">{len(source_ids)}I", *source_ids).ljust(4 * room, b"\0")


def _unpacked(packed: bytes) -> list[int]:
    return [source_id for (source_id,) in struct.iter_unpack(">I", packed) if source_id]
