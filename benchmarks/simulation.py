"""People and bots who use the real challenge flow and its real limits, on a simulated clock.

Only two things are made up. A proof of work is recorded instead of solved, and an actor who is to pass a
grid reads its answer from the ticket. An actor is a generator that yields the seconds that it waits.
"""

import heapq
import random
import socket
import tempfile
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest.mock import patch

from benchmarks.installs import fill_pool
from captcha_server.challenges.flow import ChallengeFlow, Offer, Pass, Purpose, Work
from captcha_server.challenges.proof_of_work import SOLUTIONS, ProofOfWork
from captcha_server.challenges.refusals import RefusedError
from captcha_server.challenges.sites import add_site
from captcha_server.challenges.tickets import GridTicket, Seal
from captcha_server.challenges.traffic import HOUR
from captcha_server.challenges.visitors import Visitor, client_at
from captcha_server.db import open_database
from captcha_server.settings import Settings

Actor = Generator[float]
Tally = Counter[str]

_START = 1_800_000_000
_PURPOSE = Purpose(seconds=120)
_PERSON_PASSES, _PERSON_SECONDS_A_GRID, _PERSON_GIVES_UP = 0.85, 8, 0.05
_SHARE_BY_HOUR = [1] * 7 + [3, 6, 9, 10, 10, 9, 9, 10, 9, 8, 7, 6, 6, 6, 5, 3, 2]


def hashes_of(task: ProofOfWork) -> float:
    return 2**32 * SOLUTIONS / task.threshold


class Simulation:
    def __init__(self, settings: Settings, **site: object) -> None:
        self.settings, self.now, self.luck = settings, 0.0, random.Random(0)
        self.engine = open_database(settings)
        fill_pool(self.engine, 24, self.luck, categories=2)
        self._sitekey = add_site(self.engine, ["localhost"], **site)[0].sitekey
        self.flow, self._grids = ChallengeFlow(self.engine, settings), Seal(self.engine, GridTicket)
        self._waiting: list[tuple[float, int, Actor]] = []
        self._order = count()

    def start(self, actor: Actor, after: float = 0) -> None:
        heapq.heappush(self._waiting, (self.now + after, next(self._order), actor))

    def run(self, seconds: float) -> None:
        end = self.now + seconds
        while self._waiting and self._waiting[0][0] < end:
            self.now, _, actor = heapq.heappop(self._waiting)
            if (pause := next(actor, None)) is not None:
                self.start(actor, pause)
        self.now = end

    def visitor(self, network: int | None = None) -> Visitor:
        """A new address, in the given /24 or in one of its own."""
        number = (self.luck.getrandbits(24) if network is None else network) << 8 | self.luck.getrandbits(8)
        return Visitor(self._sitekey, "localhost", client_at("", socket.inet_ntoa(number.to_bytes(4))))

    def offer(self, visitor: Visitor) -> Offer:
        return self.flow.offer_work(visitor)

    def free_pass(self, visitor: Visitor, tally: Tally) -> bool:
        if (offer := self.offer(visitor)).free:
            self.flow.give_free_pass(visitor, _paid(offer.task, tally), _PURPOSE)
            tally["tokens"] += 1
        return offer.free

    def challenge(self, visitor: Visitor, accuracy: float, seconds: float, tally: Tally) -> Actor:
        """One challenge of one or two grids. It also tallies its chance of a token, which has no noise."""
        history, chance = "", 1.0
        while True:
            task = self.flow.offer_work(visitor, decline_free=True).task
            grid = self.flow.issue_grid(visitor, _paid(task, tally), history)
            yield seconds
            right = [place for place, is_right in enumerate(self._grids.open(grid.id).answer) if is_right]
            reply = self.flow.answer(visitor, grid.id, right * (self.luck.random() < accuracy), _PURPOSE)
            tally["grids"], chance = tally["grids"] + 1, chance * accuracy
            if isinstance(reply, Pass) or not reply.unfinished:
                tally.update(tokens=isinstance(reply, Pass), expected_tokens=chance)
                return
            history = reply.history

    def proof(self, visitor: Visitor, tally: Tally) -> Actor:
        try:
            task = self.flow.begin_proof(visitor, _paid(self.offer(visitor).task, Tally()))
            yield task.wait
            self.flow.finish_proof(visitor, _paid(task, tally), _PURPOSE)
            tally.update(tokens=1, expected_tokens=1)
        except RefusedError:
            yield 20

    def visit(self, visitor: Visitor, tally: Tally) -> Actor:
        """A person takes a free pass, or else tries grids until they pass or walk away."""
        tally["visits"] += 1
        if self.free_pass(visitor, tally):
            tally["free"] += 1
            return
        own = Tally()
        while not own["tokens"]:
            if self.luck.random() < _PERSON_GIVES_UP:
                self.flow.issue_grid(visitor, _paid(self.offer(visitor).task, own))
                return
            yield from self.challenge(visitor, _PERSON_PASSES, _PERSON_SECONDS_A_GRID, own)

    def passers_by(self, an_hour: float, tally: Tally) -> Actor:
        """People who each come once, at a steady rate."""
        while True:
            yield self.luck.expovariate(an_hour / HOUR)
            self.start(self.visit(self.visitor(), tally))


@contextmanager
def simulating(**site: object) -> Iterator[Simulation]:
    """A new install with the default settings and one site."""
    with tempfile.TemporaryDirectory() as folder:
        simulation = Simulation(Settings(data_dir=Path(folder)), **site)
        with (
            patch("time.time", lambda: _START + simulation.now),
            patch.object(ProofOfWork, "is_solved_by", lambda *_: True),
        ):
            yield simulation
            simulation.flow.counters.flush()
        simulation.engine.dispose()


def _paid(task: ProofOfWork, tally: Tally) -> Work:
    tally[task.algorithm] += hashes_of(task)
    return Work(task.id, [])


def calm_day(visits: int) -> dict[str, Tally]:
    """About this many visits to an `auto` site on its first day, by where they come from.

    Half are from homes, where a third of people send again within minutes. A fifth are from phones, which
    share ten networks. The rest are from offices of 5 to 200 people behind one address, where each person
    comes twice in the working day.
    """
    tallies = {place: Tally() for place in ("homes", "phones", "offices")}
    with simulating(puzzle="auto") as site:
        luck = site.luck

        def some_time() -> float:
            return HOUR * (luck.choices(range(24), _SHARE_BY_HOUR)[0] + luck.random())

        for _ in range(visits // 3):
            visitor, arrival = site.visitor(), some_time()
            for again in range(1 + luck.choice([0, 0, 0, 0, 1, 2])):
                site.start(site.visit(visitor, tallies["homes"]), arrival + 90 * again)
        for _ in range(visits // 5):
            site.start(site.visit(site.visitor(luck.randrange(10)), tallies["phones"]), some_time())
        left = visits * 3 // 10
        while left:
            office, its_visits = site.visitor(), min(left, 2 * round(5 * 40 ** luck.random()))
            for _ in range(its_visits):
                site.start(site.visit(office, tallies["offices"]), HOUR * luck.uniform(8, 17))
            left -= its_visits
        site.run(25 * HOUR)
    return tallies


def passes_before_a_grid(pause: float) -> int:
    """For one client that comes back after each pause."""
    with simulating(puzzle="auto") as site:
        visitor, tally = site.visitor(), Tally()
        while site.free_pass(visitor, tally):
            site.run(pause)
    return tally["tokens"]


def flood(people_an_hour: float, a_second: float, seconds: float) -> tuple[float, float, int]:
    """A flood of new addresses, at a site that has had its people for twenty minutes.

    Returns the seconds until everyone gets grids, the seconds from the flood's end until free passes are
    back, and the tokens that the flood got.
    """
    with simulating(puzzle="auto") as site:
        bot, turned = Tally(), []
        site.start(site.passers_by(people_an_hour, Tally()))
        site.run(HOUR / 3)
        while not site.offer(site.visitor()).free:
            site.run(1)
        for attempt in range(round(a_second * seconds)):
            if not site.free_pass(site.visitor(), bot):
                turned.append(attempt / a_second)
            site.run(1 / a_second)
        ended = site.now
        while not site.offer(site.visitor()).free:
            site.run(1)
        return turned[0], site.now - ended, bot["tokens"]


def free_tokens_an_hour(addresses: int, pause: float, people_an_hour: float = 0, hours: int = 2) -> float:
    """What a bot gets that tries its addresses in turn, after a first hour that uses up the saved passes."""
    with simulating(puzzle="auto") as site:
        tally, visitors = Tally(), [site.visitor() for _ in range(addresses)]

        def bot() -> Actor:
            for turn in count():
                site.free_pass(visitors[turn % addresses], tally)
                yield pause

        site.start(bot())
        if people_an_hour:
            site.start(site.passers_by(people_an_hour, Tally()))
        site.run(HOUR)
        tally.clear()
        site.run(hours * HOUR)
    return tally["tokens"] / hours
