"""Proofs of work: find eight numbers whose salted hashes each begin below a threshold.

Eight small searches take a steadier time than one large one. static/work.js is the browser's solver.
"""

import hashlib
from collections.abc import Sequence
from typing import Literal, Self

import msgspec
from argon2.low_level import Type, hash_secret_raw

SOLUTIONS = 8
ARGON2_KIB = 19 * 1024

Algorithm = Literal["sha256", "argon2id"]


class ProofOfWork(msgspec.Struct, frozen=True):
    """The work that is asked for, as the widget gets it."""

    id: str
    algorithm: Algorithm
    salt: str
    threshold: int
    count: int = SOLUTIONS
    kibibytes: int = ARGON2_KIB
    wait: int = 0
    """Seconds that must pass before its solution is taken."""

    @classmethod
    def costing(cls, hashes: int, ticket_id: str, algorithm: Algorithm, salt: str, wait: int = 0) -> Self:
        """One that takes this many hashes on average."""
        return cls(ticket_id, algorithm, salt, min(2**32, 2**32 * SOLUTIONS // max(1, hashes)), wait=wait)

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
