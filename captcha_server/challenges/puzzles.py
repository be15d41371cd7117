"""Proofs of work: find eight numbers whose salted hashes each begin below a threshold.

Eight small searches take a steadier time than one large one. static/work.js is the browser's solver.
"""

import hashlib
from collections.abc import Sequence
from typing import Literal

import msgspec
from argon2.low_level import Type, hash_secret_raw

SOLUTIONS = 8
ARGON2_KIB = 19 * 1024

Algorithm = Literal["sha256", "argon2id"]


class Puzzle(msgspec.Struct, frozen=True):
    algorithm: Algorithm
    salt: str
    hashes: int
    """How many a solver can expect to try."""

    @property
    def threshold(self) -> int:
        return min(2**32, 2**32 * SOLUTIONS // max(1, self.hashes))

    def accepts(self, number: int) -> bool:
        salt, guess = self.salt.encode(), number.to_bytes(4)
        if self.algorithm == "sha256":
            digest = hashlib.sha256(salt + guess).digest()
        else:
            digest = hash_secret_raw(guess, salt, 1, ARGON2_KIB, parallelism=1, hash_len=32, type=Type.ID)
        return int.from_bytes(digest[:4]) < self.threshold

    def is_solved_by(self, numbers: Sequence[int]) -> bool:
        """It stops at the first wrong number, so junk costs the server one hash."""
        return len(set(numbers)) == len(numbers) == SOLUTIONS and all(map(self.accepts, numbers))


class Task(msgspec.Struct, frozen=True):
    """A puzzle as the widget gets it."""

    id: str
    algorithm: Algorithm
    salt: str
    threshold: int
    count: int = SOLUTIONS
    kibibytes: int = ARGON2_KIB
    wait: int = 0

    @classmethod
    def of(cls, ticket_id: str, puzzle: Puzzle, wait: int = 0) -> Task:
        return cls(ticket_id, puzzle.algorithm, puzzle.salt, puzzle.threshold, wait=wait)
