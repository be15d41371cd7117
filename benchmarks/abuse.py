"""What the limits leave to bots and cost to people, by simulation. It takes about a minute.

usage: python -m benchmarks.abuse [free|grids]

Counts are the same on every machine. Hashes are priced at this machine's native speed.
"""

import hashlib
import sys
import time
import timeit
from dataclasses import dataclass

from benchmarks import simulation
from benchmarks.simulation import Actor, Simulation, Tally, hashes_of, simulating
from captcha_server.challenges.free_passes import given_away
from captcha_server.challenges.proof_of_work import ProofOfWork
from captcha_server.challenges.traffic import HOUR
from captcha_server.settings import Settings

_GUESS = 1 / 400


@dataclass(frozen=True)
class Bot:
    name: str
    accuracy: float | None
    """Its chance on one grid. None takes the route without pictures."""
    many_addresses: bool
    patient: bool = False
    """It backs off whenever its price rises, which makes tokens cheapest."""

    def attack(self, site: Simulation, tally: Tally) -> Actor:
        home = site.visitor()
        while True:
            visitor = site.visitor() if self.many_addresses else home
            if self.patient and hashes_of(site.offer(visitor).task) > 1.3 * site.settings.grid_hashes:
                yield 30
            elif self.accuracy:
                yield from site.challenge(visitor, self.accuracy, 1, tally)
            else:
                yield from site.proof(visitor, tally)


BOTS = [
    Bot("one address, guessing", _GUESS, False),
    Bot("one address, guessing patiently", _GUESS, False, patient=True),
    Bot("one address, without pictures", None, False),
    Bot("many addresses, guessing", _GUESS, True),
    Bot("many addresses, guessing patiently", _GUESS, True, patient=True),
    Bot("many addresses, 5% solver, patiently", 0.05, True, patient=True),
    Bot("many addresses, 20% solver, patiently", 0.2, True, patient=True),
    Bot("many addresses, without pictures", None, True),
]


def seconds_a_hash() -> dict[str, float]:
    # A proof of work's hash is one 64-byte block, so bulk speed is what a tuned solver reaches.
    blocks, argon2 = bytes(64 * 10**5), ProofOfWork("", "argon2id", "s" * 20, 0)
    timed = {"timer": time.process_time, "number": 1, "repeat": 20}
    return {
        "sha256": min(timeit.repeat(lambda: hashlib.sha256(blocks), **timed)) / 10**5,
        "argon2id": min(timeit.repeat(lambda: argon2.accepts(0), **timed)),
    }


def grids() -> None:
    prices = seconds_a_hash()
    print(f"A SHA-256: {1e9 * prices['sha256']:.0f} ns. An Argon2id: {1e3 * prices['argon2id']:.1f} ms")
    for bot in BOTS:
        with simulating() as site:
            site.start(bot.attack(site, tally := Tally()))
            site.run(HOUR)
        tokens, seconds = tally["expected_tokens"], sum(tally[name] * price for name, price in prices.items())
        print(
            f"{bot.name:38} {tally['grids']:5} grids, {tokens:.3g} tokens, {seconds / tokens:.3g} s a token"
        )


def free() -> None:
    for visits in (500, 5000, 20_000):
        tallies = simulation.calm_day(visits)
        tallies = {"all": sum(tallies.values(), Tally())} | tallies
        shares = (f"{place} {tally['free'] / tally['visits']:.1%}" for place, tally in tallies.items())
        print(f"No grid, of {tallies['all']['visits']} calm visits in a day: {', '.join(shares)}")
    for pause in (1, 60, 120):
        print(f"A client that repeats each {pause} s: {simulation.passes_before_a_grid(pause)} free passes")
    for people in (20, 2000):
        turned, recovered, tokens = simulation.flood(people, a_second=50, seconds=60)
        print(
            f"A minute's flood of 50 a second beside {people} people an hour: grids after {turned:.1f} s, "
            f"{tokens} tokens, free passes again {recovered:.0f} s after its end"
        )
    for addresses, people, pauses in (
        (1, 0, [20]),
        (100, 0, [5, 15]),
        (10_000, 0, [5, 15]),
        (10_000, 500, [1, 2, 3, 4]),
    ):
        got = max(simulation.free_tokens_an_hour(addresses, pause, people) for pause in pauses)
        most = given_away(Settings(), addresses, people)
        print(
            f"{addresses} addresses beside {people} people an hour: {got:.0f} tokens an hour, of {most:.0f}"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("free", "grids"):
        {"free": free, "grids": grids}[part]()
